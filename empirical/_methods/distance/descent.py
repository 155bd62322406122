"""Search along gradients, after DDN (Rony et al., 2019), with no quantisation.

As in DDN, direction and length are decoupled: the offset turns towards the gradient by an annealed
angle. Its length comes from a Newton step on the margin, not from a fixed factor, so the search
has no scale of its own and its first step is exact for a plane.
"""

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import (
    Flags,
    Floats,
    Integers,
    column,
    lengths,
    take,
    to_host,
    unit_rows,
)
from empirical._engine.cohort import Cohort
from empirical._engine.descent import downhill
from empirical._engine.keys import Keys
from empirical._methods.distance.search import FARTHEST, FINE, Search

MOST_RIVALS = 9
"""No search looks at the boundary with more classes than this."""
_OVERSHOOT, _NUDGE = 3e-4, 1e-6
_FIRST_TURN, _LATER_TURN, _LAST_TURN = 0.6, 0.3, 0.02
# A ray is followed to this many times its present length, or its scale.
_REACH = 4
# A descent ends when it has met no slope so many times in a row, even at the boundary.
_MOST_PLATEAUS = 3
# The shares of a step at which to look for what it has leapt over.
_WAY_BACK = 2 ** -np.arange(0.5, 8.5, 0.5)
# A tie that lasts to this multiple of an offset is more than rounding at a boundary.
_LASTING_TIE = 1.25
# The shares of a distance at which to look along the first step.
_FIRST_RAY = 2 ** -np.arange(0.25, 12, 0.25)
_ALIGNED = 0.9
# A difference below this share of the mean one may be rounding in the scores, and counts as 0.
_NOISE = 0.2


class Descent(Search):
    def __init__(
        self,
        cohort: Cohort,
        owner: Integers,
        origins: Tensor,
        keys: Keys,
        scale: Floats,
        widths: Floats | None,
    ) -> None:
        """With ``widths``, gradients are forward differences, at n evaluations each."""
        super().__init__(cohort, owner, origins, keys, scale)
        self.widths = widths
        self.current = torch.zeros_like(origins)
        """The offset that the next step looks at."""
        self.guess = np.full(len(origins), np.inf)
        self.steps_taken, self.plateaus, self.looks = np.zeros((3, len(origins)), np.int64)
        self.fall = torch.zeros_like(origins)
        """Against the latest slopes, within the bounds."""
        self.zeros = torch.zeros_like(origins)
        """For each coordinate, in how many of the ``looks`` its slope was 0."""

    def estimate(self, rows: Integers) -> Floats:
        return np.minimum(self.guess[rows], self.distance[rows])

    def is_stuck(self, rows: Integers) -> Flags:
        return (self.plateaus[rows] >= _MOST_PLATEAUS) | np.isinf(self.guess[rows])

    def is_aligned(self, rows: Integers) -> Flags:
        """At a nearest point, the offset is normal to the boundary."""
        cosine = (unit_rows(take(self.fall, rows)) * unit_rows(self.offsets(rows))).sum(dim=1)
        return to_host(cosine) > _ALIGNED

    def aim(self, rows: Integers, margin: Floats, rival: Integers) -> None:
        """Head for the linearised boundary with this rival, if it seems the nearest so far."""
        origins = take(self.origins, rows)
        way, gap = self._newton(rows, origins, margin, self.slopes(rows, origins, margin, rival))
        if self.widths is None and len(level := np.flatnonzero(np.isinf(gap))):
            # At the centre of a sphere or a box, any nudge finds a slope. On a plateau none does.
            at, nudges = self.directions(rows[level], 1)
            nudged = self.moved(at, nudges * column(_NUDGE * self.scale[at], nudges))
            slopes = self.slopes(at, nudged, margin[level], rival[level])
            way[level], gap[level] = self._newton(at, nudged, margin[level], slopes)
        offsets = way * column(np.minimum(gap, _REACH * self.scale[rows]) * (1 + _OVERSHOOT), way)
        nearer = np.flatnonzero(gap < self.guess[rows])
        self.current[rows[nearer]], self.guess[rows[nearer]] = offsets[nearer], gap[nearer]

    def start_at_nearest(self, rows: Integers) -> None:
        rows = self.found(rows)
        self.current[rows], self.guess[rows] = self.offsets(rows), self.distance[rows]

    def refine(self, rows: Integers, steps: Integers | int) -> None:
        steps = np.broadcast_to(steps, len(rows))
        first = np.where(self.steps_taken[rows] == 0, _FIRST_TURN, _LATER_TURN)
        for step in range(steps.max(initial=0)):
            going = (step < steps) & ~self.is_stuck(rows) & self.cohort.running[self.owner[rows]]
            if not going.any():
                break
            turn = first * (_LAST_TURN / first) ** (step / np.maximum(steps, 12))
            self._step(rows[going], turn[going])
        self.steps_taken[rows] += steps

    def finish(self, rows: Integers, rtol: float = FINE, stride: float = 1 + _OVERSHOOT) -> None:
        """Follow each last offset to the boundary, unless a nearer wrong point is known."""
        going = rows[np.isfinite(self.guess[rows])]
        offsets = take(self.current, going)
        farthest = np.minimum(self.distance[going] / lengths(offsets).clip(1e-300), _REACH)
        self.along(going, offsets, rtol=rtol, stride=stride, farthest=farthest)
        super().finish(rows, rtol, stride)

    def ends_in_tie(self, rows: Integers) -> Flags:
        """Whether the classes tie beyond each wrong point, as where the scores have faded to 0."""
        return self.visit(rows, self.moved(rows, self.offsets(rows) * _LASTING_TIE)).least == 0

    def retrace(self, rows: Integers, first_steps: Tensor) -> None:
        """Look for a class that each row's first step has leapt over."""
        ways = unit_rows(first_steps)
        for part in self.groups(len(rows), len(_FIRST_RAY)):
            each = part.repeat(len(_FIRST_RAY))
            reach = np.outer(self.distance[rows[part]], _FIRST_RAY).ravel()
            self.are_wrong(rows[each], take(ways, each) * column(reach, ways))

    def _step(self, rows: Integers, turn: Floats) -> None:
        points = self.moved(rows, take(self.current, rows))
        if self.widths is None:
            found, slopes = self.cohort.ask_with_gradients(self.owner[rows], points)
            self.offer(rows, points, found.least, found.rival)
        else:
            found = self.visit(rows, points)
            slopes = self.slopes(rows, points, found.least, found.rival)
        way, gap = self._newton(rows, points, found.least, slopes)
        offsets, flat = points - take(self.origins, rows), np.isinf(gap)
        length, along = lengths(offsets), to_host((way * offsets).sum(dim=1))
        # Behind a thin obstacle the gradient misleads: go back along the ray.
        if len(lost := np.flatnonzero(along <= 0)):
            way[lost], along[lost] = unit_rows(offsets[lost]), length[lost]
            gap[lost] = -np.abs(gap[lost]) - 2 * _OVERSHOOT * length[lost]
        gap = np.clip(gap, -0.5 * length, length)
        guess = length + gap * along / length.clip(1e-300)
        self.guess[rows] = np.where(length < FARTHEST * self.scale[rows], guess, np.inf)
        onwards = column(turn * along + gap + _OVERSHOOT * length, way)
        self.current[rows] = torch.addcmul(offsets * column(1 - turn, way), way, onwards)
        self.plateaus[rows] = np.where(flat, self.plateaus[rows] + 1, 0)
        if flat.any():
            self._leave_plateau(rows[flat], take(offsets, np.flatnonzero(flat)))

    def _leave_plateau(self, rows: Integers, offsets: Tensor) -> None:
        """Saturated scores still have a slope at the boundary, so go there along the ray."""
        share = self.along(rows, offsets, rtol=FINE, stride=1.1, farthest=_REACH)
        self.current[rows] = offsets * column(np.minimum(share, _REACH), offsets)
        self.guess[rows] = share * lengths(offsets).clip(1e-300)
        self.start_at_nearest(rows[np.isinf(share)])
        if len(lost := np.flatnonzero(np.isinf(self.guess[rows]))):
            self._turn_back(rows[lost], take(offsets, lost))

    def _turn_back(self, rows: Integers, offsets: Tensor) -> None:
        """A step from a gentle slope can leap over an enclosed class. Go to the lowest margin."""
        margins = [self.visit(rows, self.moved(rows, offsets * k)).least for k in _WAY_BACK]
        best = _WAY_BACK[np.argmin(margins, axis=0)]
        self.current[rows] = offsets * column(best, offsets)
        self.guess[rows] = np.where(best < _WAY_BACK[0], best * lengths(offsets), np.inf)

    def _newton(
        self, rows: Integers, points: Tensor, margin: Floats, slopes: Tensor
    ) -> tuple[Tensor, Floats]:
        """The way down within the bounds, and how far the boundary seems: infinite if flat."""
        self.looks[rows] += 1
        noise = 0 if self.widths is None else _NOISE * slopes.abs().mean(dim=1, keepdim=True)
        self.zeros[rows] += slopes.abs() <= noise
        self.fall[rows] = fall = downhill(slopes, points, self.cohort.bounds)
        way = unit_rows(fall)
        rate = to_host((way * fall).sum(dim=1))
        return way, np.divide(margin, rate, out=np.full(len(rows), np.inf), where=rate > 1e-250)

    def slopes(self, rows: Integers, points: Tensor, margin: Floats, rival: Integers) -> Tensor:
        """Of the margins over these rivals."""
        cohort, owner = self.cohort, self.owner[rows]
        if self.widths is None:
            return cohort.ask_with_gradients(owner, points, rival)[1]
        widths = column(self.widths[rows], points)
        if cohort.bounds:  # Inwards at the upper bound, beyond which nothing changes.
            widths = torch.where(points + widths > cohort.bounds[1], -widths, widths)
        return cohort.ask_differences(owner, points, rival, widths, margins=margin)
