"""The detector's ASGI application: DeepStack's `POST /v1/vision/detection`."""

from typing import Annotated

from fastapi import Form, Request, UploadFile
from pydantic import BaseModel, Field

from slidewise.core.serving.access import AccessPolicy
from slidewise.core.serving.admission import MAX_PENDING_REQUESTS, Limits
from slidewise.core.serving.app import ServerApp
from slidewise.core.serving.workers import WorkerPool

from ..detector import Detector
from ..inputs.images import load_image
from ..scan.search import Search

DETECTION_PATH = "/v1/vision/detection"
MAX_REQUEST_PIXELS = 50_000_000  # of one posted image

# Frigate sends no `min_confidence`, and raises IndexError on a 21st prediction.
_DEFAULT_PREDICTION_COUNT = 20


class Prediction(BaseModel):
    """A detection, in whole pixels of the upright image."""

    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class DetectionResponse(BaseModel):
    success: bool = True
    predictions: list[Prediction] = Field(description="Best first")


def create_app(
    detector: Detector,
    *,
    name: str = "slidewise",
    api_key: str | None = None,
    workers: int = 1,
    max_pending: int = MAX_PENDING_REQUESTS,
    min_height: float | None = None,
    threshold: float = 0.5,
) -> ServerApp:
    """`workers` threads handle a request each. `threshold` is the default `min_confidence`."""
    Search(min_height, threshold)  # validates both
    pool = WorkerPool(detector, workers)
    app = ServerApp(
        "Slidewise detector",
        name,
        AccessPolicy(api_key),
        pools=[pool],
        limits=Limits(max_pending_requests=max_pending),
        format_error=lambda path, error: {"success": False, "error": error.message},
        body_key_paths=[DETECTION_PATH],
    )

    @app.post(DETECTION_PATH)
    async def detect_objects(
        request: Request,
        image: UploadFile,
        min_confidence: Annotated[float | None, Form(ge=0, le=1)] = None,
        api_key: Annotated[str | None, Form()] = None,
    ) -> DetectionResponse:
        """Without `min_confidence`, only the best 20 predictions are returned."""
        app.check_key(request, api_key)
        search = Search(min_height, threshold if min_confidence is None else min_confidence)
        predictions = await pool.run(_predict_objects, await image.read(), search)
        count = _DEFAULT_PREDICTION_COUNT if min_confidence is None else None
        return DetectionResponse(predictions=predictions[:count])

    return app


def _predict_objects(detector: Detector, content: bytes, search: Search) -> list[Prediction]:
    image = load_image(content, search.select_reduction, max_pixels=MAX_REQUEST_PIXELS)
    detections = detector.detect(image, search.min_height, search.threshold)
    return [
        Prediction(
            label=detections.class_name,
            confidence=score,
            x_min=round(x0),
            y_min=round(y0),
            x_max=round(x1),
            y_max=round(y1),
        )
        for (x0, y0, x1, y1), score in zip(
            detections.boxes.tolist(), detections.scores.tolist(), strict=True
        )
    ]
