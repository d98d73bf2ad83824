"""Labelled images, from COCO, VOC, YOLO, MOT, CVAT, Label Studio or LabelMe files."""

from .dataset import LabelledImage, Labels, Summary
from .reading import read_ground_truth, read_labels

__all__ = ["LabelledImage", "Labels", "Summary", "read_ground_truth", "read_labels"]
