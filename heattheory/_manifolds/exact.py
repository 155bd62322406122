"""Manifolds whose projection, tangent spaces and reach have closed forms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heattheory._arguments import POSITIVE, Floats, check_below, whole_from
from heattheory._manifolds.base import Manifold, complement


def _direction(vectors: Floats) -> Floats:
    """Unit vectors; the first axis for a zero vector, from which every direction is as near."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    fallback = np.zeros_like(vectors)
    fallback[..., 0] = 1
    return np.divide(vectors, lengths, out=fallback, where=lengths != 0)


def _generator(count: int, rng: Any) -> np.random.Generator:
    whole_from(0).check_scalar(count=count)
    return np.random.default_rng(rng)


@dataclass(frozen=True, kw_only=True)
class Sphere(Manifold):
    """The points at ``radius`` from the origin. The reach is the radius.

    >>> Sphere(radius=2).project([0, 3, 4])
    array([0. , 1.2, 1.6])
    """

    dim: int = 3
    radius: float = 1.0

    def __post_init__(self) -> None:
        whole_from(2).check_scalar(dim=self.dim)
        POSITIVE.check_scalar(radius=self.radius)
        object.__setattr__(self, "dim", int(self.dim))
        object.__setattr__(self, "intrinsic_dim", self.dim - 1)
        object.__setattr__(self, "reach", float(self.radius))

    def project(self, points: ArrayLike) -> Floats:
        return float(self.radius) * _direction(self._checked(points))

    def tangent_space(self, points: ArrayLike) -> Floats:
        return complement(self.normal_space(points))

    def normal_space(self, points: ArrayLike) -> Floats:
        return _direction(self._checked(points))[..., None, :]

    def sample(self, count: int, *, rng: Any = None) -> Floats:
        """Uniform points. ``rng`` is a seed or a numpy generator."""
        return self.project(_generator(count, rng).standard_normal((int(count), self.dim)))


@dataclass(frozen=True, kw_only=True)
class Circle(Sphere):
    """The sphere in the plane.

    >>> Circle(radius=1).distance([3, 4])
    np.float64(4.0)
    """

    dim: int = field(default=2, init=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class FlatPatch(Manifold):
    """A centred box in the first axes, one for each of ``half_widths``, and 0 in the others.

    It is convex, so its reach is infinite. It has an edge: from beyond that, the way to the
    nearest point is not normal.

    >>> FlatPatch(dim=3, half_widths=(1, 2)).project([5, 1, 1])
    array([1., 1., 0.])
    """

    dim: int = 3
    half_widths: Sequence[float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        whole_from(2).check_scalar(dim=self.dim)
        POSITIVE.check(half_widths=self.half_widths)
        widths = np.atleast_1d(np.asarray(self.half_widths, dtype=float))
        if widths.ndim != 1 or not 0 < len(widths) < self.dim:
            raise ValueError(
                f"half_widths must hold from 1 to {self.dim - 1} numbers; got {self.half_widths}"
            )
        object.__setattr__(self, "dim", int(self.dim))
        object.__setattr__(self, "half_widths", tuple(widths.tolist()))
        object.__setattr__(self, "intrinsic_dim", len(widths))
        object.__setattr__(self, "reach", math.inf)

    @cached_property
    def _corner(self) -> Floats:
        return np.pad(self.half_widths, (0, self.dim - self.intrinsic_dim))

    def project(self, points: ArrayLike) -> Floats:
        return np.clip(self._checked(points), 0 - self._corner, self._corner)

    def tangent_space(self, points: ArrayLike) -> Floats:
        return self._axes(points, 0, self.intrinsic_dim)

    def normal_space(self, points: ArrayLike) -> Floats:
        return self._axes(points, self.intrinsic_dim, self.dim - self.intrinsic_dim)

    def sample(self, count: int, *, rng: Any = None) -> Floats:
        """Uniform points. ``rng`` is a seed or a numpy generator."""
        return _generator(count, rng).uniform(-self._corner, self._corner, (int(count), self.dim))

    def _axes(self, points: ArrayLike, first: int, count: int) -> Floats:
        return np.tile(np.eye(count, self.dim, first), (*self._checked(points).shape[:-1], 1, 1))


@dataclass(frozen=True, kw_only=True)
class Torus(Manifold):
    """The points at ``minor_radius`` from the circle of ``major_radius`` in the (x₁, x₂) plane.

    The reach is the distance to that circle or to the axis, whichever is less.

    >>> Torus(major_radius=3, minor_radius=2).reach
    1.0
    """

    major_radius: float = 2.0
    minor_radius: float = 1.0

    dim = 3
    intrinsic_dim = 2

    def __post_init__(self) -> None:
        major, minor = self.major_radius, self.minor_radius
        POSITIVE.check_scalar(major_radius=major, minor_radius=minor)
        check_below("minor_radius", minor, "major_radius", major, ends="()")
        object.__setattr__(self, "reach", float(min(minor, major - minor)))

    def project(self, points: ArrayLike) -> Floats:
        return self._at(*self._angles(points))

    def tangent_space(self, points: ArrayLike) -> Floats:
        around, across = self._angles(points)
        level = self._normal(around + np.pi / 2, np.zeros_like(across))
        return np.stack([level, self._normal(around, across + np.pi / 2)], axis=-2)

    def normal_space(self, points: ArrayLike) -> Floats:
        return self._normal(*self._angles(points))[..., None, :]

    def sample(self, count: int, *, rng: Any = None) -> Floats:
        """Uniform points by area. ``rng`` is a seed or a numpy generator."""
        around, across, coin = _generator(count, rng).random((3, int(count)))
        across = 2 * np.pi * across
        # Area goes as 1 + (r/R)·cos: mirror each angle with the chance that leaves that density.
        kept = 2 * coin < 1 + float(self.minor_radius / self.major_radius) * np.cos(across)
        return self._at(2 * np.pi * around, np.where(kept, across, np.pi - across))

    def _angles(self, points: ArrayLike) -> tuple[Floats, Floats]:
        x, y, z = np.moveaxis(self._checked(points), -1, 0)
        return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y) - float(self.major_radius))

    def _at(self, around: Floats, across: Floats) -> Floats:
        core = float(self.major_radius) * self._normal(around, np.zeros_like(across))
        return core + float(self.minor_radius) * self._normal(around, across)

    @staticmethod
    def _normal(around: Floats, across: Floats) -> Floats:
        level = np.cos(across)
        return np.stack([level * np.cos(around), level * np.sin(around), np.sin(across)], axis=-1)
