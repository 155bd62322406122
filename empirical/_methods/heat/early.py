"""Points at which paths turn wrong early about as readily as late.

Once the noise swamps the data point, a network responds to the noise's direction more than to its
size. Its margin then moves fastest early in a path, and a path's end says little of what came
before. The guess allows for that with a *haste* h: the margin gathers variance at the rate
(1 + h)/(1 + hs) at time s. At all other points h is 0.
"""

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers
from empirical._methods.heat.levels import Exploration
from empirical._methods.heat.tuning import TUNING


def hits_early(found: Exploration) -> Flags:
    """For each point, whether its margin has hardly more clearance early than at the end."""
    ends, count = found.first, len(found.masses)
    some = ends[np.arange(0, len(ends), 2)]
    margins = found.errors.read(some.owner, some.offsets, np.sqrt(TUNING.early_time))[0]
    early = clearance(some.owner, margins.min(axis=1), count)
    late = clearance(ends.owner, ends.least, count)
    return early < np.minimum(TUNING.early_ratio * late, TUNING.safe_clearance)


def clearance(owner: Integers, margins: Floats, count: int) -> Floats:
    """For each of so many points, the mean of its margins over their standard deviation."""
    sizes = np.bincount(owner, minlength=count).clip(1)
    mean = np.bincount(owner, margins, count) / sizes
    spread = np.sqrt(np.bincount(owner, (margins - mean[owner]) ** 2, count) / sizes)
    return np.divide(mean, spread, out=np.full(count, np.inf), where=spread > 0)


def spans(haste: Floats, start: Floats, duration: Floats) -> Floats:
    """The variance that the margin gathers over each interval."""
    found, rows = duration.copy(), np.flatnonzero(haste)
    haste, start, duration = haste[rows], start[rows], duration[rows]
    found[rows] = (1 + 1 / haste) * np.log1p(duration / (1 / haste + start))
    return found


def time_fractions(haste: Floats, start: Floats, duration: Floats, share: Floats) -> Floats:
    """The fraction of each interval's duration in which it gathers this share of its span."""
    found, rows = share.copy(), np.flatnonzero(haste)
    length = duration[rows] / (1 / haste[rows] + start[rows])
    found[rows] = np.expm1(share[rows] * np.log1p(length)) / length
    return found
