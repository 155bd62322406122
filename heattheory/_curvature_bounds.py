"""What τ says about an error set that lies behind its tangent plane at its nearest point.

Such a set has ψ ≤ P = 2Φ(-d√n/r), the value for the half-space, so τ bounds its volume from above.
"""

import numpy as np

from heattheory._arguments import NON_NEGATIVE, POSITIVE, Floats, Value, check_below
from heattheory._capacity import TRANSIENT
from heattheory._forms import Namespace, evaluate
from heattheory._numerics.special import log_difference
from heattheory._shapes.flat import log_flat_psi, log_plane_cap


def _checked(dim: Value, saturation: Value, distance: Value, radius: Value) -> tuple[Value, ...]:
    TRANSIENT.check(dim=dim)
    POSITIVE.check(saturation=saturation, radius=radius)
    NON_NEGATIVE.check(distance=distance)
    check_below("distance", distance, "radius", radius, ends="[)")
    return dim, saturation, distance, radius


def _most_volume(m: Namespace, n: Value, tau: Value, d: Value, r: Value) -> Value:
    return m.erfc(d / r * m.sqrt(n / 2)) ** (n / (n - 2)) / tau


def _log_most_volume(n: Floats, tau: Floats, d: Floats, r: Floats) -> Floats:
    return n / (n - 2) * log_flat_psi(d, r**2 / n) - np.log(tau)


def curvature_bound(
    *,
    dim: Value,
    saturation: Value,
    distance: Value,
    radius: Value,
    graph: bool = False,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """A lower bound on the largest curvature κ of an error set, provided that κ(r - d) ≥ 2.

    Here 1/κ is the radius of the largest ball that fits inside the set at every point of its
    boundary, so a thin set has a large κ even where it is flat. The set must lie behind its tangent
    plane at its nearest point. Write P = 2Φ(-d√n/r).

    A ball of radius 1/κ then fits in the set within r, which gives κ ≥ τ^(1/n) P^(-1/(n-2))/r.
    If the boundary is a ``graph`` over the tangent plane, ⌊κ(r - d)/2⌋ ≥ κ(r - d)/4 such balls
    fit, and κ^(n-1) ≥ τ (r - d) P^(-n/(n-2))/(4rⁿ).

    >>> import heattheory as ht
    >>> tau = ht.Ball(dim=3, radius=0.01, distance=0.005).saturation(1.0)
    >>> print(f"{curvature_bound(dim=3, saturation=tau, distance=0.005, radius=1):.1f}")
    66.7
    """

    def exact(m: Namespace, n: Value, tau: Value, d: Value, r: Value) -> Value:
        mu = _most_volume(m, n, tau, d, r)
        return (((1 - d / r) / (4 * mu)) ** (1 / (n - 1)) if graph else mu ** (-1 / n)) / r

    def fast_log(n: Floats, tau: Floats, d: Floats, r: Floats) -> Floats:
        log_mu = _log_most_volume(n, tau, d, r)
        stacked = (np.log((r - d) / (4 * r)) - log_mu) / (n - 1)
        return (stacked if graph else -log_mu / n) - np.log(r)

    arguments = _checked(dim, saturation, distance, radius)
    return evaluate(exact, arguments, fast_log=fast_log, log=log, digits=digits)


def missing_volume_bound(
    *,
    dim: Value,
    saturation: Value,
    distance: Value,
    radius: Value,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """A lower bound on the fraction of the ball that lies behind the plane but outside the set.

    The set and P are as for `curvature_bound`, and the plane is the tangent plane.

    It is max(0, cap(d/r) - P^(n/(n-2))/τ). For a graph, that volume is at most the integral of
    the graph's height over the base of the cap, so it bounds the integrated curvature too.

    >>> print(f"{missing_volume_bound(dim=3, saturation=1, distance=0.5, radius=1):.4f}")
    0.0985
    """

    def exact(m: Namespace, n: Value, tau: Value, d: Value, r: Value) -> Value:
        return m.Max(m.cap(n, d / r) - _most_volume(m, n, tau, d, r), 0)

    def fast_log(n: Floats, tau: Floats, d: Floats, r: Floats) -> Floats:
        return log_difference(log_plane_cap(n, d, r), _log_most_volume(n, tau, d, r))

    arguments = _checked(dim, saturation, distance, radius)
    return evaluate(exact, arguments, fast_log=fast_log, log=log, digits=digits)
