"""Shapes made from others: turned, shifted, joined and intersected."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Integral
from typing import Any, Self

import numpy as np

from heattheory._arguments import FINITE, Floats, Value
from heattheory._errors import AccuracyError
from heattheory._forms import Namespace
from heattheory._numerics.corners import SAME_COSINE
from heattheory._numerics.special import log_any
from heattheory._shapes.base import Shape
from heattheory._shapes.geometry import Planes, like, unit_rows
from heattheory._shapes.numeric import Numeric
from heattheory._shapes.polytope import Faceted, from_planes

_FLOAT_DIGITS = 15


def _vector(name: str, value: Any, dim: int) -> Floats:
    FINITE.check(**{name: value})
    if np.shape(value) != (dim,):
        raise ValueError(f"{name} must be {dim} numbers; got shape {np.shape(value)}")
    return np.asarray(value, dtype=float)


def _reflected(points: Any, mirrors: Any) -> Any:
    for mirror in mirrors:
        points = points - 2 * (points @ mirror)[..., None] * mirror
    return points


def _rotation(direction: Any, dim: int) -> Floats:
    """Two mirrors that take the first axis to ``direction``, and fix all that is across both."""
    (target,) = unit_rows("direction", _vector("direction", direction, dim)[None])
    axis, across = np.eye(1, dim)[0], np.r_[0, target[1:]]
    if not across.any():
        return np.eye(int(target[0] < 0), dim)
    half = np.arctan2(np.linalg.norm(across), target[0]) / 2
    return np.array([axis, np.cos(half) * axis + np.sin(half) * unit_rows("", across[None])[0]])


@dataclass(frozen=True, kw_only=True)
class _Unsolved(Numeric):
    """A shifted shape for which no formula is known."""

    shape: Shape
    offset: Floats

    def _name(self) -> str:
        return f"shifted {type(self.shape).__name__}"

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return self.shape._signed_distance(xp, points - like(xp, self.offset, points))


@dataclass(frozen=True, kw_only=True)
class Placed(Numeric):
    """A ``shape`` that is moved by ``offset``, and then reflected in each of the ``mirrors``."""

    shape: Shape
    offset: tuple[float, ...] = ()
    mirrors: tuple[tuple[float, ...], ...] = ()

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        dim = int(self.dim)
        return np.array(self.offset or np.zeros(dim)), np.reshape(self.mirrors, (-1, dim))

    @cached_property
    def _twin(self) -> Shape:
        """A shape with the same ψ, γ and μ. Turning about the origin changes none of them."""
        offset = self._arrays[0]
        if not offset.any():
            return self.shape
        shape = self.shape._floats()
        if twin := shape._moved(offset):
            return twin
        planes = shape._planes()
        polytope = from_planes(planes.shifted(offset)) if planes else None
        return polytope or _Unsolved(dim=shape.dim, shape=shape, offset=offset)

    def __getattr__(self, name: str) -> Any:
        """The methods that only some shapes have are the twin's."""
        if name in ("hitting_probability_interval", "capacity", "median_distance"):
            return getattr(self._twin, name)
        raise AttributeError(f"this turned or shifted shape has no attribute {name!r}")

    def at_volume(self, volume: float, *, radius: float = 1.0) -> Self:
        if any(self.offset):
            raise TypeError("a shifted shape has no distance to change; call at_volume first")
        return dataclasses.replace(self, shape=self.shape.at_volume(volume, radius=radius))

    def _check_digits(self, digits: int | None) -> None:
        if any(self.offset) and isinstance(digits, Integral) and digits > _FLOAT_DIGITS:
            raise AccuracyError(
                f"a shift is computed in float64, so digits can be at most {_FLOAT_DIGITS}; for "
                "more, give the shape its final distance and do not shift it"
            )

    def _lost_digits(self, argument: Value) -> int:
        return self._twin._lost_digits(argument)

    def _parameters(self) -> dict[str, Value]:
        return self.shape._parameters()

    def _with(self, parameters: dict[str, Value]) -> Self:
        return dataclasses.replace(self, shape=self.shape._with(parameters))

    def _planes(self) -> Planes | None:
        planes, (offset, mirrors) = self.shape._floats()._planes(), self._arrays
        return planes and planes.shifted(offset)._replace(
            normals=_reflected(planes.normals, mirrors)
        )

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        offset, mirrors = self._arrays
        points = _reflected(points, like(xp, mirrors[::-1].copy(), points))
        return self.shape._floats()._signed_distance(xp, points - like(xp, offset, points))

    def _touches_origin(self) -> bool:
        return self._twin._touches_origin()

    def _psi(self, m: Namespace, time: Value) -> Value:
        return self._twin._converted(m.number)._psi(m, time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        return self._twin._converted(m.number)._gamma(m, time)

    def _mu(self, m: Namespace, radius: Value) -> Value:
        return self._twin._converted(m.number)._mu(m, radius)

    def _log_psi(self, time: Floats) -> Floats:
        return self._twin._floats()._log_psi(time)

    def _log_psi_bounds(self, time: Floats) -> tuple[Floats, Floats]:
        return self._twin._floats()._log_psi_bounds(time)

    def _log_gamma(self, time: Floats) -> Floats:
        return self._twin._floats()._log_gamma(time)

    def _log_mu(self, radius: Floats) -> Floats:
        return self._twin._floats()._log_mu(radius)


def _placed(shape: Shape) -> Placed:
    return shape if isinstance(shape, Placed) else Placed(dim=int(shape.dim), shape=shape)


def turned(shape: Shape, direction: Any) -> Shape:
    placed = _placed(shape)
    mirrors = _rotation(direction, placed.dim).tolist()
    return dataclasses.replace(placed, mirrors=(*placed.mirrors, *map(tuple, mirrors)))


def shifted(shape: Shape, offset: Any) -> Shape:
    offset = _vector("offset", offset, int(shape.dim))
    if isinstance(shape, Combined):
        return combined([part.shifted(offset) for part in shape.parts], every=shape.every)
    placed = _placed(shape)
    before, mirrors = placed._arrays
    offset = before + _reflected(offset, mirrors[::-1])
    return dataclasses.replace(placed, offset=tuple(offset.tolist()))


@dataclass(frozen=True, kw_only=True)
class Combined(Numeric):
    """The points that are in ``every`` one of the ``parts``, or else in any of them."""

    parts: tuple[Shape, ...]
    every: bool

    def _name(self) -> str:
        return "shape made with " + ("&" if self.every else "|")

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        distances = [part._floats()._signed_distance(xp, points) for part in self.parts]
        return reduce(xp.maximum if self.every else xp.minimum, distances)

    @cached_property
    def _independent(self) -> bool:
        """Whether the parts depend on orthogonal directions, and so on independent motions."""
        earlier = np.empty((0, int(self.dim)))
        for part in self.parts:
            planes = part._floats()._planes()
            if not planes or np.abs(earlier @ planes.normals.T).max(initial=0) > SAME_COSINE:
                return False
            earlier = np.vstack([earlier, planes.normals])
        return True

    def _log_psi(self, time: Floats) -> Floats:
        if self.every or not self._independent:
            return super()._log_psi(time)
        return log_any(np.stack([p.hitting_probability(time, log=True) for p in self.parts], -1))

    def _log_psi_bounds(self, time: Floats) -> tuple[Floats, Floats]:
        bounds = [part.hitting_probability_bounds(time, log=True) for part in self.parts]
        lowers, uppers = np.moveaxis(np.array(bounds), 0, -1)
        lower, upper = super()._log_psi_bounds(time)
        if self.every and self._independent:
            return lower, np.minimum(upper, uppers.sum(axis=-1))
        if self.every:
            return lower, np.minimum(upper, uppers.min(axis=-1))
        if self._independent:
            return log_any(lowers), log_any(uppers)
        upper = np.minimum(upper, np.logaddexp.reduce(uppers, axis=-1))
        return np.minimum(lowers.max(axis=-1), upper), upper

    def _log_gamma(self, time: Floats) -> Floats:
        if not self._independent:
            return super()._log_gamma(time)
        parts = np.stack([part.gaussian_measure(time, log=True) for part in self.parts], axis=-1)
        return parts.sum(axis=-1) if self.every else log_any(parts)


def combined(shapes: list[Shape], *, every: bool) -> Shape:
    """The intersection or the union. Half-spaces of the matching kind merge into one polytope."""
    if len(dims := {shape.dim for shape in shapes}) > 1:
        raise ValueError(f"shapes must have the same dim to be combined; got {sorted(dims)}")
    parts: list[Shape] = []
    for shape in shapes:
        parts += shape.parts if isinstance(shape, Combined) and shape.every == every else [shape]
    parts = [part for index, part in enumerate(parts) if part not in parts[:index]]

    flat = [(part, part._floats()._planes()) for part in parts]
    merging = [(part, p) for part, p in flat if p and (p.every == every or len(p.normals) == 1)]
    if len(merging) > 1:
        normals = np.vstack([planes.normals for _, planes in merging])
        distances = np.concatenate([planes.distances for _, planes in merging])
        polytope: Faceted | None = from_planes(Planes(normals, distances, every))
        if polytope:
            merged = [part for part, _ in merging]
            parts = [polytope, *(part for part in parts if part not in merged)]
    if len(parts) == 1:
        return parts[0]
    return Combined(dim=int(shapes[0].dim), parts=tuple(parts), every=every)
