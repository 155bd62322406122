"""The median distance from Gaussian points to the error set.

The median solves P(distance ≤ c) = ½. Each point's distance is guessed ever better: from its
margin, then from longer and longer searches. A point goes on to the next level with a chance that
is large only where the guess leaves doubt about its side of the median, and what that level
changes counts 1/chance. So the estimate of P is that of the longest search, whatever the guesses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from empirical._engine.arrays import Columns, Floats, Integers, blocks, column, runs, take
from empirical._engine.cohort import Cohort, margin_scales
from empirical._engine.keys import Keys, child, children, normals, uniforms
from empirical._methods.distance.corners import has_target, reach_corners
from empirical._methods.distance.descent import Descent
from empirical._methods.distance.rays import RaySearch
from empirical._methods.distance.search import FINE, Search

_PILOT, _SAMPLE, _SEARCH, _THRESHOLD = range(4)
# The further steps of each level's search.
_LEVEL_STEPS = (3, 8, 32)
_PILOT_POINTS, _PILOT_DRAWS, _FEWEST_DRAWS = 16, 256, 400
# The step at c is smoothed into a ramp of this half-width, in deviations of the distance. That
# lowers the variance, and moves the root by under 0.003 deviations at a skewness of 0.5.
_RAMP = 0.3
_LEAST_DOUBT = 0.04
# No point may move the estimate of P by more than this.
_LARGEST_JUMP = 0.08
# The rival that seems nearest may be farther than the next, so a descent looks at so many.
_RIVALS = 2


class Median(NamedTuple):
    value: float
    error: float


@dataclass
class _Plans(Columns):
    """From the pilot, whose points do not enter the answer."""

    lines: Floats
    """For each level, the slope and intercept that turn its reading into a guess."""
    misses: Floats
    """For each level but the last, the typical error of that guess."""
    costs: Floats
    """For each search, its evaluations a point."""
    centre: Floats
    spread: Floats
    scales: Floats
    """For each class, the deviation of its margin. A margin over that is about a distance in σ."""

    def guess(self, level: int, reading: Floats) -> Floats:
        slope, intercept = self.lines[:, level].T
        return (
            np.where(np.isfinite(reading), slope * np.nan_to_num(reading, posinf=0), np.inf)
            + intercept
        )

    def chance(self, level: int, guess: Floats) -> Floats:
        """Neyman's allocation: what the search could change, over the root of its cost."""
        ramp, miss = _RAMP * self.spread, self.misses[:, level]
        blur = np.hypot(miss, 0.2 * self.spread)
        nearness = np.exp(-((np.maximum(np.abs(guess - self.centre) - ramp, 0) / blur) ** 2) / 3)
        doubt = np.maximum(nearness * np.minimum(1.3 * miss / ramp, 1), _LEAST_DOUBT)
        return doubt / np.sqrt(self.costs[:, level])


@dataclass(frozen=True)
class MedianSampler:
    """Its arrays have a row for each point of the cohort."""

    cohort: Cohort
    sigma: Floats
    keys: Keys
    descends: bool = True
    widths: Floats | None = None
    """Those of a `Descent`."""

    def medians(self, owners: Integers, rtol: float, allowance: float) -> dict[int, Median]:
        """Stop at ``rtol``, or before passing ``allowance`` gradients. Failures are left out."""
        cohort, found = self.cohort, dict[int, Median]()
        limit = cohort.gradients + allowance
        owners, plans = self._pilot(owners)
        after_pilot = cohort.gradients.copy()
        samples: list[list[Floats]] = [[] for _ in owners]
        drawn, more = np.zeros(len(owners), np.int64), np.full(len(owners), _FEWEST_DRAWS)
        while more.any():
            parent, place = runs(more)
            keys = child(self.keys[owners[parent]], _SAMPLE, drawn[parent] + place)
            drawn, more = drawn + more, np.zeros_like(more)
            least_chance = 1 / (_LARGEST_JUMP * drawn[parent])
            fresh = np.concatenate([
                self._sample(owners[parent[b]], keys[b], plans[parent[b]], least_chance[b])
                for b in blocks(len(keys), cohort.block_rows)
            ])  # fmt: skip
            # A point that was stopped keeps the median of its earlier rounds.
            for k in np.unique(parent[cohort.running[owners[parent]]]):
                samples[k].append(fresh[parent == k])
                owner, (guesses, weights) = owners[k], np.concatenate(samples[k]).swapaxes(0, 1)
                if (median := _solve(guesses, weights, plans.spread[k])) is None:
                    found.pop(owner, None)
                    continue
                found[owner], plans.centre[k] = median, median.value
                shortfall = (median.error / max(median.value, 1e-9 * plans.spread[k]) / rtol) ** 2
                spent = cohort.gradients[owner]
                # The cost of a round is random, so each leaves part of the allowance unspent.
                affordable = 0.6 * (limit[owner] - spent) / max(spent - after_pilot[owner], 1)
                growth = min(np.clip(shortfall - 1, 0.1, 1.5), affordable)
                more[k] = growth * drawn[k] if shortfall > 1 and growth > 0.09 else 0
        return found

    def _pilot(self, owners: Integers) -> tuple[Integers, _Plans]:
        """The points at which the searches work, and their plans."""
        cohort = self.cohort
        parent, keys = children(child(self.keys[owners], _PILOT), _PILOT_DRAWS)
        by_class: Floats = np.empty((len(keys), cohort.at_origins.by_class.shape[1]))
        for rows in blocks(len(keys), cohort.block_rows):
            owner = owners[parent[rows]]
            by_class[rows] = cohort.ask_at(owner, self._points(owner, keys[rows])).by_class
        keys = keys.reshape(-1, _PILOT_DRAWS)
        by_class = by_class.reshape(*keys.shape, -1)
        scales = margin_scales(by_class)
        margins = (by_class / scales[:, None]).min(axis=2)
        enough = (margins > 0).sum(axis=1) >= _PILOT_POINTS
        owners, margins, keys, scales = (each[enough] for each in (owners, margins, keys, scales))

        wrong = (margins <= 0).sum(axis=1, keepdims=True)
        places = wrong + np.linspace(0.05, 0.95, _PILOT_POINTS) * (_PILOT_DRAWS - wrong - 1)
        order = np.argsort(margins, axis=1, kind="stable")
        chosen = np.take_along_axis(order, places.round().astype(int), axis=1)
        owner, keys = owners.repeat(_PILOT_POINTS), np.take_along_axis(keys, chosen, 1).ravel()
        readings, spent = [np.take_along_axis(margins, chosen, 1)], [cohort.evaluations[owners]]
        search = self._search(owner, keys, scales.repeat(_PILOT_POINTS, axis=0))
        for level in range(len(_LEVEL_STEPS)):
            readings.append(_deepen(search, np.arange(len(owner)), level).reshape(chosen.shape))
            spent.append(cohort.evaluations[owners])
        tables, costs = np.stack(readings, axis=1), np.diff(spent, axis=0).T / _PILOT_POINTS
        ceiling = 2.5 * np.median(tables[:, -1], axis=1)
        works = np.isfinite(ceiling) & cohort.running[owners]
        owners, margins, tables = owners[works], margins[works], tables[works]

        # A search that runs astray lies above the median however far it goes.
        tables[:, 1:] = np.minimum(tables[:, 1:], ceiling[works, None, None])
        final = tables[:, -1:]
        slope, intercept = _lines(tables, final)
        misses = (slope * tables + intercept - final).std(axis=2, ddof=2)[:, :-1]
        centre = np.median(np.where(margins > 0, slope[:, 0] * margins + intercept[:, 0], 0), 1)
        spread = np.maximum(final[:, 0].std(axis=1), 1e-3 * self.sigma[owners])
        lines = np.concatenate([slope, intercept], axis=2)
        return owners, _Plans(lines, misses, costs[works].clip(1), centre, spread, scales[works])

    def _sample(self, owner: Integers, keys: Keys, plans: _Plans, least_chance: Floats) -> Floats:
        """For each point, its guess at each level, and the weight of that level's change."""
        by_class = self.cohort.ask_at(owner, self._points(owner, keys)).by_class
        margin = (by_class / plans.scales).min(axis=1)
        levels = len(_LEVEL_STEPS)
        guesses = np.tile(np.where(margin > 0, plans.guess(0, margin), 0)[:, None], levels + 1)
        weights = np.zeros_like(guesses)
        weights[:, 0] = 1
        thresholds = uniforms(child(keys, _THRESHOLD))
        chance = (margin > 0) * plans.chance(0, guesses[:, 0]).clip(least_chance, 1)
        taken = np.flatnonzero(chance > thresholds)
        search = self._search(owner[taken], keys[taken], plans.scales[taken])
        rows = np.arange(len(taken))
        for level in range(1, levels + 1):
            which = taken[rows]
            guess = plans[which].guess(level, _deepen(search, rows, level - 1))
            guesses[which, level:], weights[which, level] = guess[:, None], 1 / chance[which]
            if level < levels:
                chance[which] = (
                    plans[which].chance(level, guess).clip(least_chance[which], chance[which])
                )
                rows = rows[chance[which] > thresholds[which]]
        return np.stack([guesses, weights], axis=1)

    def _points(self, owner: Integers, keys: Keys) -> torch.Tensor:
        origins = take(self.cohort.origins, owner)
        return origins.addcmul_(normals(keys, origins), column(self.sigma[owner], origins))

    def _search(self, owner: Integers, keys: Keys, scales: Floats) -> Search:
        points, scale = self._points(owner, keys), 3 * self.sigma[owner]
        common = self.cohort, owner, points, child(keys, _SEARCH), scale
        if not self.descends:
            return RaySearch(*common)
        descent = Descent(*common, None if self.widths is None else self.widths[owner])
        found = self.cohort.ask_at(owner, points)
        for rival in np.argsort(found.by_class / scales, axis=1, kind="stable").T[:_RIVALS]:
            margin = found.over(rival)
            if len(rows := np.flatnonzero(np.isfinite(margin))):
                descent.aim(rows, margin[rows], rival[rows])
        descent.sweep(level := np.flatnonzero(np.isinf(descent.guess)))
        descent.start_at_nearest(level)
        return descent


def _lines(readings: Floats, final: Floats) -> tuple[Floats, Floats]:
    """Least squares along the last axis, which is kept."""
    mean = readings.mean(axis=-1, keepdims=True)
    covariance = ((readings - mean) * final).mean(axis=-1, keepdims=True)
    varies = np.ptp(readings, axis=-1, keepdims=True) > 0
    slope = covariance / np.where(varies, readings.var(axis=-1, keepdims=True), np.inf)
    return slope, final.mean(axis=-1, keepdims=True) - slope * mean


def _deepen(search: Search, rows: Integers, level: int) -> Floats:
    search.refine(rows, _LEVEL_STEPS[level])
    is_cornered = has_target(search, rows)
    if level == 0 and isinstance(search, Descent):
        reach_corners(search, rows[is_cornered], _LEVEL_STEPS[-1])
    if level < len(_LEVEL_STEPS) - 1:
        # At a corner a descent's own guess sees only one face, and is too short.
        is_cornered &= np.isfinite(search.distance[rows])
        return np.where(is_cornered, search.distance[rows], search.estimate(rows))
    search.finish(rows, 5 * FINE)
    return search.distance[rows]


def _solve(guesses: Floats, weights: Floats, spread: float) -> Median | None:
    """The root, and its error by Woodruff's method: that of P over the density there."""
    if np.mean(guesses[:, 0] == 0) >= 0.5:
        # So many may be wrong by chance. The error is 0 only if the wrong share exceeds ½ by three
        # standard errors.
        return Median(0.0, float(np.quantile(guesses[:, 0], 0.5 + 1.5 / len(guesses) ** 0.5)) / 3)

    def below(level: float) -> Floats:
        half = min(_RAMP * spread, level)  # The ramp must not reach the wrong points, at 0.
        shares = np.clip(0.5 + (level - guesses) / (2 * half), 0, 1)
        return (weights * np.diff(shares, axis=1, prepend=0)).sum(axis=1)

    # Corrections can make the estimate of P fall in places; sorting it leaves one root.
    levels = np.linspace(1e-6 * spread, np.median(guesses[:, 0]) + 3 * spread, 120)
    shares = np.sort([below(level).mean() for level in levels])
    if not shares[0] < 0.5 < shares[-1]:
        return None
    root = float(np.interp(0.5, shares, levels))
    reach = min(0.5 * spread, root / 2)
    low, high = np.interp([root - reach, root + reach], levels, shares)
    error = below(root).std(ddof=1) / np.sqrt(len(guesses))
    return Median(root, float(error * 2 * reach / (high - low)))
