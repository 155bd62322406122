"""Projected gradient descent (Madry et al., 2018), in a ball or any other region."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import Flags, Integers
from empirical._engine.bases import Bounds

Norm: TypeAlias = Literal["l2", "linf"]
Positions = TypeVar("Positions", bound=Any)


class FeasibleSet(Protocol[Positions]):
    """A set for each of a batch of descents."""

    def __getitem__(self, rows: Any) -> Self: ...

    def step(self, positions: Positions, way: Tensor, size: float, number: int, /) -> Positions:
        """Move as nearly along ``way`` as the set allows, by about ``size`` radii."""


def descend(
    look: Callable[[Integers, Positions, int], tuple[Tensor, Flags | None]],
    region: FeasibleSet[Positions],
    positions: Positions,
    sizes: Iterable[float],
) -> tuple[Integers, Positions]:
    """Take a step of each size. Return the descents that took them all, and where they ended.

    ``look`` takes the numbers of the descents that go on, their positions and the step's number.
    It returns the way downhill for each, and which should go on, or None for all.
    """
    rows = np.arange(len(positions))
    for number, size in enumerate(sizes):
        way, going = look(rows, positions, number)
        if going is not None and not going.all():
            kept = np.flatnonzero(going)
            rows, region, positions, way = rows[kept], region[kept], positions[kept], way[kept]
        if not len(rows):
            break
        positions = region.step(positions, way, size, number)
    return rows, positions


def downhill(slopes: Tensor, points: Tensor, bounds: Bounds | None) -> Tensor:
    """Against the slopes, without the parts that would leave the bounds."""
    way = -slopes
    if bounds is None:
        return way
    return way.masked_fill_(torch.where(way < 0, points <= bounds[0], points >= bounds[1]), 0)


def ratio(above: Tensor | float, below: Tensor) -> Tensor:
    """0 where the divisor is 0."""
    return torch.where(below != 0, above / below, 0)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class Ball:
    """About 0, for batches of flat vectors. As a `FeasibleSet`, its positions are such vectors."""

    norm: Norm
    radius: float

    def __getitem__(self, rows: Any) -> Self:
        return self

    def step(self, offsets: Tensor, way: Tensor, size: Tensor | float, number: int = 0) -> Tensor:
        return self.clip(offsets + size * self.steepest(way))

    def steepest(self, way: Tensor) -> Tensor:
        """The vector of the ball that goes farthest along each way."""
        return self.stride(way) if self.norm == "l2" else self.radius * way.sign()

    def stride(self, way: Tensor) -> Tensor:
        """Along each way, about as long as the radius."""
        if self.norm == "l2":
            return way * ratio(self.radius, self.length(way))
        # Signs would go faster, but within a subspace they stop short of the best corner.
        return way * ratio(self.radius * way.abs().sum(dim=1, keepdim=True), dot(way, way))

    def doubled(self) -> "Ball":
        return Ball(self.norm, 2 * self.radius)

    def length(self, vectors: Tensor) -> Tensor:
        """As a column."""
        if self.norm == "l2":
            return torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        return vectors.abs().amax(dim=1, keepdim=True)

    def holds(self, vectors: Tensor) -> Tensor:
        return self.length(vectors)[:, 0] <= self.radius * (1 + 1e-9)

    def farthest(self, dim: int) -> float:
        """The Euclidean length of its longest vector."""
        return self.radius * (1 if self.norm == "l2" else math.sqrt(dim))

    def shrink(self, vectors: Tensor) -> Tensor:
        """Into the ball, keeping the direction."""
        return vectors * ratio(self.radius, self.length(vectors)).clamp(max=1)

    def clip(self, vectors: Tensor) -> Tensor:
        """To the nearest point of the ball."""
        if self.norm == "l2":
            return self.shrink(vectors)
        return vectors.clamp(-self.radius, self.radius)
