"""`survey`: mean ψ and γ of a whole data set, from one path a point."""

import os
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from empirical._engine.ambient import measuring
from empirical._engine.arrays import evenly_spaced
from empirical._engine.cohort import Cohort
from empirical._errors import InputError
from empirical._inputs.noise import Noise
from empirical._methods.survey.job import SurveyJob
from empirical._methods.survey.pilot import chosen_sigma, typical_fall
from empirical._runs.schema import SURVEY
from empirical._runs.store import RunFolder
from empirical._runs.survey import Survey
from empirical._work import options as check
from empirical._work.noisy import prepare_with_noise
from empirical._work.options import ModelKeywords
from empirical._work.problem import Problem
from empirical._work.run import Run, cohorts_at
from empirical._work.worker import CohortWorker

DEFAULT_BUDGET = 100_000
# A path asks for a few inputs at a time, so it takes many points to fill a batch.
_CROWD = 32
_PILOT_POINTS, _MOST_SIGMAS, _WIDEST_RANGE = 64, 64, 1e4


def survey(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    sigma: Any = None,
    seed: int = 0,
    noise: Noise | None = None,
    target: Any = None,
    indices: Any = None,
    max_evaluations: int = DEFAULT_BUDGET,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Survey:
    """Estimate mean ψ, mean γ and their ratio ψ/2γ over the points that the model gets right.

    Each point gets one Brownian path, which costs some tens of evaluations, or some hundreds if the
    model's scores jump. The means are therefore precise if there are many points, but a single row
    says little. The result is a `Survey`.

    ``sigma`` is the standard deviation of the noise in each coordinate, or a list of them. By
    default eleven values are chosen over a tenfold range, or are read from ``out`` if it holds a
    survey. The other arguments are those of `measure`.

    >>> import numpy as np, heattheory as ht, empirical
    >>> flat = ht.HalfSpace(dim=8, distance=1.0)
    >>> model = empirical.as_classifier(flat)
    >>> row = survey(model, np.zeros((1000, 8)), sigma=1.0).curve.iloc[0]
    >>> bool(abs(row.psi - flat.hitting_probability(1.0)) < row.psi_high - row.psi_low)
    True
    """
    levels = None if sigma is None else _checked_sigma(sigma)
    seed, budget = check.seed(seed), check.budget(max_evaluations)
    with measuring():
        problem = prepare_with_noise(
            model, inputs, labels, calling, noise, indices=indices, target=target
        )
        stored = None if out is None else RunFolder(out, SURVEY).read_manifest()
        levels = levels or (
            stored["settings"]["sigma"] if stored else _default_sigma(problem, seed)
        )
        rays_a_point = max(_PILOT_POINTS // max(int(problem.correct.sum()), 1), 1)
        fall = typical_fall(_pilot_cohorts(problem, seed), rays_a_point, levels[-1])
        job = SurveyJob(tuple(levels), fall)
        worker = CohortWorker(problem.classifier, seed, budget, job, crowd=_CROWD)
        run = Run(SURVEY, problem, worker, {"sigma": levels}, forecast=job.forecast)
        table = run.table(out, executor, progress)
    return Survey.of(table, run.manifest)


def _checked_sigma(sigma: Any) -> list[float]:
    levels = np.unique(check.lengths("sigma", sigma))
    if len(levels) > _MOST_SIGMAS or levels[-1] > _WIDEST_RANGE * levels[0]:
        raise InputError(
            f"sigma has {len(levels):,} values from {levels[0]:g} to {levels[-1]:g}. Give at most "
            f"{_MOST_SIGMAS}, within a factor of {_WIDEST_RANGE:,.0f} of one another."
        )
    return levels.tolist()


def _default_sigma(problem: Problem, seed: int) -> list[float]:
    if not problem.correct.any():
        raise InputError("The model gets no point right. Check the labels and the preprocessing.")
    return chosen_sigma(_pilot_cohorts(problem, seed))


def _pilot_cohorts(problem: Problem, seed: int) -> Iterator[Cohort]:
    right = np.flatnonzero(problem.correct)
    chosen = right[evenly_spaced(len(right), _PILOT_POINTS)]
    return (cohort for _, cohort in cohorts_at(problem, chosen, seed))
