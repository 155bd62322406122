"""Newtonian capacity, and the inequalities that lead from volume through capacity to ψ.

Capacity is the least ∫|∇u|² over functions that are 1 on the set and vanish at infinity.
"""

import numpy as np
from scipy.special import exp1, exprel

from heattheory._arguments import NON_NEGATIVE, POSITIVE, Floats, Range, Value, whole_from
from heattheory._forms import Namespace, elementwise, evaluate
from heattheory._numerics.quadrature import log_integral
from heattheory._numerics.special import log_ball_volume, log_gamma_probabilities

# In the plane every compact set has capacity 0.
TRANSIENT = whole_from(3)


def _ball_volume(m: Namespace, n: Value) -> Value:
    return m.pi ** (n / 2) / m.gamma(n / 2 + 1)


def _ball(m: Namespace, n: Value, radius: Value) -> Value:
    return (n - 2) * n * _ball_volume(m, n) * radius ** (n - 2)


def _log_ball(n: Floats, log_radius: Floats) -> Floats:
    return np.log((n - 2) * n) + log_ball_volume(n) + (n - 2) * log_radius


def ball_capacity(
    *, dim: Value, radius: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The capacity of a ball: (n - 2) times the area of the unit sphere, times radius^(n-2).

    >>> print(f"{ball_capacity(dim=3, radius=1):.6f}")
    12.566371
    """
    TRANSIENT.check(dim=dim)
    POSITIVE.check(radius=radius)
    return evaluate(
        _ball, (dim, radius), fast_log=lambda n, a: _log_ball(n, np.log(a)), log=log, digits=digits
    )


def spheroid_capacity(
    *, dim: Value, radius: Value, half_length: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The capacity of the ellipsoid with one semi-axis ``half_length`` and the rest ``radius``.

    Half-length 0 is a disc. A long one is a needle, with capacity of order radius^(n-3), or
    1/ln(1/radius) for n = 3.

    >>> print(f"{spheroid_capacity(dim=3, radius=1, half_length=0):.6f}")
    8.000000
    """
    TRANSIENT.check(dim=dim)
    POSITIVE.check(radius=radius)
    NON_NEGATIVE.check(half_length=half_length)

    def exact(m: Namespace, n: Value, a: Value, c: Value) -> Value:
        def ring(phi: Value) -> Value:
            return m.sin(phi) ** (n - 3) / m.sqrt(1 + (c / a * m.tan(phi)) ** 2)

        return _ball(m, n, a) / ((n - 2) * m.integral(ring, 0, m.pi / 2))

    def log_rings(n: float, aspect: float) -> float:
        def log_ring(phi: Floats) -> Floats:
            return (n - 3) * np.log(np.sin(phi)) - np.log(np.hypot(1, aspect * np.tan(phi)))

        return np.log(n - 2) + log_integral(log_ring, 0, np.pi / 2)

    def fast_log(n: Floats, a: Floats, c: Floats) -> Floats:
        return _log_ball(n, np.log(a)) - elementwise(log_rings, n, c / a)

    return evaluate(exact, (dim, radius, half_length), fast_log=fast_log, log=log, digits=digits)


def least_capacity(
    *, dim: Value, volume: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The isocapacitory inequality: no set of this (absolute) ``volume`` has less capacity.

    Balls attain it.

    >>> print(f"{least_capacity(dim=3, volume=1):.2f}")
    7.80
    """
    TRANSIENT.check(dim=dim)
    POSITIVE.check(volume=volume)
    return evaluate(
        lambda m, n, v: _ball(m, n, (v / _ball_volume(m, n)) ** (1 / n)),
        (dim, volume),
        fast_log=lambda n, v: _log_ball(n, (np.log(v) - log_ball_volume(n)) / n),
        log=log,
        digits=digits,
    )


def capacity_hitting_bound(
    *,
    dim: Value,
    capacity: Value,
    radius: Value,
    time: Value,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """A lower bound on ψ for any compact set of this ``capacity`` within ``radius`` of the start.

    It is Q(n/2 - 1, r²/(2t)) times the set's capacity over that of the ball of radius r.

    >>> small = ball_capacity(dim=3, radius=0.01)
    >>> print(f"{capacity_hitting_bound(dim=3, capacity=small, radius=1, time=1 / 3):.2e}")
    8.33e-04
    """
    TRANSIENT.check(dim=dim)
    POSITIVE.check(capacity=capacity, radius=radius, time=time)

    def exact(m: Namespace, n: Value, c: Value, r: Value, t: Value) -> Value:
        return c / _ball(m, n, r) * m.upper_gamma(n / 2 - 1, r**2 / (2 * t))

    def fast_log(n: Floats, c: Floats, r: Floats, t: Floats) -> Floats:
        in_time = log_gamma_probabilities(n / 2 - 1, r**2 / (2 * t))[1]
        return np.log(c) - _log_ball(n, np.log(r)) + in_time

    return evaluate(exact, (dim, capacity, radius, time), fast_log=fast_log, log=log, digits=digits)


def isocapacity_constant(
    *, dim: Value, time_factor: Value = 1, log: bool = False, digits: int | None = None
) -> Value:
    """The best cₙ in μ ≤ cₙ ψ^(n/(n-2)), so that τ ≥ 1/cₙ: Q(n/2 - 1, n/2)^(-n/(n-2)).

    With ``time_factor``, ψ is taken at that multiple of r²/n. A factor 2 is the same as giving
    the motion variance 2t.

    >>> isocapacity_constant(dim=[3, 784]).round(4)
    array([1732.288 ,    2.1176])
    """
    TRANSIENT.check(dim=dim)
    POSITIVE.check(time_factor=time_factor)
    return evaluate(
        lambda m, n, k: m.upper_gamma(n / 2 - 1, n / (2 * k)) ** (-n / (n - 2)),
        (dim, time_factor),
        fast_log=lambda n, k: -n / (n - 2) * log_gamma_probabilities(n / 2 - 1, n / (2 * k))[1],
        log=log,
        digits=digits,
    )


def planar_hitting_bound(*, volume: Value, log: bool = False, digits: int | None = None) -> Value:
    """A lower bound on ψ in the plane, at r² = 2t: E₁(1)/(E₁(μ) + (1 - exp(-μ))/μ).

    >>> print(f"{planar_hitting_bound(volume=0.01):.4f}")
    0.0436
    """
    Range(0, 1, "(]").check(volume=volume)
    return evaluate(
        lambda m, mu: m.e1(1) / (m.e1(mu) - m.expm1(-mu) / mu),
        (volume,),
        fast=lambda mu: exp1(1) / (exp1(mu) + exprel(-mu)),
        log=log,
        digits=digits,
    )


def cylinder_scaling(
    *, dim: Value, radius: Value, log: bool = False, digits: int | None = None
) -> Value:
    """How τ of a cylinder grows as its ``radius`` a, in units of r, shrinks: up to a constant.

    It is a^(-2/(n-2)) for n ≥ 4, and a⁻²/ln(1/a)³ for n = 3.

    >>> print(f"{cylinder_scaling(dim=4, radius=0.001):.0f}")
    1000
    """
    TRANSIENT.check(dim=dim)
    Range(0, 1, "()").check(radius=radius)

    def exact(m: Namespace, n: Value, a: Value) -> Value:
        return a ** (-2 / (n - 2)) / m.cases((n > 3, lambda: 1), (True, lambda: m.log(1 / a) ** 3))

    def fast_log(n: Floats, a: Floats) -> Floats:
        return -2 / (n - 2) * np.log(a) - np.where(n > 3, 0, 3 * np.log(-np.log(a)))

    return evaluate(exact, (dim, radius), fast_log=fast_log, log=log, digits=digits)
