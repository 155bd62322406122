"""Subset simulation in the pilot: find falling levels of the margin that lead to the error set."""

from dataclasses import dataclass, replace

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers, take, to_host
from empirical._engine.cohort import Cohort, Margins, margin_scales
from empirical._engine.keys import Keys, child, children, normals
from empirical._methods.heat.endpoints import SPLITS, Branch, Mixture, split
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.tuning import TUNING

# Rivals are ranked by the mean of their lowest few margins.
_LOWEST_SAMPLES = 4


@dataclass
class Exploration:
    """What subset simulation has shown. Arrays have a row for every point of the cohort."""

    errors: ErrorSets
    owners: Integers
    first: Samples
    """The first level's samples, which are independent draws. A point's lowest come first."""
    last: Samples
    """The lowest samples of the last level."""
    strata: tuple[Integers, Floats, Floats]
    """The owners, margins and weights of a weighted sample of the normal law."""
    thresholds: Floats
    step_sizes: Floats
    masses: Floats
    """The chance of passing each threshold. It is NaN past a point's last one."""

    def mean(self, values: Floats) -> Floats:
        """For each point, the expectation of values that are given at the strata."""
        owner, _, weights = self.strata
        return np.bincount(owner, weights * values, len(self.masses)).astype(float)

    @property
    def wrong_chance(self) -> Floats:
        return self.mean(self.strata[1].min(axis=1) <= 0)

    @property
    def reached(self) -> Floats:
        """The chance of passing the last threshold."""
        return np.nanmin(self.masses, axis=1, initial=1)

    def levels(self, chance: Floats) -> tuple[Floats, Floats]:
        """Thresholds and step sizes a factor of `SPLITS` apart, for events of this chance."""
        last = np.maximum(chance / TUNING.deepest_share, self.reached / np.sqrt(SPLITS))
        counts = np.floor(-np.log(last) / np.log(SPLITS)).clip(0).astype(np.int64)
        wanted = -np.log(SPLITS) * np.arange(1, counts.max() + 1)
        if not len(wanted):
            return np.empty((len(counts), 0)), np.empty((len(counts), 0))
        misses = np.abs(np.log(self.masses)[:, None] - wanted[:, None])
        nearest = np.nan_to_num(misses, nan=np.inf).argmin(axis=2)
        thresholds = np.take_along_axis(self.thresholds, nearest, axis=1)
        thresholds[np.arange(len(wanted)) >= counts[:, None]] = -np.inf
        return thresholds, np.take_along_axis(self.step_sizes, nearest, axis=1)


def explore(
    cohort: Cohort, owners: Integers, sigma: Floats, keys: Keys, floor: float, in_ball: bool = False
) -> Exploration:
    """Go down until enough samples are wrong, or until their chance is below ``floor``."""
    size, count = TUNING.population, len(cohort)
    errors, population, tries = _first_sample(cohort, owners, sigma, keys, in_ball)
    first = _lowest(population, size)
    thresholds, step_sizes, masses = np.full((3, count, TUNING.most_levels), np.nan)
    mass, step_size = 1 / tries, np.full(count, TUNING.first_step_size)
    lasts, strata, normal = [], [], Mixture.normal(errors)
    for level in range(TUNING.most_levels):
        least, owner = population.least.reshape(-1, size), population.owner[::size]
        threshold = _threshold(least)
        goes_on = ((least <= 0).mean(axis=1) < TUNING.enough_wrong) & (threshold > 0)
        goes_on &= (mass[owner] > floor) & (level < TUNING.most_levels - 1)
        goes_on &= _can_go_on(cohort, population)
        passes = (least <= threshold[:, None]) & goes_on[:, None]
        left = population.owner[~passes.ravel()]
        strata.append((left, population.margins[~passes.ravel()], mass[left] / size))
        lasts.append(_lowest(population, TUNING.gradients, np.flatnonzero(~goes_on)))
        if not goes_on.any():
            break
        owner = owner[goes_on]
        mass[owner] *= passes[goes_on].mean(axis=1)
        thresholds[owner, level], masses[owner, level] = threshold[goes_on], mass[owner]
        seeds = population[spread_over(passes, size // SPLITS)]
        population, step_size = refill(errors, normal, seeds, thresholds[:, level], step_size)
        step_sizes[:, level] = step_size
    owner, margins, weights = (np.concatenate(part) for part in zip(*strata, strict=True))
    last = Samples.joined(lasts)
    return Exploration(
        errors, owners, first, last, (owner, margins, weights), thresholds, step_sizes, masses
    )


def tilted_levels(
    errors: ErrorSets, law: Mixture, most: Integers, keys: Keys
) -> tuple[Floats, Floats, Samples]:
    """At most ``most`` thresholds that lead from the law to the error set, with their step sizes.

    Also returns each point's last samples.
    """
    size, owners = TUNING.population, np.flatnonzero(most)
    thresholds, step_sizes = np.full((2, len(most), most.max()), -np.inf)
    population = law.sample(errors, owners, keys, size)
    step_size, lasts = np.full(len(most), TUNING.first_step_size), []
    for level in range(most.max() + 1):
        scores, owner = law.scores(population).reshape(-1, size), population.owner[::size]
        goes_on = population.wrong.reshape(-1, size).mean(axis=1) < TUNING.enough_tilted_wrong
        goes_on &= (level < most[owner]) & _can_go_on(errors.cohort, population)
        threshold = _threshold(scores)
        goes_on &= np.isfinite(threshold)
        passes = (scores <= threshold[:, None]) & goes_on[:, None]
        lasts.append(population[np.repeat(~goes_on, size)])
        if not goes_on.any():
            break
        thresholds[owner[goes_on], level] = threshold[goes_on]
        seeds = population[spread_over(passes, size // SPLITS)]
        population, step_size = refill(errors, law, seeds, thresholds[:, level], step_size)
        step_sizes[:, level] = step_size
    return thresholds[:, :level], step_sizes[:, :level], Samples.joined(lasts)


def without_crowding(errors: ErrorSets, branch: Branch, keys: Keys) -> Branch:
    """Try a long ladder of levels on fresh draws, and leave out those at which families swell.

    Small populations place levels too close, and the size of a family grows with every such error.
    """
    owners = np.flatnonzero(branch.level_counts >= TUNING.long_ladder)
    if not len(owners):
        return branch
    rising = branch.law.sample(errors, owners, keys, TUNING.population)
    levels = branch.levels.copy()
    for level, step_size in zip(levels.T, branch.step_sizes.T, strict=True):
        rising = rising[branch.law.scores(rising) <= level[rising.owner]]
        size = SPLITS * np.bincount(rising.owner, minlength=len(level)) / TUNING.population
        crowded = (size > TUNING.most_swelling)[rising.owner]
        grown = split(errors, branch.law, rising[~crowded], level, step_size)[0]
        level[rising.owner[crowded]] = -np.inf
        rising = Samples.joined([rising[crowded], grown])
    order = np.argsort(-levels, axis=1, kind="stable")
    levels, step_sizes = (np.take_along_axis(a, order, axis=1) for a in (levels, branch.step_sizes))
    return replace(branch, levels=levels, step_sizes=step_sizes)


def _can_go_on(cohort: Cohort, population: Samples) -> Flags:
    """Chains that no longer move would place the levels too close, and families would explode."""
    repeats = _is_repeat(population).reshape(-1, TUNING.population).mean(axis=1)
    return (repeats < TUNING.most_repeats) & cohort.running[population.owner[:: TUNING.population]]


def spread_over(chosen: Flags, count: int) -> Integers:
    """From each row that has any, the flat positions of ``count`` of its chosen entries."""
    totals = chosen.sum(axis=1)
    places = (np.cumsum(totals) - totals)[:, None] + np.outer(totals, np.arange(count)) // count
    return np.flatnonzero(chosen)[places[totals > 0].ravel()]


def refill(
    errors: ErrorSets, law: Mixture, seeds: Samples, level: Floats, step_size: Floats
) -> tuple[Samples, Floats]:
    """Run a chain from each seed. Returns the states by owner, and better step sizes.

    A point whose chains hardly moved runs them again with shorter steps.
    """
    # A seed may come twice, so each gets a key of its own.
    place = np.arange(len(seeds)) - np.searchsorted(seeds.owner, seeds.owner)
    parts, step_size = [], step_size.copy()
    for attempt in range(TUNING.chain_attempts, 0, -1):
        keys = child(seeds.key, place, attempt)
        states, accepted = split(errors, law, replace(seeds, key=keys), level, step_size)
        owners = np.unique(seeds.owner)
        change = np.exp(TUNING.steering * (accepted[owners] - TUNING.acceptance))
        step_size[owners] = np.minimum(step_size[owners] * change, TUNING.first_step_size)
        stuck = (accepted < TUNING.acceptance / 2) & (attempt > 1)
        parts.append(states[~stuck[states.owner]])
        seeds, place = seeds[stuck[seeds.owner]], place[stuck[seeds.owner]]
        if not len(seeds):
            break
    states = Samples.joined(parts)
    return states[np.argsort(states.owner, kind="stable")], step_size


def originals(samples: Samples) -> Integers:
    """For each sample, the first row with its state. A chain repeats it after a rejected move."""
    states = np.column_stack([samples.owner, to_host(samples.offsets[:, :2])])
    order = np.lexsort(states.T)  # `np.unique` takes several times as long to sort rows.
    is_first = np.diff(states[order], axis=0, prepend=np.nan).any(axis=1)
    first = np.empty_like(order)
    first[order] = order[is_first][np.cumsum(is_first) - 1]
    return first


def _is_repeat(samples: Samples) -> Flags:
    return originals(samples) != np.arange(len(samples))


def _threshold(least: Floats) -> Floats:
    """The margin below which a `SPLITS`-th of each row lies, or the next one down on a plateau."""
    threshold = np.sort(least, axis=1)[:, least.shape[1] // SPLITS - 1]
    on_plateau = (least <= threshold[:, None]).mean(axis=1) > 2 / SPLITS
    below = np.where(least < threshold[:, None], least, -np.inf).max(axis=1)
    return np.where(on_plateau, below, threshold)


def _lowest(population: Samples, count: int, which: Integers | slice = slice(None)) -> Samples:
    """For the chosen points, samples in order of rising margin. Repeated states come last."""
    rows = np.arange(len(population)).reshape(-1, TUNING.population)[which]
    rows = np.take_along_axis(rows, population.least[rows].argsort(axis=1, kind="stable"), axis=1)
    repeats = _is_repeat(population)[rows]
    rows = np.take_along_axis(rows, repeats.argsort(axis=1, kind="stable"), axis=1)
    return population[rows[:, :count].ravel()]


def _first_sample(
    cohort: Cohort, owners: Integers, sigma: Floats, keys: Keys, in_ball: bool
) -> tuple[ErrorSets, Samples, Floats]:
    """Plain draws, which give each rival its scale. Also returns how many tries each point took."""
    size, raw = TUNING.population, ErrorSets.unscaled(cohort, sigma, in_ball)
    tries, wanted, parts = np.ones(len(cohort)), owners, []
    for attempt in range(1, TUNING.plateau_tries + 1):
        parent, key = children(child(keys[wanted], attempt), size)
        owner, offsets = wanted[parent], normals(key, cohort.origins)
        found = cohort.ask(owner, offsets, raw.factors(owner, offsets))
        flat = np.ptp(found.least.reshape(-1, size), axis=1) == 0
        flat &= (found.least[::size] > 0) & (attempt < TUNING.plateau_tries)
        rows = np.flatnonzero(~flat[parent])
        by_class, rival = found.by_class[rows], found.rival[rows]
        parts.append(Samples(owner[rows], rows, key[rows], take(offsets, rows), by_class, rival))
        tries[wanted], wanted = attempt, wanted[flat]
        if not len(wanted):
            break
    sample = Samples.joined(parts)
    sample = sample[np.argsort(sample.owner, kind="stable")]

    by_class = sample.margins.reshape(len(owners), size, -1)
    scales = np.ones_like(raw.scales)
    past_plateaus = _scales_past_plateaus(raw, owners, sample, by_class)
    scales[owners] = np.maximum(margin_scales(by_class), past_plateaus)
    near = np.zeros((len(cohort), np.clip(scales.shape[1] - 2, 0, TUNING.near_rivals)), np.int64)
    lowest = np.sort(by_class, axis=1)[:, :_LOWEST_SAMPLES].mean(axis=1) / scales[owners]
    near[owners] = lowest.argsort(axis=1, kind="stable")[:, : near.shape[1]]
    errors = replace(raw, scales=scales, near_rivals=near)
    sample.margins, sample.rival = errors.columns(
        sample.owner, Margins(sample.margins, sample.rival)
    )
    return errors, sample, tries


def _scales_past_plateaus(
    raw: ErrorSets, owners: Integers, sample: Samples, by_class: Floats
) -> Floats:
    """For each point and rival, the spread farther out if the margin is mostly flat, and else 0.

    Behind an inactive ReLU a margin seldom moves, so its spread says little of how near it is.
    """
    at_origins = raw.cohort.at_origins.by_class[owners]
    is_rival = np.isfinite(at_origins)
    is_flat = is_rival & ((by_class == at_origins[:, None]).mean(axis=1) > TUNING.flat_share)
    scales = np.zeros_like(at_origins)
    if (rows := is_flat.any(axis=1) & (is_rival.sum(axis=1) > 1)).any():
        some = sample[rows.repeat(TUNING.population)]
        factors = raw.factors(some.owner, some.offsets) * TUNING.flat_stretch
        farther = raw.cohort.inputs_at(some.owner, some.offsets, factors)
        scales[rows] = raw.cohort.ask_spreads(some.owner, farther, TUNING.population)
    return scales * is_flat / TUNING.flat_stretch
