"""Models over tables and images, with scikit-learn's conventions."""

from .classifier import Classifier
from .networks import widen_network
from .regressor import Regressor

__all__ = ["Classifier", "Regressor", "widen_network"]
