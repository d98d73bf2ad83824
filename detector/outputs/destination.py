"""Where a batch's results go, and in which format."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO

from slidewise.core.errors import InputError
from slidewise.core.storage.claims import OutputDirectory, Outputs
from slidewise.core.storage.destination import open_destination, select_format
from slidewise.core.storage.output import StrPath, is_stream

from ..detections import Result
from ..inputs.sources import Source
from . import tables
from .naming import append_frame_number, claim_frame_files, identify_source

# The first format that lists an output's suffix is the default for it.
SUFFIXES_BY_FORMAT = {
    "table": [".txt"],
    "jsonl": [".jsonl", ".ndjson"],
    "csv": [".csv"],
    "counts": [".csv"],
    "list": [".txt", ".tsv"],
    "list0": [".txt"],
    "coco": [".json"],
    "coco-results": [".json"],
    "voc": [],
    "yolo": [],
    "mot": [".txt", ".csv"],
}
_TABLE_WRITERS = {
    "table": tables.write_table,
    "jsonl": tables.write_jsonl,
    "csv": tables.write_csv,
    "counts": tables.write_counts,
    "list": tables.write_list,
    "list0": tables.write_null_separated_list,
}


class Destination:
    """`output` is a file, a directory, a stream, or None for standard output.

    `sources` are those that exist. `frame_directory` is where `--frames` saves the images that
    the labels refer to. `ids_from` is a ground truth, whose ids COCO output takes.
    """

    def __init__(
        self,
        output: StrPath | IO[str] | None,
        format: str | None,
        sources: Sequence[Source],
        class_name: str,
        frame_directory: Path | None = None,
        ids_from: StrPath | None = None,
    ) -> None:
        if format not in (None, *SUFFIXES_BY_FORMAT):
            raise InputError(
                f"format must be one of {', '.join(SUFFIXES_BY_FORMAT)}, got {format!r}"
            )
        is_path = isinstance(output, str | os.PathLike) and not is_stream(output)
        self.path = Path(output) if is_path else None  # type: ignore[arg-type]
        self.format = select_format(self.path, SUFFIXES_BY_FORMAT, format)
        self.label_files: Sequence[Path] = ()  # those read for `ids_from`
        self._output, self._sources, self._class_name = output, sources, class_name
        self._frame_directory = frame_directory
        self._videos = [source for source in sources if source.is_video]
        self.directory: OutputDirectory | None = None
        self._metadata: dict[str, str] = {}
        if self.format == "mot" and 0 < len(self._videos) < len(sources):
            raise InputError("MOT output cannot mix images and videos; detect them in two runs")
        if self.format.startswith("coco"):
            self._read_coco_ids(ids_from)
        elif ids_from is not None:
            raise InputError("--ids-from requires COCO output; add --format coco or coco-results")

    def claim(self, outputs: Outputs) -> None:
        if self.format not in ("voc", "yolo") and (self.format != "mot" or len(self._videos) < 2):
            outputs.claim_file(self.path)
            return
        if self.path is None or self.path.is_file():
            unit = "video" if self.format == "mot" else "image"
            raise InputError(f"{self.format} writes a file per {unit}; give --output a directory")
        suffix = self._get_label_suffix()
        single_files = [s for s in self._sources if self.format == "mot" or not s.is_video]
        real_path = Path(os.path.realpath(self.path))
        identities = {s.stem: identify_source(s.path, s.is_video, real_path) for s in single_files}
        self.directory = outputs.claim_directory(self.path, rf"(.+)\{suffix}", identities)
        if self.format != "mot":
            claim_frame_files(outputs, self.path, self._videos, suffix)
        if self.format == "yolo":
            from .yolo_metadata import claim_yolo_metadata

            image_directory = self._locate_images(self.path) or "."
            self._metadata = claim_yolo_metadata(
                outputs, self.path, self._class_name, image_directory
            )

    def write(self, results: Iterable[Result]) -> None:
        if self.directory:
            self._write_directory(results, self.directory)
            return
        with open_destination(self._output) as stream:
            if self.format in _TABLE_WRITERS:
                _TABLE_WRITERS[self.format](results, stream)
            elif self.format == "mot":
                stream.writelines(self._format_mot_frames(results))
            else:
                self._write_coco(results, stream)

    def _read_coco_ids(self, ids_from: StrPath | None) -> None:
        from ..labels import read_labels
        from .coco import CocoIds

        labels = None
        if ids_from is not None:
            labels = read_labels(
                ids_from, class_name=self._class_name, split="all", need_images=False
            )
            self.label_files = labels.files
        self._coco_ids = CocoIds(labels)
        for source in self._sources:  # so that an unlisted image is refused before any work
            self._coco_ids.get_image_id(source.path, 0)

    def _write_coco(self, results: Iterable[Result], stream: IO[str]) -> None:
        from .coco import write_coco, write_coco_results

        if self.format == "coco-results":
            write_coco_results(results, stream, self._coco_ids)
        else:
            image_directory = self._locate_images(self.path.parent) if self.path else None
            write_coco(results, stream, self._coco_ids, self._class_name, image_directory)

    def _write_directory(self, results: Iterable[Result], directory: OutputDirectory) -> None:
        from .label_files import format_voc, format_yolo

        for name, content in self._metadata.items():
            with directory.open(name) as stream:
                stream.write(content)
        is_mot = self.format == "mot"
        format_labels = format_voc if self.format == "voc" else format_yolo
        format_results = self._format_mot_frames if is_mot else partial(map, format_labels)

        def get_file(result: Result) -> tuple[str, str]:
            stem = append_frame_number(result.stem, None if is_mot else result.frame)
            identity = identify_source(result.source, result.frame is not None, directory.path)
            return stem + self._get_label_suffix(), identity

        for (name, identity), group in groupby(results, get_file):
            with directory.open(name, source=identity) as stream:
                stream.writelines(format_results(group))

    def _format_mot_frames(self, results: Iterable[Result]) -> Iterator[str]:
        """Images are the frames of one sequence, in which an unreadable one keeps its number."""
        from .label_files import format_mot

        numbered = enumerate(self._sources, 1)
        for result in results:
            if result.frame is None:
                yield format_mot(result, next(n for n, s in numbered if s.stem == result.stem))
            else:
                yield format_mot(result, result.frame + 1)

    def _get_label_suffix(self) -> str:
        return ".xml" if self.format == "voc" else ".txt"

    def _locate_images(self, start: Path) -> str | None:
        """The directory that the images' names are relative to, itself relative to `start`."""
        directory = self._frame_directory
        if directory is None:
            if (image := next((s for s in self._sources if not s.is_video), None)) is None:
                return None
            directory = Path(os.path.abspath(image.path)).parents[image.stem.count("/")]
        try:
            return Path(os.path.relpath(directory, start)).as_posix()
        except ValueError:  # on another drive
            return Path(os.path.abspath(directory)).as_posix()
