"""ψ for Brownian motion that is confined to the tangent space, or to the normal space."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from empirical._engine.ambient import measuring
from empirical._engine.arrays import Integers
from empirical._engine.bases import Basis, Complement, Span
from empirical._engine.rows import Row
from empirical._jobs.hitting import HittingOptions, HittingProbabilities
from empirical._jobs.measure import DEFAULT_BUDGET
from empirical._methods.manifold.geometry import Frame
from empirical._methods.manifold.placed import Placed, place
from empirical._runs.schema import HITTING_COLUMNS, as_table
from empirical._store.identity import same_identity
from empirical._work.fingerprint import digest_of
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from empirical._work.run import item_at
from empirical._work.runner import Runner, named_blocks
from empirical._work.worker import CohortWorker, Item

SPACES = ("tangent", "normal")


def confined_hitting_probability(
    model: Any,
    manifold: Any,
    inputs: Any,
    labels: Any = None,
    *,
    time: Any,
    rtol: float = 0.05,
    atol: float = 1e-4,
    project: bool = False,
    seed: int = 0,
    indices: Any = None,
    max_evaluations: int = DEFAULT_BUDGET,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> HittingProbabilities:
    """ψ within the flat tangent space at each point, and within the normal space.

    Each motion has variance ``time`` along every axis of its space, so the two are the parts of
    the one motion of `hitting_probability`. The table is that function's, with a column ``space``.
    ``manifold`` and ``project`` are as in `manifold_risks`.

    >>> import heattheory as ht
    >>> tilted = lambda x: 1 - 0.6 * x[:, 0] - 0.8 * x[:, 2]
    >>> found = confined_hitting_probability(tilted, ht.FlatPatch(), [[0, 0, 0]], [1], time=1).table
    >>> exact = [ht.HalfSpace(dim=1, distance=1 / c).hitting_probability(1) for c in (0.6, 0.8)]
    >>> list(found.space), bool((abs(found.psi - exact) < 4 * found.psi_se).all())
    (['tangent', 'normal'], True)
    """
    options = HittingOptions(time, rtol, atol, None, seed, max_evaluations)
    with measuring():
        problem = prepare(model, inputs, labels, calling, indices=indices)
        placed, runner = place(problem, manifold, project), Runner(problem, executor, progress)
        placed.warn_of_lost_labels()
        settings = asdict(options) | {
            "manifold": placed.geometry.name,
            "indices": digest_of([torch.tensor(problem.indices)]),
        }
        identity = partial(_identity, placed)
        worker = CohortWorker(
            problem.classifier, options.seed, options.max_evaluations, options.job
        )
        with runner.kept_in(out, "confined", settings, identity, other_name="the manifold"):
            tables = runner.joint_parts(
                named_blocks("points", problem.source.count, 1),
                partial(_start, placed),
                partial(_confined_tables, worker, options),
                min(placed.batch, worker.width),
            )
    return HittingProbabilities(pd.concat(tables, ignore_index=True), problem.notes)


def _start(placed: Placed, position: Integers) -> tuple[Frame, Item]:
    classifier, origin = placed.problem.classifier, placed.at(position)[1]
    frame = placed.geometry.frame(origin.codes)
    item = item_at(placed.problem, position.item(), None, {})
    correct = classifier.predict(classifier.points(origin.feet.cpu().numpy())).item() == item.label
    item = item._replace(point=origin.feet[0].cpu().numpy(), correct=correct)
    return Frame(frame.basis.cpu(), frame.is_tangent), item


def _identity(placed: Placed, stored: dict[str, Any] | None) -> dict[str, Any]:
    """Older folders know a manifold by its first point and the diagonal of its projector there."""
    identity = placed.identity()
    if not stored or same_identity(stored, identity):
        return identity
    frame, item = _start(placed, np.array([0]))
    diagonal = frame.basis[0].square().sum(dim=0)
    return identity | {"responses": [item.point.tolist(), diagonal.tolist()]}


def _confined_tables(
    worker: CohortWorker, options: HittingOptions, starts: Sequence[tuple[Frame, Item]]
) -> list[pd.DataFrame]:
    """A table for each start. They share their batches."""
    rows = list[Row]()
    for tag, space in enumerate(SPACES, start=1):
        items = []
        for number, (frame, item) in enumerate(starts):
            kind = Span if frame.is_tangent == (space == "tangent") else Complement
            origin = item._replace(basis=Basis(kind(frame.basis[0].numpy())))
            names = {"start": number, "space": space}
            items += [origin._replace(scale=t, extras=names | {"time": t}) for t in options.time]
        rows += replace(worker, job=replace(options.job, tag=tag)).rows(items)
    table = as_table(rows, HITTING_COLUMNS)
    table.insert(1, "space", [row["space"] for row in rows])
    return [part for _, part in table.groupby(np.array([row["start"] for row in rows]))]
