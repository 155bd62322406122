"""From a cohort of points to their rows of results."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from empirical._engine.arrays import Floats, Integers
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child
from empirical._engine.precision import refuse_coarse_floats
from empirical._engine.rows import Row
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.hits import HitStatistic, estimate_at_hits
from empirical._methods.heat.normals import MeanNormal, gradients_suffice
from empirical._methods.heat.plain import PUBLISHED_STEPS, estimate_plainly
from empirical._methods.heat.radius import SLOPE_CHANGE, Radii, find_radii
from empirical._methods.heat.results import heat_row, saturation_row
from empirical._methods.heat.roughness import Roughness
from empirical._methods.heat.sampling import HeatEstimates, estimate_heat
from empirical._methods.heat.stopping import Ending
from empirical._methods.heat.tally import Quantity
from empirical._methods.heat.tuning import TUNING
from empirical._runs.status import Status

Method = Literal["adaptive", "plain"]

_RADIUS, _SATURATION, _HITTING, _NEXT_SEARCH = range(4)
# Apart from the tags that `estimate_heat` gives to the same keys.
_NORMALS, _ROUGHNESS, _SLOPES = range(2**32, 2**32 + 3)
_ALREADY_HIT = {"psi": 1.0, "psi_se": 0.0, "psi_low": 1.0, "psi_high": 1.0}
# As shares of the wanted volume: the μ that stands for a ball with nothing wrong in it, and the μ
# below which such a ball needs no more samples.
_UNSEEN_SHARE, _NEGLIGIBLE_SHARE = 1 / 128, 1 / 4


@dataclass(frozen=True)
class SaturationJob:
    """The settings of `measure`, and its work."""

    misclassified: ClassVar[Row] = _ALREADY_HIT

    volume: float | None
    rtol: float
    steps: int | None
    method: Method
    normals: bool = False
    roughness: bool = False

    def __call__(self, cohort: Cohort, owners: Integers, radius: Floats) -> dict[int, Row]:
        if self.volume is None:
            return self._rows_at(cohort, owners, radius, child(cohort.keys, _SATURATION))[0]
        reason = f"at no radius is {self.volume:g} of the ball wrong; try a smaller volume"
        rows = {owner: Status.NO_BOUNDARY.because(reason) for owner in owners.tolist()}
        floor, keys = np.zeros(len(cohort)), cohort.keys
        for _ in range(TUNING.radius_searches):
            start = find_radii(cohort, owners, self.volume, floor, child(keys, _RADIUS))
            found, too_small = self._rows_near(cohort, owners, start, self.volume, keys)
            rows |= found
            # The search may have stopped at a peak of μ that is too low, with more beyond it.
            owners, floor = np.flatnonzero(too_small > 0), np.maximum(floor, 2 * too_small)
            if not len(owners):
                break
            keys = child(keys, _NEXT_SEARCH)
        return rows

    def _rows_near(
        self, cohort: Cohort, owners: Integers, start: Radii, volume: float, keys: Keys
    ) -> tuple[dict[int, Row], Floats]:
        """The rows at radii that are corrected until they have the volume.

        The second result is, for each point whose last try had too low a μ, the largest radius
        tried since μ was last too high. It is 0 for the others.
        """
        (radius, slope), too_small = start, np.zeros(len(cohort))
        rows: dict[int, Row] = {}
        owners, earlier = owners[((radius > 0) & cohort.running)[owners]], None
        inward, has_turned = radius / 2, np.zeros(len(cohort), bool)
        for attempt in range(TUNING.radius_attempts):
            found, estimates = self._rows_at(
                cohort, owners, radius, child(keys, _SATURATION, attempt)
            )
            rows |= found
            tried = np.fmax(too_small, radius)
            too_small[owners] = 0  # Only a point whose latest try was too low keeps a value.
            if estimates is None:
                break
            owners = owners[estimates.ending[owners] == Ending.OTHER_VOLUME]
            # The descent misses rays that turn right again further out. Fresh samples show that,
            # and a secant corrects it.
            mu = np.fmax(estimates.tally.mean(Quantity.MU), volume * _UNSEEN_SHARE)
            too_small[owners] = np.where(mu < volume, tried, 0)[owners]
            now = np.log(radius), np.log(mu / volume)
            turns = np.zeros(len(cohort), bool)
            if earlier is not None:
                run = np.where(now[0] != earlier[0], now[0] - earlier[0], np.nan)
                secant = (now[1] - earlier[1]) / run
                # If a larger ball had no larger share wrong, the volume is past its peak. That
                # peak may lie inside the first radius, so look there once.
                is_past = (secant <= 0) & (now[1] < 0) & (earlier[1] < 0)
                is_low_inside = (radius == inward) & (now[1] < 0)
                owners = owners[~(has_turned & (is_past | is_low_inside))[owners]]
                turns = is_past & ~has_turned
                has_turned |= turns
                slope = np.fmax(secant, slope / SLOPE_CHANGE)
            onward = radius * np.exp(np.clip(-now[1] / slope, -1, 1))
            radius, earlier = np.where(turns, inward, onward), now
        return rows, too_small

    def _rows_at(
        self, cohort: Cohort, owners: Integers, radius: Floats, keys: Keys
    ) -> tuple[dict[int, Row], HeatEstimates | None]:
        sigma = np.nan_to_num(radius, nan=1) / np.sqrt(cohort.dim)
        rows, owners = refuse_coarse_floats(cohort, owners, sigma)
        if not len(owners):
            return rows, None
        if self.method == "plain":
            steps = self.steps or PUBLISHED_STEPS
            found = estimate_plainly(cohort, owners, sigma, steps, self.volume, keys)
        else:
            goal = Goal(self.rtol, TUNING.unseen_volume, True, self.steps, self.volume)
            if self.volume:
                goal = replace(goal, atol=min(goal.atol, self.volume * _NEGLIGIBLE_SHARE))
            found = estimate_heat(cohort, owners, sigma, goal, keys)
        on_own_grid = self.method != "plain" and not self.steps
        for owner in owners.tolist():
            row = saturation_row(found, owner, cohort.dim, on_own_grid, self.volume)
            rows[owner] = row | {"radius": radius[owner], "time": radius[owner] ** 2 / cohort.dim}
        for tag, statistic in self._statistics(found, owners, keys).items():
            # They need enough hits, but no wrong point in the ball.
            is_done = np.isin(found.ending, (Ending.REACHED, Ending.NEGLIGIBLE))
            is_done &= found.tally.effective_hits(Quantity.PSI) >= TUNING.hits_to_learn
            more = estimate_at_hits(statistic, found, owners[is_done[owners]], child(keys, tag))
            rows |= {owner: rows[owner] | row for owner, row in more.items()}
        return rows, found

    def _statistics(
        self, found: HeatEstimates, owners: Integers, keys: Keys
    ) -> dict[int, HitStatistic]:
        """Those that are wanted, by their tags."""
        wanted: dict[int, HitStatistic] = {}
        if self.normals and found.policy:
            suffice = gradients_suffice(found, owners, child(keys, _SLOPES))
            wanted[_NORMALS] = MeanNormal(self.rtol, suffice)
        if self.roughness:
            wanted[_ROUGHNESS] = Roughness(self.rtol)
        return wanted


@dataclass(frozen=True)
class HittingJob:
    """The settings of `hitting_probability`, and its work."""

    misclassified: ClassVar[Row] = _ALREADY_HIT

    goal: Goal
    tag: int = 0
    """Jobs with different tags draw independent paths."""

    def __call__(self, cohort: Cohort, owners: Integers, time: Floats) -> dict[int, Row]:
        rows, owners = refuse_coarse_floats(cohort, owners, np.sqrt(time))
        if len(owners):
            # Keyed by the time itself, so that a value does not depend on which others are wanted.
            keys = child(cohort.keys, _HITTING, self.tag, time.view(np.uint64))
            found = estimate_heat(cohort, owners, np.sqrt(time), self.goal, keys)
            rows |= {
                owner: heat_row(found, owner, not self.goal.steps) for owner in owners.tolist()
            }
        return rows
