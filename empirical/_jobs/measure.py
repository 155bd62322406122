"""`measure`: the radius, ψ, μ, γ and τ at each point."""

import os
from dataclasses import asdict
from functools import partial
from typing import Any, Unpack, get_args

import numpy as np

from empirical._engine.ambient import measuring
from empirical._engine.rows import Row
from empirical._errors import InputError
from empirical._inputs.noise import Noise
from empirical._jobs.pictures import make_pictures
from empirical._methods.distance.isoperimetry import IsoperimetryJob
from empirical._methods.distance.landmarks import Landmarks
from empirical._methods.heat.jobs import Method, SaturationJob
from empirical._methods.heat.plain import PUBLISHED_STEPS, PUBLISHED_WALKS
from empirical._runs.pictures import Pictures
from empirical._runs.result import Measurement
from empirical._runs.schema import RUN
from empirical._runs.store import PICTURES, RunFolder
from empirical._work import options as check
from empirical._work.gradient_check import warn_of_false_gradients
from empirical._work.matching import warn_of_other_index
from empirical._work.noisy import prepare_with_noise
from empirical._work.options import ModelKeywords
from empirical._work.problem import Problem
from empirical._work.run import Run
from empirical._work.worker import CohortWorker

DEFAULT_BUDGET = 2_000_000


def measure(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    volume: float | None = None,
    radius: Any = None,
    rtol: float = 0.05,
    seed: int = 0,
    steps: int | None = None,
    method: Method = "adaptive",
    distances: bool = False,
    noise: Noise | None = None,
    normals: bool = False,
    roughness: bool = False,
    target: Any = None,
    indices: Any = None,
    max_evaluations: int | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Measurement:
    """Measure ψ, μ, γ and the saturation τ at each point, with standard errors.

    ψ is the probability that a Brownian path from the point touches an input that the model labels
    wrongly, and γ is the probability that it ends at one. μ is the share of the ball around the
    point that is wrong. The result is a `Measurement`.

    Args:
        model: A torch module, a fitted scikit-learn classifier, or a function from a batch of
            inputs to scores or labels. It is not changed.
        inputs: An array, tensor, DataFrame, Dataset or DataLoader. Lengths are in its units.
        labels: The class of each point. The default is the data set's own labels, or else the
            model's predictions.
        volume: At each point, find the radius at which about this share of the ball is wrong. The
            default is 0.01, as in the paper.
        radius: Measure at this radius instead of searching for one. Give one number, or one for
            each point.
        rtol: Sample until τ has this relative standard error. Halving it costs four times as much.
        seed: This and the point's index determine every random number used for that point.
        steps: Check each path only at this many steps, which gives a lower ψ than continuous time.
        method: ``"plain"`` is the paper's method, with 10,000 walks of 400 steps. It ignores
            ``rtol``.
        distances: Also find the distance to the boundary, the median distance from noisy points,
            and the isoperimetric saturation. This about doubles the running time.
        noise: A `Noise` that gives the motion a shape. By default all coordinates move equally.
        normals: Also find the boundary's mean unit normal where paths first hit it. It is returned
            as the result's ``normals``.
        roughness: Add the columns ``bending`` and ``roughness``, the two factors of ψ/2γ.
        bounds: Clip each input to the range (lowest, highest) before the model sees it. Each end
            may be infinite, or have a value for each feature. For a table, you may give a dict of
            such pairs keyed by column.
        target: Count an input as wrong only if the model predicts one of these classes.
        indices: The values of the ``index`` column, for inputs that are part of a larger set.
        classes: The names of the model's outputs in order, for labels that are names.
        output: What the model returns, if that cannot be inferred. It is ``"logits"``,
            ``"probabilities"``, ``"log_probabilities"`` or ``"labels"``.
        scores: The name or position of the output to measure, if the model has several.
        layout: How images are passed to the model. It is ``"unchanged"``, ``"channels_first"`` or
            ``"channels_last"``, and by default the first of these on which the model runs.
        scale_bytes: Whether to divide 8-bit inputs by 255. The result's notes say what was done.
        mean, std: Normalise each input before the model sees it, so that lengths stay in the units
            of the inputs.
        max_evaluations: Stop at each point after this many model evaluations. The default is 2
            million, plus whatever the ``"plain"`` method needs if you choose it.
        device: By default a torch module runs on CUDA if that is available, and any other model
            runs on the CPU.
        batch_size: The number of inputs in each call of the model. By default it is chosen to suit
            the model.
        out: A folder in which rows are saved as they finish. Repeat the call to resume.
        executor: A Dask client or a `concurrent.futures.Executor` to spread the points over.
        progress: Print what the check of the model and data found, and the time that is left.

    >>> import numpy as np, heattheory as ht, empirical
    >>> flat = ht.HalfSpace(dim=64, distance=1.0)
    >>> row = measure(empirical.as_classifier(flat), np.zeros((1, 64)), [0]).table.iloc[0]
    >>> bool(abs(row.tau - flat.saturation(row.radius)) < 4 * row.tau_se)
    True
    """
    job = _job(volume, radius, rtol, steps, method, normals, roughness)
    budget = DEFAULT_BUDGET + (round(_forecast(job)) if method == "plain" else 0)
    budget = budget if max_evaluations is None else check.budget(max_evaluations)
    seed, distances = check.seed(seed), bool(check.one_of("distances", distances, (False, True)))
    warn_of_other_index(inputs, radius, "radius")
    radius = None if radius is None else check.lengths("radius", radius)
    with measuring():
        problem = prepare_with_noise(
            model, inputs, labels, calling, noise, indices=indices, target=target
        )
        if radius is not None and len(radius) not in (1, count := problem.source.count):
            raise InputError(
                f"There are {len(radius)} radii for {count} points. Give 1 or {count}."
            )
        if distances or job.normals:  # The estimator of ψ is unbiased whatever the gradient.
            warn_of_false_gradients(problem)
        radii = None if radius is None else np.resize(radius, count).tolist()
        settings = asdict(job) | {"radius": radii and "given", "distances": distances}
        then = IsoperimetryJob(job.rtol, Landmarks.of(problem)) if distances else None
        worker = CohortWorker(problem.classifier, seed, budget, job, then)
        forecast = min(_forecast(job) * (1 + distances), budget)
        run = Run(RUN, problem, worker, settings, radii, forecast=forecast)
        if job.normals:
            words = dict(zip(problem.indices.tolist(), problem.words or (), strict=False))
            run.finish = partial(_like_the_inputs, problem, words)
        table = run.table(out, executor, progress)
        pictures = {} if out is None else _pictures(RunFolder(out), run)
        return Measurement.of(table, run.manifest, pictures)


def _like_the_inputs(problem: Problem, words: dict[int, list[str]], row: Row) -> Row:
    """Give the normal the user's own columns, in which one that the model does not use has 0."""
    for name in {"normal", "normal_error"} & row.keys():
        values = problem.shaped(row[name][None]).ravel()
        if (order := problem.source.order) is not None:
            values = np.bincount(order, values, len(problem.source.given_columns or ()))
        row = row | {name: values.astype(np.float32)}
    return row | {"words": words.get(row["index"])}


def _pictures(folder: RunFolder, run: Run) -> Pictures:
    with folder.locked():
        stored = folder.read_pictures()
        if newer := make_pictures(run.problem, run.worker, folder.read_rows(), stored):
            folder.save(PICTURES, newer)
    return newer or stored


def _job(
    volume: Any, radius: Any, rtol: Any, steps: Any, method: Any, normals: Any, roughness: Any
) -> SaturationJob:
    if (normals or roughness) and method == "plain":
        raise InputError(
            "Normals and roughness need the adaptive method. Leave out method='plain'."
        )
    if roughness and steps == 1:
        raise InputError("Roughness needs a path, and one step has only its end. Raise steps.")
    if volume is not None and radius is not None:
        raise InputError("Both volume and radius are given, and each sets the radius. Pass one.")
    if radius is None:
        volume = check.real("volume", 0.01 if volume is None else volume, 1e-6, 0.49)
    return SaturationJob(
        volume,
        check.real("rtol", rtol, 1e-4, 1),
        None if steps is None else check.whole("steps", steps, 1, check.MOST_STEPS),
        check.one_of("method", method, get_args(Method)),
        bool(check.one_of("normals", normals, (False, True))),
        bool(check.one_of("roughness", roughness, (False, True))),
    )


def _forecast(job: SaturationJob) -> float:
    """Evaluations a point, as typical networks need them."""
    if job.method == "plain":
        return PUBLISHED_WALKS * ((job.steps or PUBLISHED_STEPS) + 1)
    return max(3000 + 15 / job.rtol**2, 8000) + 20_000 * job.normals + 20_000 * job.roughness
