"""Batches: one job mapped over many items, in order, on threads or a cluster, and resumable."""

from .job import Execution, Job
from .journal import file_stamp
from .run import map_job, run_batch

__all__ = ["Execution", "Job", "file_stamp", "map_job", "run_batch"]
