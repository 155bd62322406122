"""Boxes: everything outside one that is centred on the origin, and one as an obstacle.

The volume that a box shares with a ball has no closed form, but as a function of r² its Laplace
transform is a product over the coordinates. μ is found by inverting that.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special as scipy_special
from scipy.special import erf, erfcx, logsumexp

from heattheory._arguments import POSITIVE, Floats, Value, is_symbolic, is_unknown
from heattheory._errors import no_closed_form
from heattheory._forms import Namespace, elementwise
from heattheory._numerics import special
from heattheory._numerics.bessel import Complexes
from heattheory._numerics.jumps import BoxJumps, PolytopeJumps
from heattheory._numerics.laplace import LogTransform, log_inverse
from heattheory._numerics.polygon import log_polygon_psi
from heattheory._numerics.sampling import RTOL
from heattheory._shapes.base import Shape
from heattheory._shapes.flat import (
    Slab,
    between,
    interval_exit,
    log_flat_psi,
    log_interval_exit,
    log_plane_cap,
)
from heattheory._shapes.geometry import Planes, box_distance, like
from heattheory._shapes.numeric import BOUNDS_MEET
from heattheory._shapes.obstacle import Obstacle, Trials
from heattheory._shapes.prism import Prism

# A box with more axes is not written out as planes, which takes memory like their square.
_MOST_AXES = 1024


def _per_axis(name: str, lengths: Value, dim: Value) -> Value:
    """One length for all axes as it is, or one for each as a tuple."""
    if np.ndim(lengths) == 0:
        POSITIVE.check(**{name: lengths})
        return lengths
    if np.shape(lengths) != (dim,):
        raise ValueError(f"{name} must be one number or {dim}; got shape {np.shape(lengths)}")
    for length in lengths if is_symbolic(lengths) else [lengths]:
        POSITIVE.check(**{name: length})
    return tuple(np.asarray(lengths, dtype=object).tolist())


def _tally(lengths: Value, axes: Value) -> list[tuple[Value, Value]]:
    """Each distinct length, with the number of axes that have it."""
    if isinstance(lengths, tuple):
        return list(Counter(lengths).items())
    return [] if axes == 0 else [(lengths, axes)]


def _box_planes(centre: Floats, half_widths: Floats, every: bool) -> Planes | None:
    """The planes of a box, for its inside if ``every`` and for its outside if not."""
    if centre.size > _MOST_AXES:
        return None
    normals = np.vstack([np.eye(centre.size), -np.eye(centre.size)])
    reach = np.resize(half_widths, len(normals))
    return Planes(normals, normals @ centre + (-reach if every else reach), every)


def _log_share(dim: int, log_transform: LogTransform, nearest: float) -> float:
    """log μ in the unit ball, from the transform of the volume as a function of r² - nearest²."""
    if nearest >= 1:
        return -np.inf
    depth = np.asarray((1 - nearest) * (1 + nearest))
    return float(
        log_inverse(log_transform, depth, np.asarray(dim + 6)) - special.log_ball_volume(dim)
    )


@dataclass(frozen=True, kw_only=True)
class BoxExterior(Shape):
    """Everything outside the box ``abs(x[j]) < half_widths[j]``. One number gives a cube.

    Staying inside factorises over the coordinates. μ has a closed form while the ball reaches no
    edge of the box; beyond that it is float64 only.

    >>> print(f"{BoxExterior(dim=3072, half_widths=4).hitting_probability(1.0):.9f}")
    0.322401855
    """

    half_widths: Value

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "half_widths", _per_axis("half_widths", self.half_widths, self.dim)
        )

    def _walls(self) -> list[tuple[Value, Value]]:
        return _tally(self.half_widths, self.dim)

    def _psi(self, m: Namespace, time: Value) -> Value:
        return m.any_of([(interval_exit(m, a, 2 * a, time), k) for a, k in self._walls()])

    def _log_psi(self, time: Floats) -> Floats:
        walls, counts = zip(*self._walls(), strict=True)
        return special.log_any(
            np.stack([log_interval_exit(a, 2 * a, time) for a in walls], -1), counts
        )

    def _gamma(self, m: Namespace, time: Value) -> Value:
        return m.any_of([(m.erfc(a / m.sqrt(2 * time)), k) for a, k in self._walls()])

    def _log_gamma(self, time: Floats) -> Floats:
        walls, counts = zip(*self._walls(), strict=True)
        return special.log_any(log_flat_psi(np.array(walls), time[..., None]), counts)

    def _nearest_edge(self) -> float:
        walls = sorted(float(a) for a, k in self._walls() for _ in range(min(int(k), 2)))
        return math.hypot(*walls[:2]) if len(walls) > 1 else np.inf

    def _mu(self, m: Namespace, radius: Value) -> Value:
        if self.dim != 1 and (
            any(map(is_unknown, (radius, self.dim, self.half_widths)))
            or radius > self._nearest_edge()
        ):
            raise no_closed_form("μ of a BoxExterior, once the ball may reach an edge,")
        return sum(2 * k * m.cap(self.dim, a / radius) for a, k in self._walls())

    def _log_mu(self, radius: Floats) -> Floats:
        walls, counts = np.array(self._walls()).T

        def one(r: float) -> float:
            if r <= self._nearest_edge():
                return logsumexp(log_plane_cap(self.dim, walls, r), b=2 * counts)
            a = walls / r

            def log_transform(rate: Complexes) -> Complexes:
                root, rates = np.sqrt(rate)[..., None], rate[..., None]
                lift = np.exp(-rate * a.min() ** 2)
                tails = erfcx(a * root) * np.exp(-rates * (a**2 - a.min() ** 2))
                union = -scipy_special.expm1(scipy_special.log1p(-tails * lift[..., None]) @ counts)
                outside = np.where(np.abs(lift) < 1e-100, tails @ counts, union / lift)
                return self.dim / 2 * np.log(np.pi / rate) + np.log(outside)

            return _log_share(self.dim, log_transform, a.min())

        return elementwise(one, radius)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return -box_distance(xp, xp.abs(points) - like(xp, self.half_widths, points))

    def _planes(self) -> Planes | None:
        return _box_planes(np.zeros(self.dim), self.half_widths, every=False)


@dataclass(frozen=True, kw_only=True)
class Cuboid(Prism, Obstacle):
    """A box with these ``sides``, the first along the first axis. One number gives a cube.

    The origin faces the centre of the near face, ``distance`` away. Hitting a box needs every
    coordinate in range at once, so ψ has no closed form. It is right to a relative 1e-6 in the
    plane. In more dimensions it is sampled to a relative 1e-3 with 99% confidence, from a fixed
    seed, and `hitting_probability_interval` gives a rigorous interval. ψ and μ are float64 only.

    >>> print(f"{Cuboid(dim=2, distance=1, sides=1).hitting_probability(1.0):.6f}")
    0.234089
    >>> wall = Cuboid(dim=10, distance=1, sides=[1] + 9 * [10])
    >>> print("%.7f %.7f" % wall.hitting_probability_bounds(1.0))
    0.3173104 0.3173105
    """

    sides: Value

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "sides", _per_axis("sides", self.sides, self.dim))

    def _depth(self) -> Value:
        return self.sides[0] if isinstance(self.sides, tuple) else self.sides

    def _across(self) -> Value:
        return self.sides[1:] if isinstance(self.sides, tuple) else self.sides

    def _face(self) -> list[tuple[Value, Value]]:
        return _tally(self._across(), self.dim - 1)

    def _section_radii(self) -> tuple[float, float]:
        inner = min((side / 2 for side, _ in self._face()), default=np.inf)
        return inner, np.sqrt(sum(k * side**2 for side, k in self._face())) / 2

    def _section(self, m: Namespace, time: Value) -> Value:
        return math.prod(m.erf(side / m.sqrt(8 * time)) ** k for side, k in self._face())

    def _log_section(self, time: Floats) -> Floats:
        logs = (k * np.log(erf(side / np.sqrt(8 * time))) for side, k in self._face())
        return sum(logs, np.zeros(np.shape(time)))

    def _psi(self, m: Namespace, time: Value) -> Value:
        raise no_closed_form("ψ of a Cuboid")

    def _log_psi(self, time: Floats) -> Floats:
        return elementwise(self._between_bounds, time, *self._log_psi_bounds(time))

    def _between_bounds(self, time: float, lower: float, upper: float) -> float:
        if upper - lower <= (BOUNDS_MEET if self.dim <= 2 else RTOL):
            return (lower + upper) / 2
        if self.dim > 2:
            return float(np.clip(self._sampled_log_psi(time), lower, upper))
        near, depth, width = np.r_[self.distance, np.resize(self.sides, 2)] / np.sqrt(time)
        distances = np.array([near, -width / 2, -near - depth, -width / 2])
        return log_polygon_psi(np.vstack([np.eye(2), -np.eye(2)]), distances, np.array([near, 0]))

    def _trials(self, time: float) -> Trials:
        """Paths that land on the face at once are counted exactly; only the others are drawn."""
        sigma = np.sqrt(time)
        jumps = BoxJumps(self.distance / sigma, np.resize(self.sides, self.dim) / sigma)
        with np.errstate(all="ignore"):
            plane, face = float(log_flat_psi(self.distance, time)), self._log_face_hit(time)
        missing = plane + np.log(max(-np.expm1(face - plane), 1e-12))
        return Trials(jumps.after_missing_the_face, jumps.work, missing, np.exp(face - missing))

    def _planes(self) -> Planes | None:
        centre = (self.distance + self._depth() / 2) * self._first_axis(1)[0]
        return _box_planes(centre, np.divide(self.sides, 2), every=True)

    def _in_unit_ball(self) -> tuple[PolytopeJumps, float]:
        halves = np.resize(self.sides, self.dim) / 2
        radius = float(np.linalg.norm(halves))
        planes = _box_planes(np.zeros(self.dim), halves / radius, every=True)
        if planes is None:
            raise ValueError(f"capacity needs dim in [3, {_MOST_AXES}]; got {self.dim}")
        return PolytopeJumps(planes.normals, planes.distances), radius

    def _mu(self, m: Namespace, radius: Value) -> Value:
        raise no_closed_form("μ of a Cuboid")

    def _log_mu(self, radius: Floats) -> Floats:
        if self.dim == 1:
            return Slab(dim=1, distance=self.distance, width=self._depth())._log_mu(radius)

        def one(r: float) -> float:
            near, depth = self.distance / r, self._depth() / r

            def log_transform(rate: Complexes) -> Complexes:
                root = np.sqrt(rate)
                beyond = np.exp(-rate * depth * (2 * near + depth)) * erfcx((near + depth) * root)
                across = sum(k * np.log(erf(side / (2 * r) * root)) for side, k in self._face())
                along = np.log((erfcx(near * root) - beyond) / 2)
                return self.dim / 2 * np.log(np.pi / rate) + along + across

            if np.hypot(near + depth, self._section_radii()[1] / r) <= 1:
                volume = np.log(depth) + sum(k * np.log(side / r) for side, k in self._face())
                return volume - special.log_ball_volume(self.dim)
            return _log_share(self.dim, log_transform, near)

        return elementwise(one, radius)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        along = between(xp, points[..., :1], self.distance, self._depth())
        across = xp.abs(points[..., 1:]) - like(xp, self._across(), points) / 2
        return box_distance(xp, xp.concat([along, across], axis=-1))
