"""Find where one path from each point is first wrong. docs/survey.md gives the argument.

Time is counted in units of the largest σ², and is cut into cells. A path is looked at at each σ².
Each interval between two looks is then split if its priority is above the path's uniform
threshold. Priorities never rise from an interval to its halves, so a wrong node is found with a
chance equal to its priority, and counts 1 over that chance. Guesses set only the priorities.
"""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import numpy as np
import torch

from empirical._engine.arrays import Columns, Flags, Floats, Integers, take
from empirical._engine.bridges import FINEST_DURATION, bridge_points, crossing_chances, halved
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child, uniforms
from empirical._engine.walks import walk

STEPS = 128
"""Where the margin is level or abrupt, a path is looked at in this many steps or more."""
# Cells grow by at most this factor. The first one ends at this share of the least σ².
_CELL_GROWTH, _FIRST_CELL = 2 ** (1 / 4), 2.0**-8
# An interval is always split if its guessed chance of a crossing is above _SURE. Below that, its
# priority falls as this power of the chance.
_SURE, _CAUTION = 0.2, 0.75
# Two like margins can hide a whole obstacle between them. So an interval with this share of σ² is
# always split, and a shorter one has a least priority that falls as this power of its share.
_ALWAYS_SPLIT, _FLOOR_POWER = 0.4, 2
# In place of that share where margins fall late, and so give the guess little warning.
_ALWAYS_SPLIT_IF_LATE = 0.1
# A margin's variance drifts along a path, so its estimate counts at most so many earlier changes.
_MOST_FREEDOM = 5
_LEAST_FRACTION, _BLUR = 0.15, 0.5
# Over a shorter share of σ², equal margins may be mere rounding.
_SHORTEST_PLATEAU = 2.0**-12
# A jump inflates the estimate of the variance, and so every interval near it looks worth splitting.
# Where margins are abrupt, this shortest share of σ² bounds that cost.
_SHORTEST_ABRUPT = 2.0**-11
# Stands for the margin over a class that cannot win. Unlike infinity, it can be subtracted.
_FAR = 1e30
_THRESHOLD, _WALK, _BRIDGE = range(3)


class Fall(Enum):
    """How a margin falls to 0 on the way from a data point to the boundary."""

    EVEN = auto()
    LATE = auto()
    """It stays high for most of the way, as a saturated score does."""
    ABRUPT = auto()
    """It jumps at the boundary, or nearly so."""


@dataclass
class _Stretches(Columns):
    path: Integers
    key: Keys
    times: Floats
    """The left and the right end."""
    margins: Floats
    """With the shape (intervals, 2 ends, classes)."""
    variance: Floats
    """For each class, the estimated variance of that margin in a unit of time."""
    freedom: Floats
    """How many changes that estimate rests on."""
    priority: Floats
    left: torch.Tensor
    right: torch.Tensor
    anchor: torch.Tensor
    """For an interval inside one cell, the path's position at the end of that cell."""


@dataclass
class PathHits(Columns):
    path: Integers
    cell: Integers
    anchor: torch.Tensor
    """The path's position at the end of the cell."""


def cell_ends(times: Floats) -> Floats:
    """Each of the rising ``times`` ends a cell."""
    marks = [_FIRST_CELL * times[0], *times]
    parts = [
        np.geomspace(low, high, 1 + int(np.ceil(np.log(high / low) / np.log(_CELL_GROWTH))))
        for low, high in pairwise(marks)
    ]
    return np.unique(np.concatenate([marks, *parts]))


class PathSearch:
    """A path for each of the ``owners``. Its positions are in units of the largest σ."""

    def __init__(
        self, cohort: Cohort, owners: Integers, sigma: Floats, keys: Keys, fall: Fall
    ) -> None:
        self.cohort, self.owners, self.keys, self.unit = cohort, owners, keys, sigma[-1]
        self.times = (sigma / self.unit) ** 2
        self.cell_ends = cell_ends(self.times)
        self.threshold = uniforms(child(keys, _THRESHOLD))
        self.priority_by = np.zeros((len(owners), len(self.cell_ends)))
        """The highest priority of a wrong node so far, at or before the end of each cell."""
        self.fall, self.is_stepped = fall, np.full(len(owners), fall is Fall.ABRUPT)
        self._hits: list[PathHits] = []
        self._own_margins = cohort.at_origins.least[owners]

    def margins(self, path: Integers, positions: torch.Tensor) -> Floats:
        found = self.cohort.ask(self.owners[path], positions, np.full(len(path), self.unit))
        return self._scaled(path, found.by_class)

    def _scaled(self, path: Integers, margins: Floats) -> Floats:
        """In units of the data point's own margin, since a model's scores may have any size."""
        return np.clip(margins / self._own_margins[path, None], -_FAR, _FAR)

    def run(self) -> tuple[Floats, PathHits]:
        """For each path and cell, a value whose mean is 1 once the path has hit, and else 0.

        Also returns a hit for each cell in which that value changes.
        """
        pending = [self._worth_splitting(self._walk())]
        while pending:
            path = (intervals := pending.pop()).path
            if len(path) > self.cohort.block_rows and path.min() < path.max():
                # Paths are independent, so finishing half of them first changes only the memory.
                first = path <= (path.min() + path.max()) // 2
                pending += [intervals[~first], intervals[first]]
            elif len(path):
                pending.append(self._worth_splitting(self._split(intervals)))
        found = self.priority_by
        values = np.divide(1, found, out=np.zeros_like(found), where=found > 0)
        hits = PathHits.joined(self._hits)
        rows = np.unique(hits.path * found.shape[1] + hits.cell, return_index=True)[1]
        changes = np.diff(values, prepend=0)[hits.path[rows], hits.cell[rows]] != 0
        return values, hits[rows[changes]]

    def _walk(self) -> _Stretches:
        """The intervals between the times, up to the first time at which the path is wrong."""
        like, starts = self.cohort.origins, np.append(0, self.times)
        positions = like.new_zeros(len(self.owners), like.shape[1])
        margins = self._scaled(
            np.arange(len(self.owners)), self.cohort.at_origins.by_class[self.owners]
        )
        variance, parts = np.zeros_like(margins), list[_Stretches]()

        def is_wrong(path: Integers, offsets: torch.Tensor) -> Flags:
            step, ones, now = len(parts), np.ones(len(path)), self.margins(path, offsets)
            times, freedom = starts[step : step + 2], min(step + 1, _MOST_FREEDOM)
            variance[path] += (
                (now - margins[path]) ** 2 / np.ptp(times) - variance[path]
            ) / freedom
            ends = take(positions, path), offsets.clone()
            intervals = _Stretches(
                path, child(self.keys[path], _BRIDGE, step), np.outer(ones, times),
                np.stack([margins[path], now], axis=1), variance[path], freedom * ones, ones,
                *ends, ends[1],
            )  # fmt: skip
            parts.append(intervals)
            positions[path], margins[path], wrong = offsets, now, now.min(axis=1) <= 0
            self._record(
                intervals[wrong], times[1] * ones[wrong], take(offsets, np.flatnonzero(wrong))
            )
            return wrong

        walk(is_wrong, child(self.keys, _WALK), like, np.diff(starts))
        return _Stretches.joined(parts)

    def _worth_splitting(self, intervals: _Stretches) -> _Stretches:
        """Lower each priority to the interval's own, and drop those that need no more looks."""
        path, (left, right) = intervals.path, intervals.times.T
        share = (right - left) / self.times[np.searchsorted(self.times, right)]
        own = (self._chances(intervals).max(axis=1) / _SURE) ** _CAUTION
        always = _ALWAYS_SPLIT_IF_LATE if self.fall is Fall.LATE else _ALWAYS_SPLIT
        own = np.maximum(own, (share / always) ** _FLOOR_POWER)
        is_level = np.equal(*intervals.margins.min(axis=2).T) & (share >= _SHORTEST_PLATEAU)
        self.is_stepped[path[is_level]] = True
        is_abrupt = self.fall is Fall.ABRUPT
        own[(is_level | is_abrupt) & (share > 1 / STEPS)] = 1
        intervals.priority = priority = np.minimum(intervals.priority, own)
        # A hit that is no later, and of no lower priority, hides whatever the interval holds.
        hidden = self.priority_by[path, np.searchsorted(self.cell_ends, left, "right")] >= priority
        finest = _SHORTEST_ABRUPT if is_abrupt else FINEST_DURATION
        chosen = (priority > self.threshold[path]) & ~hidden & (share > finest)
        return intervals[chosen & self.cohort.running[self.owners[path]]]

    def _chances(self, intervals: _Stretches) -> Floats:
        # With the floor, a margin that has not changed gives a chance of about 0.
        distances = intervals.margins / (np.sqrt(intervals.variance[:, None]) + 1 / _FAR)
        return crossing_chances(distances, np.diff(intervals.times)[:, 0], intervals.freedom)

    def _split(self, whole: _Stretches) -> _Stretches:
        (left, right), count = whole.times.T, len(whole)
        time, spans_cells = self._where_to_split(whole)
        fraction = (time - left) / (right - left)
        spread = np.sqrt((right - left) * fraction * (1 - fraction))
        inner = bridge_points(whole.left, whole.right, fraction, spread, whole.key)
        margins = self.margins(whole.path, inner)
        # The left half of an interval that spans cells ends with a cell.
        anchor = take(torch.cat([whole.anchor, inner]), np.arange(count) + count * spans_cells)
        wrong = np.flatnonzero(margins.min(axis=1) <= 0)
        self._record(whole[wrong], time[wrong], take(anchor, wrong))

        before, after = whole.margins.swapaxes(0, 1)
        surprise = (margins - before - fraction[:, None] * (after - before)) / spread[:, None]
        freedom = np.minimum(whole.freedom + 1, _MOST_FREEDOM)
        variance = whole.variance + (surprise**2 - whole.variance) / freedom[:, None]
        return _Stretches(
            np.tile(whole.path, 2),
            child(np.tile(whole.key, 2), np.repeat([0, 1], count)),
            halved(whole.times, time),
            halved(whole.margins, margins),
            np.tile(variance, (2, 1)),
            np.tile(freedom, 2),
            np.tile(whole.priority, 2),
            torch.cat([whole.left, inner]),
            torch.cat([inner, whole.right]),
            torch.cat([anchor, whole.anchor]),
        )

    def _where_to_split(self, whole: _Stretches) -> tuple[Floats, Flags]:
        """Near the likeliest crossing, and at the end of a cell if any lies inside."""
        rows, (left, right), ends = np.arange(len(whole)), whole.times.T, self.cell_ends
        rival = self._chances(whole).argmax(axis=1)
        blur = _BLUR * np.sqrt(whole.variance[rows, rival] * (right - left))
        before, after = np.abs(whole.margins[rows, :, rival].T) + blur + 1 / _FAR
        fraction = np.clip(before / (before + after), _LEAST_FRACTION, 1 - _LEAST_FRACTION)
        time = left + fraction * (right - left)
        first, last = np.searchsorted(ends, left, "right"), np.searchsorted(ends, right)
        nearest = np.searchsorted((ends[1:] + ends[:-1]) / 2, time)
        return np.where(first < last, ends[nearest.clip(first, last - 1)], time), first < last

    def _record(self, split: _Stretches, time: Floats, anchor: torch.Tensor) -> None:
        """Note a wrong node in each of these intervals."""
        path, cell = split.path, np.searchsorted(self.cell_ends, time)
        np.maximum.at(self.priority_by, (path, cell), split.priority)
        self.priority_by[path] = np.maximum.accumulate(self.priority_by[path], axis=1)
        self._hits.append(PathHits(path, cell, anchor))
