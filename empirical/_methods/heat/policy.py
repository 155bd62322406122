"""Where the effort goes.

`kernel` keeps the samples unbiased whatever is decided here. The one decision that changes what is
estimated is to measure a margin that jumps on a walk.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers, row_minima
from empirical._engine.bridges import crossing_chances, halved
from empirical._engine.keys import uniforms
from empirical._methods.heat.audit import Audit
from empirical._methods.heat.ball import rough_factors
from empirical._methods.heat.early import spans, time_fractions
from empirical._methods.heat.endpoints import Proposal
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.gauge import Gauge
from empirical._methods.heat.kernel import Advice
from empirical._methods.heat.tuning import TUNING


@dataclass
class Guess(Advice):
    """Advice, and what it rests on."""

    owner: Integers
    stake: Floats
    """The path's weight over the usual weight of a hit."""
    start: Floats
    duration: Floats
    distances: Floats
    """With the shape (intervals, 2 ends, rivals)."""
    variance: Floats
    """The distance's variance over the gauge's, as the splits above have shown it."""
    freedom: Floats
    least_above: Floats
    """The least chance of the intervals that contain this one."""
    nearest: Integers
    """The column of the rival that is likeliest to be crossed."""


@dataclass
class GuidedPolicy:
    """Spend effort where the margins suggest a crossing, in proportion to what it would add."""

    errors: ErrorSets
    proposal: Proposal
    steps: Integers
    restarts: Flags
    gauge: Gauge
    haste: Floats
    """For each point, how much faster its margin is taken to move early, as `early` defines it."""
    usual_weight: Floats
    """For each point, what a family that hits adds to ψ."""
    usual_pairs: Floats
    """For each point, the mirrored pairs of restarts for a hit of that weight."""
    blind_stake: Floats
    """For points without a gauge, a factor on every priority."""
    audited_share: Floats
    """The share of wrong endpoints that are followed back to the boundary to look for jumps."""
    is_uneven: Flags
    """For each point, whether its margin's slope varies too widely to guide the draws."""
    audit: Audit = field(init=False)

    def __post_init__(self) -> None:
        self.audit = Audit(len(self.steps))

    @cached_property
    def has_long_shifts(self) -> Flags:
        """Whether hits are rare and the tilted branch has no levels.

        A path that hits and turns back is then very heavy, so heavy paths get more of the search.
        """
        proposal = self.proposal
        is_rare = proposal.plain.level_counts >= TUNING.rare_levels
        return is_rare & (proposal.tilted_share > 0) & (proposal.tilted.level_counts == 0)

    def distrust(self, points: Flags) -> None:
        """Guess more cautiously from now on, or not at all if the margin jumps."""
        blind = points & self.audit.saw_jumps
        self.gauge.freedom[blind] = 0
        self.steps[blind & (self.steps == 0)] = TUNING.plateau_steps
        self.gauge.make_cautious(points)
        self.audit.forget(points)

    def bridge_counts(self, ends: Samples, weight: Floats) -> Integers:
        guess = self.advise_paths(ends, weight)
        most = self._by_shifts(TUNING.most_bridges, ends.owner)
        counts = np.clip(np.ceil(guess.stake / TUNING.heavy_weight), 1, most)
        likely = guess.chance > self._by_shifts(TUNING.likely_chance, ends.owner)
        likely &= self.gauge.freedom[ends.owner] > 0
        return np.where(likely, counts, 1).astype(np.int64)

    def audits(self, ends: Samples) -> Flags:
        guided = self.gauge.freedom[ends.owner] > 0
        return ends.wrong & guided & (uniforms(ends.key) < self.audited_share[ends.owner])

    def advise_paths(self, ends: Samples, weight: Floats) -> Guess:
        owner, ones = ends.owner, np.ones(len(ends))
        distances = np.stack([self._start(owner), self.gauge.distances(owner, ends.margins)], 1)
        stake = weight / self.usual_weight[owner]
        freedom = np.maximum(self.gauge.freedom[owner], 1)
        return self._guess(owner, stake, 0 * ones, ones, distances, ones, freedom, ones)

    def advise_halves(self, whole: Advice, fraction: Floats, margins: Floats) -> Guess:
        assert isinstance(whole, Guess)
        owner, rows, wrong = whole.owner, np.arange(len(whole)), row_minima(margins) <= 0
        inner = self.gauge.distances(owner, margins)
        left, right = whole.distances[rows, :, whole.nearest].T
        owners = np.tile(owner, 2)
        starts = np.concatenate([whole.start, whole.start + fraction * whole.duration])
        durations = np.concatenate([fraction, 1 - fraction]) * np.tile(whole.duration, 2)
        before, after = spans(self.haste[owners], starts, durations).reshape(2, -1)
        surprise = inner[rows, whole.nearest] - left - before / (before + after) * (right - left)
        seen = surprise**2 * (1 / before + 1 / after)
        variance = (whole.freedom * whole.variance + seen) / (whole.freedom + 1)
        guided = self.gauge.freedom[owner] > 0
        self.audit.record(owner, whole.chance, whole.least_above, wrong & guided)
        leap = row_minima(whole.distances[:, 0]) / np.sqrt(before)
        np.add.at(self.audit.leaps, owner[wrong & guided & (leap > TUNING.leap)], 1)
        # Beside a wrong node more hits are no surprise.
        least = np.where(wrong, 1, np.minimum(whole.least_above, whole.chance))
        return self._guess(
            owners,
            np.tile(whole.stake, 2),
            starts,
            durations,
            halved(whole.distances, inner),
            np.tile(variance, 2),
            np.tile(whole.freedom + 1, 2),
            np.tile(least, 2),
        )

    def restart_pairs(self, owner: Integers, weight: Floats, remaining: Floats) -> Integers:
        stake = np.minimum(weight / self.usual_weight[owner], TUNING.most_restart_stake)
        return np.where(remaining > 0, np.ceil(self.usual_pairs[owner] * stake), 1).astype(np.int64)

    def ball_chance(self, ends: Samples, length: Floats) -> Floats:
        """High where moving along the ray could carry the endpoint over the boundary."""
        owner, wrong = ends.owner, ends.wrong
        distance = row_minima(self.gauge.distances(owner, ends.margins))
        slope = np.abs(row_minima(self._start(owner)) - distance) + 1
        # A right endpoint counts only if its partner is wrong; a wrong one, if either is right.
        partner, mirror = rough_factors(self.errors.cohort.dim, length)
        towards = np.where(wrong, [1 - partner, 1 - mirror], partner - 1)
        move = np.maximum(towards, -TUNING.outward_discount * towards).max(axis=0)
        reach = move * slope
        chance = np.minimum(reach / np.maximum(np.abs(distance), np.finfo(float).eps), 1) ** 2
        chance = np.maximum(chance, np.take(TUNING.least_ball_chances, wrong.astype(int)))
        return np.where(self.gauge.freedom[owner] > 0, chance, 1)

    def _by_shifts(self, values: tuple[float, float], owner: Integers) -> Floats:
        """The second value at points with long shifts, and the first at the others."""
        return np.where(self.has_long_shifts, values[1], values[0])[owner]

    def _start(self, owner: Integers) -> Floats:
        return self.gauge.distances(np.arange(len(self.steps)), self.errors.at_origins)[owner]

    def _guess(
        self,
        owner: Integers,
        stake: Floats,
        start: Floats,
        duration: Floats,
        distances: Floats,
        variance: Floats,
        freedom: Floats,
        least_above: Floats,
    ) -> Guess:
        interval = self.haste[owner], start, duration
        gathered = variance * spans(*interval)
        ends, from_start = distances.copy(), (start == 0) & (self.haste[owner] > 0)
        # Where paths hit early, the margin soon loses what lead it had at the data point.
        ends[from_start, 0] = distances[from_start].min(axis=1)
        chances = crossing_chances(ends, gathered, freedom)
        chance, nearest = 1 - np.prod(1 - chances, axis=1), chances.argmax(axis=1)
        rows = np.arange(len(owner))
        chance = np.maximum(chance, chances[rows, nearest])  # The product loses tiny chances.
        left, right = distances[rows, :, nearest].T
        blur = TUNING.blur * np.sqrt(gathered)
        fraction = (np.abs(left) + blur) / (np.abs(left) + np.abs(right) + 2 * blur)
        fraction = np.clip(fraction, TUNING.least_fraction, 1 - TUNING.least_fraction)
        fraction = time_fractions(*interval, fraction)

        priority = (chance / TUNING.sure_chance) ** TUNING.caution
        if (blind := self.gauge.freedom[owner] == 0).any():
            crosses = distances[:, 1].min(axis=1) <= 0
            unguided = np.where(crosses, 1, self.blind_stake[owner] * duration**TUNING.blind_power)
            priority, fraction = np.where(blind, unguided, priority), np.where(blind, 0.5, fraction)
        most_stake = self._by_shifts(TUNING.most_stake, owner)
        priority = np.minimum(priority * np.clip(stake, 1, most_stake), 1)
        # Below its duration the audit thins out fast enough that its cost stays finite.
        audit = TUNING.audit_share * np.minimum(duration / TUNING.audit_duration, 1) ** 2
        priority = np.maximum(priority, audit) * np.minimum(stake / TUNING.light_weight, 1)
        state = owner, stake, start, duration, distances, variance, freedom, least_above, nearest
        return Guess(priority, fraction, chance, *state)
