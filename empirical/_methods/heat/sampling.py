"""Draw families in waves at given times, until each point's error is small enough."""

from dataclasses import dataclass

import numpy as np

from empirical._engine.arrays import Floats, Integers, blocks, runs
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child
from empirical._methods.heat.endpoints import Proposal, sample_wrong
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.kernel import sample_paths
from empirical._methods.heat.pilot import Plan, run_pilot
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.stopping import Ending, judge, psi_upper
from empirical._methods.heat.tally import Quantity, Tally
from empirical._methods.heat.tuning import TUNING

_PILOT, _PATHS, _BALL = range(3)
# A wave's values are held until it ends, so it cannot be too large.
_SMALLEST_WAVE, _LARGEST_WAVE = 16, 2**15


@dataclass(frozen=True)
class HeatEstimates:
    """Every array has a row for each point of the cohort."""

    tally: Tally
    steps: Integers
    ending: Integers
    psi_upper: Floats
    policy: GuidedPolicy | None = None


def estimate_heat(
    cohort: Cohort, owners: Integers, sigma: Floats, goal: Goal, keys: Keys
) -> HeatEstimates:
    plan = run_pilot(cohort, owners, sigma, goal, child(keys, _PILOT))
    policy, count = plan.policy, len(cohort)
    levels = policy.proposal.plain.level_counts
    if plan.ball:
        levels = np.maximum(levels, plan.ball.proposal.plain.level_counts)
    fewest = TUNING.first_draws + TUNING.draws_a_level * levels
    most_growth = np.where(
        policy.proposal.tilted.level_counts, TUNING.rare_growth, TUNING.growth[1]
    )
    tally, wanted, drawn = Tally(count), fewest.copy(), np.zeros(count, np.int64)
    ending, is_open = np.full(count, Ending.OPEN), np.isin(np.arange(count), owners)
    price, replanned = TUNING.first_price + 2 * levels, np.zeros(count, bool)
    spent_before = cohort.evaluations.copy()
    while True:
        affordable = (cohort.budget - cohort.evaluations) / (TUNING.price_margin * price)
        is_open &= (ending == Ending.OPEN) & cohort.running & (affordable >= _SMALLEST_WAVE)
        if not is_open.any():
            ending[(ending == Ending.OPEN) & policy.audit.contradicted] = Ending.CONTRADICTED
            return HeatEstimates(tally, policy.steps, ending, psi_upper(tally), policy)
        sizes = np.minimum(np.minimum(wanted - tally.count, affordable), _LARGEST_WAVE)
        sizes = sizes.astype(np.int64) * is_open
        owner, place = runs(sizes)
        _draw_wave(plan, tally, owner, child(keys[owner], _PATHS, drawn[owner] + place))
        drawn += sizes
        price = np.maximum((cohort.evaluations - spent_before) / tally.count.clip(1), 1)

        again = is_open & cohort.running & policy.audit.contradicted & ~replanned
        policy.distrust(again)
        tally.forget(again)
        # A more cautious policy can cost several times more, so its price is learnt afresh.
        spent_before[again] = cohort.evaluations[again]
        replanned[again], wanted[again] = True, fewest[again]

        judged = is_open & cohort.running & (tally.count >= wanted)
        shortfall, verdict = judge(tally, plan, goal)
        growth = np.where(judged, np.clip(shortfall, TUNING.growth[0], most_growth), 1)
        ending[judged], wanted[judged] = verdict[judged], (tally.count * growth)[judged]
        _learn(plan, tally, growth)


def _draw_wave(plan: Plan, tally: Tally, owner: Integers, keys: Keys) -> None:
    policy, cohort = plan.policy, plan.policy.errors.cohort
    values, credits = np.zeros((len(owner), len(Quantity))), []
    for rows in draw_blocks(cohort, policy.proposal, np.arange(len(owner))):
        outcomes, shares = sample_paths(policy, owner[rows], keys[rows])
        values[rows, : len(outcomes)] = np.column_stack(outcomes)
        credits.append(shares)
    tilted = policy.proposal.is_tilted(owner, keys)
    values[:, Quantity.TILTED_PSI] = values[:, Quantity.PSI] * tilted
    # With restarts the paths are also the ball's sample, so they bound a μ that none of them saw.
    # The bound can be too low for a thin shell, so it only ever rules a radius or an estimate out.
    values[:, Quantity.DEEPEST_IN_BALL] = values[:, Quantity.DEEPEST] * policy.restarts[owner]
    if plan.ball:
        keys = child(keys, _BALL)
        for rows in draw_blocks(
            cohort, plan.ball.proposal, np.flatnonzero(~policy.restarts[owner])
        ):
            found = sample_wrong(*plan.ball, owner[rows], keys[rows])
            values[rows, Quantity.MU], values[rows, Quantity.DEEPEST_IN_BALL] = found
        tilted = plan.ball.proposal.is_tilted(owner, keys)
        values[:, Quantity.TILTED_MU] = values[:, Quantity.MU] * tilted
    # A wave that was cut short has lost its costly paths, so none of it counts.
    whole, shares = cohort.running[owner], np.concatenate(credits)
    tally.add(owner[whole], values[whole], shares[cohort.running[shares[:, 0].astype(int)]])


def draw_blocks(cohort: Cohort, proposal: Proposal, rows: Integers) -> list[Integers]:
    """A draw gains about one endpoint at each level."""
    size = max(cohort.block_rows // (1 + proposal.plain.levels.shape[1]), 1)
    return [rows[block] for block in blocks(len(rows), size)]


def _learn(plan: Plan, tally: Tally, growth: Floats) -> None:
    """Adjust the plan for the next wave, which earlier waves cannot bias."""
    policy, hits = plan.policy, tally.effective_hits(Quantity.ENDS_WRONG)
    # The search's own weights depend on the usual weight, and would drive it up and up.
    usual = tally.usual_weight(Quantity.ENDS_WRONG)
    policy.usual_weight = np.where(hits >= TUNING.hits_to_learn, usual, policy.usual_weight)
    # While nothing has been wrong, a search without a guess would cost more than it could find.
    rare = np.minimum(TUNING.first_draws / tally.count.clip(1), 1)
    policy.blind_stake = np.where(plan.saw_wrong | (tally.sums[:, Quantity.PSI] > 0), 1, rare)
    policy.audited_share = TUNING.located_share * rare

    sums = tally.sums.T
    favour_shifts(policy.proposal, sums[Quantity.TILTED_PSI], sums[Quantity.PSI], growth)
    if plan.ball:
        favour_shifts(plan.ball.proposal, sums[Quantity.TILTED_MU], sums[Quantity.MU], growth)


def favour_shifts(proposal: Proposal, tilted: Floats, whole: Floats, growth: Floats) -> None:
    """Where tilted draws give most of an estimate, plain ones grow as the root of the sample."""
    proven = (tilted > TUNING.proven_share * np.abs(whole)) & (growth > 1)
    proven &= np.logical_not(proposal.is_share_fixed)
    raised = 1 - (1 - proposal.tilted_share) / np.sqrt(growth)
    proposal.tilted_share[proven] = np.minimum(raised, TUNING.most_tilted)[proven]
