"""The four constraint sets about a batch of data points, and how to step within each.

Every candidate is a *foot* on the manifold plus an *offset*. A step never leaves its set.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from empirical._manifold.balls import Ball, dot, ratio
from empirical._manifold.geometry import Frame, Geometry
from empirical._manifold.latent import LatentGeometry


@dataclass(frozen=True)
class Spots:
    codes: Tensor
    feet: Tensor
    offsets: Tensor

    @classmethod
    def on(cls, geometry: Geometry, codes: Tensor) -> "Spots":
        feet = geometry.decode(codes)
        return cls(codes, feet, torch.zeros_like(feet))

    @property
    def points(self) -> Tensor:
        return self.feet + self.offsets

    def without_offsets(self) -> "Spots":
        return replace(self, offsets=torch.zeros_like(self.offsets))

    def copy(self) -> "Spots":
        return Spots(self.codes.clone(), self.feet.clone(), self.offsets.clone())

    def __getitem__(self, rows: Any) -> "Spots":
        return Spots(self.codes[rows], self.feet[rows], self.offsets[rows])

    def __setitem__(self, rows: Any, new: "Spots") -> None:
        self.codes[rows], self.feet[rows], self.offsets[rows] = new.codes, new.feet, new.offsets


@dataclass
class Region(ABC):
    geometry: Geometry
    ball: Ball
    origins: Spots
    frame: Frame | None = None
    """At the origins, for the regions that need it."""

    def __getitem__(self, rows: Any) -> Self:
        frame = None if self.frame is None else self.frame[rows]
        return replace(self, origins=self.origins[rows], frame=frame)

    @abstractmethod
    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        """Move as nearly along ``way`` as the set allows, by about ``size`` radii."""

    def moves_fully(self, number: int) -> bool:
        """Whether the step of this number tries every freedom of the set."""
        return True


@dataclass
class Ambient(Region):
    """The whole ball."""

    bounds: tuple[float, float] | None = None

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        ball = self.ball
        move = ball.stride(way) if ball.norm == "l2" else ball.radius * way.sign()
        offsets = spots.offsets + size * move
        if self.bounds:  # The model clips there, so going further wastes the budget.
            low, high = (bound - spots.feet for bound in self.bounds)
            offsets = offsets.clamp(low.clamp(max=0), high.clamp(min=0))
        return replace(spots, offsets=ball.clip(offsets))


class Normal(Region):
    """The part of the ball that is normal to the manifold."""

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        assert self.frame is not None
        move = size * self.ball.stride(self.frame.normal_part(way))
        return replace(spots, offsets=self.ball.clip_normal(spots.offsets + move, self.frame))


class InManifold(Region):
    """The part of the ball that lies in the manifold. Each step is followed by a projection."""

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        ball, centres, frame = self.ball, self.origins.feet, self.geometry.frame(spots.codes)
        away = spots.feet - centres + size * ball.stride(frame.tangent_part(way))
        targets = centres + ball.shrink(ball.clip_flat(away, frame.normal_part))
        return self.pulled_in(self.geometry.project(targets, spots.codes))

    def pulled_in(self, codes: Tensor) -> Spots:
        """Draw the points that lie outside the ball along the manifold, to just inside it."""
        geometry, origins = self.geometry, self.origins
        spots = Spots.on(geometry, codes).copy()
        rows, slack = torch.arange(len(codes), device=codes.device), geometry.tolerance
        while True:
            shares = self.ball.radius / self.ball.length(spots.feet[rows] - origins.feet[rows])
            outside = ~(shares[:, 0] >= 1)
            rows, shares = rows[outside], shares[outside].nan_to_num(0)
            if len(rows) == 0 or slack >= 1:
                spots[rows] = origins[rows]
                return spots
            nearer = geometry.between(origins.codes[rows], spots.codes[rows], shares * (1 - slack))
            spots[rows] = Spots.on(geometry, nearer)
            slack *= 3


class Latent(InManifold):
    """The same set, searched by moving the code, in the metric of the Jacobian at the origin."""

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        ball, frame = self.ball, self.frame
        assert isinstance(self.geometry, LatentGeometry)
        assert frame is not None
        assert frame.lift is not None
        away = spots.feet - self.origins.feet
        along, outward = (
            (frame.lift @ pulled.nan_to_num(0, 0, 0)[..., None])[..., 0]
            for pulled in self.geometry.pull_back(spots.codes, [way, ball.outward(away)])
        )
        scale = size * ratio(ball.radius, ball.length(frame.vectors(along)))
        # At the edge, slide: a move outwards would only be pulled back in.
        leaving = ratio(dot(along, outward), dot(outward, outward)).clamp(min=0)
        along = along - 0.9 * leaving * outward * (ball.length(away) > 0.98 * ball.radius)
        return self.pulled_in(spots.codes + frame.code_moves(scale * along))


@dataclass
class NearbyNormal(Normal):
    """The normals from every point of ``along``. Its frame is that of the current feet."""

    along: InManifold | None = None

    def __getitem__(self, rows: Any) -> Self:
        assert self.along is not None
        return replace(super().__getitem__(rows), along=self.along[rows])

    def moves_fully(self, number: int) -> bool:
        return (number + 1) % self.geometry.frame_cost == 0

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        assert self.along is not None
        if self.moves_fully(number):
            spots = replace(self.along.step(spots, way, size, number), offsets=spots.offsets)
        if self.moves_fully(number) or self.frame is None:
            self.frame = self.geometry.frame(spots.codes)
        return super().step(spots, way, size, number)


def in_manifold(
    geometry: Geometry, ball: Ball, origins: Spots, frame: Frame, *, latent: bool
) -> InManifold:
    return Latent(geometry, ball, origins, frame) if latent else InManifold(geometry, ball, origins)
