"""Why a run failed, if it did: run experiments to collect evidence, then apply the rules."""

from .continuation import create_continuations, gather
from .evidence import Change, Evidence, Experiment, Measurement, Trial, run_experiments
from .rules import Trouble
from .shift import compute_shift_auc
from .text import Diagnosis, diagnose

__all__ = [
    "Change",
    "Diagnosis",
    "Evidence",
    "Experiment",
    "Measurement",
    "Trial",
    "Trouble",
    "compute_shift_auc",
    "create_continuations",
    "diagnose",
    "gather",
    "run_experiments",
]
