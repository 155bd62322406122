"""Modified Bessel functions in float64, as logarithms, for any order and |arg z| < π/4.

Where s = √(ν² + z²) is large, Debye's expansion (DLMF 10.41) is a series in 1/s that holds for
small orders too. Elsewhere scipy's scaled routines are safe from overflow, except near z = 0.
``kind`` is +1 for I, which grows, and -1 for K, which decays.
"""

from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

Complexes = NDArray[np.complexfloating]
_DEBYE_FROM = 50
_DEBYE_TERMS = 15


@cache
def debye_polynomial(k: int) -> tuple[Fraction, ...]:
    """The coefficients of u_k(p)/p^k in rising powers of p² (DLMF 10.41.9)."""
    if k == 0:
        return (Fraction(1),)
    result = [Fraction(0)] * (k + 1)
    for j, coefficient in enumerate(debye_polynomial(k - 1)):
        power = k - 1 + 2 * j
        result[j] += coefficient * (Fraction(power, 2) + Fraction(1, 8 * (power + 1)))
        result[j + 1] -= coefficient * (Fraction(power, 2) + Fraction(5, 8 * (power + 3)))
    return tuple(result)


@cache
def _debye_table(order: float) -> NDArray[np.float64]:
    """The coefficients for as many terms as the order needs, highest first."""
    terms = int(np.clip(np.ceil(15 / np.log10(max(order / 5, 10))), 3, _DEBYE_TERMS))
    table = np.zeros((terms, terms))
    for k in range(terms):
        table[k, : k + 1] = debye_polynomial(k)
    return table[::-1, ::-1]


def _debye_sum(kind: int, order: float, s: Complexes) -> Complexes:
    inverse = kind / s
    p_squared = (order * inverse) ** 2
    total = 0 * s
    for skip, row in enumerate(_debye_table(order)):
        polynomial = row[skip]
        for coefficient in row[skip + 1 :]:
            polynomial = polynomial * p_squared + coefficient
        total = total * inverse + polynomial
    return total


def log_scaled_bessel(kind: int, order: float, z: Complexes) -> Complexes:
    """log(I(z) exp(-z)) or log(K(z) exp(z))."""
    result = np.empty_like(z)
    s = np.sqrt(order**2 + z * z)
    large = (np.abs(s) >= _DEBYE_FROM) | (order >= _DEBYE_FROM)
    if large.any():
        y, s = z[large], s[large]
        exponent = order**2 / (s + y) - order * np.arcsinh(order / y)
        factor = _debye_sum(kind, order, s) / np.sqrt(s * (2 * np.pi if kind > 0 else 2 / np.pi))
        result[large] = kind * exponent + np.log(factor)
    if not large.all():
        result[~large] = _log_moderate(kind, order, z[~large])
    return result


def _log_moderate(kind: int, order: float, z: Complexes) -> Complexes:
    if kind > 0:
        # scipy scales by the real part of z alone.
        value = np.log(special.ive(order, z)) - 1j * z.imag
        near_zero = order * np.log(z / 2) - special.gammaln(order + 1) + z * z / (4 * order + 4) - z
    else:
        value = np.log(special.kve(order, z))
        near_zero = order * np.log(2 / z) + special.gammaln(order) - np.log(2) + z
        near_zero -= z * z / (4 * max(order - 1, 1))
    return np.where(np.abs(value.real) < 650, value, near_zero)


def log_sphere_transform(
    kind: int, order: float, radius: float, gap: float, w: Complexes
) -> Complexes:
    """log E exp(-w²T/2), for the time T at which a path from ``gap`` off a sphere reaches it.

    The start is inside the sphere for I and outside it for K; the dimension is 2·order + 2.
    """
    start = radius - kind * gap
    if start == 0:
        z = w * radius
        if order < _DEBYE_FROM:
            power = order * np.log(z / 2) - special.gammaln(order + 1)
            return power - z - log_scaled_bessel(kind, order, z)
    elif order < _DEBYE_FROM:
        ratio = log_scaled_bessel(kind, order, w * start) - log_scaled_bessel(
            kind, order, w * radius
        )
        return ratio - w * gap + order * np.log(radius / start)

    # The two logarithms are huge and nearly equal, so their difference is formed term by term.
    roots = np.sqrt(order**2 + np.multiply.outer([start, radius], w) ** 2)
    sums = _debye_sum(kind, order, roots) / np.sqrt(roots)
    shift = -kind * gap * (start + radius) * w * w / (roots[0] + roots[1])
    drift = 0 if kind > 0 else -2 * order * np.log1p(gap / radius)
    bend = special.log1p(shift / (order + roots[1]))
    return kind * (shift - order * bend) + np.log(sums[0] / sums[1]) + drift
