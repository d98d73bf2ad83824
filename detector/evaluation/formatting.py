"""An evaluation's figures as table cells, for the terminal and for reports."""

from collections.abc import Iterable, Mapping, Sequence

from ..class_names import PERSON
from .differences import Differences
from .measures import Measures
from .thresholds import OperatingPoint

Table = list[list[str]]  # the first row is the header

_FORMATS = {"miss_rate": ".1%", **dict.fromkeys(("ap50", "ap50_95", "precision", "recall"), ".3f")}
_TRACK_TITLES = {
    "idf1": "IDF1",
    "mota": "MOTA",
    "hota": "HOTA",
    "detection_accuracy": "Detection accuracy (DetA)",
    "association_accuracy": "Association accuracy (AssA)",
    "id_switches": "Id switches",
    "misses": "Misses",
    "false_positives": "False positives",
    "label_count": "Labelled boxes",
    "label_id_count": "Labelled ids",
    "track_id_count": "Tracked ids",
}


def format_track_measures(measures: Mapping[str, float]) -> list[tuple[str, str]]:
    return [
        (_TRACK_TITLES[key], format(value, "," if isinstance(value, int) else ".3f"))
        for key, value in measures.items()
    ]


def format_measures(measures: Measures) -> list[tuple[str, str]]:
    """The title and value of each main figure."""
    values = measures.measures()
    return [
        (title, _format_value(values[key], _FORMATS.get(key, ",")))
        for key, title in _get_titles(measures).items()
    ]


def format_operating_points(points: Iterable[OperatingPoint]) -> Table:
    header = ["Threshold", "Recall", "Precision", "False positives", "Per image"]
    return [
        [*header, "Image recall", "Empty images flagged"],
        *(
            [
                f"{point.threshold:.{2 if round(point.threshold, 2) == point.threshold else 4}f}",
                _format_value(point.recall, ".3f"),
                _format_value(point.precision, ".3f"),
                f"{point.false_positives:,}",
                f"{point.false_positives_per_image:.3f}",
                _format_value(point.image_recall, ".3f"),
                _format_value(point.image_false_positive_rate, ".1%"),
            ]
            for point in points
        ),
    ]


def describe_thresholds(measures: Measures, false_positive_rate: float) -> list[str]:
    """The thresholds that meet a false-positive rate, per box and per image."""
    sweep, rate = measures.sweep, false_positive_rate
    goals = [(f"{rate:g} false positives per image", sweep.find_threshold(rate), "recall")]
    if sweep.empty_image_count and rate <= 1:
        goal = f"{100 * rate:g}% of the {sweep.empty_image_count:,} empty images flagged"
        goals.append((goal, sweep.find_threshold(rate, "image"), "image_recall"))
    return [
        f"For at most {goal}: --threshold {point.threshold:g}, with {key.replace('_', ' ')} "
        + _format_value(getattr(point, key), ".3f")
        if point
        else f"For at most {goal}: no threshold is high enough"
        for goal, point, key in goals
    ]


def format_differences(differences: Differences) -> Table:
    baseline, candidate = differences.baseline, differences.candidate
    table = [["", baseline.name, candidate.name, "Difference", "95% interval"]]
    rows = zip(_get_titles(baseline), *map(format_measures, (baseline, candidate)), strict=True)
    for key, (title, before), (_, after) in rows:
        change = ["", ""]
        if interval := differences.intervals.get(key):
            form = "+" + _FORMATS.get(key, ",.0f")
            change = [
                f"{interval.value:{form}}",
                f"{interval.low:{form}} to {interval.high:{form}}",
            ]
        table.append([title, before, after, *change])
    return table


def describe_differences(differences: Differences) -> str:
    """Which detector is better by AP50, or by false positives if no box is labelled."""
    by_ap = "ap50" in differences.intervals
    interval = differences.intervals["ap50" if by_ap else "false_alarms"]
    measure = "AP50" if by_ap else "false positives"
    if differences.baseline.images < 2 or not interval.excludes_zero:
        return f"The difference in {measure} is not significant on these images."
    better = differences.candidate if (interval.value > 0) == by_ap else differences.baseline
    return f"{better.name} is better by {measure}: the interval excludes zero."


def format_changed_images(differences: Differences) -> Table:
    return [
        ["Images that changed most", "Misses", "False positives"],
        *(
            [str(image.path), *(f"{a} -> {b}" for a, b in (image.misses, image.false_positives))]
            for image in differences.changed_images
        ),
    ]


def align_columns(table: Sequence[Sequence[str]]) -> list[str]:
    """Lines of text, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            [first.ljust(widths[0]), *map(str.rjust, others, widths[1:], strict=True)]
        ).rstrip()
        for first, *others in table
    ]


def _get_titles(measures: Measures) -> dict[str, str]:
    at_threshold = f"at {measures.threshold:g}"
    return {
        "images": "Images",
        "people": "People" if measures.class_name == PERSON else f"Boxes of {measures.class_name}",
        "miss_rate": "Log-average miss rate",
        "ap50": "AP50",
        "ap50_95": "AP50:95",
        "precision": f"Precision {at_threshold}",
        "recall": f"Recall {at_threshold}",
        "false_alarms": f"False positives {at_threshold}",
    }


def _format_value(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)
