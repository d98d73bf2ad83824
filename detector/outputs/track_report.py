"""A tracked video as one HTML page: totals, counts over time, and a heat map of positions."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from slidewise.core.arrays import Array
from slidewise.core.reports.page import ReportPage, create_figure
from slidewise.core.storage.output import StrPath

from ..inputs.images import ImageSource
from ..tracking.events import TrackResult
from ..tracking.options import TrackingOptions
from ..zones import compute_anchors
from .track_drawing import draw_tracks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GRID_SIZE = 96  # cells per side of the heat map
_MAX_SAMPLES = 2000  # of each series; a longer video is thinned


class TrackReport:
    """Collects results as they pass, in bounded memory."""

    def __init__(self, options: TrackingOptions) -> None:
        self._options = options
        self._seconds = np.zeros((_GRID_SIZE, _GRID_SIZE))
        self._samples: list[dict[tuple[str, str], float]] = []
        self._frames_per_sample, self._frame_count = 1, 0
        self._background: Array | None = None
        self._last: TrackResult | None = None

    def add(self, image: ImageSource, result: TrackResult) -> None:
        detections = result.detections
        if self._last is None:
            empty = replace(result, detections=detections[:0], counts={})
            self._background = np.asarray(draw_tracks(image, empty, self._options))
        else:
            anchors = compute_anchors(detections.boxes, detections.class_name)
            cells = (anchors / (detections.width, detections.height) * _GRID_SIZE).astype(int)
            columns, rows = cells.clip(0, _GRID_SIZE - 1).T
            np.add.at(self._seconds, (rows, columns), result.time - self._last.time)
        if self._frame_count % self._frames_per_sample == 0:
            self._samples.append(_sample_counts(result))
            if len(self._samples) > _MAX_SAMPLES:
                self._samples = self._samples[::2]
                self._frames_per_sample *= 2
        self._frame_count += 1
        self._last = result

    def save(self, path: StrPath, last: TrackResult) -> None:
        """`last` has the final totals."""
        page, counts = ReportPage("Tracking report"), last.counts
        page.add_text(
            f"{last.source}: {counts['tracks']:,} tracks of the class {last.detections.class_name} "
            f"in {last.time:,.1f} s ({self._frame_count:,} frames)."
        )
        if counts["lines"]:
            rows = [[name, n["in"], n["out"]] for name, n in counts["lines"].items()]
            page.add_table(["Line", "In", "Out"], rows)
        if counts["zones"]:
            rows = [
                [
                    name,
                    n["entries"],
                    f"{n['seconds']:,.1f}",
                    f"{n['seconds'] / (n['exits'] or 1):.1f}",
                ]
                for name, n in counts["zones"].items()
            ]
            page.add_table(["Zone", "Entries", "Seconds in all", "Mean stay, s"], rows)
        page.add_heading("Counts over time")
        page.add_figure(self._plot_counts())
        page.add_heading("Heat map")
        page.add_figure(self._plot_heat_map(), "Where the tracks were, on the first frame.")
        page.save(path)

    def _plot_counts(self) -> Figure:
        series = defaultdict(list)
        for sample in self._samples:
            for key, value in sample.items():
                series[key].append(value)
        times = series.pop(("time", ""))
        titles = list(dict.fromkeys(title for title, _ in series))
        figure = create_figure(9, 2.8 * len(titles))
        for axes, title in zip(
            figure.subplots(len(titles), squeeze=False)[:, 0], titles, strict=True
        ):
            labels = [label for group, label in series if group == title]
            lines = [axes.step(times, series[title, label], where="post")[0] for label in labels]
            axes.legend(lines, [label.replace("$", r"\$") for label in labels], loc="upper left")
            axes.set(xlabel="Seconds", ylabel=title, ylim=(0, None))
            axes.yaxis.get_major_locator().set_params(integer=True)
            axes.grid(alpha=0.3)
        return figure

    def _plot_heat_map(self) -> Figure:
        assert self._background is not None
        height, width = self._background.shape[:2]
        figure = create_figure(9, min(7.8 * height / width, 9))
        axes, seconds = figure.subplots(), ndimage.gaussian_filter(self._seconds, 1.2)
        axes.imshow(self._background)
        overlay = axes.imshow(
            seconds,
            "inferno",
            alpha=0.85 * np.sqrt(seconds / (seconds.max() or 1)),
            extent=(0, width, height, 0),
            vmin=0,
        )
        axes.set_axis_off()
        figure.colorbar(overlay, label="Seconds in each cell", shrink=0.8)
        return figure


def _sample_counts(result: TrackResult) -> dict[tuple[str, str], float]:
    """Keyed by the plot's title and the series' label."""
    sample = {("time", ""): result.time, ("Present", "in view"): result.count}
    for name, counts in result.counts["zones"].items():
        sample["Present", f"zone {name}"] = counts["occupancy"]
    for name, counts in result.counts["lines"].items():
        sample |= {("Crossings so far", f"{name} {side}"): counts[side] for side in counts}
    return sample
