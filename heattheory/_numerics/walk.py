"""The chance that a Gaussian walk with unit steps reaches a level, by repeated convolution.

From distance x, u(x) = Φ(-x) + ∫φ(x - y)u(y)dy over y > 0 adds one step. It is discretised on
Gauss-Legendre panels, where every term is positive. The walk is tilted to drift to the level, so
that u stays of order 1 however far that is. Beyond float64 the same sums run on scaled integers,
which are many times faster than mpmath's numbers.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from mpmath import mp
from scipy.special import roots_legendre

from heattheory._arguments import Value

_PANEL = 4
_LIMB_BITS = 16


def _convolve(blocks: dict[int, Value], u: Value) -> Value:
    """Apply a banded block-Toeplitz matrix to u, of shape (..., panels, nodes)."""
    panels = u.shape[-2]
    total = np.zeros((*u.shape[:-1], next(iter(blocks.values())).shape[1]))
    for k, block in blocks.items():
        if abs(k) < panels:
            source = u[..., max(-k, 0) : panels - max(k, 0), :]
            total[..., max(k, 0) : panels + min(k, 0), :] += source @ block
    return total


def _on_integers(blocks: dict[int, Value], limbs: int) -> Callable[[Value], Value]:
    """`_convolve` for fixed-point integers, cut into limbs whose sums float64 holds exactly."""
    size = limbs + 1
    weights = np.array([2 ** (_LIMB_BITS * k) for k in range(size + 2)], dtype=object)

    def split(array: Value) -> Value:
        data = b"".join(value.to_bytes(2 * size, "little") for value in array.flat)
        return np.moveaxis(np.frombuffer(data, "<u2").reshape(*array.shape, size), -1, 0) * 1.0

    wide = {k: np.hstack(split(block)) for k, block in blocks.items()}

    def convolve(u: Value) -> Value:
        products = _convolve(wide, split(u)).reshape(size, len(u), size, -1)
        sums = np.zeros((len(u), 2 * size - 1, u.shape[1]), dtype=np.int64)
        for k, product in enumerate(products):
            sums[:, k : k + size] += product.astype(np.int64)
        # The limbs dropped here only touch the guard limb.
        return weights @ sums[:, limbs - 2 :].astype(object) >> 2 * _LIMB_BITS

    return convolve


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
    limbs = mp.prec // _LIMB_BITS + 3
    unit = 1 if float64 else 2 ** (_LIMB_BITS * limbs)

    def table(function: Value, points: Value, factor: Value = 1) -> Value:
        values = np.frompyfunc(function, 1, 1)(points) * factor * unit
        return np.asarray(values, dtype=float) if float64 else np.frompyfunc(int, 1, 1)(values)

    def direct(x: Value) -> Value:
        return mp.ncdf(-x) * mp.exp(drift * x - drift**2 / 2)

    offsets = range(
        math.floor((drift - spread) / _PANEL), math.floor((drift + spread) / _PANEL) + 2
    )
    gaps = nodes - nodes[:, None] - drift
    blocks = {k: table(mp.npdf, gaps + _PANEL * k, weights[:, None]) for k in offsets}
    convolve = partial(_convolve, blocks) if float64 else _on_integers(blocks, limbs)
    near = min(panels, offsets.stop)
    forcing, decay = table(direct, grid[:near]), table(mp.exp, -(drift**2) / 2)
    u = np.zeros(grid.shape, dtype=forcing.dtype)
    for _ in range(steps - 1):
        u = convolve(u)
        u[:near] += forcing
        forcing = forcing * decay if float64 else forcing * decay // unit
    later = np.sum(table(mp.npdf, level - drift - grid, weights) * u)
    return mp.ncdf(-level) + mp.mpf(later) / unit**2 * mp.exp(-level * drift / 2)
