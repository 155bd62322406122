"""The hitting time of a sphere in mpmath: `bessel` and `laplace` again, at any precision."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate, count
from math import comb

from mpmath import mp

from heattheory._arguments import Value
from heattheory._numerics.bessel import debye_polynomial


@cache
def _debye_coefficients(k: int, precision: int) -> list[Value]:
    return [mp.mpf(c.numerator) / c.denominator for c in reversed(debye_polynomial(k))]


def bessel(kind: int, order: Value, z: Value) -> Value:
    """I (``kind`` +1) or K (-1), for |arg z| < π/4, where mpmath's own stall or give up."""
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
    with mp.extraprec(20 + int(3 * abs(z)) + (mp.prec if nudge else 0)):
        order = order + nudge
        return (_series(-order, z) - _series(order, z)) * mp.pi / (2 * mp.sinpi(order))


def _series(order: Value, z: Value) -> Value:
    return (
        (z / 2) ** order * mp.rgamma(order + 1) * mp.hyp0f1(order + 1, z * z / 4, force_series=True)
    )


def _saddle(transform: Callable[[Value], Value], time: Value, reach: Value) -> Value:
    """The x = λt that minimises exp(x)L(x/t)/x, to within the width of the minimum."""

    def height(log_x: Value) -> Value:
        return mp.exp(log_x) + mp.log(transform(mp.sqrt(2 * mp.exp(log_x) / time))) - log_x

    left, right = mp.zero, mp.log(reach)
    while right - left > mp.exp(-right / 2):
        third = (right - left) / 3
        if height(left + third) < height(right - third):
            right -= third
        else:
            left += third
    return mp.exp(right)


def hitting_law(transform: Callable[[Value], Value], time: Value, reach: Value) -> Value:
    """P(T ≤ time) from w ↦ E exp(-w²T/2), by Euler summation right of the saddle point."""
    digits = mp.dps
    tolerance, averaged = mp.mpf(10) ** -digits, 2 * digits
    weights = list(accumulate(comb(averaged, j) for j in range(averaged)))[::-1]
    # The alias falls like exp(-2·shift), and cancellation costs exp(shift).
    with mp.extradps(digits // 2 + 6 + int(mp.log10(reach))):
        abscissa = _saddle(transform, time, reach) + 1.16 * digits + 3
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
