"""Put one point's estimates into columns, and say how far they can be trusted."""

import numpy as np

import heattheory as ht
from empirical._engine.rows import BUDGET_SPENT, OK, Row
from empirical._methods.heat.sampling import HeatEstimates
from empirical._methods.heat.stopping import Ending
from empirical._methods.heat.tally import Quantity
from empirical._methods.heat.tuning import TUNING
from empirical._runs.flat import flat_slope, saturation_exponent, sphere_curvature, step_factor
from empirical._runs.status import UNEVEN, UNTRUSTED, Status
from heattheory._numerics.sampling import clopper_pearson

_UNRESOLVED = Status.FAILED.because(
    "the margin nears 0 on moves too short to follow; pass steps for a finite grid"
)
_CONTRADICTED = Status.UNRELIABLE.because(
    "paths hit where the scores gave no sign of a boundary, so the values may be too low "
    "and their errors too small; method='plain' does not rely on the scores"
)


def heat_row(found: HeatEstimates, owner: int, on_own_grid: bool) -> Row:
    """The status, ψ and γ."""
    tally, ending, steps = found.tally, found.ending[owner], found.steps[owner]
    if tally.count[owner] == 0:
        return dict(BUDGET_SPENT)
    row = OK | {"steps": steps or np.nan}
    if ending == Ending.UNRESOLVED:
        return row | _UNRESOLVED
    psi, gamma = (tally.mean(each)[owner] for each in (Quantity.PSI, Quantity.GAMMA))
    hits, upper = tally.effective_hits(Quantity.PSI)[owner], found.psi_upper[owner]
    if psi <= 0 and ending == Ending.CONTRADICTED:
        return row | _CONTRADICTED
    if psi <= 0 or (ending == Ending.NEGLIGIBLE and hits < TUNING.hits_to_learn):
        status = Status.BUDGET_SPENT if ending == Ending.OPEN else Status.NO_BOUNDARY
        seen = "no path hit" if psi <= 0 else "too few paths hit for an estimate"
        reason = f"{seen}, and ψ < {upper:.2g} at 95% confidence"
        reason += f" on a walk of {steps} steps" * bool(steps)
        return row | status.because(reason) | {"psi_upper": upper}
    spread = np.exp(tally.log_half_width(1, 0)[owner])
    row.update(psi=min(psi, 1), psi_se=tally.error(Quantity.PSI)[owner])
    row.update(psi_low=min(psi / spread, 1), psi_high=min(psi * spread, 1))
    if psi > 1 / 2:
        _allow_for_unseen_misses(row, int(tally.count[owner]))
    row["rival"] = tally.rivals[owner].most_common(1)[0][0]
    if gamma > 0:
        row.update(gamma=min(gamma, 1), gamma_se=tally.error(Quantity.GAMMA)[owner])
    if ending == Ending.CONTRADICTED:
        row |= _CONTRADICTED
    elif ending == Ending.NEGLIGIBLE:
        reason = f"ψ < {upper:.2g} at 95% confidence, so its estimate is left rough"
        row.update(Status.NO_BOUNDARY.because(reason), psi_upper=upper)
    elif ending == Ending.OPEN:
        row |= BUDGET_SPENT
        _warn_of_few_hits(row, found, owner, Quantity.PSI)
    elif steps and on_own_grid:
        row["reason"] = f"the scores are piecewise constant or jump, so ψ is for {steps} steps"
    elif found.policy and found.policy.is_uneven[owner]:
        row["reason"] = UNEVEN
    return row


def saturation_row(
    found: HeatEstimates, owner: int, dim: int, on_own_grid: bool, volume: float | None
) -> Row:
    """`heat_row`, with μ, τ and the curvature."""
    row, tally, ending = heat_row(found, owner, on_own_grid), found.tally, found.ending[owner]
    mu = min(tally.mean(Quantity.MU)[owner], 1)
    if ending == Ending.OTHER_VOLUME:
        reason = (
            f"no radius was found at which {volume:g} of the ball is wrong, and the last one tried "
            f"has μ = {mu:.2g}; pass another volume, or a radius"
        )
        return Status.NO_BOUNDARY.because(reason)
    if "psi" not in row or (ending == Ending.CONTRADICTED and not mu > 0):
        return row
    if not mu > 0:
        status = Status.BUDGET_SPENT if ending == Ending.OPEN else Status.NO_BOUNDARY
        reason = "no wrong point was found in the ball; raise the radius"
        return row | status.because(reason)
    if ending == Ending.OPEN:
        _warn_of_few_hits(row, found, owner, Quantity.MU)
    exponent = saturation_exponent(dim)
    ratio, tau = row["psi"] / mu, row["psi"] ** exponent / mu
    spread = np.exp(tally.log_half_width(exponent, -1)[owner])
    flat = float(ht.flat_saturation(dim=dim, volume=mu))
    row.update(mu=mu, mu_se=tally.error(Quantity.MU)[owner])
    row.update(ratio=ratio, ratio_se=ratio * tally.log_error(1, -1)[0][owner])
    row.update(tau=tau, tau_se=tau * tally.log_error(exponent, -1)[0][owner], tau_flat=flat)
    row.update(tau_low=tau / spread, tau_high=tau * spread)
    over_flat = tau / (flat * step_factor(dim, mu, row["steps"]))
    spread = np.exp(tally.log_half_width(exponent, -1 - float(flat_slope(dim, mu)))[owner])
    middle, low, high = (sphere_curvature(dim, mu, over_flat * spread**k) for k in (0, -1, 1))
    if low > middle or high < middle:  # In few dimensions τ falls as the curvature grows.
        low, high = high, low
    if 1 / spread <= over_flat <= spread:  # τ may turn between the ends, and the plane fits too.
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    return row | {"curvature": middle, "curvature_low": low, "curvature_high": high}


def _allow_for_unseen_misses(row: Row, families: int) -> None:
    """Near ψ = 1 it is the paths that do not hit which are few, and there may be none at all."""
    binomial_low = clopper_pearson(row["psi"] * families, families, 0.95)[0]
    row.update(psi_se=max(row["psi_se"], 1 / families), psi_low=min(row["psi_low"], binomial_low))


def _warn_of_few_hits(row: Row, found: HeatEstimates, owner: int, quantity: Quantity) -> None:
    hits, count = found.tally.effective_hits(quantity)[owner], found.tally.nonzero[owner, quantity]
    if hits < TUNING.fewest_hits:
        cause = "a few heavy weights dominate" if count >= 2 * TUNING.fewest_hits else "few hits"
        row["reason"] = (
            f"max_evaluations was reached with {hits:.0f} effective hits ({cause}), so "
            f"{UNTRUSTED}; raise it"
        )
