"""A whole detector as one ONNX file, for programs that have an ONNX runtime and nothing else.

Each function here is the graph form of a step of `Scanner.scan`, and a test compares the results.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.inference.export import add_network, concatenate_cells
from slidewise.core.inference.graph import Graph, Operand

from ..network import window as windows
from ..network.compile import build_network
from ..network.model import Model
from ..network.window import Window
from . import DEFAULT_MIN_HEIGHT, nms
from .pyramid import select_levels

_BOX_LIMIT = 10_000
_XYXY = np.array([1, 0, 1, 0])  # gathers (width, height, width, height) from (height, width)


def to_onnx(
    model: Model,
    min_height: float = DEFAULT_MIN_HEIGHT,
    max_height: float = 1000,
    threshold: float = 0.5,
) -> bytes:
    """A graph from `image`, uint8 RGB (height, width, 3), to `boxes` (n, 4) and `scores` (n,).

    It runs in float32 and uses standard operators only. The metadata holds `class_name`.
    """
    window = model.window
    if window.features != "pixels":
        raise InputError("HOG features have no ONNX form; export a cnn or linear model")
    if not 8 <= min_height <= max_height < math.inf:
        raise InputError(
            f"min_height must be from 8 to max_height={max_height:g}, got {min_height:g}"
        )
    graph = Graph()
    image = graph.input("image", ["height", "width", 3], np.uint8)
    size = _to_float(graph, graph.add("Shape", image, end=2))
    boxes, logits = _add_candidates(graph, model, image, size, min_height, max_height)
    boxes = graph.add("Min", graph.add("Relu", boxes), graph.add("Gather", size, _XYXY))
    scale, shift = _make_floats(model.calibration)
    boxes, logits = _add_nms(graph, window, boxes, logits)
    logits, order = graph.add_many("TopK", 2, logits, graph.add("Shape", logits))
    boxes = graph.add("Gather", boxes, order)
    scores = graph.add("Sigmoid", graph.add("Add", graph.add("Mul", logits, scale), shift))
    heights = graph.add("Gather", _add_sides(graph, boxes), np.array(1), axis=1)
    in_range = _add_range_test(graph, heights, min_height, max_height)
    selected = graph.add("And", in_range, _add_range_test(graph, scores, threshold, 1))
    graph.output(graph.add("Compress", boxes, selected, axis=0), "boxes", ["objects", 4])
    graph.output(graph.add("Compress", scores, selected, axis=0), "scores", ["objects"])
    return graph.to_bytes({"class_name": model.object_class.name})


def _add_candidates(
    graph: Graph, model: Model, image: str, size: str, min_height: float, max_height: float
) -> tuple[str, str]:
    """The boxes and logits of every level's candidate windows."""
    window, network = model.window, build_network(model)
    levels = select_levels(window, min_height, max_height)
    image_height = graph.add("Gather", size, np.array(0))
    # The scanner omits the levels that an image is too small for; here they report nothing.
    is_used = [
        graph.add("Greater", image_height, _make_floats(level.min_image_height)) for level in levels
    ]
    # Runtimes resize and pool fastest with channels first.
    source = graph.add("Transpose", _to_float(graph, image), perm=[2, 0, 1])
    source, source_scale = graph.add("Unsqueeze", source, np.array([0])), 1.0
    parts = []
    has_coarser: list[Operand] = [*is_used[1:], np.False_]
    has_large_box: Operand = np.False_
    for level, used, has_next in zip(levels, is_used, has_coarser, strict=True):
        while level.scale <= source_scale / 2 * (1 + 1e-9):
            source = graph.add(
                "AveragePool", source, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1
            )
            source_scale /= 2
        pixels = _add_level(graph, window, source, level.scale / source_scale)
        outputs = concatenate_cells(graph, [add_network(graph, network, pixels)])
        boxes, logits = _add_decoding(graph, window, outputs, _add_locations(graph, window, pixels))
        sizes = graph.add("ReduceMax", _add_sides(graph, boxes), axes=[1], keepdims=0)
        max_size = graph.add(
            "Where", has_next, _make_floats(level.max_size), _make_floats(math.inf)
        )
        selected = graph.add("Greater", logits, _make_floats(window.min_candidate_logit))
        for condition in (used, has_large_box) if level.is_optional else (used,):
            selected = graph.add("And", selected, condition)
        largest = graph.add("ReduceMax", graph.add("Mul", sizes, _to_float(graph, selected)))
        has_large_box = graph.add("GreaterOrEqual", largest, _make_floats(level.large_size))
        in_range = _add_range_test(graph, sizes, level.min_size, max_size)
        selected = graph.add("And", selected, in_range)
        boxes = graph.add("Div", boxes, _make_floats(level.scale))
        parts.append([graph.add("Compress", x, selected, axis=0) for x in (boxes, logits)])
    boxes, logits = (graph.add("Concat", *x, axis=0) for x in zip(*parts, strict=True))
    return boxes, logits


def _add_level(graph: Graph, window: Window, source: str, scale: float) -> str:
    """The source resized and padded, channels last."""
    # Repeated edge pixels keep the resized size from rounding to zero.
    shortfall = graph.add("Sub", np.array(2), graph.add("Shape", source, start=2))
    source = _add_padding(graph, source, graph.add("Max", shortfall, np.array(0)), mode="edge")
    resized = graph.add("Resize", source, "", _make_floats([1, 1, scale, scale]), mode="linear")
    size = graph.add("Shape", resized, start=2)
    shortfall = graph.add("Mod", graph.add("Neg", size), np.array(window.alignment))
    padded = _add_padding(graph, resized, shortfall, _make_floats(windows.PADDING_VALUE))
    return graph.add("Transpose", padded, perm=[0, 2, 3, 1])


def _add_padding(graph: Graph, x: str, amounts: str, *value: Array, mode: str = "constant") -> str:
    """Pad the bottom and the right of a channels-first image."""
    pads = graph.add("Concat", np.zeros(6, np.int64), amounts, axis=0)
    return graph.add("Pad", x, pads, *value, mode=mode)


def _add_locations(graph: Graph, window: Window, pixels: str) -> str:
    """`Window.locate_windows` for a channels-last input."""
    size = _to_float(graph, graph.add("Shape", pixels))
    grids = []
    for stride in _make_floats(window.strides):
        y, x = (
            graph.add("Range", stride / 2, graph.add("Gather", size, np.array(axis)), stride)
            for axis in (1, 2)
        )
        y = graph.add("Mul", graph.add("Reshape", y, np.array([-1, 1, 1])), _make_floats([0, 1, 0]))
        x = graph.add("Mul", graph.add("Reshape", x, np.array([1, -1, 1])), _make_floats([1, 0, 0]))
        grid = graph.add("Sum", x, y, _make_floats([0, 0, stride]))
        grids.append(graph.add("Reshape", grid, np.array([-1, 3])))
    return graph.add("Concat", *grids, axis=0)


def _add_decoding(graph: Graph, window: Window, outputs: str, locations: str) -> tuple[str, str]:
    """`Window.decode_boxes`, and the logits, for outputs of shape (1, windows, 5)."""
    outputs = graph.add("Squeeze", outputs, np.array([0]))
    logits, shifts, log_sizes = graph.add_many("Split", 3, outputs, np.array([1, 2, 2]), axis=1)
    centres, strides = graph.add_many("Split", 2, locations, np.array([2, 1]), axis=1)
    shifts = graph.add(
        "Mul", graph.add("Mul", shifts, _make_floats(windows.SHIFT_STRIDES)), strides
    )
    centres = graph.add("Add", centres, shifts)
    limit = _make_floats(windows.LOG_SIZE_LIMIT)
    half_prior = graph.add(
        "Mul", strides, _make_floats(window.prior_size) / (2 * windows.BASE_STRIDE)
    )
    half = graph.add(
        "Mul", graph.add("Exp", graph.add("Clip", log_sizes, -limit, limit)), half_prior
    )
    corners = graph.add("Sub", centres, half), graph.add("Add", centres, half)
    return graph.add("Concat", *corners, axis=1), graph.add("Squeeze", logits, np.array([1]))


def _add_nms(graph: Graph, window: Window, boxes: str, logits: str) -> tuple[str, str]:
    """`apply_nms`: the runtime's own suppression, then box voting and the penalty on parts."""
    indices = graph.add(
        "NonMaxSuppression",
        graph.add("Unsqueeze", boxes, np.array([0])),
        graph.add("Unsqueeze", logits, np.array([0, 1])),
        *(np.array([_BOX_LIMIT]), _make_floats([window.nms_iou])),
    )
    indices = graph.add("Gather", indices, np.array(2), axis=1)

    def add_rows(x: str) -> str:
        """The selected items of `x`, to broadcast against all of its items."""
        return graph.add("Unsqueeze", graph.add("Gather", x, indices), np.array([1]))

    def add_areas(x: str) -> str:
        return graph.add(
            "ReduceProd", graph.add("Relu", _add_sides(graph, x)), axes=[-1], keepdims=0
        )

    is_low = np.array([True, True, False, False])
    lows, highs = (graph.add(operator, add_rows(boxes), boxes) for operator in ("Max", "Min"))
    common, areas = add_areas(graph.add("Where", is_low, lows, highs)), add_areas(boxes)
    unions = graph.add("Sub", graph.add("Add", add_rows(areas), areas), common)
    agrees = graph.add("Greater", common, graph.add("Mul", unions, _make_floats(nms.VOTING_IOU)))
    votes = graph.add("Mul", _to_float(graph, agrees), graph.add("Sigmoid", logits))
    totals = graph.add("ReduceSum", votes, np.array([1]))
    merged = graph.add("MatMul", graph.add("Div", votes, totals), boxes)

    inside = graph.add("Greater", common, graph.add("Mul", areas, _make_floats(nms.PART_COVERAGE)))
    gaps = graph.add("Sub", add_rows(logits), logits)
    is_part = graph.add("And", inside, graph.add("Greater", gaps, _make_floats(nms.PART_LOGIT_GAP)))
    counts = graph.add("ReduceSum", _to_float(graph, is_part), np.array([0]), keepdims=0)
    counts = graph.add("Min", graph.add("Gather", counts, indices), _make_floats(1))
    penalties = graph.add("Mul", counts, _make_floats(window.part_penalty))
    return merged, graph.add("Sub", graph.add("Gather", logits, indices), penalties)


def _add_sides(graph: Graph, boxes: str) -> str:
    """(..., 2): the boxes' widths and heights."""
    lows, highs = graph.add_many("Split", 2, boxes, np.array([2, 2]), axis=-1)
    return graph.add("Sub", highs, lows)


def _add_range_test(graph: Graph, x: str, low: float, high: float | str) -> str:
    is_below = graph.add("LessOrEqual", x, high if isinstance(high, str) else _make_floats(high))
    return graph.add("And", graph.add("GreaterOrEqual", x, _make_floats(low)), is_below)


def _to_float(graph: Graph, x: str) -> str:
    return graph.add("Cast", x, to=TensorProto.FLOAT)


def _make_floats(values: ArrayLike) -> Array:
    return np.array(values, np.float32)
