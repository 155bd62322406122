"""When a point has enough samples, and what can be said of it then."""

from enum import IntEnum

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.pilot import Plan
from empirical._methods.heat.tally import Quantity, Tally
from empirical._methods.heat.tuning import TUNING
from empirical._runs.flat import saturation_exponent

RULE_OF_THREE = 3.0
"""No wrong sample among N puts their chance below this over N, at 95% confidence."""
_ERRORS_ABOVE, _FEWEST_TRIALS = 3, 3


class Ending(IntEnum):
    OPEN = 0
    """The point needs more samples. If it ends like this, its budget was spent."""
    REACHED = 1
    NEGLIGIBLE = 2
    """ψ, or else μ, was shown to be below ``atol``."""
    OTHER_VOLUME = 3
    CONTRADICTED = 4
    """The audit contradicted the guess, and then also a more cautious one."""
    UNRESOLVED = 5
    """Crossings are likely in intervals that are too short to split."""


def judge(tally: Tally, plan: Plan, goal: Goal) -> tuple[Floats, Integers]:
    """How many times more families each point needs, and its `Ending` as things stand."""
    psi, psi_error = tally.mean(Quantity.PSI), tally.error(Quantity.PSI)
    shortfall = goal.fewest_hits / tally.effective_hits(Quantity.PSI).clip(1)
    unresolved = tally.mean(Quantity.UNRESOLVED)
    negligible = psi_upper(tally) + unresolved <= goal.atol
    if goal.with_volume:
        empty_ball = ~plan.saw_wrong_in_ball & (tally.nonzero[:, Quantity.MU] == 0)
        empty_ball &= _upper(tally, Quantity.MU, Quantity.DEEPEST_IN_BALL) <= goal.atol
        # With nothing wrong in the ball there is no τ, but ψ may still be worth having.
        negligible = empty_ball & ((negligible & ~plan.saw_wrong) | (shortfall <= 1))
        shortfall = np.fmax(
            shortfall, _shortfall_of_tau(tally, goal, plan.policy.errors.cohort.dim)
        )
    else:
        allowed = np.maximum(goal.rtol * psi, goal.atol)
        shortfall = np.fmax(shortfall, (psi_error / np.where(allowed > 0, allowed, np.nan)) ** 2)
        # Without hits, only the bound has to come down.
        to_bound = psi_upper(tally) / (goal.atol or np.nan)
        shortfall = np.where(
            psi > 0, shortfall, np.fmin(shortfall, np.maximum(to_bound, TUNING.growth[0]))
        )
    # Now and then a path grazes any boundary; only a run of them shows one too thin to resolve.
    too_thin = tally.nonzero[:, Quantity.UNRESOLVED] >= TUNING.hits_to_learn
    too_thin &= unresolved > np.maximum(psi_error, goal.rtol * psi) / 2
    endings = {
        Ending.UNRESOLVED: too_thin,
        Ending.OTHER_VOLUME: is_other_volume(tally, goal.volume),
        Ending.CONTRADICTED: ((shortfall <= 1) | negligible) & plan.policy.audit.contradicted,
        Ending.REACHED: shortfall <= 1,
        Ending.NEGLIGIBLE: negligible | (plan.is_constant & (psi == 0)),
    }
    return shortfall, np.select(list(endings.values()), list(endings), Ending.OPEN)


def psi_upper(tally: Tally) -> Floats:
    """A 95% upper bound on ψ.

    It assumes that at least half of the paths that hit end wrong, which is certain if the right
    set is convex.
    """
    return np.fmin(_upper(tally, Quantity.PSI, Quantity.DEEPEST, unseen_factor=2), 1)


def _upper(tally: Tally, quantity: Quantity, deepest: Quantity, unseen_factor: float = 1) -> Floats:
    """A cautious bound on what was seen, plus the rule of three for what was not.

    Every wrong sample passes all the levels, so the families that do so are the rule's trials.
    """
    seen = tally.mean(quantity) + _ERRORS_ABOVE * tally.error(quantity)
    unseen = RULE_OF_THREE * tally.usual_weight(deepest) / tally.count.clip(1)
    enough = tally.effective_hits(deepest) >= _FEWEST_TRIALS
    return np.where(enough, seen + unseen_factor * unseen, np.nan)


def _shortfall_of_tau(tally: Tally, goal: Goal, dim: int) -> Floats:
    apart = np.fmax(tally.relative_error(Quantity.PSI), tally.relative_error(Quantity.MU))
    error = np.fmax(tally.log_error(saturation_exponent(dim), -1)[0], apart / TUNING.slack)
    hits = tally.effective_hits(Quantity.MU)
    return np.fmax(goal.fewest_hits / hits.clip(1), (error / goal.rtol) ** 2)


def is_other_volume(tally: Tally, volume: float | None) -> Flags:
    """Whether μ is clearly not the volume that the radius was searched for, if there is one."""
    if volume is None:
        return np.zeros(len(tally.count), bool)
    mu, spread = tally.mean(Quantity.MU), np.exp(tally.log_half_width(0, 1))
    most = np.fmin(mu * spread, _upper(tally, Quantity.MU, Quantity.DEEPEST_IN_BALL))
    tolerance = min(TUNING.volume_tolerance, 1 + TUNING.volume_gap / volume)
    return (mu / spread > volume * tolerance) | (most < volume / tolerance)
