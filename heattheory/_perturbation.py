"""How much ψ can change when its start moves, and how far the start may move."""

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from heattheory._arguments import COUNT, NON_NEGATIVE, POSITIVE, Floats, Value, check_below
from heattheory._forms import Namespace, evaluate
from heattheory._numerics.special import LOG_2, log_normal_interval, log_section_ratio


def flat_perturbation_bound(
    *,
    distance: Value,
    shift: Value,
    time: Value,
    gap: Value = 0,
    relative: bool = False,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """The most that ψ changes when the start moves by ``shift``, for a flat or sandwiched boundary.

    The boundary lies between parallel planes at ``distance`` and ``distance + gap``. The bound is
    2Φ(-(d - δ)/√t) - 2Φ(-(d + gap)/√t); with ``relative`` it is a fraction of ψ. For a half-space,
    gap 0, a straight move towards the boundary attains it.

    >>> print(f"{flat_perturbation_bound(distance=1, shift=0.1, time=1, relative=True):.4f}")
    0.1601
    """
    NON_NEGATIVE.check(distance=distance, shift=shift, gap=gap)
    POSITIVE.check(time=time)
    check_below("shift", shift, "distance", distance, ends="[]")

    def exact(m: Namespace, d: Value, delta: Value, t: Value, width: Value) -> Value:
        most, least = (m.erfc(x / m.sqrt(2 * t)) for x in (d - delta, d + width))
        return (most - least) / (least if relative else 1)

    def fast_log(d: Floats, delta: Floats, t: Floats, width: Floats) -> Floats:
        low, span = (d - delta) / np.sqrt(t), (width + delta) / np.sqrt(t)
        return _log_tail_gain(low, span) if relative else log_normal_interval(low, span) + LOG_2

    return evaluate(exact, (distance, shift, time, gap), fast_log=fast_log, log=log, digits=digits)


def _log_tail_gain(low: Floats, span: Floats) -> Floats:
    """log(Φ(-low)/Φ(-low - span) - 1). Far out, the logarithms of the two tails would cancel."""
    middle, mills = low + span / 2, erfcx((low + span) / np.sqrt(2))
    gain = np.log(erfcx(low / np.sqrt(2)) / mills) + span * middle
    narrow = np.log(span * np.sqrt(2 / np.pi) / mills) + span * (middle + span / 4) / 2
    narrow += np.log1p(((middle * span) ** 2 - span**2) / 24)
    return np.where(span * (1 + middle) < 2e-3, narrow, gain + np.log(-np.expm1(-gain)))


def flat_allowed_shift(
    *, distance: Value, tolerance: Value, time: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The largest move, up to ``distance``, that changes a half-space's ψ by ``tolerance``·ψ.

    It inverts the relative `flat_perturbation_bound`: d + √t Φ⁻¹((1 + ε)Φ(-d/√t)).

    >>> print(f"{flat_allowed_shift(distance=1, tolerance=0.1601, time=1):.4f}")
    0.1000
    """
    POSITIVE.check(distance=distance, tolerance=tolerance, time=time)

    def exact(m: Namespace, d: Value, eps: Value, t: Value) -> Value:
        raised = m.Min((1 + eps) * m.normal_cdf(-d / m.sqrt(t)), m.number(1) / 2)
        return d + m.sqrt(t) * m.normal_quantile(raised)

    def fast(d: Floats, eps: Floats, t: Floats) -> Floats:
        z = d / np.sqrt(t)
        shift = z + ndtri_exp(np.minimum(np.log1p(eps) + log_ndtr(-z), -LOG_2))
        # That difference cancels far from the boundary, so Newton's method polishes it.
        for _ in range(2):
            mills = erfcx((z - shift) / np.sqrt(2))
            gain = np.log(mills / erfcx(z / np.sqrt(2))) + shift * (z - shift / 2)
            shift = np.minimum(shift + (np.log1p(eps) - gain) * np.sqrt(np.pi / 2) * mills, z)
        # For a small move, two terms of the series do better.
        first = eps * np.sqrt(np.pi / 2) * erfcx(z / np.sqrt(2))
        return np.sqrt(t) * np.minimum(np.where(eps < 1e-5, first * (1 - z * first / 2), shift), z)

    return evaluate(exact, (distance, tolerance, time), fast=fast, log=log, digits=digits)


def perturbation_bound(
    *, dim: Value, distance: Value, shift: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The most that ψ changes when the start moves by ``shift``, for any closed set and any time.

    It is gₙ ln(d/(d - δ)), where gₙ = Γ(n/2 + 1)/(√π Γ((n + 1)/2)) ≈ √(n/2π), by coupling two paths
    through reflection inside the largest ball that misses the set.

    >>> print(f"{perturbation_bound(dim=3, distance=1, shift=0.1):.4f}")
    0.0790
    """
    COUNT.check(dim=dim)
    POSITIVE.check(distance=distance)
    NON_NEGATIVE.check(shift=shift)
    check_below("shift", shift, "distance", distance, ends="[)")
    return evaluate(
        lambda m, n, d, delta: -m.section_ratio(n) * m.log1p(-delta / d),
        (dim, distance, shift),
        fast_log=lambda n, d, delta: log_section_ratio(n) + np.log(np.log1p(delta / (d - delta))),
        log=log,
        digits=digits,
    )


def allowed_shift(
    *, dim: Value, distance: Value, tolerance: Value, log: bool = False, digits: int | None = None
) -> Value:
    """A move that changes ψ of any closed set by at most ``tolerance``: d(1 - exp(-ε/gₙ)).

    It inverts `perturbation_bound`.

    >>> print(f"{allowed_shift(dim=3, distance=1, tolerance=0.079):.4f}")
    0.1000
    """
    COUNT.check(dim=dim)
    POSITIVE.check(distance=distance, tolerance=tolerance)
    return evaluate(
        lambda m, n, d, eps: -d * m.expm1(-eps / m.section_ratio(n)),
        (dim, distance, tolerance),
        fast=lambda n, d, eps: -d * np.expm1(-eps / np.exp(log_section_ratio(n))),
        log=log,
        digits=digits,
    )
