"""Look at balls of every size, to find the scale at which a point's boundary lies."""

import numpy as np
import torch

from empirical._engine.arrays import Flags, Floats, Integers, blocks, lengths
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child, children, normals
from empirical._methods.heat.early import clearance
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.heat.tuning import TUNING

_DOWN, _UP, _WIDE, _DIP = range(4)
# A sweep starts at the first of these times the point's length, and ends at the second.
_FIRST, _FARTHEST = 2.0**-4, 2.0**14
_LONG_STRIDE = 8


def sweep(
    cohort: Cohort, owners: Integers, volume: float, floor: Floats, keys: Keys
) -> tuple[Floats, Floats]:
    """The smallest radius found to be too large, and the one at which a margin came nearest to 0.

    Each is NaN if there is none. The sweep goes up from ``floor`` if it would start below that.
    """
    smallest, start, largest = _range(cohort)
    too_large, nearest_miss = np.full((2, len(cohort)), np.nan)
    at_origin, going = cohort.at_origins.least, owners
    # The data's own length says nothing of the boundary, so go down until the margin is calm.
    while len(going):
        least = _margins(cohort, going, start, child(keys, _DOWN), TUNING.calm_rays)
        stirred = (np.abs(least / at_origin[going, None] - 1) > 1 / 2).any(axis=1)
        going = going[stirred & (start[going] > smallest[going]) & cohort.running[going]]
        start[going] /= _LONG_STRIDE

    # The second pass is for error sets that never fill more than a few per cent of a ball.
    wide = int(np.clip(TUNING.wrong_rays / volume, TUNING.population, TUNING.most_sweep_rays))
    lowest = at_origin / 2
    least_clearance = np.full(len(cohort), TUNING.dip_clearance)
    # The radius with that clearance becomes a dip only once a larger radius has more.
    tightest_radius, dip = np.full((2, len(cohort)), np.nan)
    for tag, rays, first in ((_UP, TUNING.sweep_rays, 2 * start), (_WIDE, wide, smallest)):
        going, radius, step = owners[np.isnan(too_large[owners])], np.maximum(first, floor), 0
        while len(going := going[(radius[going] < largest[going]) & cohort.running[going]]):
            least = _margins(cohort, going, radius, child(keys, tag, step), rays)
            enough = (least <= 0).mean(axis=1) >= volume / 2
            too_large[going[enough]] = radius[going[enough]]
            nearer = going[least.min(axis=1) < lowest[going]]
            lowest[going] = np.minimum(lowest[going], least.min(axis=1))
            nearest_miss[nearer] = radius[nearer]
            seen = clearance(np.repeat(going, rays), least.ravel(), len(cohort))
            going, step = going[~enough], step + 1
            is_lower = seen[going] < least_clearance[going]
            fell, rose = going[is_lower], going[~is_lower]
            tightest_radius[fell], least_clearance[fell] = radius[fell], seen[fell]
            dip[rose] = tightest_radius[rose]
            radius[going] *= 2

    # Where the clearance fell and rose again, the few rays may have passed over a smaller radius.
    for step, factor in enumerate((1 / 2, 1, 2)):
        going = np.flatnonzero((too_large > 2 * dip) & cohort.running)
        least = _margins(cohort, going, factor * dip, child(keys, _DIP, step), 2 * wide)
        # The test is stricter than above, because a peak below the volume would lose a good radius.
        enough = going[(least <= 0).sum(axis=1) >= max(2 * wide * volume, TUNING.wrong_rays)]
        too_large[enough] = factor * dip[enough]
    return too_large, nearest_miss


def is_constant(cohort: Cohort, owners: Integers, keys: Keys) -> Flags:
    """For each point, whether it is among the owners and its margin is the same at every radius."""
    radius, _, largest = _range(cohort)
    constant = np.isin(np.arange(len(cohort)), owners)
    while len(going := np.flatnonzero(constant & (radius < largest))):
        least = _margins(cohort, going, radius, keys, TUNING.sweep_rays)
        constant[going] = (least == cohort.at_origins.least[going, None]).all(axis=1)
        radius *= 2
    return constant


def _range(cohort: Cohort) -> tuple[Floats, Floats, Floats]:
    """For each point the smallest radius, the one to start from, and the largest."""
    length, unit = lengths(cohort.sizes), np.sqrt(cohort.dim)
    length = np.where(length > 0, length, unit)
    smallest = length * torch.finfo(cohort.origins.dtype).eps
    return smallest, length * _FIRST, np.maximum(length, unit) * _FARTHEST


def _margins(cohort: Cohort, owners: Integers, radius: Floats, keys: Keys, rays: int) -> Floats:
    """The least margins at uniform points of the balls, a row for each of the owners."""
    parent, key = children(keys[owners], rays)
    balls, least = ErrorSets.of_balls(cohort, radius), np.empty(len(key))
    for rows in blocks(len(key), cohort.block_rows):
        least[rows] = balls.read(owners[parent[rows]], normals(key[rows], cohort.origins))[0][:, 0]
    return least.reshape(len(owners), rays)
