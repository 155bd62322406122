"""`boundary_distance`: the nearest wrong point to each input."""

import os
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from empirical._engine.ambient import measuring
from empirical._engine.arrays import Integers, blocks, lengths
from empirical._engine.bases import Placement
from empirical._inputs.noise import Noise
from empirical._jobs.measure import DEFAULT_BUDGET
from empirical._methods.distance.landmarks import Landmarks, evenly_chosen
from empirical._methods.distance.nearest import DEFAULT_STEPS, DistanceJob
from empirical._runs.schema import BOUNDARY
from empirical._runs.status import Status
from empirical._work import options as check
from empirical._work.gradient_check import warn_of_false_gradients
from empirical._work.noisy import prepare_with_noise
from empirical._work.options import ModelKeywords
from empirical._work.problem import Problem
from empirical._work.run import Run
from empirical._work.worker import CohortWorker

# A descent asks for one input at a time, so it takes many points to fill a batch.
_CROWD = 8
# A search by gradients makes about this many other evaluations.
_PLAIN_EVALUATIONS = 35
_SHARING_ROWS = 256
_BORROWED = "only another row's search found a wrong point, so the distance may be far too long"


@dataclass(frozen=True)
class BoundaryDistances:
    """The result of `boundary_distance`."""

    table: pd.DataFrame
    """Each point's ``distance`` and ``status``, and the ``rival`` class at its wrong point."""
    points: np.ndarray = field(repr=False)
    """The nearest wrong point found for each input, in its shape; NaN where there is none.

    A table's columns are in the order in which the model takes them. `frame` has your order.
    """
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""
    frame: pd.DataFrame | None = field(default=None, repr=False)
    """If the inputs are a table, ``points`` with its column names and its text."""


def boundary_distance(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    noise: Noise | None = None,
    target: Any = None,
    indices: Any = None,
    max_evaluations: int = DEFAULT_BUDGET,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> BoundaryDistances:
    """Find the least L2 distance from each input to a point that the model gets wrong.

    The search is local, so each distance is an upper bound. It is the distance to a point that was
    checked on the model. A misclassified input has the distance 0. The result is a
    `BoundaryDistances`.

    ``steps`` is the number of gradients in one descent, or the number of rounds of probes for a
    model without gradients. With ``bounds``, the wrong points stay in that range. The other
    arguments are those of `measure`.

    >>> import numpy as np, heattheory as ht, empirical
    >>> model = empirical.as_classifier(ht.Ball(dim=100, radius=2, distance=0.5), seed=0)
    >>> round(float(boundary_distance(model, np.zeros((1, 100)), [0]).table.distance[0]), 3)
    0.5
    """
    steps = check.whole("steps", steps, 2, check.MOST_STEPS)
    seed = check.seed(seed)
    budget = check.budget(max_evaluations)
    with measuring():
        problem = prepare_with_noise(
            model, inputs, labels, calling, noise, indices=indices, target=target
        )
        warn_of_false_gradients(problem)
        classifier = problem.classifier
        job = DistanceJob(steps, Landmarks.of(problem))
        worker = CohortWorker(classifier, seed, budget, job)
        run = Run(BOUNDARY, problem, worker, {"steps": steps})
        if classifier.has_gradients:
            worker.crowd, run.plain_evaluations = _CROWD, _PLAIN_EVALUATIONS
        table = run.table(out, executor, progress)
        points = problem.shaped(_checked_points(problem, table))
    frame = None
    if (source := problem.source).columns:
        frame = source.as_frame(points).where(table["distance"].notna(), axis=0)
        frame = frame if source.order is None else frame.iloc[:, np.argsort(source.order)]
    return BoundaryDistances(table, points, problem.notes, frame)


def _checked_points(problem: Problem, table: pd.DataFrame) -> np.ndarray:
    """Take the points out of the table, evaluate them, and withdraw any that is not wrong."""
    classifier, nearest = problem.classifier, table.pop("nearest")
    dtype = np.float64 if classifier.dtype == torch.float64 else np.float32
    points = np.full((len(table), problem.dim), np.nan, dtype)
    is_found = nearest.notna().to_numpy()
    for k in np.flatnonzero(table["distance"].notna()).tolist():
        points[k] = _as_input(problem, k, nearest[k]) if is_found[k] else problem.point(k).ravel()
    if len(found := np.flatnonzero(is_found)):
        labels = torch.as_tensor(problem.labels[found], device=classifier.device)
        margins, rivals = classifier.margins(classifier.points(points[found]), labels)
        is_wrong = (margins <= 0).cpu().numpy()
        table.loc[found, "evaluations"] += 1
        right = found[~is_wrong]
        reason = "the point found is right on a second look; the model's rounding varies"
        table.loc[right, ["status", "reason"]] = Status.FAILED.value, reason
        points[right] = table.loc[right, ["distance", "rival"]] = np.nan
        # Under other noise, one row's wrong point is out of the others' reach.
        if not problem.noise or (problem.noise.is_shared and problem.noise_dim == problem.dim):
            _share(problem, table, points, found[is_wrong], rivals.cpu().numpy()[is_wrong])
    return points


def _as_input(problem: Problem, position: int, found: np.ndarray) -> np.ndarray:
    """From the noise's coordinates to the units of the inputs."""
    if not (bases := problem.bases(np.array([position]))):
        return found
    point = problem.classifier.points(problem.point(position)[None])
    moved = Placement(point, bases).inputs(np.array([0]), torch.tensor(found[None]).to(point))
    return problem.classifier.forward.clipped(moved)[0].cpu().numpy()


def _share(
    problem: Problem, table: pd.DataFrame, points: np.ndarray, found: Integers, rivals: Integers
) -> None:
    """Give each row the nearest of all the points found that is wrong for it."""
    chosen, bounds = evenly_chosen(rivals, problem.dim), problem.classifier.forward.bounds
    inputs = points[found[chosen]].clip(*bounds or (-np.inf, np.inf)).astype(points.dtype)
    finds = Landmarks(problem.coordinates(inputs), rivals[chosen])
    searched = np.flatnonzero(~table["status"].isin([Status.FAILED, Status.MISCLASSIFIED]))
    for block in blocks(len(searched), _SHARING_ROWS):
        rows = searched[block]
        origins = torch.tensor(
            problem.coordinates(problem.source.points(rows).astype(points.dtype))
        )
        some, marks = finds.nearest(origins, problem.labels[rows])
        rows, reach = rows[some], lengths(torch.from_numpy(finds.points[marks]) - origins[some])
        # A row's own point is no nearer, but for rounding.
        nearer = reach < (1 - 1e-6) * table["distance"][rows].fillna(np.inf).to_numpy()
        rows, marks = rows[nearer], marks[nearer]
        points[rows], table.loc[rows, "rival"] = inputs[marks], finds.predicted[marks]
        table.loc[rows, "distance"] = reach[nearer]
    has_one = (table["status"] == Status.NO_BOUNDARY) & table["distance"].notna()
    table.loc[has_one, ["status", "reason"]] = Status.OK.value, _BORROWED
