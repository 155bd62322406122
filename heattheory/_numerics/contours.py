"""Bessel functions and contour integrals in mpmath, at the current precision."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate, count
from math import comb

from mpmath import mp

from heattheory._arguments import Value
from heattheory._errors import AccuracyError
from heattheory._numerics.bessel import debye_polynomial


@cache
def _debye_coefficients(k: int, precision: int) -> list[Value]:
    return [mp.mpf(c.numerator) / c.denominator for c in reversed(debye_polynomial(k))]


def bessel(kind: int, order: Value, z: Value) -> Value:
    """I (``kind`` +1) or K (-1), for |arg z| < π/4, where mpmath's own stall or give up."""
    if kind < 0 and order < 100 and abs(z) > mp.dps:
        # Hankel's series is much the quickest, where its terms get small enough.
        with suppress(mp.NoConvergence):
            series = mp.hyp2f0(
                0.5 + order, 0.5 - order, -1 / (2 * z), force_series=True, maxterms=3 * mp.prec
            )
            return mp.sqrt(mp.pi / (2 * z)) * mp.exp(-z) * series
    s = mp.sqrt(order**2 + z * z)
    if abs(s) > 4 * mp.dps + 20:
        total, power, p_squared, small = mp.one, mp.one, (order / s) ** 2, 0
        for k in count(1):
            power *= kind / s
            term = power * mp.polyval(_debye_coefficients(k, mp.prec), p_squared)
            total += term
            small = small + 1 if abs(term) < mp.eps else 0
            if small == 2:
                break
        growth = mp.exp(kind * (s + order * mp.log(z / (order + s))))
        return growth * total / mp.sqrt(s * (2 * mp.pi if kind > 0 else 2 / mp.pi))
    if kind > 0:
        return _series(order, z)
    # K is a difference of two I's, in the limit where the order is whole.
    nudge = +mp.eps if mp.isint(order) else 0
    with mp.extraprec(64 + 64 * int(abs(z) / 20 + 1) + (mp.prec if nudge else 0)):
        order = order + nudge
        return (_series(-order, z) - _series(order, z)) * mp.pi / (2 * mp.sinpi(order))


@lru_cache(maxsize=64)
def _reciprocal_gamma(x: Value, precision: int) -> Value:
    return mp.rgamma(x)


def _series(order: Value, z: Value) -> Value:
    series = mp.hyp0f1(order + 1, z * z / 4, force_series=True)
    return (z / 2) ** order * _reciprocal_gamma(order + 1, mp.prec) * series


def least(function: Callable[[Value], Value], low: Value, high: Value, within: Value) -> Value:
    """Where a function with one minimum has it, by golden section. The ends are not evaluated."""
    height = cache(function)
    inner = high - (high - low) / mp.phi
    while abs(high - low) > within:
        probe = inner + (high - inner) / mp.phi**2
        if height(probe) < height(inner):
            low, inner = inner, probe
        else:
            low, high = probe, low
    return inner


def hitting_law(transform: Callable[[Value], Value], time: Value, reach: Value) -> Value:
    """P(T ≤ time) from w ↦ E exp(-w²T/2), by Euler summation right of the saddle point."""

    def chernoff(log_x: Value) -> Value:
        x = mp.exp(log_x)
        return mp.exp(x) * transform(mp.sqrt(2 * x / time)) / x

    digits = mp.dps
    tolerance, averaged = mp.mpf(10) ** -digits, 2 * digits
    weights = list(accumulate(comb(averaged, j) for j in range(averaged)))[::-1]
    # The alias falls like exp(-2·shift), and cancellation costs exp(shift).
    with mp.extradps(digits // 2 + 6 + int(mp.log10(reach))):
        saddle = mp.exp(least(chernoff, 0, mp.log(reach), 1 / mp.sqrt(reach)))
        abscissa = saddle + 1.16 * digits + 3
        terms: list[Value] = []
        previous = mp.inf
        while True:
            for k in range(len(terms), max(averaged + 10, len(terms) * 9 // 8 + 4)):
                x = mp.mpc(abscissa, mp.pi * k)
                terms.append((-1) ** k * mp.re(transform(mp.sqrt(2 * x / time)) / x))
            tail = mp.fdot(terms[-averaged:], weights) / 2**averaged
            limit = mp.fsum(terms[:-averaged]) - terms[0] / 2 + tail
            if abs(limit - previous) <= tolerance * abs(limit):
                return min(mp.exp(abscissa) * limit, mp.one)
            previous = limit


def contour_integral(
    integrand: Callable[[Value], Value], crossing: Value, clearance: Value, bend: Value
) -> Value:
    """∫ integrand(z) dz/i up a hyperbola that opens to the right, with ``bend`` its vertex radius.

    The integrand is real on the real axis, and its nearest pole is ``clearance`` from the
    ``crossing``. Digits that cancel are made up for.
    """
    scale = 2 * min(clearance, 4)

    def node(s: Value) -> Value:
        y = scale * mp.sinh(s)
        arm = mp.hypot(bend, y)
        value = integrand(mp.mpc(crossing + y * y / (arm + bend), y)) * mp.mpc(1, -y / arm)
        return scale * mp.cosh(s) * value.real

    extra = 0
    while extra < 200:
        with mp.extradps(extra):
            total, largest = _trapezoid(cache(node))
        if abs(total) * 10 ** (extra + 2) >= largest:
            return total
        extra = int(mp.log10(largest / abs(total))) + 1 + extra // 2
    raise AccuracyError("the contour integral cancels too much this far in the tail")


def _trapezoid(even: Callable[[Value], Value]) -> tuple[Value, Value]:
    """The integral of an even analytic function over the line, and its largest absolute value.

    Halving the step squares the error, so agreement to two thirds of the digits leaves all right.
    """
    step, previous = mp.one / 4, mp.inf
    for _ in range(12):
        total, largest, small = even(mp.zero), mp.zero, 0
        for k in count(1):
            term = even(k * step)
            total, largest = total + 2 * term, max(largest, abs(term))
            small = small + 1 if abs(term) < 10 * mp.eps * largest else 0
            if small * step >= 1 / 16 and small >= 2:
                break
        if abs(total * step - previous) <= mp.eps ** (2 / 3) * largest:
            return total * step, largest
        step, previous = step / 2, total * step
    raise AccuracyError("the contour integral does not converge this far in the tail")
