"""From a measured τ to the sphere that would give it."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from heattheory._arguments import NON_NEGATIVE, Range, Value, whole_from
from heattheory._caps import saturation_exponent
from heattheory._forms import elementwise
from heattheory._numerics import special
from heattheory._shapes.flat import log_flat_psi
from heattheory._shapes.sphere import CONCAVE, CONVEX, Sphere

_LogPsi = Callable[[float, float, float, float], float]
# Between the nodes of the interpolated curve, in asinh(curvature·√n).
_NODE_SPACING = 0.25
# From the values at four neighbouring nodes to the coefficients of their cubic.
_CUBIC_FIT = np.linalg.inv(np.vander(np.arange(-1, 3)))


def equivalent_curvature(*, dim: Value, saturation: Value, volume: Value) -> Value:
    """The signed r/R of the flattest sphere with this τ (``saturation``) at this μ (``volume``).

    Positive is a `Ball`, which bends away from the point; negative is a `BallExterior`, which
    bends round it. The result is NaN where no sphere has that τ: above 1/μ, or below the least
    value, which at μ = 1% is about 1.5 for n = 784.

    Along the spheres τ has one minimum, so most values belong to two of them. At μ = 1% the
    minimum is on the negative side from about n = 50 on, and then τ above the flat value means
    positive curvature. In fewer dimensions it means negative curvature at first.

    >>> print(f"{1 / equivalent_curvature(dim=3072, saturation=1.4144, volume=0.01):.1f}")
    -12.3
    """
    whole_from(2).check(dim=dim)
    NON_NEGATIVE.check(saturation=saturation)
    Range(0, 0.5, "()").check(volume=volume)
    with np.errstate(all="ignore"):
        arrays = (np.asarray(value, dtype=float) for value in (dim, saturation, volume))
        return elementwise(partial(_flattest, _log_psi), *arrays)[()]


def interpolated_curvature(dim: int, saturation: float, volume: float) -> float:
    """`equivalent_curvature` to about three digits, and far faster when a volume recurs."""
    with np.errstate(all="ignore"):
        return float(_flattest(_interpolated_log_psi, float(dim), saturation, volume))


def _flattest(log_psi: _LogPsi, dim: float, saturation: float, volume: float) -> float:
    if not 0 < saturation * volume <= 1:
        return np.nan
    flat = float(special.cap_inverse(dim, volume))
    target = np.log(saturation * volume) / saturation_exponent(dim)

    @cache
    def excess(curvature: float) -> float:
        return float(log_psi(dim, volume, flat, curvature) - target)

    if abs(excess(0.0)) < 1e-12:
        return 0.0
    ends = _ends(dim, volume)
    step = min(1 / np.sqrt(dim), 0.5)
    uphill = CONVEX if excess(1e-3 * step) > excess(0.0) else CONCAVE
    if excess(0.0) > 0:
        return _descend(excess, -uphill * step, ends[-uphill])
    near = _climb(excess, uphill * step, ends[uphill])
    # Past the minimum τ rises again, and may reach the target sooner on that side.
    mirror = -uphill * np.fmin(abs(near), abs(ends[-uphill]))
    return _root(excess, 0.0, mirror) if excess(mirror) > 0 else near


def _ends(dim: float, volume: float) -> dict[int, float]:
    """The curvatures of the centred sphere, and of the ball that only just holds the volume."""
    return {CONCAVE: -((1 - volume) ** (-1 / dim)), CONVEX: 1.001 * volume ** (-1 / dim)}


def _interpolated_log_psi(dim: float, volume: float, flat: float, curvature: float) -> float:
    """A cubic through four remembered values, except where the curve ends or ψ reaches 1."""
    unit, ends = min(1 / np.sqrt(dim), 0.2), _ends(dim, volume)
    node, share = divmod(np.arcsinh(curvature / unit) / _NODE_SPACING, 1)
    curvatures = unit * np.sinh((node + np.arange(-1, 3)) * _NODE_SPACING)
    if ends[CONCAVE] < curvatures[0] and curvatures[-1] < ends[CONVEX]:
        values = [_log_psi(dim, volume, flat, float(near)) for near in curvatures]
        if max(values) < 0:
            return float(np.polyval(_CUBIC_FIT @ values, share))
    return _log_psi(dim, volume, flat, curvature)


@lru_cache(maxsize=2**12)
def _log_psi(dim: float, volume: float, flat: float, curvature: float) -> float:
    """log ψ of the sphere of this curvature that fills ``volume`` of the unit ball."""
    if curvature == 0:
        return float(log_flat_psi(flat, 1 / dim))
    side, radius = (CONVEX if curvature > 0 else CONCAVE), 1 / abs(curvature)
    combine = np.logaddexp if side == CONVEX else special.log_difference

    @cache
    def surplus(distance: float) -> float:
        log_mu = combine(*Sphere(side, dim, radius, distance).log_lens(np.asarray(1.0)))
        return max(float(log_mu) - np.log(volume), -50.0)

    # Inside the unit ball the sphere sags by at most |curvature| from its tangent plane.
    low, high = sorted(
        (flat, float(np.clip(flat - curvature, 0, min(1, radius) if side == CONCAVE else 1)))
    )
    if surplus(low) <= 0 or surplus(high) >= 0:
        distance = low if surplus(low) <= 0 else high
    else:
        distance = brentq(surplus, low, high, xtol=1e-13)
    if distance == 0:
        return 0.0
    return float(Sphere(side, dim, radius, distance).log_psi(np.asarray(1 / dim)))


def _root(excess: Callable[[float], float], start: float, stop: float) -> float:
    return brentq(excess, start, stop, xtol=1e-11, rtol=1e-7)


def _outwards(step: float, end: float) -> list[float]:
    doublings = int(np.ceil(np.log2(end / step)))
    return [0.0, *(step * 2**k for k in range(doublings)), end]


def _climb(excess: Callable[[float], float], step: float, end: float) -> float:
    points = _outwards(step, end)
    for inner, outer in pairwise(points):
        if excess(outer) >= 0:
            return _root(excess, inner, outer)
    return np.nan


def _descend(excess: Callable[[float], float], step: float, end: float) -> float:
    points = _outwards(step, end)
    for index, (inner, outer) in enumerate(pairwise(points)):
        if excess(outer) <= 0:
            return _root(excess, inner, outer)
        if excess(outer) > excess(inner) or outer == end:
            before = points[max(index - 1, 0)]
            options = {"xatol": 1e-3 * abs(step)}
            least = minimize_scalar(excess, bounds=sorted((before, outer)), options=options)
            return _root(excess, before, least.x) if least.fun <= 0 else np.nan
    return np.nan
