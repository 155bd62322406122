"""Monte Carlo on classifiers: ψ, μ and τ of a real model, with standard errors."""

from empirical._errors import InputError, MeasurementWarning
from empirical._hitting import HittingProbabilities, hitting_probability
from empirical._measure import measure
from empirical._model.shapes import as_classifier
from empirical._runs.result import Measurement
from empirical._runs.store import load_run

__all__ = [
    "HittingProbabilities",
    "InputError",
    "Measurement",
    "MeasurementWarning",
    "as_classifier",
    "hitting_probability",
    "load_run",
    "measure",
]
