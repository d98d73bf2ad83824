"""`detector evaluate`"""

import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option, threads_option
from slidewise.core.storage.escaping import escape_for_terminal

from .options import class_option, split_option

if TYPE_CHECKING:
    from ..evaluation import Comparison, Evaluation

_SHIPPED = Path("shipped")


@click.command(
    "evaluate",
    epilog=format_examples(
        "detector evaluate labelled --model mine.safetensors --report report.html",
        "detector evaluate labelled --false-positive-rate 0.05",
        "detector evaluate data.yaml --model shipped --model mine.safetensors",
        "detector evaluate labelled --detections results.json --min-height 70 --format json",
        "detector evaluate gt.txt --tracks tracks.txt",
    ),
)
@click.argument("data", type=PATH)
@click.option(
    "--model",
    "models",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A model from `detector train`, 'shipped' or 'street'. Give two to compare them.  "
    "[default: shipped]",
)
@click.option(
    "--detections",
    "detection_files",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="Saved COCO results, MOT detections, or our coco or jsonl output, in place of a model.",
)
@click.option(
    "--tracks",
    type=PATH,
    metavar="FILE",
    help="Give the IDF1, MOTA and HOTA of this MOT file. DATA is then one sequence's ground truth.",
)
@click.option(
    "--min-height",
    type=click.FloatRange(0),
    metavar="PX",
    help="Drop shorter detections; shorter labelled boxes still count.",
)
@click.option(
    "--threshold",
    "thresholds",
    type=click.FloatRange(0, 1),
    multiple=True,
    metavar="P",
    help="The score at which to give precision and recall; may be repeated.  [default: 0.5]",
)
@click.option(
    "--false-positive-rate",
    type=click.FloatRange(0),
    metavar="RATE",
    help="Give the thresholds for this many false positives per image, and for this fraction of "
    "empty images flagged.",
)
@class_option
@click.option(
    "--class-name", metavar="NAME", help="The class to evaluate.  [default: the model's, or person]"
)
@split_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="How to print the figures.  [default: text]",
)
@click.option("--report", type=PATH, metavar="FILE", help="Write curves and worst errors as HTML.")
@overwrite_option
@threads_option
def command(
    data: Path,
    models: tuple[Path, ...],
    detection_files: tuple[Path, ...],
    tracks: Path | None,
    min_height: float | None,
    thresholds: tuple[float, ...],
    false_positive_rate: float | None,
    classes: tuple[str, ...],
    class_name: str | None,
    split: str | None,
    format_name: str,
    report: Path | None,
    overwrite: bool,
    threads: int | None,
) -> None:
    """Measure a model, saved detections or tracks against labels, or compare two detectors.

    DATA is a directory, a label file, a data.yaml or a list of images.
    """
    from slidewise.core.storage.claims import Outputs
    from slidewise.core.storage.destination import select_format

    from ..class_names import PERSON
    from ..detector import Detector
    from ..evaluation import compare, evaluate, read_ground_truth
    from ..inputs.images import lift_pillow_limit

    if tracks:
        others = models, detection_files, min_height, thresholds, false_positive_rate, split, report
        if any(value not in (None, ()) for value in others):
            raise click.UsageError("--tracks takes only --class, --class-name and --format")
        _print_track_figures(data, tracks, classes, class_name or PERSON, format_name)
        return
    if len(models) + len(detection_files) > 2:
        raise click.UsageError("give at most two of --model and --detections")
    select_format(report, {"html": [".html", ".htm"]}, allow_gzip=False)
    click.get_current_context().with_resource(lift_pillow_limit())
    detectors = [
        (
            str(path),
            Detector.load(path, threads),
        )
        for path in models or ([] if detection_files else [_SHIPPED])
    ]
    class_names = list(dict.fromkeys(detector.class_name for _, detector in detectors))
    if len(class_names) > 1 and not class_name:
        raise click.UsageError(
            f"the models detect {' and '.join(class_names)}; give --class-name to compare them"
        )
    class_name = class_name or next(iter(class_names), PERSON)
    labels = read_ground_truth(
        data, classes, class_name=class_name, split=split, need_images=bool(detectors)
    )
    subjects: list[tuple[str, Detector | Path]] = [*detectors]
    subjects += [(str(path), path) for path in detection_files]
    if len({Path(name).name for name, _ in subjects}) == len(subjects):
        subjects = [(Path(name).name, subject) for name, subject in subjects]
    inputs = chain(models, detection_files, labels.files, (image.path for image in labels.images))
    notes: list[str] = []
    with Outputs(overwrite, inputs) as outputs:
        outputs.claim_file(report)
        with ProgressBar("Evaluating", len(labels.images) * len(detectors)) as bar:
            evaluations = [
                evaluate(
                    labels,
                    subject,
                    threshold=thresholds[0] if thresholds else 0.5,
                    min_height=min_height,
                    class_name=class_name,
                    name=name,
                    progress=bar.advance,
                    on_note=notes.append,
                )
                for name, subject in subjects
            ]
        print_status(labels.describe(), *notes)
        comparison = compare(*evaluations) if len(evaluations) > 1 else None
        table_thresholds = thresholds if len(thresholds) > 1 else ()
        arguments = evaluations, comparison, table_thresholds, false_positive_rate
        if format_name == "json":
            print(json.dumps(_format_json(*arguments)))
        else:
            print(*map(escape_for_terminal, _format_text(*arguments)), sep="\n")
        if report:
            (comparison or evaluations[0]).write_report(report)


def _print_track_figures(
    data: Path, tracks: Path, classes: tuple[str, ...], class_name: str, format_name: str
) -> None:
    from ..evaluation.formatting import align_columns, format_track_measures
    from ..evaluation.tracks import evaluate_tracks

    measures = evaluate_tracks(
        data, tracks, classes=classes, class_name=class_name, on_note=print_status
    ).measures()
    if format_name == "json":
        print(json.dumps(measures))
    else:
        print(*align_columns(format_track_measures(measures)), sep="\n")


def _format_text(
    evaluations: list[Evaluation],
    comparison: Comparison | None,
    thresholds: tuple[float, ...],
    false_positive_rate: float | None,
) -> list[str]:
    from ..evaluation import formatting

    if comparison:
        lines = formatting.align_columns(formatting.format_differences(comparison))
        lines += ["", formatting.describe_differences(comparison)]
        if comparison.changed_images:
            lines += ["", *formatting.align_columns(formatting.format_changed_images(comparison))]
    else:
        lines = formatting.align_columns(formatting.format_measures(evaluations[0]))
    for evaluation in evaluations:
        table = formatting.format_operating_points(evaluation.sweep.tabulate(thresholds))
        lines += ["", f"{evaluation.name}:"] if comparison else [""]
        lines += formatting.align_columns(table)
        if false_positive_rate is not None:
            lines += ["", *formatting.describe_thresholds(evaluation, false_positive_rate)]
    return lines


def _format_json(
    evaluations: list[Evaluation],
    comparison: Comparison | None,
    thresholds: tuple[float, ...],
    false_positive_rate: float | None,
) -> dict[str, Any]:
    records = []
    for evaluation in evaluations:
        sweep = evaluation.sweep
        record: dict[str, Any] = {**evaluation.measures(), "class_name": evaluation.class_name}
        record["by_threshold"] = [asdict(point) for point in sweep.tabulate(thresholds)]
        if false_positive_rate is not None:
            points = {
                per: sweep.find_threshold(false_positive_rate, per) for per in ("box", "image")
            }
            record["for_false_positive_rate"] = {
                f"per_{per}": point and asdict(point) for per, point in points.items()
            }
        records.append(record)
    if comparison is None:
        return records[0]
    return {
        "baseline": {"name": comparison.baseline.name, **records[0]},
        "candidate": {"name": comparison.candidate.name, **records[1]},
        "differences": {key: asdict(interval) for key, interval in comparison.intervals.items()},
        "changed_images": [
            {"path": str(i.path), "misses": i.misses, "false_positives": i.false_positives}
            for i in comparison.changed_images
        ],
    }
