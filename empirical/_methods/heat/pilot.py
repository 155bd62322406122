"""Learn how to sample at each point. Nothing drawn here enters the answer."""

from typing import NamedTuple

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers
from empirical._engine.bridges import crossing_chances
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child
from empirical._methods.heat.ball import radii, to_partner
from empirical._methods.heat.dives import fit_gauges
from empirical._methods.heat.early import hits_early
from empirical._methods.heat.endpoints import SPLITS, Proposal
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.gauge import Gauge
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.levels import Exploration, explore
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.shifts import make_proposal
from empirical._methods.heat.sweep import is_constant
from empirical._methods.heat.tuning import TUNING

_EXPLORE, _SHIFT, _BALL, _SWEEP = range(4)
# A rough ψ rests on the gauge, which can be far off. So ψ, and the chance of ending beyond the
# boundary, are held to these multiples of γ.
_MOST_PSI, _MOST_BEYOND = 16, 4
_LIGHT_TAILS = 128.0


class BallPlan(NamedTuple):
    """How to sample the ball on its own, at the points where restarts would seldom reach it."""

    errors: ErrorSets
    proposal: Proposal


class Plan(NamedTuple):
    policy: GuidedPolicy
    ball: BallPlan | None
    saw_wrong: Flags
    saw_wrong_in_ball: Flags
    is_constant: Flags
    """Whether the margin was the same at every radius tried, so that looking on is pointless."""


def run_pilot(cohort: Cohort, owners: Integers, sigma: Floats, goal: Goal, keys: Keys) -> Plan:
    floor = TUNING.least_volume if goal.with_volume else goal.atol
    found = explore(cohort, owners, sigma, child(keys, _EXPLORE), floor)
    is_early = hits_early(found)
    gauge, is_uneven = fit_gauges(found, is_early)
    gamma, ones = found.wrong_chance, np.ones(len(cohort))
    psi = _rough_psi(found, gauge)
    beyond = np.minimum(psi / 2, _MOST_BEYOND * gamma)
    # Levels and shifts favour wrong ends, and would leave early hits to a few heavy draws.
    # On an uneven margin they favour shallow places, but they stay if nothing wrong was seen.
    is_plain = is_early | (is_uneven & (gamma > 0))
    proposal, wrong_ends = _propose(found, psi, beyond, goal, child(keys, _SHIFT), is_plain)
    restarts, ball, in_ball = np.zeros(len(cohort), bool), None, gamma > 0
    if goal.with_volume:
        if cohort.dim > TUNING.low_dimension:
            restarts = _overlap(found) >= TUNING.least_overlap
        if len(apart := owners[~restarts[owners]]):
            inside = explore(cohort, apart, sigma, child(keys, _BALL, _EXPLORE), floor, True)
            mu = inside.wrong_chance
            ball = BallPlan(
                inside.errors, _propose(inside, mu, mu, goal, child(keys, _BALL, _SHIFT))[0]
            )
            in_ball = restarts | (mu > 0)
    own_steps = np.where(gauge.freedom == 0, TUNING.plateau_steps, 0)
    policy = GuidedPolicy(
        found.errors,
        proposal,
        np.full(len(cohort), goal.steps) if goal.steps else own_steps,
        restarts,
        gauge,
        haste=np.where(is_early, TUNING.haste, 0),
        usual_weight=_usual_weight(wrong_ends, proposal),
        # A restart from an early hit seldom ends wrong, so μ needs the full number at any rtol.
        usual_pairs=np.where(is_early, TUNING.pairs, goal.usual_pairs),
        blind_stake=ones,
        audited_share=TUNING.located_share * ones,
        is_uneven=is_uneven,
    )
    blank = owners[((gauge.freedom == 0) & (gamma == 0))[owners]]
    return Plan(policy, ball, gamma > 0, in_ball, is_constant(cohort, blank, child(keys, _SWEEP)))


def _propose(
    found: Exploration,
    chance: Floats,
    beyond: Floats,
    goal: Goal,
    keys: Keys,
    is_plain: Flags | bool = False,
) -> tuple[Proposal, Samples]:
    """Where the pilot saw nothing wrong, aim only as deep as the goal needs."""
    seen = found.wrong_chance > 0
    unseen = found.reached / (TUNING.population * TUNING.plateau_tries)
    aims = np.where(seen, chance, goal.atol * TUNING.deepest_share), np.where(seen, beyond, unseen)
    chance, beyond = np.where(is_plain, 1, aims)
    return make_proposal(found, chance, beyond, keys)


def _rough_psi(found: Exploration, gauge: Gauge) -> Floats:
    owner, margins, _ = found.strata
    ends = [gauge.distances(owner, each) for each in (found.errors.at_origins[owner], margins)]
    ones = np.ones(len(owner))
    # Heavy tails would let the many far paths outweigh the few that hit.
    guess = crossing_chances(np.stack(ends, axis=1), ones, _LIGHT_TAILS * ones).max(axis=1)
    gamma = found.wrong_chance
    psi = np.where(gauge.freedom > 0, found.mean(guess), 2 * gamma)
    return np.minimum(psi, _MOST_PSI * gamma)


def _usual_weight(ends: Samples, proposal: Proposal) -> Floats:
    """A guess at the value of a family that ends wrong, from such endpoints or the last level."""
    weights, count = proposal.weights(ends, tilted=ends.wrong), len(proposal.tilted_share)
    squares, total = (np.bincount(ends.owner, weights**power, count) for power in (2, 1))
    family = squares / np.where(total > 0, total, 1) / proposal.tilted.discounts
    return np.where(total > 0, family, float(SPLITS) ** -proposal.plain.level_counts)


def _overlap(found: Exploration) -> Floats:
    """For each point, the share of the wrong endpoints whose partner in the ball is wrong."""
    ends, count = found.last[found.last.wrong], len(found.masses)
    stretch = to_partner(ends.offsets.shape[1], radii(ends.offsets))
    wrong = found.errors.is_wrong(ends.owner, ends.offsets, stretch)
    return np.bincount(ends.owner, wrong, count) / np.bincount(ends.owner, None, count).clip(1)
