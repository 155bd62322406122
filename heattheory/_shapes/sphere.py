"""Error sets bounded by spheres: the paper's bent boundaries, and the shell."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

from heattheory._arguments import POSITIVE, Floats, Range, Value, is_unknown
from heattheory._forms import Namespace, elementwise
from heattheory._numerics import special
from heattheory._numerics.bessel import log_sphere_transform
from heattheory._numerics.laplace import log_inverse
from heattheory._numerics.quadrature import log_integral
from heattheory._shapes.base import Shape
from heattheory._shapes.flat import Facing, Layer, between, interval_exit
from heattheory._shapes.geometry import off_axis_squared, root

CONVEX, CONCAVE = 1, -1


def chi_density(m: Namespace, dim: Value, length: Value) -> Value:
    """The density of the length of a standard normal vector."""
    return 2 * (length**2 / 2) ** (dim / 2) * m.exp(-(length**2) / 2) / (length * m.gamma(dim / 2))


@dataclass(frozen=True)
class Sphere:
    """The formulas for one side of a sphere whose nearest point is ``distance`` from the origin.

    ``side`` is CONVEX when the error set is the ball and CONCAVE when it is the outside.
    """

    side: int
    dim: Value
    radius: Value
    distance: Value

    @property
    def start(self) -> Value:
        """The distance between the origin and the centre."""
        return self.radius + self.side * self.distance

    def psi(self, m: Namespace, time: Value) -> Value:
        kind, order, radius, start = -self.side, self.dim / 2 - 1, self.radius, self.start
        if self.side == CONVEX and self.dim in (1, 3):
            return (radius / start) ** (order + m.number(1) / 2) * m.erfc(
                self.distance / m.sqrt(2 * time)
            )
        if self.dim == 1:
            return interval_exit(m, self.distance, 2 * radius, time)

        def transform(w: Value) -> Value:
            if start == 0:
                at_start = (w * radius / 2) ** order / m.gamma(order + 1)
            else:
                at_start = (radius / start) ** order * m.bessel(kind, order, w * start)
            return at_start / m.bessel(kind, order, w * radius)

        return m.hitting_law(transform, time, self._reach(time))

    def log_psi(self, time: Floats) -> Floats:
        def log_transform(rate: Value) -> Value:
            w = np.sqrt(2 * rate)
            return log_sphere_transform(-self.side, self.dim / 2 - 1, radius, 1.0, w)

        # In units of the distance, the scale of the problem cannot overflow anything.
        radius = self.radius / self.distance
        return log_inverse(log_transform, time / self.distance / self.distance, self._reach(time))

    def _reach(self, time: Value) -> Value:
        return 6 + self.distance**2 / time

    def mu(self, m: Namespace, ball: Value) -> Value:
        n, radius, start = self.dim, self.radius / ball, self.start / ball

        def lens() -> Value:
            height = self.side * (start**2 + 1 - radius**2) / (2 * start)
            other = (start**2 + radius**2 - 1) / (2 * start * radius)
            return m.cap(n, height) + self.side * radius**n * m.cap(n, other)

        return m.cases(
            (self.distance >= ball, lambda: 0),
            (radius + start <= 1, lambda: radius**n if self.side == CONVEX else 1 - radius**n),
            (True, lens),
        )

    def log_lens(self, ball: Floats) -> tuple[Floats, Floats]:
        """The logarithms of the two terms of μ: a sum if convex, a difference if concave."""
        radius, start, d = self.radius / ball, self.start / ball, self.distance / ball
        depth = (ball - self.distance) / ball
        overhang = (2 * self.radius - ball + self.side * self.distance) / ball
        height = (2 * radius * d + self.side * (1 + d * d)) / (2 * start)
        other = (start + (radius - 1) * (radius + 1) / start) / (2 * radius)
        rim = np.clip(depth * (1 + d) * (overhang / start) * ((overhang + 2) / start) / 4, 0, 1)
        first = special.log_cap(self.dim, height, rim)
        second = special.log_cap(self.dim, other, rim / radius**2, radius)

        near_one = np.log1p((self.radius - ball) / ball)
        whole = self.dim * np.where(radius > 0.5, near_one, np.log(radius))
        whole = whole if self.side == CONVEX else special.log_complement(whole)
        first = np.where(depth <= 0, -np.inf, np.where(overhang <= 0, whole, first))
        return first, np.where((depth <= 0) | (overhang <= 0), -np.inf, second)

    def gamma(self, m: Namespace, time: Value) -> Value:
        """Given the path's distance from the axis, the ball is an interval along the axis."""
        n, radius, start = self.dim, self.radius / m.sqrt(time), self.start / m.sqrt(time)
        if start == 0:
            return m.upper_gamma(n / 2, radius**2 / 2)

        def chord(offset: Value) -> Value:
            half = m.sqrt(m.Abs(radius**2 - offset**2))
            return m.normal_cdf(self.side * (half - start)) - self.side * m.normal_cdf(
                -half - start
            )

        def across() -> Value:
            beyond = 0 if self.side == CONVEX else m.upper_gamma((n - 1) / 2, radius**2 / 2)
            return m.integral(lambda s: chi_density(m, n - 1, s) * chord(s), 0, radius) + beyond

        return m.cases((n < 2, lambda: chord(0)), (True, across))

    def log_gamma(self, time: float) -> float:
        n, sigma = self.dim, np.sqrt(time)
        radius, start, d = self.radius / sigma, self.start / sigma, self.distance / sigma
        if start == 0:
            return float(special.log_gamma_probabilities(n / 2, radius**2 / 2)[1])

        def log_chord(offset: Value) -> Floats:
            half = np.sqrt(np.maximum(radius - offset, 0) * (radius + offset))
            near = d + self.side * offset**2 / (radius + half)
            if self.side == CONVEX:
                return special.log_normal_interval(near, 2 * half)
            return np.logaddexp(log_ndtr(-near), log_ndtr(-half - start))

        if n == 1:
            return float(log_chord(0.0))
        reach = min(radius, np.sqrt(n) + abs(d) + 40)
        within = log_integral(lambda s: special.log_chi_density(n - 1, s) + log_chord(s), 0, reach)
        if self.side == CONVEX:
            return within
        beyond = special.log_gamma_probabilities((n - 1) / 2, radius**2 / 2)[1]
        return float(np.logaddexp(within, beyond))

    def median_distance(self, time: float) -> float:
        """How far the set must be thickened for γ to reach ½."""

        def excess(margin: float) -> float:
            radius = self.radius + self.side * margin
            grown = Sphere(self.side, self.dim, radius, self.distance - margin)
            return np.exp(grown.log_gamma(time)) - 0.5 if radius > 0 else 0.5

        if excess(0) >= 0:
            return 0.0
        # The distance is 1-Lipschitz, and the median length of the path is below √(nt).
        most = self.distance + np.sqrt(self.dim * time)
        return brentq(excess, 0, most, xtol=1e-14 * most)

    def signed_distance(self, xp: Any, along: Any, across_squared: Any) -> Any:
        # |x - centre|² - radius², expanded so that a huge radius costs no digits.
        ahead = self.distance - along
        power = 2 * self.radius * ahead + self.side * (ahead**2 + across_squared)
        length = root(xp, (ahead + self.side * self.radius) ** 2 + across_squared)
        return power / (length + self.radius)


@dataclass(frozen=True, kw_only=True)
class Round(Facing):
    """A shape whose ψ and γ are those of a sphere of this ``radius``."""

    radius: float

    _side: ClassVar[int] = CONVEX

    def __post_init__(self) -> None:
        super().__post_init__()
        POSITIVE.check_scalar(radius=self.radius)

    def _sphere(self) -> Sphere:
        return Sphere(self._side, self.dim, self.radius, self.distance)

    def _lost_digits(self, argument: Value) -> int:
        # The formulas square radius ± distance. `settle` notices a loss of a few digits by itself.
        shape = self._floats()
        length = max(shape.distance, min(float(argument), float(argument) ** 0.5))
        orders = np.log10(shape.radius) - np.log10(min(length or np.inf, shape.radius))
        return 2 * int(orders) if orders > 5 else 0

    def _psi(self, m: Namespace, time: Value) -> Value:
        return self._sphere().psi(m, time)

    def _log_psi(self, time: Floats) -> Floats:
        return self._sphere().log_psi(time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        return self._sphere().gamma(m, time)

    def _log_gamma(self, time: Floats) -> Floats:
        return elementwise(self._sphere().log_gamma, time)

    def _mu(self, m: Namespace, radius: Value) -> Value:
        return self._sphere().mu(m, radius)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return self._sphere().signed_distance(xp, points[..., 0], off_axis_squared(xp, points))

    def _moved(self, offset: Floats) -> Shape | None:
        sphere = self._sphere()
        across_squared = np.sum(offset[1 : sphere.dim] ** 2)
        distance = float(sphere.signed_distance(np, -offset[0], across_squared))
        if self._side == CONCAVE:
            distance = min(distance, self.radius)
        return None if distance < 0 else replace(self, distance=distance)

    def median_distance(self, time: Value) -> Value:
        """The median distance to the set from the path's position at ``time``, in float64."""
        POSITIVE.check(time=time)
        with np.errstate(all="ignore"):
            return elementwise(self._floats()._sphere().median_distance, np.asarray(time, float))[
                ()
            ]


@dataclass(frozen=True, kw_only=True)
class Ball(Round):
    """A ball of this ``radius`` whose surface is ``distance`` away: a boundary that bends away.

    ψ is the inverse Laplace transform of (R/D)^ν K_ν(wD)/(λ K_ν(wR)), where D = R + d,
    ν = n/2 - 1 and w² = 2λ.

    >>> ball = Ball(dim=3, radius=1, distance=1)
    >>> print(f"{ball.hitting_probability(1.0):.9f}")
    0.158655254
    >>> print(f"{Ball(dim=3072, radius=15, distance=0).at_volume(0.01).saturation(1.0):.3f}")
    16.518
    """

    def _log_mu(self, radius: Floats) -> Floats:
        return np.logaddexp(*self._sphere().log_lens(radius))


@dataclass(frozen=True, kw_only=True)
class BallExterior(Round):
    """Everything outside a ball that holds the origin: a boundary that bends round the point.

    ``distance`` is to the nearest point of the sphere; ``distance=radius`` centres it. ψ is as for
    `Ball`, with I in place of K and D = R - d.

    >>> print(f"{BallExterior(dim=3072, radius=1, distance=1).hitting_probability(1 / 3072):.9f}")
    0.506772447
    """

    _side = CONCAVE

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_unknown(self.radius):
            Range(0, float(self.radius), "[]").check(distance=self.distance)

    def _farthest(self, radius: float) -> float:
        return min(radius, self.radius)

    def _log_mu(self, radius: Floats) -> Floats:
        return self._subtract(*self._sphere().log_lens(radius), Round._mu, radius)


@dataclass(frozen=True, kw_only=True)
class Shell(Layer):
    """The set ``distance`` ≤ ‖x‖ ≤ ``distance + width``, centred on the origin.

    >>> shell = Shell(dim=3, distance=0.5 ** (1 / 3), width=1)
    >>> print(f"{shell.relative_volume(1.0):.4f} {shell.hitting_probability(1 / 3):.4f}")
    0.5000 0.8532
    """

    def _inner(self) -> Sphere:
        return Sphere(CONCAVE, self.dim, self.distance, self.distance)

    def _fullest(self, radius: float) -> float:
        return max(radius - self.width, 0)

    def _psi(self, m: Namespace, time: Value) -> Value:
        return self._inner().psi(m, time)

    def _log_psi(self, time: Floats) -> Floats:
        return self._inner().log_psi(time)

    def _levels(self, time: Value) -> list[Value]:
        return [wall**2 / (2 * time) for wall in (self.distance, self.distance + self.width)]

    def _gamma(self, m: Namespace, time: Value) -> Value:
        a, (inner, outer) = self.dim / 2, self._levels(time)
        if is_unknown([a, inner]) or inner > a:
            return m.upper_gamma(a, inner) - m.upper_gamma(a, outer)
        return m.lower_gamma(a, outer) - m.lower_gamma(a, inner)

    def _log_gamma(self, time: Floats) -> Floats:
        inner, outer = (
            special.log_gamma_probabilities(self.dim / 2, x) for x in self._levels(time)
        )
        larger, smaller = np.where(inner[1] < outer[0], (inner[1], outer[1]), (outer[0], inner[0]))
        return self._subtract(larger, smaller, Shell._gamma, time)

    def _mu(self, m: Namespace, radius: Value) -> Value:
        walls = (self.distance, self.distance + self.width)
        inner, outer = (m.Min(wall / radius, 1) ** self.dim for wall in walls)
        return outer - inner

    def _log_mu(self, radius: Floats) -> Floats:
        thickness = np.clip(radius - self.distance, 0, self.width)
        outer = self.dim * np.log(np.minimum((self.distance + self.width) / radius, 1))
        return outer + special.log_complement(-self.dim * np.log1p(thickness / self.distance))

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        length = root(xp, xp.sum(points**2, axis=-1))
        if self.distance == 0:
            return length - self.width
        return between(xp, length, self.distance, self.width)
