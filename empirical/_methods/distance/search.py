"""What the searches share: rays from several origins, and the nearest wrong point on them."""

import numpy as np
import torch

from empirical._engine.arrays import (
    Flags,
    Floats,
    Integers,
    blocks,
    column,
    lengths,
    take,
    unit_rows,
)
from empirical._engine.cohort import Cohort, Margins
from empirical._engine.keys import Keys, advance, children, normals
from empirical._engine.nearest import NearestWrong
from empirical._engine.rays import search_rays

FINE = 1e-4
"""The relative error to which a boundary is placed on a ray."""
FARTHEST = 2.0**14
"""No search goes beyond this many times its scale."""
_SWEEP_RAYS, _SWEEP_START, _SWEEP_STRIDE = 32, 2.0**-8, 2.0**0.5


class Search(NearestWrong):
    """Each origin has its owner's label. Methods take ``rows``, the origins to work on."""

    def __init__(
        self, cohort: Cohort, owner: Integers, origins: torch.Tensor, keys: Keys, scale: Floats
    ) -> None:
        """``scale`` holds, for each origin, a length that its distance is not far above."""
        super().__init__(origins, cohort.bounds)
        self.cohort, self.owner, self.keys, self.scale = cohort, owner, keys, scale

    def refine(self, rows: Integers, steps: int) -> None:
        raise NotImplementedError

    def estimate(self, rows: Integers) -> Floats:
        """A guess at the distance that more steps would find."""
        return self.distance[rows]

    def finish(self, rows: Integers, rtol: float = FINE, stride: float = 2.0) -> None:
        """Draw each nearest wrong point back to the boundary."""
        rows = self.found(rows)
        self.along(rows, self.offsets(rows), rtol=rtol, stride=stride)

    def along(
        self,
        rows: Integers,
        offsets: torch.Tensor,
        *,
        rtol: float,
        stride: float,
        farthest: Floats | float = 1.0,
    ) -> Floats:
        """The multiple of each offset at which its ray turns wrong; infinite if it does not."""

        def is_wrong(which: Integers, share: Floats) -> Flags:
            return self.are_wrong(rows[which], take(offsets, which) * column(share, offsets))

        guess = np.ones(len(rows))
        return search_rays(is_wrong, guess, rtol=rtol, stride=stride, farthest=farthest)

    def head_for(self, rows: Integers, wrong: torch.Tensor, share: float) -> None:
        """Look between each origin and a wrong point, within this share of its distance so far."""
        offsets = wrong - take(self.origins, rows)
        length = lengths(offsets).clip(1e-300)
        reach = np.minimum(share * self.distance[rows], length)
        self.along(rows, offsets, rtol=FINE, stride=2, farthest=reach / length)
        self.visit(rows, wrong)

        # Where features differ in size, the small ones can go the whole way at little cost.
        def is_wrong(which: Integers, most: Floats) -> Flags:
            limit = column(most, offsets)
            return self.are_wrong(rows[which], take(offsets, which).clamp_(-limit, limit))

        most = reach / np.sqrt(self.cohort.dim)
        search_rays(is_wrong, most, rtol=0.1, stride=2, farthest=most)

    def sweep(self, rows: Integers) -> None:
        """Where no wrong point is known, try random rays of growing length until one is wrong."""
        rows = rows[np.isinf(self.distance[rows])]

        def any_is_wrong(which: Integers, radius: Floats) -> Flags:
            return self.look_around(rows[which], radius, _SWEEP_RAYS)

        first, last = _SWEEP_START * self.scale[rows], FARTHEST * self.scale[rows]
        stride = _SWEEP_STRIDE
        search_rays(any_is_wrong, first, rtol=1, stride=stride, widest=stride, farthest=last)
        Search.finish(self, rows, rtol=10 * FINE)

    def look_around(self, rows: Integers, radius: Floats, count: int) -> Flags:
        """Whether any of so many random points at each radius is wrong."""
        wrong = np.zeros(len(rows), bool)
        for part in self.groups(len(rows), count):
            each, rays = self.directions(rows[part], count)
            rays *= column(radius[part].repeat(count), rays)
            wrong[part] = self.are_wrong(each, rays).reshape(len(part), -1).any(axis=1)
        return wrong

    def are_wrong(self, rows: Integers, offsets: torch.Tensor) -> Flags:
        return self.visit(rows, self.moved(rows, offsets)).least <= 0

    def visit(self, rows: Integers, points: torch.Tensor) -> Margins:
        found = self.cohort.ask_at(self.owner[rows], points)
        self.offer(rows, points, found.least, found.rival)
        return found

    def moved(self, rows: Integers, offsets: torch.Tensor) -> torch.Tensor:
        return self.clipped(rows, take(self.origins, rows) + offsets)

    def directions(self, rows: Integers, count: int) -> tuple[Integers, torch.Tensor]:
        """Each row so many times, and a fresh unit vector for each."""
        parent, keys = children(advance(self.keys, rows), count)
        return rows[parent], unit_rows(normals(keys, self.origins))

    def groups(self, count: int, samples: int) -> list[Integers]:
        """The numbers below ``count``, in groups that fit in memory with so many samples each."""
        return blocks(count, max(self.cohort.block_rows // samples, 1))

    def running(self, rows: Integers) -> Integers:
        return rows[self.cohort.running[self.owner[rows]]]
