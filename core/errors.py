"""The errors that Slidewise raises deliberately. Each message is one line: cause, then remedy."""

from importlib import import_module
from types import ModuleType


class SlidewiseError(Exception):
    """An error that the user can fix."""


class InputError(SlidewiseError, ValueError):
    """A file, array or option cannot be used as given."""


class ModelError(SlidewiseError):
    """A model file cannot be loaded."""


class TrainingError(SlidewiseError):
    """Training cannot start or continue."""


class DivergenceError(TrainingError):
    """The loss diverged."""


class MissingExtraError(SlidewiseError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of the distribution's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs the '{extra}' extra ({error}); "
            f'in the Slidewise directory, run: pip install ".[{extra}]"'
        ) from error
