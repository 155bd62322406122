"""Make the pictures that a report shows, while the model is at hand."""

from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from empirical._engine.arrays import Flags, Floats, Integers, column
from empirical._engine.cohort import Cohort
from empirical._engine.keys import child, children, normals, point_keys
from empirical._engine.rows import Row
from empirical._engine.walks import walk
from empirical._methods.distance.nearest import DistanceJob
from empirical._runs.pictures import VIEWS, Pictures, image_shape, spikiest
from empirical._work.problem import Problem
from empirical._work.run import item_at
from empirical._work.worker import CohortWorker, Item, cohort_of

_BUDGET, _ATTACK_STEPS = 3000, 40
# The walks for a hit go on to nine times the point's time, with 16 steps within that time.
_WALKS, _WALK_TIMES = 16, (np.arange(49) / 16) ** 2
# Apart from the tags that the estimator of ψ gives to a point's key.
_NOISY, _HIT, _PLANAR = range(2**33, 2**33 + 3)
_GRID, _MOST_POINTS, _PATHS, _PATH_STEPS = 256, 2000, 24, 300


@dataclass(frozen=True)
class _ViewsJob:
    misclassified: ClassVar[Row] = {}

    def __call__(self, cohort: Cohort, owners: Integers, time: Floats) -> dict[int, Row]:
        clean, sigma = cohort.origins, np.sqrt(time)
        noisy = clean.addcmul(normals(child(cohort.keys, _NOISY), clean), column(sigma, clean))
        views = {"clean": clean, "noisy": noisy, "hit": _first_hits(cohort, owners, sigma)}
        rows = DistanceJob(_ATTACK_STEPS)(cohort, owners, sigma * np.sqrt(cohort.dim))
        views["nearest"] = torch.full_like(clean, torch.nan)
        for owner, row in rows.items():
            if "nearest" in row:
                views["nearest"][owner] = torch.tensor(row["nearest"]).to(clean)
        if placed := cohort.placement:
            views = {view: placed.inputs(np.arange(len(cohort)), u) for view, u in views.items()}
        return {
            owner: row | {view: images[owner].cpu().numpy() for view, images in views.items()}
            for owner, row in rows.items()
        }


def _first_hits(cohort: Cohort, owners: Integers, sigma: Floats) -> torch.Tensor:
    """Where the first of a few walks from each point is wrong; NaN if none is."""
    hits = cohort.keep_nearest()
    parent, keys = children(child(cohort.keys[owners], _HIT), _WALKS)

    def any_is_wrong(rows: Integers, offsets: torch.Tensor) -> Flags:
        owner = owners[parent[rows]]
        cohort.ask(owner, offsets, sigma[owner])
        return np.isfinite(hits.distance[owner])

    walk(any_is_wrong, keys, cohort.origins, np.diff(_WALK_TIMES))
    return hits.points.where(column(hits.distance, hits.points).isfinite(), torch.nan)


def make_pictures(
    problem: Problem, worker: CohortWorker, table: pd.DataFrame, stored: Pictures
) -> Pictures | None:
    """``table`` may have rows from earlier calls, whose inputs are gone. None if nothing is new."""
    places = {index: place for place, index in enumerate(problem.indices.tolist())}
    if problem.dim == 2 and not problem.noise:
        return _planar(problem, worker, table, places, stored)
    kept = stored.get("index", np.empty(0, np.int64)).tolist()
    top = spikiest(table[table["index"].isin([*places, *kept])])
    items = [
        item_at(problem, places[index], time, {})
        for index, time in zip(top["index"], top["time"], strict=True)
        if index not in kept
    ]
    shape = image_shape(problem.point_shape) if problem.source.columns is None else None
    if shape is None or not items or problem.layer_shape:
        return None
    views = {index: {view: stored[view][k] for view in VIEWS} for k, index in enumerate(kept)}
    for row in CohortWorker(worker.classifier, worker.seed, _BUDGET, _ViewsJob()).rows(items):
        views[row["index"]] = {
            view: row.get(view, np.full(problem.dim, np.nan)).reshape(shape) for view in VIEWS
        }
    stacks = {view: np.stack([views[index][view] for index in top["index"]]) for view in VIEWS}
    return {"index": top["index"].to_numpy()} | {k: v.astype("f4") for k, v in stacks.items()}


def _planar(
    problem: Problem,
    worker: CohortWorker,
    table: pd.DataFrame,
    places: dict[int, int],
    stored: Pictures,
) -> Pictures | None:
    """The map follows the call with the most points, and the paths follow the spikiest point."""
    drawn, news = int(stored.get("paths_index", -1)), Pictures()
    if (top := spikiest(table[table["index"].isin([*places, drawn])])).empty:
        return None
    if len(rows := np.arange(min(len(places), _MOST_POINTS))) > len(stored.get("points", ())):
        points = problem.source.points(rows).reshape(-1, 2)
        half = np.ptp(points, axis=0).max() / 2 + 3 * table["time"].median() ** 0.5
        grid, extent = _classes_round(worker, (points.min(axis=0) + points.max(axis=0)) / 2, half)
        news |= {"grid": grid, "extent": extent, "points": points, "labels": problem.labels[rows]}
    if (row := top.iloc[0])["index"] != drawn:
        item = item_at(problem, places[row["index"]], row["time"], {})
        near_grid, near_extent = _classes_round(worker, item.point.ravel(), 2 * row["radius"])
        news |= {
            "near_grid": near_grid,
            "near_extent": near_extent,
            "paths": _killed_paths(worker, item),
            "paths_index": np.array(item.number),
            "paths_radius": np.array(row["radius"]),
        }
    return stored | news if news else None


def _classes_round(
    worker: CohortWorker, middle: np.ndarray, half: float
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions in the cells of a square, and its left, right, bottom and top."""
    ticks = half * ((2 * np.arange(_GRID) + 1) / _GRID - 1)
    cells = np.stack(np.meshgrid(middle[0] + ticks, middle[1] + ticks), axis=-1).reshape(-1, 2)
    grid = worker.classifier.predict(worker.classifier.points(cells)).cpu().numpy()
    return grid.reshape(_GRID, _GRID).astype(np.int32), np.add.outer(middle, [-half, half]).ravel()


def _killed_paths(worker: CohortWorker, item: Item) -> np.ndarray:
    """Each is NaN after its first wrong step."""
    assert item.scale is not None
    point, key = worker.classifier.points(item.point[None]), point_keys(worker.seed, [item.number])
    cohort = cohort_of(worker.classifier, point, np.array([item.label]), key)
    paths, steps = np.full((_PATHS, _PATH_STEPS + 1, 2), np.nan, np.float32), count(1)
    paths[:, 0] = item.point.ravel()

    def is_wrong(rows: Integers, offsets: torch.Tensor) -> Flags:
        paths[rows, next(steps)] = (point + offsets).cpu().numpy()
        return cohort.ask_at(np.zeros_like(rows), point + offsets).least <= 0

    durations = np.full(_PATH_STEPS, item.scale / _PATH_STEPS)
    walk(is_wrong, children(child(key, _PLANAR), _PATHS)[1], point, durations)
    return paths
