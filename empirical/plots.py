"""The report's plots, for notebooks. Each returns a matplotlib figure.

``run`` is a result of `measure` or a run folder. ``runs`` may also be a list of them, or a dict
that names them.
"""

from empirical._report.charts import (
    by_class,
    distribution,
    heat_signature,
    paired_differences,
    sampling_noise,
)
from empirical._report.gallery import spikiest_images
from empirical._report.planar import heat_map, killed_paths

__all__ = [
    "by_class",
    "distribution",
    "heat_map",
    "heat_signature",
    "killed_paths",
    "paired_differences",
    "sampling_noise",
    "spikiest_images",
]
