"""The published protocol: independent walks, looked at only at their steps."""

from dataclasses import replace

import numpy as np
import torch

from empirical._engine.arrays import Flags, Floats, Integers, blocks, column, take
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child, children, normals
from empirical._engine.walks import walk
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.heat.sampling import HeatEstimates
from empirical._methods.heat.stopping import RULE_OF_THREE, Ending, is_other_volume
from empirical._methods.heat.tally import Quantity, Tally

PUBLISHED_WALKS = 10_000
PUBLISHED_STEPS = 400
_BALL, _STEP, _JUMP = range(3)


def estimate_plainly(
    cohort: Cohort, owners: Integers, sigma: Floats, steps: int, volume: float | None, keys: Keys
) -> HeatEstimates:
    """10,000 walks and as many points of the ball, or the most that the budget allows."""
    walks = np.minimum((cohort.budget - cohort.evaluations) // (steps + 1), PUBLISHED_WALKS)
    parent, key = children(keys[owners], walks[owners] * (walks[owners] > 1))
    owner, errors, tally = owners[parent], ErrorSets.unscaled(cohort, sigma), Tally(len(cohort))
    values, rivals = np.zeros((len(owner), len(Quantity))), np.zeros(len(owner))
    for rows in blocks(len(owner), cohort.block_rows):
        values[rows], rivals[rows] = _walk(errors, owner[rows], key[rows], steps)
    hits, values[:, Quantity.DEEPEST_IN_BALL] = values[:, Quantity.PSI], 1
    tally.add(owner, values, np.column_stack([owner, rivals, hits])[hits > 0])
    ending = np.where(walks == PUBLISHED_WALKS, Ending.REACHED, Ending.OPEN)
    ending[is_other_volume(tally, volume)] = Ending.OTHER_VOLUME
    bound = np.minimum(RULE_OF_THREE / walks.clip(1), 1)
    return HeatEstimates(tally, np.full(len(cohort), steps), ending, bound)


def _walk(errors: ErrorSets, owner: Integers, keys: Keys, steps: int) -> tuple[Floats, Floats]:
    values, rivals = np.zeros((len(owner), len(Quantity))), np.zeros(len(owner))
    like = errors.cohort.origins
    in_ball = replace(errors, in_ball=True).is_wrong(owner, normals(child(keys, _BALL), like))

    def is_wrong(rows: Integers, offsets: torch.Tensor) -> Flags:
        margins, rivals[rows] = errors.read(owner[rows], offsets)
        return margins[:, 0] <= 0

    first_hits, ends = walk(is_wrong, child(keys, _STEP), like, np.full(steps, 1 / steps))
    values[:, Quantity.MU] = in_ball
    values[:, Quantity.PSI] = values[:, Quantity.GAMMA] = first_hits <= steps
    # A walk that has hit needs only its endpoint, for γ: one jump.
    early = np.flatnonzero(first_hits < steps)
    jumps = normals(child(keys[early], _JUMP), like)
    ends = take(ends, early).addcmul_(jumps, column(np.sqrt(1 - first_hits[early] / steps), like))
    values[early, Quantity.GAMMA] = errors.is_wrong(owner[early], ends)
    return values, rivals
