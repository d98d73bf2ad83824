"""Layers with backpropagation. Channels come last: (rows, features) or (n, height, width, c)."""

from .activations import ReLU, Sigmoid
from .base import Config, Layer, Module, Parameter, build_layer, gaussian
from .containers import Branches, Residual, Sequential
from .convolution import Conv, DepthwiseConv
from .dense import Dense
from .dropout import Dropout
from .normalisation import BatchNorm, CentrePixels, Standardise, centre_pixels
from .pooling import AveragePool, Flatten, GlobalAveragePool, MaxPool
from .spatial import DepthToSpace, Upsample

__all__ = [
    "AveragePool",
    "BatchNorm",
    "Branches",
    "CentrePixels",
    "Config",
    "Conv",
    "Dense",
    "DepthToSpace",
    "DepthwiseConv",
    "Dropout",
    "Flatten",
    "GlobalAveragePool",
    "Layer",
    "MaxPool",
    "Module",
    "Parameter",
    "ReLU",
    "Residual",
    "Sequential",
    "Sigmoid",
    "Standardise",
    "Upsample",
    "build_layer",
    "centre_pixels",
    "gaussian",
]
