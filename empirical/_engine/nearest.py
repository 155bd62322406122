"""A record of the nearest wrong point that has been seen from each of several origins."""

import numpy as np
import torch

from empirical._engine.arrays import Floats, Integers, improving_rows, lengths, take
from empirical._engine.bases import Bounds


class NearestWrong:
    def __init__(self, origins: torch.Tensor, bounds: Bounds | None) -> None:
        self.origins, self.points, self.bounds = origins, origins.clone(), bounds
        self.distance = np.full(len(origins), np.inf)
        """Infinite until a wrong point is seen."""
        self.rival = np.full(len(origins), -1)

    def offer(self, rows: Integers, points: torch.Tensor, margin: Floats, rival: Integers) -> None:
        """Keep each point that is wrong and nearer. A row may come many times."""
        if not len(wrong := np.flatnonzero(margin <= 0)):
            return
        rows = rows[wrong]
        points = self.clipped(rows, points if len(wrong) == len(points) else take(points, wrong))
        reach = lengths(take(self.origins, rows).sub_(points))
        best = improving_rows(rows, reach, self.distance)
        self.points[rows[best]] = take(points, best)
        self.distance[rows[best]], self.rival[rows[best]] = reach[best], rival[wrong[best]]

    def clipped(self, rows: Integers, points: torch.Tensor) -> torch.Tensor:
        """Within the bounds: moving beyond them adds length and changes no score."""
        if self.bounds is None:
            return points
        origins, (low, high) = take(self.origins, rows), self.bounds
        return points.clamp(origins.clamp(max=low), origins.clamp(min=high))

    def adopt(self, rows: Integers, other: "NearestWrong", theirs: Integers) -> None:
        """Copy rows of another record, which have the same origins."""
        self.points[rows] = take(other.points, theirs)
        self.distance[rows], self.rival[rows] = other.distance[theirs], other.rival[theirs]

    def offsets(self, rows: Integers) -> torch.Tensor:
        return take(self.points, rows) - take(self.origins, rows)

    def found(self, rows: Integers) -> Integers:
        return rows[np.isfinite(self.distance[rows])]
