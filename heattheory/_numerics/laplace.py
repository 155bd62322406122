"""Laplace inversion in float64 that keeps its relative accuracy in the tails.

The function f is positive and non-decreasing, and is known by the logarithm of L(λ) = ∫exp(-λs)df.
Bromwich's integral of exp(λt)L(λ)/λ is taken on a vertical line just right of the real saddle
point. There no term is much larger than the answer, however small that is. The trapezoid rule
with step π/(2t) adds the alias exp(-4λt)f(5t), which the shift from the saddle makes negligible,
and turns the tail into an alternating series for Euler summation (Abate, Choudhury and Whitt).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import bdtrc

from heattheory._arguments import Floats
from heattheory._errors import AccuracyError
from heattheory._numerics.bessel import Complexes

LogTransform: TypeAlias = Callable[[Complexes], Complexes]

_SHIFT = 7.5
_AVERAGED = 20
_EULER_WEIGHTS = bdtrc(np.arange(_AVERAGED), _AVERAGED, 0.5)
_ZOOM_GRID = np.linspace(0, 1, 25)
_MOST_PAIRS = 2**16
_TURNS = np.array([1, 1j, -1, -1j])
# Beyond this λt, Laplace's approximation is more accurate than the rounded terms of the sum.
_DEEP_TAIL = 3e7


def euler_sum(terms: Floats) -> Floats:
    """The limit of an eventually alternating series, from its terms along the last axis."""
    return terms[..., :-_AVERAGED].sum(axis=-1) + terms[..., -_AVERAGED:] @ _EULER_WEIGHTS


def find_saddle(log_transform: LogTransform, time: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """The x = λt in [1, reach] that minimises exp(x)L(x/t)/x, and the logarithm of that minimum."""
    rows = np.arange(time.size)
    left, right = np.zeros(time.size), np.log(reach)
    for _ in range(12):
        grid = left[:, None] + (right - left)[:, None] * _ZOOM_GRID
        x = np.exp(grid)
        height = x + log_transform(x / time[:, None] + 0j).real - grid
        best = np.argmin(height, axis=1)
        below, above = np.maximum(best - 1, 0), np.minimum(best + 1, _ZOOM_GRID.size - 1)
        left, right = grid[rows, below], grid[rows, above]
        rise = np.maximum(height[rows, below], height[rows, above]) - height[rows, best]
        if np.all(rise < np.where(x[rows, best] > _DEEP_TAIL, 1e-7, 2)):
            break
    return x[rows, best], height[rows, best]


def log_inverse(log_transform: LogTransform, time: Floats, reach: Floats) -> Floats:
    """log f(time). ``reach`` is an upper bound on λt at the saddle point."""
    shape, block = np.shape(time), 256
    time, reach = (np.ravel(array) for array in np.broadcast_arrays(time, reach))
    result = np.empty(time.size)
    for start in range(0, time.size, block):
        part = slice(start, start + block)
        result[part] = _log_inverse(log_transform, time[part], reach[part])
    return result.reshape(shape)


def _log_inverse(log_transform: LogTransform, time: Floats, reach: Floats) -> Floats:
    saddle, height = find_saddle(log_transform, time, reach)
    deep = saddle > _DEEP_TAIL
    if deep.any():
        step = 1e-3 * saddle[deep, None]
        around = log_transform((saddle[deep, None] + step * [-1, 0, 1]) / time[deep, None] + 0j)
        variance = np.abs(around.real @ [1, -2, 1]) / step[:, 0] ** 2 + saddle[deep] ** -2
        height[deep] -= np.log(2 * np.pi * variance) / 2
    if not deep.all():
        rest = ~deep
        height[rest] += np.log(_bromwich(log_transform, time[rest], saddle[rest], height[rest]))
    return height


def _bromwich(log_transform: LogTransform, time: Floats, saddle: Floats, height: Floats) -> Floats:
    """f(time)/exp(height), doubling the number of terms until Euler's limit stands."""
    result, pending = np.empty(time.size), np.arange(time.size)
    terms, pairs = np.empty((time.size, 0)), 64
    while pending.size:
        k = np.arange(2 * terms.shape[1], 2 * pairs)
        abscissa = saddle[pending, None] + _SHIFT
        x: Complexes = abscissa + 0.5j * np.pi * k
        size = np.exp(log_transform(x / time[pending, None]) + (abscissa - height[pending, None]))
        nodes = (size / x * _TURNS[k % 4]).real * np.where(k == 0, 0.25, 0.5)
        terms = np.hstack([terms, nodes[:, ::2] + nodes[:, 1::2]])
        limit = euler_sum(terms)
        error = np.abs(limit - euler_sum(terms[:, : pairs * 3 // 4]))
        noise = 1e-15 * (saddle + np.abs(height))[pending] * np.abs(terms).sum(axis=1)
        done = error <= np.maximum(noise, (1e-11 if pairs < _MOST_PAIRS else 1e-6) * limit)
        if pairs >= _MOST_PAIRS and not done.all():
            raise AccuracyError("the Laplace inversion does not converge in float64 here")
        result[pending[done]] = limit[done]
        pending, terms, pairs = pending[~done], terms[~done], 2 * pairs
    return result
