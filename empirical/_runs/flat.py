"""Compare a measured τ with flat and spherical boundaries."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

import heattheory as ht
from heattheory import _caps
from heattheory._curvature import interpolated_curvature

# Solving for a sphere is slow, so answers are interpolated between cached nodes, this
# far apart in log μ and in log(τ/flat).
_VOLUME_SPACING, _SATURATION_SPACING = 0.8, 0.05
# A walk's exact ψ is slow too, and is interpolated between distances this many σ apart. Past so
# many steps, the shifted plane is right to 0.3%.
_LEVEL_SPACING, _MOST_EXACT_STEPS = 0.25, 1000
BARRIER_SHIFT = 0.5826  # −ζ(½)/√(2π), from Broadie, Glasserman and Kou (1997)


def saturation_exponent(dim: int) -> float:
    """The power of ψ in τ, as a plain number."""
    return float(_caps.saturation_exponent(dim))


def flat_slope(dim: int, volume: ArrayLike) -> Any:
    """d log(flat τ) / d log μ, which is far from 0 in few dimensions."""
    below, at = (ht.flat_saturation(dim=dim, volume=k * np.asarray(volume)) for k in (0.99, 1))
    return np.log(below / at) / np.log(0.99)


def step_factor(dim: int, volume: float, steps: float) -> float:
    """How much of its τ a flat boundary keeps on a grid of steps; 1 for NaN (continuous time)."""
    if np.isnan(steps) or not 0 < volume < 0.5:
        return 1.0
    level = ht.cap_height(dim=dim, volume=volume) * np.sqrt(dim)
    return float(walk_share(level, steps) ** saturation_exponent(dim))


def walk_share(level: float, steps: float) -> float:
    """The share of its ψ that a walk sees of a plane at the distance ``level`` times σ."""
    if steps > _MOST_EXACT_STEPS:
        return shifted_share(level, steps)
    node, beyond = divmod(level / _LEVEL_SPACING, 1)
    logs = [_log_walk_share((node + k) * _LEVEL_SPACING, int(steps)) for k in (0, 1)]
    return float(np.exp(np.dot([1 - beyond, beyond], logs)))


def shifted_share(level: float, steps: float) -> float:
    """`walk_share` in the limit of many steps, where the plane only seems further away."""
    shifted = level + BARRIER_SHIFT / np.sqrt(steps)
    return float(np.exp(special.log_ndtr(-shifted) - special.log_ndtr(-level)))


@lru_cache(maxsize=2**10)
def _log_walk_share(level: float, steps: int) -> float:
    walk = ht.walk_hitting_probability(distance=level, time=1, steps=steps, log=True)
    return float(walk - np.log(2) - special.log_ndtr(-level))


def sphere_curvature(dim: int, volume: float, over_flat: float) -> float:
    """r/R of the sphere whose τ is ``over_flat`` times the flat value; NaN if there is none."""
    if dim < 2 or not 0 < volume < 0.5 or not over_flat > 0:
        return float("nan")
    # Towards the least τ of all spheres the curvature turns sharply, and needs a finer grid.
    for size in (1.0, 0.25):
        row, down = divmod(np.log(volume) / _VOLUME_SPACING / size, 1)
        column, across = divmod(np.log(over_flat) / _SATURATION_SPACING / size, 1)
        corners = np.array(
            [[_node(dim, (row + i) * size, (column + j) * size) for j in (0, 1)] for i in (0, 1)]
        )
        if np.isnan(corners).all() or np.ptp(corners) < 0.6 / np.sqrt(dim):
            return float(np.array([1 - down, down]) @ corners @ np.array([1 - across, across]))
    return _solve(dim, volume, over_flat)


@lru_cache(maxsize=2**14)
def _node(dim: int, row: float, column: float) -> float:
    return _solve(dim, np.exp(row * _VOLUME_SPACING), np.exp(column * _SATURATION_SPACING))


def _solve(dim: int, volume: float, over_flat: float) -> float:
    if volume >= 0.5:
        return float("nan")
    saturation = over_flat * ht.flat_saturation(dim=dim, volume=volume)
    return interpolated_curvature(dim, float(saturation), float(volume))
