"""Find a radius at which about a given share of the ball is wrong.

A sweep over all scales finds a radius that is too large. Subset simulation over the radius then
comes down from it: shrink the ball until a quarter of the wrong rays stay wrong, refill, repeat.
"""

from typing import NamedTuple

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers, take
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child, children, normals
from empirical._methods.heat.endpoints import SPLITS, Mixture
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.levels import originals, refill, spread_over
from empirical._methods.heat.sweep import sweep
from empirical._methods.heat.tuning import TUNING

_SWEEP, _DESCENT = range(2)
# A bracket this much narrower than the level's whole fall holds only copies of one ray.
_NARROWEST = 1 / 64
_MOST_STEPS, _MOST_WIDENINGS = 24, 4
# A trial radius keeps this share of the bracket away from its ends.
_LEAST_SHARE = 0.25
SLOPE_CHANGE = 4
"""One noisy step may change the estimate of the slope by at most this factor."""
# A level may keep this factor more or fewer rays than it should, and the last level the second.
_LEVEL_TOLERANCE, _LAST_TOLERANCE = 1.6, 1.15


class Radii(NamedTuple):
    """A row for each point of the cohort."""

    radius: Floats
    """NaN where no radius in range has anything like the wanted share wrong."""
    slope: Floats
    """d log μ / d log r near that radius."""


def find_radii(cohort: Cohort, owners: Integers, volume: float, floor: Floats, keys: Keys) -> Radii:
    """A radius for each of the owners, at which about that share of the ball is wrong.

    The sweep starts no lower than ``floor``, which is 0 in a first search. The descent may end
    below it.
    """
    too_large, nearest_miss = sweep(cohort, owners, volume, floor, child(keys, _SWEEP))
    found = _descend(
        cohort, np.flatnonzero(too_large > 0), too_large, volume, child(keys, _DESCENT)
    )
    # A set too small for the sweep's rays to meet may still show in the margins, and the pilot's
    # levels can follow those. That guess is worth its cost only in a point's first search.
    nearest_miss[floor > 0] = np.nan
    return Radii(np.where(too_large > 0, found.radius, nearest_miss), found.slope)


def _descend(cohort: Cohort, owners: Integers, start: Floats, volume: float, keys: Keys) -> Radii:
    count, levels = len(cohort), np.log(volume) / -np.log(SPLITS)
    needed = TUNING.rays_a_level * (levels - 1) * max(1, levels / TUNING.deep_levels) ** 2
    size = SPLITS * round(max(needed, TUNING.fewest_rays) / SPLITS)
    radius, slope, mass = start.copy(), np.full(count, TUNING.first_slope), np.ones(count)
    if not len(owners):
        return Radii(radius, slope)
    rays = _first_rays(cohort, owners, radius, volume, size, keys)
    wrong, step_size = rays.wrong.reshape(-1, size), np.full(count, TUNING.first_step_size)
    for _ in range(TUNING.most_levels):
        owner = rays.owner[::size]
        wanted = size * volume / mass[owner]
        is_last = wanted >= size / SPLITS / 2
        tolerance = np.where(is_last, _LAST_TOLERANCE, _LEVEL_TOLERANCE)
        target = np.where(is_last, wanted, size / SPLITS)
        wrong = _shrink(cohort, rays, wrong, Radii(radius, slope), target, tolerance)
        mass[owner] *= wrong.mean(axis=1)
        wrong &= (~is_last & (mass[owner] > volume) & cohort.running[owner])[:, None]
        if not wrong.any():
            break
        seeds = rays[spread_over(wrong, size // SPLITS)]
        balls = ErrorSets.of_balls(cohort, radius)
        rays, step_size = refill(balls, Mixture.normal(balls), seeds, np.zeros(count), step_size)
        slope[rays.owner[::size]] *= TUNING.steepening
        wrong = np.ones((len(rays) // size, size), bool)
    return Radii(radius, slope)


def _first_rays(
    cohort: Cohort, owners: Integers, radius: Floats, volume: float, size: int, keys: Keys
) -> Samples:
    """Plain rays. ``radius`` grows, in place, where too few of them are wrong."""
    parent, key = children(keys[owners], size)
    rays = ErrorSets.of_balls(cohort, radius).sample(
        owners[parent], parent, key, normals(key, cohort.origins)
    )
    share, going = rays.wrong.reshape(-1, size).mean(axis=1), np.arange(len(owners))
    for _ in range(_MOST_WIDENINGS):
        going = going[share[going] < max(volume, TUNING.enough_wrong)]
        rows, wider = np.flatnonzero(np.isin(parent, going)), radius * np.sqrt(2)
        margins = ErrorSets.of_balls(cohort, wider).read(
            rays.owner[rows], take(rays.offsets, rows)
        )[0]
        now = (margins[:, 0] <= 0).reshape(-1, size).mean(axis=1)
        # Past a bounded error set the share falls again.
        grew = now > share[going]
        going, kept = going[grew], np.repeat(grew, size)
        rays.margins[rows[kept]], share[going] = margins[kept], now[grew]
        radius[owners[going]] = wider[owners[going]]
    return rays


def _shrink(
    cohort: Cohort, rays: Samples, wrong: Flags, found: Radii, target: Floats, tolerance: Floats
) -> Flags:
    """Lower each radius in ``found`` until about ``target`` rays are wrong, and return those rays.

    A ray is taken to stay wrong further out, so only those that turn inside the bracket are read.
    """
    owner, first_count = rays.owner[:: wrong.shape[1]], wrong.sum(axis=1)
    start = np.log(found.radius[owner])
    high, low = start.copy(), np.full(len(owner), -np.inf)
    settled, slope = np.zeros_like(wrong), found.slope[owner]
    first_copy = originals(rays)  # One reading serves for all the copies of a state.
    for _ in range(_MOST_STEPS):
        count, bracket = wrong.sum(axis=1), high - low
        going = (count > target * tolerance) & cohort.running[owner]
        going &= bracket > (start - high) * _NARROWEST
        if not going.any():
            break
        stride = np.minimum(np.log(count.clip(1) / target) / slope, np.log(2))
        share = np.clip(stride / bracket, _LEAST_SHARE, 1 - _LEAST_SHARE)
        stride = np.where(np.isfinite(low), share * bracket, stride)
        trial, unknown = found.radius.copy(), wrong & ~settled & going[:, None]
        trial[owner] = np.exp(high - stride)
        rows, place = np.unique(first_copy[unknown.ravel()], return_inverse=True)
        balls, still = ErrorSets.of_balls(cohort, trial), settled.copy()
        still[unknown] = balls.is_wrong(rays.owner[rows], take(rays.offsets, rows))[place]
        left = still.sum(axis=1)
        seen = np.log((count + 1) / (left + 1 / 2)) / np.where(going, stride, 1)
        slope = np.where(going, np.clip(seen, slope / SLOPE_CHANGE, slope * SLOPE_CHANGE), slope)
        enough = going & (left >= target / tolerance)
        high[enough], wrong[enough] = (high - stride)[enough], still[enough]
        short = going & ~enough
        low[short], settled[short] = (high - stride)[short], still[short]
    fall = np.log(first_count.clip(1) / wrong.sum(axis=1).clip(1))
    measured = fall > np.log(_LEVEL_TOLERANCE)
    found.slope[owner[measured]] = fall[measured] / (start - high)[measured]
    found.radius[owner] = np.exp(high)
    return wrong
