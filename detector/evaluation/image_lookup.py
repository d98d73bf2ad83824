"""Finding the labelled image that a saved detection refers to."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from slidewise.core.errors import InputError

from ..labels import Labels
from ..labels.coco import normalise_id
from ..labels.pairing import normalise_name


class ImageLookup:
    """Indices in `labels.images` by COCO id, by stem or by path. `file` holds the detections."""

    def __init__(self, labels: Labels, file: Path) -> None:
        self._labels, self._file = labels, file
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._by_suffix: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, image in enumerate(labels.images):
            if image.id is not None:
                self._by_id[normalise_id(image.id)].append(index)
            stem = normalise_name(image.path.stem)
            for key in {stem, stem.lstrip("0") or "0"}:  # tools write a numeric stem as a number
                self._by_stem[key].append(index)
            parts = _split_path(os.path.abspath(image.path))
            for start in range(len(parts)):
                self._by_suffix[parts[start:]].append(index)

    def list_id_mappings(self, image_ids: Sequence[object]) -> dict[str, list[int]]:
        """The images that `image_ids` denote as COCO ids and as stems, where all of them fit."""
        keys = [normalise_id(image_id) for image_id in image_ids]
        matches = {
            "id": [self._by_id.get(key, []) for key in keys],
            "stem": [self._by_stem.get(normalise_name(key), []) for key in keys],
        }
        mappings = {
            kind: [indices[0] for indices in lists]
            for kind, lists in matches.items()
            if all(len(indices) == 1 for indices in lists)
        }
        if not mappings:
            lists = matches["id" if self._by_id else "stem"]
            number, indices = next(pair for pair in enumerate(lists) if len(pair[1]) != 1)
            raise InputError(
                f"{self._file}, detection {number + 1}: image_id {keys[number]} matches "
                f"{len(indices) or 'no'} images of {self._labels.path}; "
                "name the label file and the split that these results were made for"
            )
        return mappings

    def match_paths(self, names: Sequence[str]) -> dict[str, int]:
        """Each image goes to the name that shares the longest suffix of its path."""
        claims: dict[int, tuple[int, str]] = {}
        for name in dict.fromkeys(names):
            suffix = self._find_suffix(name) or self._find_suffix(unquote(name))
            if not suffix:
                continue
            index, *others = self._by_suffix[suffix]
            if others:
                raise InputError(
                    f"{self._file}: {name} matches several images; include its directory"
                )
            if len(suffix) > claims.get(index, (0, ""))[0] and not self._is_namesake(name, index):
                claims[index] = len(suffix), name
        if not claims:
            raise InputError(
                f"{self._file}: names no image of {self._labels.path}; check the paths and --split"
            )
        return {name: index for index, (_, name) in claims.items()}

    def require_all_images(self, indices: set[int]) -> None:
        """For a file that lists each image it was run on, even those with no detection."""
        missing = [image for i, image in enumerate(self._labels.images) if i not in indices]
        if missing:
            raise InputError(
                f"{self._file}: covers {len(indices):,} of the {len(self._labels.images):,} "
                f"labelled images, and not {missing[0].path}; run the detector on all of them"
            )

    def _find_suffix(self, name: str) -> tuple[str, ...]:
        parts = _split_path(name)
        return next((parts[i:] for i in range(len(parts)) if parts[i:] in self._by_suffix), ())

    def _is_namesake(self, name: str, index: int) -> bool:
        """Whether `name` is another image with the same name: train/1.jpg and val/1.jpg."""
        try:
            return os.sep in name and (
                os.path.getsize(name) != os.path.getsize(self._labels.images[index].path)
            )
        except OSError, ValueError:
            return False


def _split_path(path: str) -> tuple[str, ...]:
    return PurePosixPath(normalise_name(path).replace("\\", "/")).parts
