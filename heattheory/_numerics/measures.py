"""γ and μ of a union or an intersection of the half-spaces ``normals @ y >= distances``.

The normals are given in coordinates of their own span, whose dimension is the rank. Rank 1 is a
closed form, rank 2 a quadrature, and a higher rank is sampled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import betainc, betainccinv, chdtr, chdtri, log_ndtr, logsumexp, ndtri, ndtri_exp

from heattheory._arguments import Floats, Value
from heattheory._errors import USE_EMPIRICAL
from heattheory._numerics import special
from heattheory._numerics.polygon import edges, log_shadows
from heattheory._numerics.sampling import settled_integral

_REFUSAL = f"this polytope's measure is too costly to sample to a relative 1e-3; {USE_EMPIRICAL}"
# Below this, one minus a quadrature is left with fewer than six digits.
_LEAST_COMPLEMENT = 1e-10
_PILOT_SAMPLES = 4096
# At rank 1 there are only two rays, and one line.
_BOTH_WAYS = np.array([[0.25], [0.75]])


class Gaussian:
    """The standard normal law."""

    reach = np.inf

    def within(self, rank: int, length: Floats) -> Floats:
        """The chance that ``rank`` coordinates together are shorter than ``length``."""
        return chdtr(rank, length**2)

    def log_beyond(self, distance: Value, across: Floats | None = None) -> Floats:
        """The log chance that a coordinate exceeds ``distance``, given some others."""
        return log_ndtr(-distance)

    def log_planar_tail(self, length: Floats) -> Floats:
        """The log chance that two coordinates together exceed ``length``."""
        return -(length**2) / 2

    def height(self, distance: Floats, uniform: Floats) -> Floats:
        """A coordinate, given that it exceeds ``distance``."""
        return -ndtri_exp(log_ndtr(-distance) + np.log(uniform))

    def across(self, normal: Floats, rank: int, uniform: Floats, height: Floats | None) -> Floats:
        """``rank`` coordinates, made from normal ones. Another one's ``height`` may be given."""
        return normal


@dataclass(frozen=True)
class UnitBall:
    """The uniform law on the unit ball, with the methods of `Gaussian`."""

    dim: int
    reach = 1.0

    def within(self, rank: int, length: Floats) -> Floats:
        return betainc(rank / 2, (self.dim - rank) / 2 + 1, np.minimum(length, 1) ** 2)

    def log_beyond(self, distance: Value, across: Floats | None = None) -> Floats:
        if across is None:
            return special.log_cap(self.dim, np.clip(distance, -1, 1))
        radius = np.sqrt(1 - np.sum(across**2, axis=1))
        return UnitBall(self.dim - across.shape[1]).log_beyond(distance / radius)

    def log_planar_tail(self, length: Floats) -> Floats:
        return self.dim / 2 * np.log1p(-(np.minimum(length, 1) ** 2))

    def height(self, distance: Floats, uniform: Floats) -> Floats:
        power, share = (self.dim + 1) / 2, special.cap(self.dim, distance) * uniform
        # Where the cap underflows it is thin, and its volume is a power of 1 - h².
        thin = 1 - (1 - distance**2) * uniform ** (1 / power)
        return np.sqrt(np.where(share > 1e-280, betainccinv(0.5, power, 2 * share), thin))

    def across(self, normal: Floats, rank: int, uniform: Floats, height: Floats | None) -> Floats:
        # A point of the ball is a point of the sphere of two dimensions more, less two coordinates.
        dim, room = (self.dim, 1) if height is None else (self.dim - 1, 1 - height**2)
        squares = np.sum(normal**2, axis=1) + chdtri(dim + 2 - rank, uniform)
        return normal * np.sqrt(room / squares)[:, None]


Law: TypeAlias = Gaussian | UnitBall


def log_union(law: Law, normals: Floats, distances: Floats) -> float:
    """The log measure of the union. All distances are positive, and no two normals the same."""
    rank, singles = normals.shape[1], law.log_beyond(distances)
    if rank == 1 or singles.max() == -np.inf:
        return float(logsumexp(singles))
    if rank == 2:
        walls = edges(-normals, -distances)
        return log_shadows(walls, law.log_planar_tail, law.reach, towards=-1)
    shares = np.cumsum(np.exp(singles - singles.max()))

    def one_over_count(uniform: Floats) -> Floats:
        """Draw from one of the half-spaces, and share the point among all that hold it."""
        own = np.searchsorted(shares, shares[-1] * uniform[:, 0])
        axes, height = normals[own], law.height(distances[own], uniform[:, 1])
        normal = ndtri(uniform[:, 3:])
        normal -= np.sum(normal * axes, axis=1, keepdims=True) * axes
        points = height[:, None] * axes + law.across(normal, rank - 1, uniform[:, 2], height)
        return 1 / np.maximum(np.sum(points @ normals.T >= distances, axis=1), 1)

    work = 50 + rank + len(normals) / 4 + normals.size / 500
    mean = settled_integral(one_over_count, rank + 3, work=work, refusal=_REFUSAL)
    return float(logsumexp(singles) + np.log(mean))


def log_intersection(law: Law, normals: Floats, distances: Floats, nearest: Floats) -> float:
    """The log measure of the intersection, whose point ``nearest`` to the origin is given."""
    rank, gap = normals.shape[1], float(np.linalg.norm(nearest))
    if gap >= law.reach:
        return -np.inf
    if gap == 0:
        return _log_round_origin(law, normals, distances)
    if rank == 2:
        return log_shadows(edges(normals, distances), law.log_planar_tail, law.reach, towards=1)

    ceiling = float(law.log_beyond(np.asarray(gap)))
    return ceiling + _log_mean(_on_lines(law, normals, distances, nearest / gap, ceiling), normals)


def _log_round_origin(law: Law, normals: Floats, distances: Floats) -> float:
    """The log measure of an intersection that holds the origin."""
    rank, outside = normals.shape[1], log_union(law, -normals, -distances)
    # One minus the union keeps the union's absolute error, which would swamp a small set.
    if outside < np.log1p(-0.5 if rank > 2 else -_LEAST_COMPLEMENT):
        return float(special.log_complement(outside))
    # Rays suit a set that is small in all directions, and lines one that is thin in one.
    on_rays = partial(_on_rays, law, normals, distances)
    if rank == 1:
        return _log_mean(on_rays, normals)
    on_lines = _on_lines(law, normals, distances, normals[distances.argmax()], 0.0)
    pilot = np.random.default_rng(0).random((_PILOT_SAMPLES, rank))
    are_rays_better = _relative_spread(on_rays(pilot)) <= _relative_spread(on_lines(pilot))
    return _log_mean(on_rays if are_rays_better else on_lines, normals)


def _relative_spread(samples: Floats) -> float:
    return float((samples / samples.mean()).std()) if samples.any() else np.inf


def _on_rays(law: Law, normals: Floats, distances: Floats, uniform: Floats) -> Floats:
    """The measure of each ray from the origin, up to where it leaves the set."""
    rays = ndtri(uniform)
    slopes = rays @ normals.T
    exits = np.where(slopes < 0, distances / slopes, np.inf).min(axis=1)
    return law.within(normals.shape[1], exits * np.linalg.norm(rays, axis=1))


def _on_lines(
    law: Law, normals: Floats, distances: Floats, axis: Floats, log_unit: float
) -> Callable[[Floats], Floats]:
    """The measure of the interval in which each line parallel to ``axis`` meets the set."""
    frame = np.linalg.qr(axis[:, None], mode="complete")[0]
    slopes, sideways = normals @ axis, normals @ frame[:, 1:]
    slopes[np.abs(slopes) < 1e-100] = 1e-100

    def measures(uniform: Floats) -> Floats:
        across = law.across(ndtri(uniform[:, :-1]), len(axis) - 1, uniform[:, -1], None)
        limits = (distances - across @ sideways.T) / slopes
        low = limits[:, slopes > 0].max(axis=1)
        high = limits[:, slopes < 0].min(axis=1, initial=np.inf)
        met, shares = low < high, np.zeros(len(across))
        near, far = (law.log_beyond(end[met], across[met]) for end in (low, high))
        shares[met] = np.exp(special.log_difference(near, far) - log_unit)
        return shares

    return measures


def _log_mean(integrand: Callable[[Floats], Floats], normals: Floats) -> float:
    """Over a unit cube with an axis for each dimension of the normals' span."""
    if (rank := normals.shape[1]) == 1:
        return float(np.log(integrand(_BOTH_WAYS).mean()))
    work = 30 + rank + len(normals) / 2 + normals.size / 500
    return float(np.log(settled_integral(integrand, rank, work=work, refusal=_REFUSAL)))
