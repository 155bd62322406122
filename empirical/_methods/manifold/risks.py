"""`manifold_risks`: the terms of Theorem 1 of Zhang et al., point by point."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch

from empirical._engine.ambient import measuring
from empirical._engine.arrays import blocks
from empirical._errors import InputError, warn
from empirical._methods.manifold.balls import norm_name
from empirical._methods.manifold.batch import RiskWork
from empirical._methods.manifold.decompose import SEARCHES, RiskOptions
from empirical._methods.manifold.latent import LatentGeometry
from empirical._methods.manifold.placed import Placed, place
from empirical._methods.manifold.search import GRIDS
from empirical._runs.manifold import (
    SEARCH_VERSION,
    ManifoldRisks,
    Part,
    assemble,
    manifold_folder,
    part_name,
)
from empirical._runs.store import check_same_run
from empirical._store.identity import other_work, same_identity
from empirical._work import options as check
from empirical._work.fingerprint import describe_run, double_digest, points_digest
from empirical._work.gradient_check import warn_of_false_gradients
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from empirical._work.progress import announce
from empirical._work.runner import Runner


class Deferred(NamedTuple):
    """A manifold that is costly to make, and so is made once all else is known to be in order."""

    build: Callable[[], Any]
    checkpoint: Path | None = None
    """A file that it writes, which may lie in the run's folder before the manifest does."""


def manifold_risks(
    model: Any,
    manifold: Any,
    inputs: Any,
    labels: Any = None,
    *,
    epsilon: Any,
    norm: str | float = "l2",
    search: str = "auto",
    steps: int = 30,
    restarts: int = 2,
    project: bool = False,
    seed: int = 0,
    indices: Any = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> ManifoldRisks:
    """Split the adversarial risk into standard, normal, in-manifold and nearby-normal risk.

    The definitions, in docs/manifold.md, are reconstructed from the proofs of Zhang et al., "A
    Manifold View of Adversarial Risk". Every attack is checked; none is proved absent.

    Args:
        manifold: A `heattheory.Manifold`, or an `Autoencoder`, at whose reconstructions the inputs
            are then measured. An object with encode and decode methods will do for one.
        epsilon: The budget, or a list of them. In-manifold attacks get twice as much.
        norm: ``"l2"``, or ``"linf"`` for the maximum norm.
        search: Within the manifold: ``"grid"`` (curves and surfaces), ``"pgd"`` (a projection
            after each step) or ``"latent"`` (autoencoders). ``"auto"`` is pgd, then any grid, on
            an exact manifold. On an autoencoder it is latent, and then pgd for a table whose code
            has weak directions.
        steps, restarts: The length of each descent, and how many follow the first. A near miss in
            the whole ball gets four times as many. Raise them until the risks stop changing.
        project: Measure points that lie off an exact manifold at their projections.
        out: A folder. Batches of points are saved as they finish, and the same call resumes.

    The other arguments are those of `measure`.

    >>> import heattheory as ht
    >>> points = [[1.0, 0.0], [0.28, 0.96], [0.6, 0.8]]
    >>> risks = manifold_risks(lambda x: x[:, 0], ht.Circle(), points, [1, 1, 1], epsilon=0.4)
    >>> print(f"{risks.adversarial:.2f} {risks.normal:.2f} {risks.in_manifold:.2f}")
    0.33 0.00 0.67
    """
    budgets = check.lengths("epsilon", epsilon)
    plan = RiskOptions(
        check.one_of("search", search, SEARCHES),
        check.whole("steps", steps, 1, 10**5),
        check.whole("restarts", restarts, 0, 10**4),
        budgets.tolist() if np.ndim(epsilon) else budgets.item(),
        norm_name(norm),
        check.seed(seed),
    )
    folder = None if out is None else manifold_folder(out)
    checkpoint = manifold.checkpoint if isinstance(manifold, Deferred) else None
    with folder.locked(own_file=checkpoint) if folder else nullcontext(), measuring():
        stored = (folder.read_manifest() or {}) if folder else None
        problem = prepare(model, inputs, labels, calling, indices=indices)
        warn_of_false_gradients(problem)
        if progress:
            # About half of the searches run their whole length.
            forecast = 4.0 * plan.steps * (1 + plan.restarts) * len(budgets)
            announce(problem, problem.source.count, forecast)
        manifold = manifold.build() if isinstance(manifold, Deferred) else manifold
        placed = place(problem, manifold, project)
        _check_search(plan.search, placed)
        placed.warn_of_lost_labels()
        manifest = _describe(placed, asdict(plan), stored)
        if folder and stored:
            check_same_run(folder.path, stored, manifest)
            _check_same_tangents(folder.path, stored["manifold"], manifest["manifold"])
            manifest["points_a_part"] = stored["points_a_part"]
        elif folder:
            folder.write_manifest(manifest)
        runner = Runner(problem, executor, progress, folder)
        parts = _parts(runner, placed, manifest["points_a_part"], plan)
        if runner.remote:
            manifest["device"] = runner.remote.devices_used
        result = assemble(parts, manifest)
        if folder:
            if runner.remote:
                folder.write_manifest(manifest)
            folder.save("rows", result.table)
    return result


def _check_search(search: str, placed: Placed) -> None:
    geometry = placed.geometry
    if search == "latent" and not isinstance(geometry, LatentGeometry):
        raise InputError("search='latent' needs an autoencoder. Use 'auto', 'grid' or 'pgd'.")
    if search == "grid" and geometry.intrinsic_dim not in GRIDS:
        raise InputError(
            f"search='grid' covers curves and surfaces, and this manifold has "
            f"{geometry.intrinsic_dim} dimensions. Use 'auto'."
        )


def _describe(
    placed: Placed, settings: dict[str, Any], stored: dict[str, Any] | None
) -> dict[str, Any]:
    problem, geometry = placed.problem, placed.geometry
    reach = geometry.reach(placed.first_spots.codes)
    is_bound = isinstance(geometry, LatentGeometry)
    manifest = describe_run(problem, settings | {"manifold": geometry.name}, stored)
    manifest["data"]["digest"] = points_digest(problem, problem.indices)
    manifest["data"]["double"] = double_digest(problem)
    notes = list(manifest["notes"])
    if past := [epsilon for epsilon in np.ravel(settings["epsilon"]) if epsilon >= reach]:
        notes.append(
            f"ε = {min(past):g} is at or past the manifold's reach ({'at most ' * is_bound}"
            f"{reach:.3g}). Normals may cross, so the terms need not account for every attack."
        )
        warn(notes[-1])
    if not problem.classifier.has_gradients:
        notes.append("The model has no gradients, so the searches estimate them and are weaker.")
    return manifest | {
        "notes": notes,
        "points_a_part": placed.batch,
        "search_version": stored.get("search_version", 1) if stored else SEARCH_VERSION,
        "manifold": {
            "name": geometry.name,
            "intrinsic_dim": geometry.intrinsic_dim,
            "reach": reach if math.isfinite(reach) else str(reach),
            "reach_is_bound": is_bound,
            "moves_points": placed.moves_points,
            "identity": placed.identity(),
        },
    }


def _parts(runner: Runner, placed: Placed, size: int, plan: RiskOptions) -> list[Part]:
    problem, folder = placed.problem, runner.folder
    named = {part_name(k): rows for k, rows in enumerate(blocks(problem.source.count, size))}
    for name, rows in named.items():
        if folder and folder.has(name):
            _check_same_points(folder.path, folder.load(name)["points"], placed.at(rows)[1].feet)
    parts = runner.parts(named, problem.batch, RiskWork(problem.classifier, placed.geometry, plan))
    if any(part.get("saw_nan") for part in parts):
        warn(
            "The model gave NaN or an infinite score near some points; such inputs are not "
            "counted as attacks. If it takes only a range of inputs, pass bounds."
        )
    return parts


def _check_same_tangents(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Two manifolds can both pass through all the points. An older folder has no identity."""
    if "identity" in stored and not same_identity(stored["identity"], wanted["identity"]):
        raise other_work(folder, "run", "the manifold differs")


def _check_same_points(folder: Path, stored: np.ndarray, feet: torch.Tensor) -> None:
    fresh = feet.cpu().numpy().reshape(stored.shape)
    if np.abs(fresh - stored).max() > 1e-4 * np.abs(stored).max():
        raise other_work(folder, "run", "the manifold differs")
