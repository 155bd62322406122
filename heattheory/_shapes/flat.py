"""Error sets bounded by parallel hyperplanes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import erfc, log_ndtr

from heattheory._arguments import NON_NEGATIVE, POSITIVE, Floats, Range, Value, is_unknown
from heattheory._forms import Namespace
from heattheory._numerics.special import LOG_2, cap, log_cap, log_normal_interval
from heattheory._shapes.base import Shape
from heattheory._shapes.geometry import Planes

_IMAGES = np.arange(8)
_MODES = 2 * np.arange(8) + 1


def log_flat_psi(distance: Value, time: Value) -> Floats:
    """The reflection principle."""
    return LOG_2 + log_ndtr(-distance / np.sqrt(time))


def log_plane_cap(dim: Value, distance: Value, radius: Value) -> Floats:
    """log μ of a half-space, accurate even when it barely enters the ball."""
    rim_squared = np.maximum((radius - distance) / radius * (1 + distance / radius), 0)
    return log_cap(dim, distance / radius, rim_squared)


def interval_exit(m: Namespace, near: Value, width: Value, time: Value) -> Value:
    """The probability of leaving an interval from ``near`` inside one end, by images."""

    def image(k: Value) -> Value:
        ends = (k * width + near, (k + 1) * width - near)
        return (-1) ** k * sum(m.erfc(end / m.sqrt(2 * time)) for end in ends)

    def mode(k: Value) -> Value:
        wave = (2 * k + 1) * m.pi / width
        return 4 / (wave * width) * m.sin(wave * near) * m.exp(-(wave**2) * time / 2)

    if not is_unknown([near, width, time]) and time > 100 * width**2:
        return 1 - m.total(mode, m.oo)
    return m.total(image, m.oo)


def log_interval_exit(near: Value, width: Value, time: Value) -> Floats:
    """`interval_exit` in float64: images at short times, the sine series at long ones."""
    near, width, time = (np.asarray(v)[..., None] for v in (near, width, time))
    first = log_flat_psi(near, time)
    ends = (_IMAGES * width + near, (_IMAGES + 1) * width - near)
    images = sum(np.exp(log_flat_psi(end, time) - first) for end in ends) @ (-1.0) ** _IMAGES
    wave = _MODES * np.pi / width
    stay = np.sum(4 / (wave * width) * np.sin(wave * near) * np.exp(-(wave**2) * time / 2), axis=-1)
    return np.where((time < width**2 / 4)[..., 0], first[..., 0] + np.log(images), np.log1p(-stay))


@dataclass(frozen=True, kw_only=True)
class Facing(Shape):
    """A shape placed by its ``distance`` from the origin along the first axis."""

    distance: float

    def __post_init__(self) -> None:
        super().__post_init__()
        NON_NEGATIVE.check_scalar(distance=self.distance)

    def _moved_along_axis(self, offset: Floats) -> Shape | None:
        distance = self.distance + float(offset[0])
        return None if distance < 0 or offset[1:].any() else replace(self, distance=distance)

    def _first_axis(self, *signs: int) -> Floats:
        return np.outer(signs, np.eye(1, self.dim))


@dataclass(frozen=True, kw_only=True)
class HalfSpace(Facing):
    """The set x₁ ≥ ``distance``: ψ = 2Φ(-d/√t) = 2γ, and μ is a cap.

    >>> flat = HalfSpace(dim=784, distance=0.08)
    >>> print(f"{flat.saturation(1.0):.6f}")
    2.003485
    >>> import sympy
    >>> d, t = sympy.symbols("d t", positive=True)
    >>> HalfSpace(dim=784, distance=d).hitting_probability(t)
    erfc(sqrt(2)*d/(2*sqrt(t)))
    """

    def _psi(self, m: Namespace, time: Value) -> Value:
        return m.erfc(self.distance / m.sqrt(2 * time))

    def _log_psi(self, time: Floats) -> Floats:
        return log_flat_psi(self.distance, time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        return self._psi(m, time) / 2

    def _log_gamma(self, time: Floats) -> Floats:
        return log_ndtr(-self.distance / np.sqrt(time))

    def _mu(self, m: Namespace, radius: Value) -> Value:
        return m.cap(self.dim, self.distance / radius)

    def _log_mu(self, radius: Floats) -> Floats:
        return log_plane_cap(self.dim, self.distance, radius)

    def median_distance(self, time: Value) -> Value:
        """The median distance to the set from the path's position at ``time``, in float64."""
        POSITIVE.check(time=time)
        return np.full(np.shape(time), self._floats().distance)[()]

    def _shortcut(self, exact: Callable[..., Value]) -> Callable[[Floats], Floats] | None:
        def psi(time: Floats) -> Floats:
            return erfc(float(self.distance) / np.sqrt(2) / np.sqrt(np.abs(time)))  # For -0.0.

        def mu(radius: Floats) -> Floats:
            d = float(self.distance)
            return cap(self.dim, d / radius, np.maximum(radius - d, 0) / radius * (1 + d / radius))

        if self._touches_origin():
            return None
        shortcuts: dict[object, Callable[[Floats], Floats]] = {
            Shape._psi_from_zero: psi,
            HalfSpace._mu: mu,
        }
        return shortcuts.get(exact)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return self.distance - points[..., 0]

    def _planes(self) -> Planes:
        return Planes(self._first_axis(1), np.array([self.distance]), every=True)

    def _moved(self, offset: Floats) -> Shape | None:
        return self._moved_along_axis(offset[:1])


@dataclass(frozen=True, kw_only=True)
class Layer(Facing):
    """A shape with a ``width`` between two parallel or concentric walls."""

    width: float

    def __post_init__(self) -> None:
        super().__post_init__()
        POSITIVE.check_scalar(width=self.width)


def between(xp: Any, coordinate: Any, low: float, width: float) -> Any:
    """The signed distance to an interval."""
    before, beyond = low - coordinate, coordinate - (low + width)
    return xp.where(before >= beyond, before, beyond)


@dataclass(frozen=True, kw_only=True)
class Slab(Layer):
    """The obstacle ``distance`` ≤ x₁ ≤ ``distance + width``.

    However thin, it is hit as often as a half-space, so its τ grows like 1/width.

    >>> print(f"{Slab(dim=784, distance=0.08, width=0.001).saturation(1.0):.3f}")
    28.350
    """

    def _psi(self, m: Namespace, time: Value) -> Value:
        return m.erfc(self.distance / m.sqrt(2 * time))

    def _log_psi(self, time: Floats) -> Floats:
        return log_flat_psi(self.distance, time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        near, far = self.distance, self.distance + self.width
        return m.normal_cdf(-near / m.sqrt(time)) - m.normal_cdf(-far / m.sqrt(time))

    def _log_gamma(self, time: Floats) -> Floats:
        return log_normal_interval(self.distance / np.sqrt(time), self.width / np.sqrt(time))

    def _mu(self, m: Namespace, radius: Value) -> Value:
        near, far = self.distance, self.distance + self.width
        return m.cap(self.dim, near / radius) - m.cap(self.dim, far / radius)

    def _log_mu(self, radius: Floats) -> Floats:
        near = log_plane_cap(self.dim, self.distance, radius)
        far = log_plane_cap(self.dim, self.distance + self.width, radius)
        return self._subtract(near, far, Slab._mu, radius)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return between(xp, points[..., 0], self.distance, self.width)

    def _planes(self) -> Planes:
        ends = np.array([self.distance, -self.distance - self.width])
        return Planes(self._first_axis(1, -1), ends, every=True)

    def _moved(self, offset: Floats) -> Shape | None:
        return self._moved_along_axis(offset[:1])


@dataclass(frozen=True, kw_only=True)
class SlabExterior(Layer):
    """Everything outside ``distance - width`` < x₁ < ``distance``: the two-sided exit problem.

    ``distance`` is to the nearer wall; ``width / 2`` centres the start.

    >>> print(f"{SlabExterior(dim=1, distance=1, width=3).hitting_probability(1.0):.8f}")
    0.36274686
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_unknown(self.width):
            Range(0, float(self.width) / 2, "[]").check(distance=self.distance)

    def _walls(self) -> tuple[Value, Value]:
        return self.distance, self.width - self.distance

    def _farthest(self, radius: float) -> float:
        return min(radius, self.width / 2)

    def _psi(self, m: Namespace, time: Value) -> Value:
        return interval_exit(m, self.distance, self.width, time)

    def _log_psi(self, time: Floats) -> Floats:
        return log_interval_exit(self.distance, self.width, time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        return sum(m.normal_cdf(-wall / m.sqrt(time)) for wall in self._walls())

    def _log_gamma(self, time: Floats) -> Floats:
        return np.logaddexp(*(log_ndtr(-wall / np.sqrt(time)) for wall in self._walls()))

    def _mu(self, m: Namespace, radius: Value) -> Value:
        return sum(m.cap(self.dim, wall / radius) for wall in self._walls())

    def _log_mu(self, radius: Floats) -> Floats:
        return np.logaddexp(*(log_plane_cap(self.dim, wall, radius) for wall in self._walls()))

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return -between(xp, points[..., 0], self.distance - self.width, self.width)

    def _planes(self) -> Planes:
        return Planes(self._first_axis(1, -1), np.array(self._walls()), every=False)
