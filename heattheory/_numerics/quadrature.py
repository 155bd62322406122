"""Integrals of sharply peaked positive functions, given and returned as logarithms."""

from collections.abc import Callable

import numpy as np
from scipy.integrate import tanhsinh

from heattheory._arguments import Floats
from heattheory._errors import AccuracyError

_ZOOM_GRID = np.linspace(0, 1, 34)
_NEGLIGIBLE = 60


def log_integral(log_integrand: Callable[[Floats], Floats], low: float, high: float) -> float:
    """The log integral over a finite interval of a smooth function with one peak."""
    if high <= low:
        return -np.inf
    left, right = low, high
    for _ in range(8):
        grid = left + (right - left) * _ZOOM_GRID
        values = log_integrand(grid[1:-1])
        best = int(np.argmax(values))
        left, peak, right = grid[best : best + 3]
    top = values[best]
    if top == -np.inf:
        return -np.inf

    # Cut each side to where it matters, so that the peak is never narrow in its interval.
    ends = np.array([low, high])
    ladder = peak + np.outer(ends - peak, 0.5 ** np.arange(1, 50))
    for side, (points, heights) in enumerate(zip(ladder, log_integrand(ladder), strict=True)):
        matters = int(np.argmax(heights > top - _NEGLIGIBLE))
        if matters > 0:
            ends[side] = points[matters - 1]

    noise = 1e-14 * max(1.0, abs(top))
    if noise > 1e-2:
        # The logarithm is so large that the factor beside the peak's height is lost in rounding.
        return float(top + np.log(ends[1] - ends[0]))
    sides = tanhsinh(
        lambda offset: np.exp(log_integrand(peak + offset) - top),
        [ends[0] - peak, 0],
        [0, ends[1] - peak],
        minlevel=5,
        maxlevel=9,
        atol=noise * (ends[1] - ends[0]) / 100,
        rtol=noise,
    )
    area = sides.integral.sum()
    if not np.nansum(sides.error) <= 1e6 * noise * area:
        raise AccuracyError("the quadrature does not converge in float64; use digits=")
    return float(top + np.log(area))
