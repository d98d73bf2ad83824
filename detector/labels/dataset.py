"""A labelled set, whichever format it came from."""

from dataclasses import dataclass
from pathlib import Path

from slidewise.core.arrays import Array

from ..class_names import PERSON
from .raw import Category

BACKGROUNDS = "backgrounds"  # the format of a directory that has images and no label files


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image with its objects. Boxes are x0 y0 x1 y1 in the upright image."""

    path: Path
    width: int
    height: int
    boxes: Array  # float32 (n, 4)
    ignore: Array  # float32 (m, 4): regions where a detection is neither right nor wrong
    id: int | str | None = None  # as a COCO file gives it
    sequence: str | None = None  # shared by the frames of one video, or a run of numbered images
    frame: int | None = None


@dataclass(frozen=True)
class Summary:
    """What reading selected, changed or skipped."""

    classes: tuple[str, ...] = ()  # the names of the target classes
    split: str | None = None
    names_file: Path | None = None
    other_box_count: int = 0  # of classes that are neither targets nor ignore regions
    clipped_box_count: int = 0
    empty_box_count: int = 0  # with no area inside the image
    transformed_image_count: int = 0  # resized or rotated since they were labelled
    unlisted_image_count: int = 0  # which the labels, or the split, do not cover
    unreadable: tuple[str, ...] = ()  # one message for each missing or corrupt image


@dataclass(frozen=True)
class Labels:
    """The images of one labelled set, and a summary of how it was read."""

    path: Path
    format: str
    images: tuple[LabelledImage, ...]
    summary: Summary = Summary()
    category_ids: tuple[int, ...] = ()  # of the target classes, those with most boxes first
    files: tuple[Path, ...] = ()  # the label files
    class_name: str = PERSON
    categories: tuple[Category, ...] = ()  # every class that is declared or used

    @property
    def box_count(self) -> int:
        return sum(len(image.boxes) for image in self.images)

    def describe(self) -> str:
        """What was selected, clipped and skipped, in one line."""
        summary = self.summary
        objects = "people" if self.class_name == PERSON else f"{self.class_name} boxes"
        parts = [f"split {summary.split}"] if summary.split else []
        if self.format == BACKGROUNDS:
            parts.append(f"no label files, so {len(self.images):,} images are empty scenes")
            empty_count = 0
        else:
            origin = f"; names from {summary.names_file.name}" if summary.names_file else ""
            classes = f" ({', '.join(summary.classes)}{origin})" if summary.classes else ""
            parts = [self.format, *parts, f"images {len(self.images):,}"]
            parts.append(f"{objects} {self.box_count:,}{classes}")
            empty_count = sum(not len(image.boxes) for image in self.images)
        counts = {
            f"images without {objects}": empty_count,
            "ignore regions": sum(len(image.ignore) for image in self.images),
            "boxes clipped": summary.clipped_box_count,
            "boxes without area dropped": summary.empty_box_count,
            "boxes of other classes": summary.other_box_count,
            "images resized or rotated since labelling": summary.transformed_image_count,
            "unlisted images skipped": summary.unlisted_image_count,
            "unreadable images skipped": len(summary.unreadable),
        }
        parts += [f"{name} {count:,}" for name, count in counts.items() if count]
        first_error = f" (first: {summary.unreadable[0]})" if summary.unreadable else ""
        return f"{self.path}: {', '.join(parts)}{first_error}"
