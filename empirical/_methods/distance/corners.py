"""Reach the corners of the error set, between whose faces a descent zigzags.

A target class has to beat all the others at once, so its nearest point usually lies at a corner.
This is Kelley's (1960) method of cutting planes. Each gradient gives a half-space in which the
error set seems to lie, and the next point is the nearest that lies in all of them and within the
bounds. It ends at the true nearest point if that rival's error set is convex.
"""

import numpy as np
import torch
from scipy import optimize

from empirical._engine.arrays import Flags, Floats, Integers, take, to_host
from empirical._methods.distance.descent import MOST_RIVALS, Descent
from empirical._methods.distance.search import FARTHEST, FINE, Search

# The half-spaces have no common point if the best one misses them by this share of its length.
_INFEASIBLE = 0.01


def has_target(search: Search, rows: Integers) -> Flags:
    """Whether some class besides the row's own does not count as wrong."""
    return np.isinf(search.cohort.at_origins.by_class[search.owner[rows]]).sum(axis=1) > 1


def reach_corners(descent: Descent, rows: Integers, most_gradients: int) -> None:
    """Try the rivals in turn, and keep in the descent's record any nearer wrong point."""
    rows = descent.running(rows)
    for part in descent.groups(len(rows), 2 * most_gradients):
        some, left = rows[part], np.full(len(part), most_gradients)
        margins = descent.visit(some, take(descent.origins, some)).by_class
        for rival in np.argsort(margins, axis=1, kind="stable").T[:MOST_RIVALS]:
            counts = np.flatnonzero(np.isfinite(margins[np.arange(len(some)), rival]))
            left[counts] -= _cut(descent, some[counts], rival[counts], left[counts])


def _cut(descent: Descent, rows: Integers, rival: Integers, most: Integers) -> Integers:
    """Returns how many gradients each row took."""
    origins = take(descent.origins, rows)
    ends = (descent.clipped(rows, torch.full_like(origins, end)) for end in (-np.inf, np.inf))
    low, high = (to_host(end - origins) for end in ends)
    offsets, taken = np.zeros_like(low), np.zeros(len(rows), np.int64)
    regions = [_Region(*box) for box in zip(low, high, strict=True)]
    going = np.flatnonzero(most > 0)
    while len(going):
        at = rows[going]
        points = descent.moved(at, torch.from_numpy(offsets[going]).to(origins))
        margin = descent.visit(at, points).over(rival[going])
        goes_on = (
            (margin > 0) & (taken[going] < most[going]) & descent.cohort.running[descent.owner[at]]
        )
        if not len(kept := np.flatnonzero(goes_on)):
            break
        going, margin = going[kept], margin[kept]
        slopes = to_host(descent.slopes(at[kept], take(points, kept), margin, rival[going]))
        taken[going] += 1
        for k, own_margin, slope in zip(going, margin, slopes, strict=True):
            offsets[k] = regions[k].nearest_after_cut(offsets[k], own_margin, slope)
        # Further cuts only lengthen an offset. It is NaN if the half-spaces have no common point.
        longest = np.minimum(descent.distance, FARTHEST * descent.scale)[rows[going]]
        going = going[np.linalg.norm(offsets[going], axis=1) < longest]
    return taken


class _Region:
    """The offsets within a box and within some half-spaces."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self.low, self.high = low, high
        self.normals, self.levels = np.empty((0, len(low))), np.empty(0)

    def nearest_after_cut(self, offset: Floats, margin: float, slope: Floats) -> Floats:
        """Add the half-space in which the linearised margin is a little below 0."""
        if not (rate := np.linalg.norm(slope)):
            return np.full_like(offset, np.nan)
        normal, gap = -slope / rate, margin / rate
        slack = FINE * (np.linalg.norm(offset) + gap)
        self.normals = np.vstack([self.normals, normal])
        self.levels = np.append(self.levels, normal @ offset + gap + slack)
        return self._nearest()

    def _nearest(self) -> Floats:
        """By the dual problem, which has one unknown for each half-space."""
        unit = self.levels.max()
        levels, low, high = self.levels / unit, self.low / unit, self.high / unit

        def dual(weights: Floats) -> tuple[float, Floats]:
            point = (weights @ self.normals).clip(low, high)
            excess = self.normals @ point - levels
            return weights @ excess - point @ point / 2, excess

        best = optimize.minimize(
            dual, 0 * levels, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(0, 1e8),
            options={"ftol": 0, "gtol": FINE / 10, "maxfun": 500},
        )  # fmt: skip
        point = (best.x @ self.normals).clip(low, high)
        is_inside = (levels - self.normals @ point).max() <= _INFEASIBLE * np.linalg.norm(point)
        return point * (unit if is_inside else np.nan)
