"""`certify`: the radius within which the smoothed classifier keeps each label."""

import os
from dataclasses import asdict
from typing import Any, Unpack

from empirical._engine.ambient import measuring
from empirical._engine.precision import PROBES
from empirical._errors import InputError
from empirical._inputs.noise import Noise
from empirical._methods.certify.job import SELECTION_SAMPLES, CertifyJob
from empirical._runs.schema import CERTIFICATES
from empirical._runs.survey import Certificates
from empirical._work import options as check
from empirical._work.noisy import prepare_with_noise
from empirical._work.options import ModelKeywords
from empirical._work.run import Run
from empirical._work.worker import CohortWorker

# Points are saved in groups of about so many evaluations, which limits what a kill loses.
_EVALUATIONS_A_GROUP = 2**16


def certify(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    sigma: float,
    samples: int = 100_000,
    alpha: float = 0.001,
    seed: int = 0,
    noise: Noise | None = None,
    indices: Any = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Certificates:
    """Certify each point by randomised smoothing (Cohen, Rosenfeld and Kolter, 2019).

    The smoothed classifier returns the class that the model predicts most often under Gaussian
    noise of standard deviation ``sigma``. Each point gets a ``radius``, computed from ``samples``
    noisy copies. With probability at least 1 − ``alpha``, the smoothed classifier returns the label
    everywhere within that L2 distance. The radius does not hold for the model itself.

    The result is a `Certificates`. The other arguments are those of `measure`.

    >>> import numpy as np, heattheory as ht, empirical
    >>> model = empirical.as_classifier(ht.HalfSpace(dim=8, distance=1.0))
    >>> bool(0.95 < certify(model, np.zeros((1, 8)), sigma=0.5).table.radius[0] < 1)
    True
    """
    job = CertifyJob(
        check.real("sigma", sigma, 1e-30, 1e30),
        check.whole("samples", samples, 1, 10**9),
        check.real("alpha", alpha, 1e-12, 0.5),
    )
    if job.alpha ** (1 / job.samples) <= 0.5:
        raise InputError(
            f"With samples={job.samples} and alpha={job.alpha:g}, even a unanimous vote certifies "
            "nothing. Raise samples."
        )
    seed, cost = check.seed(seed), 2 + SELECTION_SAMPLES + job.samples
    with measuring():
        problem = prepare_with_noise(model, inputs, labels, calling, noise, indices=indices)
        most = max(_EVALUATIONS_A_GROUP // cost, 1)
        worker = CohortWorker(problem.classifier, seed, cost + PROBES, job, most_points=most)
        run = Run(CERTIFICATES, problem, worker, asdict(job), forecast=cost)
        table = run.table(out, executor, progress)
    return Certificates.of(table, run.manifest)
