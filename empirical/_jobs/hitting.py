"""`hitting_probability`: ψ alone, at given times."""

import os
from dataclasses import dataclass
from typing import Any, Unpack

from empirical._engine.ambient import measuring
from empirical._inputs.noise import Noise
from empirical._jobs.measure import DEFAULT_BUDGET
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.jobs import HittingJob
from empirical._runs.result import HittingProbabilities
from empirical._runs.schema import HITTING
from empirical._work import options as check
from empirical._work.noisy import prepare_with_noise
from empirical._work.options import ModelKeywords
from empirical._work.problem import Problem
from empirical._work.run import Run
from empirical._work.worker import CohortWorker


@dataclass
class HittingOptions:
    """As in `hitting_probability`."""

    time: Any
    rtol: float
    atol: float
    steps: int | None
    seed: int
    max_evaluations: int

    def __post_init__(self) -> None:
        self.time = check.lengths("time", self.time, power=2).tolist()
        self.rtol = check.real("rtol", self.rtol, 1e-4, 1)
        self.atol = check.real("atol", self.atol, 0, 1)
        if self.steps is not None:
            self.steps = check.whole("steps", self.steps, 1, check.MOST_STEPS)
        self.seed, self.max_evaluations = check.seed(self.seed), check.budget(self.max_evaluations)

    @property
    def job(self) -> HittingJob:
        return HittingJob(Goal(self.rtol, self.atol, with_volume=False, steps=self.steps))

    def run(self, problem: Problem) -> Run:
        worker = CohortWorker(problem.classifier, self.seed, self.max_evaluations, self.job)
        settings = {"rtol": self.rtol, "atol": self.atol, "steps": self.steps}
        return Run(HITTING, problem, worker, settings, times=self.time)


def hitting_probability(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    time: Any,
    rtol: float = 0.05,
    atol: float = 1e-5,
    seed: int = 0,
    steps: int | None = None,
    noise: Noise | None = None,
    target: Any = None,
    indices: Any = None,
    max_evaluations: int = DEFAULT_BUDGET,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> HittingProbabilities:
    """Estimate the probability ψ that a Brownian path from each point is wrong by each ``time``.

    With several times, the estimates have independent errors and form the point's heat signature.
    The result is a `HittingProbabilities`.

    Sampling stops when the standard error is at most ``rtol``·ψ or ``atol``. It also stops once ψ
    is shown to be below ``atol``, and the column ``psi_upper`` then holds a 95% upper bound.
    ``max_evaluations`` applies to each point at each time. You can add further times to a folder
    ``out``. The other arguments are those of `measure`.

    >>> import numpy as np, heattheory as ht, empirical
    >>> flat = ht.HalfSpace(dim=8, distance=1.0)
    >>> model = empirical.as_classifier(flat)
    >>> table = hitting_probability(model, np.zeros((1, 8)), [0], time=[0.1, 1.0]).table
    >>> exact = flat.hitting_probability(table.time.to_numpy())
    >>> bool((abs(table.psi - exact) < 4 * table.psi_se).all())
    True
    """
    options = HittingOptions(time, rtol, atol, steps, seed, max_evaluations)
    with measuring():
        problem = prepare_with_noise(
            model, inputs, labels, calling, noise, indices=indices, target=target
        )
        table = options.run(problem).table(out, executor, progress)
    return HittingProbabilities(table, problem.notes)
