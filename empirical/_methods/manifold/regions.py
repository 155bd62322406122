"""The four constraint sets about a batch of data points, and how to step within each.

Every candidate is a *foot* on the manifold plus an *offset*. A step never leaves its set.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import Columns, take
from empirical._engine.bases import Bounds
from empirical._engine.descent import Ball, ratio
from empirical._methods.manifold.balls import clip_flat, clip_normal
from empirical._methods.manifold.geometry import Frame, Geometry
from empirical._methods.manifold.latent import LatentGeometry

START = -1
"""The number of the step that leads from an origin to where a descent starts."""
# The latent search's constants, chosen on MNIST digits against a plain penalty method.
_MOVES_A_STEP, _RATE, _STIFFNESS, _CLEARANCE = 8, 0.3, 2.0, 0.3


@dataclass
class Spots(Columns):
    codes: Tensor
    feet: Tensor
    offsets: Tensor

    @classmethod
    def on(cls, geometry: Geometry, codes: Tensor) -> "Spots":
        feet = geometry.decode(codes)
        return cls(codes, feet, torch.zeros_like(feet))

    @classmethod
    def of(cls, geometry: Geometry, inputs: Tensor) -> "Spots":
        """The points of the manifold at which these inputs are measured."""
        return cls.on(geometry, geometry.encode(inputs))

    @property
    def points(self) -> Tensor:
        return self.feet + self.offsets

    def without_offsets(self) -> "Spots":
        return replace(self, offsets=torch.zeros_like(self.offsets))

    def copy(self) -> "Spots":
        return Spots(self.codes.clone(), self.feet.clone(), self.offsets.clone())


@dataclass
class Region(ABC):
    geometry: Geometry
    ball: Ball
    origins: Spots
    frame: Frame | None = None
    """At the origins, for the regions that need it."""

    def __getitem__(self, rows: Any) -> Self:
        by_point = Spots | Frame | Region | Tensor
        own: Any = {name: v[rows] for name, v in vars(self).items() if isinstance(v, by_point)}
        return replace(self, **own)

    @abstractmethod
    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        """Move as nearly along ``way`` as the set allows, by about ``size`` radii."""

    def moves_fully(self, number: int) -> bool:
        """Whether the step of this number tries every freedom of the set."""
        return True


@dataclass
class Ambient(Region):
    """The whole ball."""

    bounds: Bounds | None = None

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        offsets = spots.offsets + size * self.ball.steepest(way)
        if self.bounds:  # The model clips there, so going further wastes the budget.
            low, high = (bound - spots.feet for bound in self.bounds)
            offsets = offsets.clamp(low.clamp(max=0), high.clamp(min=0))
        return replace(spots, offsets=self.ball.clip(offsets))


class Normal(Region):
    """The part of the ball that is normal to the manifold."""

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        assert self.frame is not None
        # The way back into both the ball and the normal space undoes much of a step.
        move = (1 if number == START else 2) * size * self.ball.stride(self.frame.normal_part(way))
        return replace(spots, offsets=clip_normal(self.ball, spots.offsets + move, self.frame))


class InManifold(Region):
    """The part of the ball that lies in the manifold. Each step is followed by a projection."""

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        ball, centres = self.ball, self.origins.feet
        frame = (spots is self.origins and self.frame) or self.geometry.frame(spots.codes)
        away = spots.feet - centres + size * ball.stride(frame.tangent_part(way))
        targets = centres + clip_flat(ball, away, frame.normal_part)
        return self.pulled_in(self.geometry.project(targets, spots.codes))

    def pulled_in(self, codes: Tensor) -> Spots:
        """Draw the points that lie outside the ball along the manifold, to just inside it."""
        geometry, origins = self.geometry, self.origins
        spots = Spots.on(geometry, codes).copy()
        rows, slack = np.arange(len(codes)), geometry.tolerance
        away = spots.feet - origins.feet
        while True:
            shares = self.ball.radius / self.ball.length(away)
            outside = np.flatnonzero(~(shares[:, 0] >= 1).cpu().numpy())
            rows, shares = rows[outside], take(shares, outside).nan_to_num(0)
            if len(rows) == 0:
                return spots
            if slack >= 1:
                spots[rows] = origins[rows]
                return spots
            ends = take(origins.codes, rows), take(spots.codes, rows)
            spots[rows] = nearer = Spots.on(geometry, geometry.between(*ends, shares * (1 - slack)))
            away, slack = nearer.feet - take(origins.feet, rows), 3 * slack


@dataclass
class Latent(InManifold):
    """The same set, searched by moving the code.

    A decoder bends too sharply to slide along the edge of the ball. So a free code follows Adam,
    with a penalty outside the ball, and each step returns that code pulled in. The model's
    gradient is reused over several of Adam's moves, which cost only the decoder.
    """

    free: Tensor | None = None
    """For each point: the free code, and the running means of its gradient and of its square."""
    moves: int = 0

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        geometry, ball, frame = self.geometry, self.ball, self.frame
        assert isinstance(geometry, LatentGeometry)
        assert frame is not None
        assert frame.stretch is not None
        # Moving each coordinate of the code by this much moves the point by about a radius.
        width = math.sqrt(geometry.intrinsic_dim)
        unit = ratio(ball.farthest(geometry.intrinsic_dim) / width, frame.stretch)
        along = geometry.pull_back(spots.codes, lambda _points: way)
        length = along.norm(dim=1, keepdim=True)
        if number == START:
            return self.pulled_in(spots.codes + size * unit * width * ratio(along, length))

        way, pace = way * ratio(frame.stretch, length), float(size) ** 0.75
        # One coordinate too far would cost all the others, so the maximum norm keeps a distance.
        inner = Ball(ball.norm, ball.radius * (1 - _CLEARANCE * pace * (ball.norm == "linf")))

        def force(points: Tensor) -> Tensor:
            away = points - self.origins.feet
            return way.add(inner.clip(away) - away, alpha=_STIFFNESS / pace / ball.radius)

        still = torch.zeros_like(along)
        codes, mean, square = (
            (spots.codes, still, still) if self.free is None else self.free.unbind(1)
        )
        for _ in range(_MOVES_A_STEP):
            pull, self.moves = geometry.pull_back(codes, force), self.moves + 1
            mean, square = mean.lerp(pull, 0.2), square.lerp(pull**2, 0.1)
            unbiased = math.sqrt(1 - 0.9**self.moves) / (1 - 0.8**self.moves)
            codes = self._moved(codes, mean, square, _RATE * pace, unbiased * unit)
        self.free = torch.stack([codes, mean, square], dim=1)
        return self.pulled_in(codes)

    def _moved(
        self, codes: Tensor, mean: Tensor, square: Tensor, rate: float, unit: Tensor
    ) -> Tensor:
        return codes + rate * unit * ratio(mean, square.sqrt())


@dataclass
class NearCodes(Latent):
    """The part of that set whose codes lie within ``code_radius`` of the origin's own."""

    code_radius: float = 0.0

    def pulled_in(self, codes: Tensor) -> Spots:
        own = self.origins.codes
        return super().pulled_in(own + Ball("l2", self.code_radius).clip(codes - own))

    def _moved(
        self, codes: Tensor, mean: Tensor, square: Tensor, rate: float, unit: Tensor
    ) -> Tensor:
        # Adam scales each coordinate, and so would settle at the wrong point of a round ball.
        own = self.origins.codes
        return own + Ball("l2", self.code_radius).step(codes - own, mean, rate / 2)


@dataclass
class NearbyNormal(Normal):
    """The normals from every point of ``along``. Its frame is that of the current feet."""

    along: InManifold | None = None

    def moves_fully(self, number: int) -> bool:
        # A descent starts at a promising foot, so it tries that foot's own normals first.
        return number not in range(4) and (number + 1) % self.geometry.frame_cost == 0

    def step(self, spots: Spots, way: Tensor, size: Tensor | float, number: int) -> Spots:
        assert self.along is not None
        if self.moves_fully(number):
            spots = replace(self.along.step(spots, way, size, number), offsets=spots.offsets)
        if self.moves_fully(number) or self.frame is None:
            self.frame = self.geometry.frame(spots.codes)
        return super().step(spots, way, size, number)


def region_of(
    kind: str,
    geometry: Geometry,
    ball: Ball,
    origins: Spots,
    frame: Frame | None,
    bounds: Bounds | None,
    search: str = "auto",
) -> Region:
    """The set in which the attacks of this kind lie, for a budget of ``ball``."""
    if kind == "adversarial":
        return Ambient(geometry, ball, origins, bounds=bounds)
    if kind == "normal":
        return Normal(geometry, ball, origins, frame)
    moves_codes = isinstance(geometry, LatentGeometry) and search != "pgd"
    along = (Latent if moves_codes else InManifold)(geometry, ball.doubled(), origins, frame)
    return along if kind == "in_manifold" else NearbyNormal(geometry, ball, origins, along=along)
