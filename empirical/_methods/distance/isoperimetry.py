"""`measure` with ``distances=True``: add the distances to rows that have their heat."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import heattheory as ht
from empirical._engine.arrays import Flags, Floats, Integers
from empirical._engine.cohort import Cohort
from empirical._engine.keys import advance
from empirical._engine.rows import BUDGET_SPENT, NOT_FINITE, Row
from empirical._methods.distance.landmarks import Landmarks
from empirical._methods.distance.median import Median, MedianSampler
from empirical._methods.distance.nearest import (
    DEFAULT_STEPS,
    TIED,
    DistanceJob,
    NearestSearch,
    too_few_evaluations,
)
from empirical._runs.status import OVERESTIMATED, Status

# At the default rtol the median gets a standard error of 1%, or what 7,500 gradients buy.
_MEDIAN_SHARE = 0.2
_GRADIENTS_AT_UNIT_RTOL, _FEWEST_GRADIENTS = 7500 * 0.05**2, 1500
# The median uses differences only if the budget allows so many sets of them.
_FEWEST_DIFFERENCES = 1200
# It uses descents only if, at the point itself, they came within this factor of the best search.
_GOOD_DESCENT = 1.1
# The bound is 0 at γ = ½. Within so many standard errors of that, a ratio to it can be anything.
_CLEAR_ERRORS = 4
_COSTLY_MEDIAN = "without gradients, the median distance needs a max_evaluations of about {:,}"


@dataclass(frozen=True)
class IsoperimetryJob:
    rtol: float
    landmarks: Landmarks

    def __call__(self, cohort: Cohort, owners: Integers, rows: list[Row]) -> None:
        radius, time = (np.array([row.get(k, np.nan) for row in rows]) for k in ("radius", "time"))
        search = NearestSearch(cohort, radius, DEFAULT_STEPS)
        search.run(owners, self.landmarks)
        searched = owners[~cohort.not_finite[owners]]
        heated = owners[np.array(["psi" in row for row in rows])[owners]]
        needed = cohort.evaluations + _FEWEST_DIFFERENCES * cohort.dim
        ample = needed + 2 * DEFAULT_STEPS * cohort.dim  # A larger budget lengthens the descents.
        ample = 1000 * -(-ample // 1000)
        medians, is_unaffordable = self._medians(search, heated, np.sqrt(time), needed)
        for owner, row in enumerate(rows):
            if row["status"] == Status.MISCLASSIFIED and cohort.at_origins.least[owner] <= 0:
                row |= DistanceJob.misclassified
            # The record has every wrong point of the run, those of the heat and the median too.
            if owner in searched and search.nearest.distance[owner] < np.inf:
                row["distance"] = search.nearest.distance[owner]
                _add_reason(row, TIED * search.has_only_a_tie(owner))
            if owner in medians:
                row |= _saturation(row, medians[owner])
                _doubt_impossible_saturation(row)
            elif cohort.budget_spent[owner]:
                _add_ending(row, BUDGET_SPENT)
            elif search.lacks_budget[owner]:
                _add_ending(row, too_few_evaluations(ample[owner]))
            elif owner in heated and is_unaffordable[owner]:
                _add_reason(row, _COSTLY_MEDIAN.format(ample[owner]))
            elif owner in heated:
                cause = f": {NOT_FINITE['reason']}" if cohort.not_finite[owner] else ""
                if not cause and cohort.has_lost_slopes[owner]:
                    cause = ": some gradients were NaN or infinite"
                _add_reason(row, f"the median distance could not be found{cause}")

    def _medians(
        self, search: NearestSearch, owners: Integers, sigma: Floats, needed: Integers
    ) -> tuple[dict[int, Median], Flags]:
        """Also returns the points of smooth models at which differences would cost too much."""
        cohort, found = search.cohort, dict[int, Median]()
        allowance = max(_GRADIENTS_AT_UNIT_RTOL / self.rtol**2, _FEWEST_GRADIENTS)
        is_rough = search.descended > _GOOD_DESCENT * search.nearest.distance
        by_gradients = search.trusts_gradients & ~is_rough
        by_differences = ~search.trusts_gradients & ~is_rough & (search.widths > 0)
        is_costly = by_differences & (needed > cohort.budget)
        is_unaffordable = search.lacks_budget | (is_costly & ~search.has_steps)
        by_differences &= ~is_costly
        by_rays = ~(by_gradients | by_differences | is_unaffordable)
        keys = advance(search.keys, np.arange(len(cohort)))
        for chosen, sampler in (
            (by_gradients, MedianSampler(cohort, sigma, keys)),
            (by_differences, MedianSampler(cohort, sigma, keys, widths=search.widths)),
            (by_rays, MedianSampler(cohort, sigma, keys, descends=False)),
        ):
            if len(group := owners[(chosen & cohort.running)[owners]]):
                found |= sampler.medians(group, _MEDIAN_SHARE * self.rtol, allowance)
        # The noisy points may be the first to show that the gradients mislead.
        was_misled = by_gradients & ~search.trusts_gradients
        return {k: median for k, median in found.items() if not was_misled[k]}, is_unaffordable


def _add_ending(row: Row, ending: Row) -> None:
    """A row that has already ended badly keeps its own status."""
    if row["status"] in (Status.OK, Status.NO_BOUNDARY):
        row["status"] = ending["status"]
        _add_reason(row, ending["reason"])


def _add_reason(row: Row, reason: str) -> None:
    row["reason"] = "; ".join(filter(None, (row["reason"], reason)))


def _doubt_impossible_saturation(row: Row) -> None:
    if row.get("isoperimetric_saturation", 0) > 1 + 4 * row.get("isoperimetric_saturation_se", 0):
        _add_reason(row, OVERESTIMATED)


def _saturation(row: Row, median: Median) -> Row:
    columns = {"median_distance": median.value, "median_distance_se": median.error}
    if not (
        0 < row.get("gamma", 0) < 0.5 - _CLEAR_ERRORS * row.get("gamma_se", 0) and median.value > 0
    ):
        return columns
    saturation = ht.isoperimetric_saturation(
        median_distance=median.value, gaussian_measure=row["gamma"], time=row["time"]
    )
    level = stats.norm.isf(row["gamma"])
    of_bound = row["gamma_se"] / stats.norm.pdf(level) / level
    error = saturation * np.hypot(median.error / median.value, of_bound)
    return columns | {"isoperimetric_saturation": saturation, "isoperimetric_saturation_se": error}
