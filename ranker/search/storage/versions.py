"""Whether an index's derived data can be used, or must be rebuilt from its stored pages."""

from pathlib import Path

from ...text.analyser import ANALYSER
from .forward_index import DERIVED_LAYOUT
from .manifest import POSTINGS_NAME, Manifest
from .postings import is_compatible


def has_current_derived_data(directory: Path, manifest: Manifest) -> bool:
    is_same_version = (manifest.analyser, manifest.derived_layout) == (ANALYSER, DERIVED_LAYOUT)
    return is_same_version and is_compatible(directory / manifest.generation / POSTINGS_NAME)
