"""Training a window classifier on labelled images."""

from .plan import Plan
from .result import Outcome
from .retraining import describe_scenes, retrain

__all__ = ["Outcome", "Plan", "describe_scenes", "retrain"]
