"""An evaluation, or a comparison of two, as one HTML page."""

import heapq
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.reports.page import ReportPage, create_figure
from slidewise.core.storage.output import StrPath

from ..inputs.images import load_image
from ..labels import LabelledImage
from ..outputs.drawing import BLUE, GREEN, RED, Colour, draw_box
from . import formatting
from .differences import ChangedImage, Differences
from .matching import FALSE_POSITIVE, ImageMatches
from .measures import Measures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GALLERY_SIZE = 20
_MAX_ERRORS_PER_IMAGE = 3  # so that one crowd cannot fill the gallery
_TILE_SIZE = 240  # px
_CONTEXT_FACTOR = 1.5  # a tile's side, in lengths of its box
_BACKGROUND = (228, 232, 237)

_Layer = tuple[Array, Colour, int]  # boxes, their colour and their line width


class _Error(NamedTuple):
    severity: tuple[float, ...]
    box: Array
    note: str
    image: LabelledImage
    matches: ImageMatches


def write_evaluation_report(path: StrPath, measures: Measures) -> None:
    page = _create_page("Detector evaluation", [measures])
    page.add_table(["Measure", "Value"], formatting.format_measures(measures))
    _add_curves(page, [measures])
    _add_threshold_table(page, "By threshold", measures)
    misses, false_positives = _find_worst_errors(measures)
    galleries = [
        ("Worst misses", misses, "The labelled boxes with the lowest scores, tallest first."),
        ("Worst false positives", false_positives, "The highest scores. Some may lack a label."),
    ]
    for title, errors, explanation in galleries:
        page.add_heading(title)
        if not errors:
            page.add_text("None at this threshold.")
            continue
        page.add_text(f"{explanation} Red: the error. Green: labels. Blue: other detections.")
        page.add_images(_draw_error(error, measures.threshold) for error in errors)
    page.save(path)


def write_comparison_report(path: StrPath, differences: Differences) -> None:
    both = differences.baseline, differences.candidate
    page = _create_page("Detector comparison", both)
    page.add_text(formatting.describe_differences(differences), callout=True)
    header, *rows = formatting.format_differences(differences)
    page.add_table(header, rows)
    _add_curves(page, both)
    page.add_heading("Images that changed most")
    if differences.changed_images:
        page.add_text(
            f"Above: {both[0].name}. Below: {both[1].name}. Green: labels. "
            "Blue: detections that match. Red: false positives and misses."
        )
        page.add_images(_draw_change(differences, each) for each in differences.changed_images)
    else:
        page.add_text("No image's errors changed at this threshold.")
    for measures in both:
        _add_threshold_table(page, f"By threshold: {measures.name}", measures)
    page.save(path)


def _create_page(title: str, runs: Sequence[Measures]) -> ReportPage:
    page, names = ReportPage(title), " and ".join(measures.name for measures in runs)
    page.add_text(f"Detections of the class {runs[0].class_name} by {names}.")
    if runs[0].labels_description:
        page.add_text(f"Labels from {runs[0].labels_description}.")
    return page


def _add_threshold_table(page: ReportPage, title: str, measures: Measures) -> None:
    page.add_heading(title)
    page.add_text("The last two columns count whole images that have at least one detection.")
    header, *rows = formatting.format_operating_points(measures.sweep.tabulate())
    page.add_table(header, rows)


def _add_curves(page: ReportPage, runs: Sequence[Measures]) -> None:
    if runs[0].people:
        page.add_heading("Curves")
        page.add_figure(_plot_curves(runs), f"Dots mark the threshold, {runs[0].threshold:g}.")


def _plot_curves(runs: Sequence[Measures]) -> Figure:
    figure = create_figure(9, 3.8)
    left, right = figure.subplots(1, 2)
    rates = np.logspace(-3, 1, 400)
    for index, measures in enumerate(runs):
        curve, colour = measures.miss_curve, f"C{index}"
        name = measures.name[-30:].replace("$", r"\$")  # a pair of them would start mathtext
        miss_rates = curve.compute_miss_rates(rates).clip(1e-3)
        label = f"{measures.miss_rate:.1%}: {name}"
        left.plot(rates, miss_rates, colour, drawstyle="steps-post", label=label)
        points = measures.precision_curve.recall, measures.precision_curve.precision
        right.plot(*points, colour, label=f"AP50 {measures.ap50:.3f}: {name}")
        if count := int((curve.scores >= measures.threshold).sum()):
            rate, recall = curve.false_positives_per_image[count - 1], curve.recall[count - 1]
            left.plot(np.clip(rate, 1e-3, 10), max(1 - recall, 0.01), f"{colour}o", clip_on=False)
            right.plot(measures.recall, measures.precision, f"{colour}o")
    left.axvspan(0.01, 1, color="0.94", zorder=0)
    left.set(xscale="log", yscale="log", xlim=(1e-3, 10), ylim=(0.01, 1.05))
    left.set(xlabel="False positives per image", ylabel="Miss rate", title="Log-average miss rate")
    ticks = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
    left.set_yticks(ticks, [f"{tick:.0%}" for tick in ticks])
    left.xaxis.set_major_formatter("{x:g}")
    right.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    right.set_title("Precision and recall")
    for axes in (left, right):
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
    return figure


def _find_worst_errors(measures: Measures) -> tuple[list[_Error], list[_Error]]:
    """The worst misses, and the worst false positives."""
    misses: list[_Error] = []
    false_positives: list[_Error] = []
    for image, matches in zip(measures.labelled_images, measures.matches, strict=True):
        image_misses = [
            _Error((-score, box[3] - box[1]), box, _describe_miss(box, score), image, matches)
            for box, score in zip(image.boxes, matches.label_scores, strict=True)
            if score < measures.threshold
        ]
        misses += _select_top_errors(image_misses, _MAX_ERRORS_PER_IMAGE)
        is_error = (matches.outcomes == FALSE_POSITIVE) & (matches.scores >= measures.threshold)
        for index in np.flatnonzero(is_error)[:_MAX_ERRORS_PER_IMAGE]:
            score, box = matches.scores[index], matches.boxes[index]
            false_positives.append(_Error((score,), box, f"score {score:.2f}", image, matches))
    return _select_top_errors(misses, _GALLERY_SIZE), _select_top_errors(
        false_positives, _GALLERY_SIZE
    )


def _select_top_errors(errors: list[_Error], count: int) -> list[_Error]:
    return heapq.nlargest(count, errors, key=lambda error: error.severity)


def _describe_miss(box: Array, score: float) -> str:
    outcome = f"score {score:.2f}" if np.isfinite(score) else "not detected"
    return f"{box[3] - box[1]:.0f} px, {outcome}"


def _draw_error(error: _Error, threshold: float) -> tuple[Image.Image, str]:
    image, matches = error.image, error.matches
    box = np.clip(error.box, 0, [image.width, image.height] * 2)
    layers: list[_Layer] = [
        (image.boxes, GREEN, 1),
        (matches.boxes[matches.scores >= threshold], BLUE, 1),
        (box[None], RED, 3),
    ]
    side = max(float((box[2:] - box[:2]).max()) * _CONTEXT_FACTOR, 32)
    return _draw_tile(image, (box[:2] + box[2:]) / 2, side, layers, error.note)


def _draw_change(differences: Differences, change: ChangedImage) -> tuple[Image.Image, str]:
    """The baseline's detections above the candidate's."""
    note = "misses {} to {}, false positives {} to {}".format(
        *change.misses, *change.false_positives
    )
    pair = Image.new("RGB", (_TILE_SIZE, 2 * _TILE_SIZE))
    for row, measures in enumerate((differences.baseline, differences.candidate)):
        image, matches = measures.labelled_images[change.index], measures.matches[change.index]
        is_shown = matches.scores >= measures.threshold
        is_false = matches.outcomes == FALSE_POSITIVE
        layers: list[_Layer] = [
            (image.boxes, GREEN, 1),
            (matches.boxes[is_shown & ~is_false], BLUE, 1),
            (matches.boxes[is_shown & is_false], RED, 2),
            (image.boxes[matches.label_scores < measures.threshold], RED, 2),
        ]
        size = np.array([image.width, image.height])
        tile, caption = _draw_tile(image, size / 2, float(size.max()), layers, note)
        pair.paste(tile, (0, row * _TILE_SIZE))
    return pair, caption


def _draw_tile(
    image: LabelledImage, centre: Array, side: float, layers: list[_Layer], note: str
) -> tuple[Image.Image, str]:
    """A square part of the image with boxes drawn in, and its caption."""
    caption = f"{image.path.name}: {note}"
    origin = np.tile(centre - side / 2, 2)
    try:
        source = Image.fromarray(load_image(image.path, max(int(side / _TILE_SIZE), 1)).pixels)
    except InputError:  # saved detections can be evaluated without their images
        source, caption = Image.new("RGB", (1, 1), _BACKGROUND), f"{caption} (image unreadable)"
    scale = np.tile(np.divide(source.size, (image.width, image.height)), 2)
    tile = source.transform(
        (_TILE_SIZE, _TILE_SIZE),
        Image.Transform.EXTENT,
        (np.add(origin, (0, 0, side, side)) * scale).tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=_BACKGROUND,
    )
    canvas = ImageDraw.Draw(tile)
    for boxes, colour, line_width in layers:
        for box in np.clip((boxes - origin) * _TILE_SIZE / side, -9, _TILE_SIZE + 9).round():
            draw_box(canvas, box.tolist(), colour, line_width)
    return tile, caption
