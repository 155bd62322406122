"""Split ψ/2γ into bending, ψ₁/2γ, and roughness, ψ/ψ₁, where ψ₁ is the endpoint floor.

The floor needs γ at earlier times. A path that is wrong at a time has hit by then, so new
endpoints from the first hits give that whole curve, and its errors largely cancel against ψ's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

import heattheory as ht
from empirical._engine.arrays import Floats
from empirical._engine.bridges import wrong_shares
from empirical._engine.rows import Row
from empirical._methods.heat.hits import jackknife
from empirical._methods.heat.kernel import FirstHits, cell_times
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.tuning import TUNING
from empirical._runs.flat import BARRIER_SHIFT, shifted_share, walk_share

_TIMES = np.arange(1, TUNING.floor_times + 1) / TUNING.floor_times


@dataclass(frozen=True)
class Roughness:
    rtol: float

    def values(self, policy: GuidedPolicy, hits: FirstHits) -> Floats:
        """At each time, the share of new paths from the hit that are wrong."""
        errors = policy.errors
        return wrong_shares(
            lambda rows, ends: errors.is_wrong(hits.owner[rows], ends),
            hits.anchor,
            cell_times(policy.steps[hits.owner, None], _TIMES) - hits.time[:, None],
            TUNING.floor_pairs,
            hits.key,
            errors.cohort.block_rows,
        )

    def estimate(self, steps: int, sums: Floats, weights: Floats, draws: int) -> tuple[Row, float]:
        times, columns = np.unique(cell_times(np.array(steps), _TIMES), return_index=True)

        def factors(gammas: Floats, psi: Floats) -> Floats:
            if not 0 < gammas[-1] < 1:
                return np.full(2, np.nan)
            gammas = gammas.clip(0, 1 - 1e-9)
            floor = ht.endpoint_floor(times, gammas)
            return np.array([floor / (2 * gammas[-1]), psi / _on_walk(floor, times, gammas, steps)])

        each = draws / len(sums)
        values, errors = jackknife(factors, sums[:, columns] / each, weights / each)
        row = {"bending": values[0], "bending_se": errors[0]}
        row |= {"roughness": values[1], "roughness_se": errors[1]}
        return row, float(np.max(errors / values)) / self.rtol


def _on_walk(floor: float, times: Floats, gammas: Floats, steps: int) -> float:
    """The floor for a walk, so that a plane's roughness is 1 there too."""
    if steps <= len(_TIMES):
        return ht.endpoint_floor(times, gammas, walk=True) if steps else floor
    shift = BARRIER_SHIFT / np.sqrt(steps * times)
    shifted = ht.endpoint_floor(times, special.ndtr(special.ndtri(gammas) - shift))
    # The shift is off by a few per cent at tens of steps. A plane with this γ shows by how much.
    level = max(-special.ndtri(gammas[-1]), 0)
    return shifted * walk_share(level, steps) / shifted_share(level, steps)
