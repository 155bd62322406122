"""The chance that a Gaussian walk with unit steps reaches a level, by repeated convolution.

From distance x, u(x) = Φ(-x) + ∫φ(x - y)u(y)dy over y > 0 adds one step. It is discretised on
Gauss-Legendre panels, where every term is positive. The walk is tilted to drift to the level, so
that u stays of order 1 however far that is. Beyond float64 the same sums run on scaled integers,
which are many times faster than mpmath's numbers.
"""

import math

import numpy as np
from mpmath import mp
from scipy.special import roots_legendre

from heattheory._arguments import Value

_PANEL = 4


def walk_probability(level: Value, steps: int, *, float64: bool) -> Value:
    """The probability, as an mpmath number, of being at or beyond ``level`` after some step."""
    drift, nats = level / steps, 0.7 * mp.prec
    if steps == 1 or drift**2 / 2 > nats:
        # A crossing before the last step, or no other step at all, adds nothing.
        return mp.ncdf(-level / mp.sqrt(steps))
    order = math.ceil(_PANEL * nats**0.5 / 2 + nats / 10 + 3)
    rule = roots_legendre(order) if float64 else mp.gauss_quadrature(order, "legendre")
    nodes, weights = (np.array([mp.mpf(v) * _PANEL / 2 for v in part]) for part in rule)
    nodes = nodes + _PANEL // 2
    spread = (2 * nats) ** 0.5
    # A path that turns back from this far is too rare to matter.
    panels = int(((level + mp.sqrt(level**2 + 2 * nats * steps)) / 2 + spread) / _PANEL) + 1
    grid = _PANEL * np.arange(panels)[:, None] + nodes
    unit = 1 if float64 else 2 ** (mp.prec + 20)

    def table(function: Value, points: Value, factor: Value = 1) -> Value:
        values = np.frompyfunc(function, 1, 1)(points) * factor * unit
        return np.asarray(values, dtype=float) if float64 else np.frompyfunc(int, 1, 1)(values)

    def direct(x: Value) -> Value:
        return mp.ncdf(-x) * mp.exp(drift * x - drift**2 / 2)

    offsets = range(int((drift - spread) // _PANEL), int((drift + spread) // _PANEL) + 2)
    gaps = nodes - nodes[:, None] - drift
    blocks = {
        k: table(mp.npdf, gaps + _PANEL * k, weights[:, None]) for k in offsets if abs(k) < panels
    }
    near = min(panels, offsets.stop)
    forcing, decay = table(direct, grid[:near]), table(mp.exp, -(drift**2) / 2)
    u = np.zeros(grid.shape, dtype=forcing.dtype)
    for _ in range(steps - 1):
        total = np.zeros_like(u)
        for k, block in blocks.items():
            total[max(k, 0) : panels + min(k, 0)] += u[max(-k, 0) : panels - max(k, 0)] @ block
        u = total if float64 else total // unit
        u[:near] += forcing
        forcing = forcing * decay if float64 else forcing * decay // unit
    later = np.sum(table(mp.npdf, level - drift - grid, weights) * u)
    return mp.ncdf(-level) + mp.mpf(later) / unit**2 * mp.exp(-level * drift / 2)
