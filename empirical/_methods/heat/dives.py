"""Follow some of the pilot's paths towards the boundary, to see the margins at every scale."""

from dataclasses import dataclass

import numpy as np
import torch

from empirical._engine.arrays import Columns, Flags, Floats, Integers, column
from empirical._engine.bridges import bridge_points
from empirical._engine.keys import child
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.gauge import LEAST_FREEDOM, Gauge, Triples, fit_gauge
from empirical._methods.heat.levels import Exploration
from empirical._methods.heat.tuning import TUNING

# The last levels of a dive, in which a plateau shows.
_FINEST_LEVELS = 3


@dataclass
class _Segments(Columns):
    owner: Integers
    left: torch.Tensor
    right: torch.Tensor
    at_left: Floats
    at_right: Floats

    @property
    def gap(self) -> Floats:
        return self.at_left.min(axis=1) - self.at_right.min(axis=1)

    def nearer_half(self, middle: torch.Tensor, margins: Floats) -> "_Segments":
        """The half that crosses the boundary first, or else comes nearer to it."""
        crosses_later = self.at_right.min(axis=1) <= 0
        first = ((margins.min(axis=1) <= 0) | (~crosses_later & (self.gap < 0)))[:, None]
        mask = column(first[:, 0].astype(float), middle) > 0
        left, right = self.left.where(mask, middle), middle.where(mask, self.right)
        at_left, at_right = (
            np.where(first, self.at_left, margins),
            np.where(first, margins, self.at_right),
        )
        return _Segments(self.owner, left, right, at_left, at_right)


def fit_gauges(found: Exploration, is_early: Flags) -> tuple[Gauge, Flags]:
    """Each point's gauge, and whether its margin is too uneven to show where the boundary is.

    A margin that has plateaus or jumps gets no gauge: its freedom is 0.
    """
    gauge = _fit_along(found.errors, found.last, TUNING.gradients, is_early)
    is_uneven = (gauge.freedom == LEAST_FREEDOM) & ~is_early
    if is_uneven.any():
        # The levels have then led to where the margin is shallow, and most paths meet it steeper.
        usual = found.first[is_uneven[found.first.owner]]
        rows = np.flatnonzero(is_uneven)
        gauge[rows] = _fit_along(found.errors, usual, TUNING.population, is_uneven)[rows]
        gauge.make_cautious(is_uneven)
    return gauge, is_uneven


def _fit_along(errors: ErrorSets, samples: Samples, each: int, scale_varies: Flags) -> Gauge:
    """From paths to some of the lowest ``samples``, of which a point has ``each`` or none."""
    place = np.arange(len(samples)) % each
    ends = samples[(place % 2 == 0) & (place < 2 * TUNING.dives)]
    starts, at_starts = torch.zeros_like(ends.offsets), errors.at_origins[ends.owner]
    segments = _Segments(ends.owner, starts, ends.offsets, at_starts, ends.margins)
    half, levels = np.full(len(ends), 0.5), []
    for depth in range(TUNING.dive_depth):
        keys, spread = child(ends.key, TUNING.dive_depth + depth), np.sqrt(half**depth) / 2
        middle = bridge_points(segments.left, segments.right, half, spread, keys)
        margins = errors.read(ends.owner, middle)[0]
        levels.append(Triples(segments.at_left, margins, segments.at_right, half**depth))
        segments = segments.nearer_half(middle, margins)
    triples, owner = Triples.joined(levels), np.tile(ends.owner, TUNING.dive_depth)
    gauges = [Gauge.plain(ends.margins.shape[1])] * len(errors.cohort)
    for point in np.setdiff1d(ends.owner, _points_with_jumps(errors, segments)):
        own = triples[owner == point]
        finest = own[np.arange(len(own))[-_FINEST_LEVELS * TUNING.dives :]].nearest
        crossing: Flags = finest.right <= 0
        if finest.tied[crossing if crossing.any() else ~crossing].mean() <= TUNING.plateau_share:
            gauges[point] = fit_gauge(own, scale_varies[point])
    return Gauge.joined(gauges)


def _points_with_jumps(errors: ErrorSets, segments: _Segments) -> Integers:
    """Bisect the segments that cross the boundary, and see whether the margin's change shrinks."""
    segments = segments[segments.at_right.min(axis=1) <= 0]
    before = segments.gap
    for _ in range(TUNING.halvings):
        middle = (segments.left + segments.right) / 2
        segments = segments.nearer_half(middle, errors.read(segments.owner, middle)[0])
    points, jumps = np.unique(
        segments.owner[segments.gap > TUNING.jump_share * before], return_counts=True
    )
    # A single one can be a segment so short that rounding shows.
    return points[jumps > 1]
