"""Monte Carlo on classifiers: ψ, μ and τ of a real model, with standard errors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from empirical._boundary import BoundaryDistances, boundary_distance
from empirical._errors import InputError, MeasurementWarning
from empirical._hitting import HittingProbabilities, hitting_probability
from empirical._measure import measure
from empirical._model.shapes import as_classifier
from empirical._runs.result import Measurement
from empirical._runs.store import load_run

if TYPE_CHECKING:
    from empirical import plots
    from empirical._report.write import write_report

__all__ = [
    "BoundaryDistances",
    "HittingProbabilities",
    "InputError",
    "Measurement",
    "MeasurementWarning",
    "as_classifier",
    "boundary_distance",
    "hitting_probability",
    "load_run",
    "measure",
    "plots",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """These two need matplotlib, which a worker process should not have to load."""
    if name == "plots":
        return import_module("empirical.plots")
    if name == "write_report":
        return import_module("empirical._report.write").write_report
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
