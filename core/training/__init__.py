"""Training: settings, the loop, checkpoints and held-out splits."""

from .array_task import ArrayTask, Epochs, Examples
from .checkpoint import compute_fingerprint
from .guard import Selection, select_model
from .history import History, Progress
from .learning_rates import RangeTest, range_test
from .loop import train
from .saddles import flat_weights, objective_of, set_flat_weights
from .settings import Settings
from .split import split_by_class, split_by_group, split_into_folds
from .task import Task, Trainable

__all__ = [
    "ArrayTask",
    "Epochs",
    "Examples",
    "History",
    "Progress",
    "RangeTest",
    "Selection",
    "Settings",
    "Task",
    "Trainable",
    "compute_fingerprint",
    "flat_weights",
    "objective_of",
    "range_test",
    "select_model",
    "set_flat_weights",
    "split_by_class",
    "split_by_group",
    "split_into_folds",
    "train",
]
