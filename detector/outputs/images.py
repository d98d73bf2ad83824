"""The images that a batch saves: drawn and blurred copies, crops, heat maps and frames."""

import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.storage.claims import OutputDirectory, Outputs

from ..detections import Result
from ..inputs.sources import DERIVED_IMAGE, Source
from ..zones import Zones
from .blur import BlurResult, blur_boxes
from .naming import (
    FRAME_PATTERN,
    append_frame_number,
    claim_frame_files,
    get_image_name,
    identify_source,
    shorten_stem,
)

_MAX_JPEG_SIDE = 65_500
_MAX_CLASS_NAME_BYTES = 40  # in a file name


class ImageFile(NamedTuple):
    kind: str  # a field of `ImageOutputs`
    name: str
    box_index: int = 0  # of a crop


@dataclass(frozen=True)
class ImageOutputs:
    """A directory for each requested kind. Absolute, because a cluster's workers write to them."""

    draw: Path | None = None
    blur: Path | None = None
    crops: Path | None = None
    heat_map: Path | None = None
    frames: Path | None = None

    def get_directory(self, kind: str) -> OutputDirectory:
        return OutputDirectory(getattr(self, kind))

    def list_directories(self) -> list[OutputDirectory]:
        return [OutputDirectory(path) for path in vars(self).values() if path]

    def claim(self, outputs: Outputs, sources: Sequence[Source], class_name: str) -> None:
        """Claim every file that may be written for `sources`."""
        images = [source for source in sources if not source.is_video]
        videos = [source for source in sources if source.is_video]
        whole_copies = [path for path in (self.draw, self.blur, images and self.frames) if path]
        if len(set(whole_copies)) < len(whole_copies):
            raise InputError("--draw, --blur and --frames each need their own directory")
        for path in filter(None, (self.draw, self.blur)):
            _refuse_input_directory(path, sources)
            outputs.claim_directory(path, "(.+)", map(get_copy_name, sources))
        crop_ending = rf"\.{re.escape(_get_file_name_part(class_name))}-\d+\.jpg"
        for directory, ending in ((self.crops, crop_ending), (self.heat_map, r"\.heat\.jpg")):
            if directory is None:
                continue
            _refuse_input_directory(directory, images)
            for group, infix in ((images, ""), (videos, FRAME_PATTERN)):
                if group:
                    stems = [shorten_stem(source.stem) for source in group]
                    outputs.claim_directory(directory, f"(.+){infix}{ending}", stems)
        if self.frames:
            identities = {
                name: identify_source(image.path, False, self.frames)
                for image in images
                if not _is_same_file(image.path, self.frames / (name := _get_name(image)))
            }
            outputs.claim_directory(self.frames, "(.+)", identities)
            claim_frame_files(outputs, self.frames, videos, ".jpg")

    def list_files(self, source: Source, result: Result) -> Iterator[ImageFile]:
        """The files of one result. `video_copies` writes a video's drawn and blurred copies."""
        stem = append_frame_number(shorten_stem(source.stem), result.frame)
        for kind in ("draw", "blur") if result.frame is None else ():
            if getattr(self, kind):
                yield ImageFile(kind, get_copy_name(source))
        for index in range(result.count if self.crops else 0):
            class_name = _get_file_name_part(result.detections.class_name)
            yield ImageFile("crops", f"{stem}.{class_name}-{index + 1}.jpg", index)
        if self.heat_map:
            yield ImageFile("heat_map", f"{stem}.heat.jpg")
        if self.frames:
            name = _get_name(source, result.frame)
            if result.frame is not None or not _is_same_file(source.path, self.frames / name):
                yield ImageFile("frames", name)

    def save(
        self,
        source: Source,
        result: Result,
        zones: Zones | None,
        load_pixels: Callable[[], Array],
        compute_heat_map: Callable[[], tuple[Array, Array]],
    ) -> None:
        """`load_pixels` gives the full-size image; `compute_heat_map`, an image and its map."""
        load_pixels = cache(load_pixels)
        for kind, name, box_index in self.list_files(source, result):
            directory, identity = self.get_directory(kind), DERIVED_IMAGE
            if kind == "frames":
                identity = identify_source(source.path, source.is_video, directory.path)
            with directory.open(name, "wb", source=identity) as file:
                if kind == "frames" and result.frame is None:
                    with open(source.path, "rb") as original:
                        shutil.copyfileobj(original, file)
                    continue
                if kind == "heat_map":
                    from .drawing import draw_heat_map

                    image = draw_heat_map(*compute_heat_map())
                else:
                    image = _render_image(kind, load_pixels(), result, box_index, zones)
                _get_encoder(image, name)(file)


def get_copy_name(source: Source) -> str:
    """The name of a source's drawn or blurred copy."""
    if source.is_video:
        return f"{source.stem}.mp4"
    suffix = os.path.splitext(source.path)[1]
    return source.stem + (suffix if suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg")


def _refuse_input_directory(directory: Path, sources: Sequence[Source]) -> None:
    """Images that were saved among the inputs would be inputs of the next run."""
    if not directory.exists():
        return
    parents = set(map(os.path.realpath, {os.path.dirname(source.path) for source in sources}))
    for relative in {os.path.dirname(source.stem) for source in sources}:
        if os.path.realpath(directory / relative) in parents:
            raise InputError(f"{directory / relative} contains inputs; choose another directory")


def _render_image(
    kind: str, pixels: Array, result: Result, box_index: int, zones: Zones | None
) -> Image.Image:
    if kind == "draw":
        from .drawing import draw

        return draw(pixels, result.detections, zones)
    if kind == "blur":
        assert isinstance(result, BlurResult)
        return blur_boxes(pixels, result.blur_boxes)
    if kind == "crops":
        x0, y0, x1, y1 = result.detections.boxes[box_index].tolist()
        pixels = pixels[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)]
    return Image.fromarray(pixels)


def _get_encoder(image: Image.Image, name: str) -> Callable[..., None]:
    if name.lower().endswith(".png"):
        return partial(image.save, format="PNG", compress_level=1)
    if max(image.size) > _MAX_JPEG_SIDE:
        raise InputError(f"cannot save {name}: JPEG's limit is {_MAX_JPEG_SIDE:,} px per side")
    return partial(image.save, format="JPEG", quality=92)


def _get_name(source: Source, frame: int | None = None) -> str:
    return get_image_name(source.path, source.stem, frame)


def _get_file_name_part(class_name: str) -> str:
    name = re.sub(r"[^\w-]+", "_", class_name)
    return name.encode()[:_MAX_CLASS_NAME_BYTES].decode(errors="ignore")


def _is_same_file(first: str, second: Path) -> bool:
    return os.path.exists(second) and os.path.samefile(first, second)
