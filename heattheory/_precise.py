"""The mpmath namespace of the exact formulas. `_symbolic` has the same names for sympy.

Everything here works at the current mpmath precision, which only `settle` chooses.
"""

from collections.abc import Callable
from numbers import Rational
from typing import Any

import mpmath
import numpy as np
from mpmath import mp

from heattheory._arguments import Value, is_symbolic
from heattheory._errors import AccuracyError
from heattheory._numerics import contours

asin, asinh, cos, cosh, sin, tan = mp.asin, mp.asinh, mp.cos, mp.cosh, mp.sin, mp.tan
cot, ceiling, floor, Abs, Max, Min = mp.cot, mp.ceil, mp.floor, abs, max, min
erf, erfc, e1, gamma = mp.erf, mp.erfc, mp.e1, mp.gamma
exp, expm1, log, log1p, sqrt = mp.exp, mp.expm1, mp.log, mp.log1p, mp.sqrt
acos, pi, oo = mp.acos, mp.pi, mp.inf
bessel, hitting_law = contours.bessel, contours.hitting_law
contour_integral = contours.contour_integral

_GUARD_DIGITS = 6
_MOST_LOST_DIGITS = 1500
_SERIES_LIMITS = {"maxterms": 10**7, "maxprec": 10**5}


def settle(compute: Callable[[], Value], digits: int, *, logarithm: bool = False) -> Value:
    """Raise the working precision until two successive values agree to ``digits`` digits.

    The ``logarithm`` of a number within 1e-40 of 1 is settled only to ``digits + 40`` places.
    """
    guard, previous = _GUARD_DIGITS, None
    while guard <= 2 * _MOST_LOST_DIGITS:
        with mp.workdps(digits + guard):
            value = mp.mpf(compute())
            vanishes = not mp.isfinite(value) or (value == 0 and not logarithm)
            if vanishes:
                # Total cancellation also gives 0 twice running, so believe it only at the end.
                if value == previous and guard > _MOST_LOST_DIGITS:
                    return value
            elif previous is not None:
                size = max(abs(value), mp.mpf("1e-40")) if logarithm else abs(value)
                if max(abs(value - previous), logarithm * mp.eps) <= size / 10 ** (digits + 1):
                    return value
        guard, previous = 2 * guard, value
    raise AccuracyError(
        f"{digits} digits do not stand even with {_MOST_LOST_DIGITS} more to work with; "
        "use float64, or a less extreme argument"
    )


def number(value: Value) -> Value:
    """The value as an mpmath number. A float is taken at its exact binary value."""
    if isinstance(value, tuple):
        return tuple(map(number, value))
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    if is_symbolic(value):
        return mp.mpf(value.evalf(mp.dps + 5))
    if isinstance(value, Rational):
        return mp.mpf(value.numerator) / value.denominator
    return mpmath.mpmathify(value)


def cases(*branches: tuple[Any, Callable[[], Value]]) -> Value:
    """The first branch whose condition holds; the others are never evaluated."""
    return number(next(value for condition, value in branches if condition)())


def reciprocal(x: Value) -> Value:
    return 1 / x


def hyper(upper: list[Value], lower: list[Value], z: Value) -> Value:
    return mp.hyper(upper, lower, z, **_SERIES_LIMITS)


def normal_cdf(z: Value) -> Value:
    return mp.ncdf(z)


def normal_quantile(p: Value) -> Value:
    if p in (0, 1):
        return mp.inf if p else -mp.inf
    if mp.mag(p) < -mp.prec:  # erfinv would need as many more bits as p has leading zeros.
        start = -mp.sqrt(-2 * mp.log(p))
        return mp.findroot(lambda z: mp.log(mp.ncdf(z)) / mp.log(p) - 1, start)
    with mp.extraprec(max(0, -mp.mag(min(p, 1 - p)))):
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def lower_gamma(a: Value, x: Value) -> Value:
    """The regularised lower incomplete gamma function, P(a, x)."""
    if x > a + 1 + 10 * mp.sqrt(a) + mp.dps:
        return 1 - upper_gamma(a, x)
    return x**a * mp.exp(-x) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, x, **_SERIES_LIMITS)


def upper_gamma(a: Value, x: Value) -> Value:
    """The regularised upper incomplete gamma function, Q(a, x)."""
    if a < 100:
        return mp.gammainc(a, x, regularized=True)
    # mpmath's own routine stops converging at the orders of real images.
    if x <= a + 10 * mp.sqrt(a):
        with mp.extradps(30):
            return 1 - lower_gamma(a, x)
    rate = x - a + 1
    tail = mp.quad(lambda s: mp.exp(-s * x / rate) * (1 + s / rate) ** (a - 1), [0, 8, mp.inf])
    return x**a * mp.exp(-x) / mp.gamma(a) * tail / rate


def section_ratio(n: Value) -> Value:
    """The volume of the unit ball of dimension n - 1 over that of dimension n."""
    return mp.gamma(n / 2 + 1) / (mp.sqrt(mp.pi) * mp.gamma((n + 1) / 2))


def cap(n: Value, h: Value) -> Value:
    """The fraction of the unit n-ball with first coordinate at least h."""
    if h < 0:
        return 1 - cap(n, -h)
    if h >= 1:
        return mp.zero
    a, x = (n + 1) / 2, (1 - h) * (1 + h)
    if x <= 0.75:
        return section_ratio(n) * h * x**a / (2 * a) * mp.hyp2f1(1, a + 0.5, a + 1, x)
    lost = -a * mp.log10(x)
    if lost > 300:
        tail = mp.quad(lambda s: mp.exp(-s) / mp.sqrt(1 - x * mp.exp(-s / a)), [0, 8, mp.inf])
        return section_ratio(n) * x**a / (2 * a) * tail
    with mp.extradps(int(lost) + 10):
        series = mp.hyp2f1(1, a + 0.5, 1.5, h * h, **_SERIES_LIMITS)
        return 0.5 - section_ratio(n) * h * (1 - h * h) ** a * series


def cap_inverse(n: Value, volume: Value) -> Value:
    """The h at which `cap` equals ``volume``."""
    if volume >= 0.5:
        return mp.zero if volume == 0.5 else -cap_inverse(n, 1 - volume)
    if volume == 0:
        return mp.one
    # The logarithm of the cap is concave, so Newton's method descends to the root from any point
    # beyond it, and cap(h) < (1 - h²)^((n + 1)/2) / 2 gives such a point.
    h = mp.sqrt(-mp.expm1(2 * mp.log(2 * volume) / (n + 1)))
    while h < 1:
        value = cap(n, h)
        step = mp.log(volume / value) * value / (section_ratio(n) * (1 - h * h) ** ((n - 1) / 2))
        if step <= 4 * mp.eps * h:
            break
        h -= step
    return h


def total(term: Callable[[Value], Value], count: Value) -> Value:
    """The sum of term(0), ..., term(count - 1). An infinite sum must fall off like a Gaussian."""
    result, k = mp.zero, 0
    while k < count:
        value = term(mp.mpf(k))
        result, k = result + value, k + 1
        if count == mp.inf and abs(value) <= mp.eps * abs(result):
            break
    return result


def integral(integrand: Callable[[Value], Value], low: Value, high: Value) -> Value:
    """The integral over a finite interval of a non-negative function with one peak."""
    if high <= low:
        return mp.zero
    left, right = low, high
    for _ in range(16):
        grid = mp.linspace(left, right, 8)
        top, best = max((integrand(grid[i]), i) for i in range(1, 7))
        left, right = grid[best - 1], grid[best + 1]
    if top == 0:
        return mp.zero
    # mpmath's tolerance is absolute, and its nodes crowd at the ends of each piece.
    return top * mp.re(mp.quad(lambda x: integrand(x) / top, [low, grid[best], high]))


def gaussian_reach(centre: Value) -> Value:
    """Infinity, as far as a unit Gaussian factor about ``centre`` can tell at this precision."""
    return centre + mp.sqrt(2 * mp.prec)


def any_of(events: list[tuple[Value, Value]]) -> Value:
    """The chance that one of several independent events happens, from (chance, repeats) pairs."""
    return -mp.expm1(mp.fsum(count * mp.log1p(-min(chance, 1)) for chance, count in events))
