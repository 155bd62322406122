"""Weighted endpoints of paths: step 1 of the kernel in docs/estimator.md."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import special

from empirical._engine.arrays import Flags, Floats, Integers, column, take, to_host
from empirical._engine.devices import with_float64
from empirical._engine.keys import Keys, child, children, normals, uniforms
from empirical._methods.heat.error_sets import ErrorSets, Samples

SPLITS = 4
"""An endpoint that passes a level becomes this many."""

_LARGEST_EXPONENT = 300
# Tags that keep apart the uses of one sample's key. Those of `kernel` follow on from these.
_BRANCH, _COMPONENT, _NOISE, _CHAIN, FIRST_FREE_TAG = range(5)


def _row_sums(ratios: Floats) -> Floats:
    """In order. numpy's own sum rounds differently with the zeros that other points' shifts add."""
    return ratios.cumsum(axis=1)[:, -1:].sum(axis=1)


@dataclass(frozen=True)
class Mixture:
    """For each point, a mixture q of shifted normal laws. With no shifts it is the normal law φ."""

    shifts: torch.Tensor
    shares: Floats
    """A row a point, which sums to 1 and ends in zeros, or is all zeros."""
    slopes: Floats
    """A sample's score is its least margin plus this times log(q/φ). So levels of the score favour
    samples that are near the boundary, and those that the shifts reach too seldom."""

    @classmethod
    def normal(cls, errors: ErrorSets) -> Self:
        count, origins = len(errors.cohort), errors.cohort.origins
        shifts = origins.new_zeros(count, 0, origins.shape[1])
        return cls(shifts, np.zeros((count, 0)), np.zeros(count))

    @property
    def counts(self) -> Integers:
        return np.count_nonzero(self.shares, axis=1)

    def draw(self, owner: Integers, keys: Keys) -> torch.Tensor:
        offsets = normals(child(keys, _NOISE), self.shifts)
        return self.shifted(offsets, owner, self.shares[owner], keys, np.ones(len(owner)))

    def sample(self, errors: ErrorSets, owners: Integers, keys: Keys, count: int) -> Samples:
        """``count`` independent draws at each of the ``owners``, from the keys of all points."""
        parent, key = children(keys[owners], count)
        return errors.sample(owners[parent], parent, key, self.draw(owners[parent], key))

    def shifted(
        self, offsets: torch.Tensor, owner: Integers, chances: Floats, keys: Keys, factor: Floats
    ) -> torch.Tensor:
        """Add to each offset, in place, ``factor`` times a shift that has the given chances."""
        if not (count := self.shares.shape[1]):
            return offsets
        totals = chances.cumsum(axis=1)
        chosen = (totals < uniforms(child(keys, _COMPONENT))[:, None] * totals[:, -1:]).sum(axis=1)
        shifts = take(self.shifts.flatten(0, 1), owner * count + chosen)
        return offsets.addcmul_(shifts, column(factor, shifts))

    def ratios(self, samples: Samples) -> Floats:
        """Each shift's term of q/φ at each sample."""
        counts, owner = self.counts, samples.owner
        exponents, products = np.zeros(self.shares[owner].shape), []
        points = np.unique(owner[counts[owner] > 0]).tolist()
        rows = [np.flatnonzero(owner == point) for point in points]
        # A product of matrices rounds differently with the number of rows. In float32 that is
        # enough for the memory limit to change a result. MPS has no float64.
        device = self.shifts.device
        wide = torch.float64 if with_float64(device).type == device.type else torch.float32
        for point, own in zip(points, rows, strict=True):
            shifts = self.shifts[point, : counts[point]].to(wide)
            along = take(samples.offsets, own).to(wide) @ shifts.T - shifts.square().sum(dim=1) / 2
            products.append(torch.nn.functional.pad(along, (0, counts.max() - counts[point])))
        if products:
            exponents[np.concatenate(rows), : counts.max()] = to_host(torch.cat(products))
        return self.shares[owner] * np.exp(exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def scores(self, samples: Samples, ratios: Floats | None = None) -> Floats:
        total = _row_sums(self.ratios(samples) if ratios is None else ratios)
        return samples.least + special.xlogy(self.slopes[samples.owner], total)


@dataclass(frozen=True)
class Branch:
    """Draws from a law, which subset simulation then multiplies at each level that they pass."""

    law: Mixture
    levels: Floats
    """For each point, falling thresholds on the score, filled up with −∞."""
    step_sizes: Floats
    """For each level, the β of the move z → √(1 − β²) z + βξ."""
    discounts: Floats
    """How much these samples count beside independent ones."""

    @property
    def level_counts(self) -> Integers:
        return np.isfinite(self.levels).sum(axis=1)

    def depth(self, owner: Integers, scores: Floats) -> Integers:
        return (scores[:, None] <= self.levels[owner]).sum(axis=1)

    def density(self, samples: Samples) -> Floats:
        """The expected density of a family's samples over φ, with the discount."""
        ratios = self.law.ratios(samples)
        depth = self.depth(samples.owner, self.law.scores(samples, ratios))
        tilt = _row_sums(ratios) if ratios.shape[1] else 1
        return self.discounts[samples.owner] * float(SPLITS) ** depth * tilt

    def draw(self, errors: ErrorSets, owner: Integers, family: Integers, keys: Keys) -> Samples:
        kept, rising = [], errors.sample(owner, family, keys, self.law.draw(owner, keys))
        for level, step_size in zip(self.levels.T, self.step_sizes.T, strict=True):
            passes = self.law.scores(rising) <= level[rising.owner]
            # A stopped point's samples read as a margin of 1, which may pass every level.
            passes &= errors.cohort.running[rising.owner]
            kept.append(rising[~passes])
            rising = split(errors, self.law, rising[passes], level, step_size)[0]
        return Samples.joined([*kept, rising])


@dataclass(frozen=True)
class Proposal:
    """The plain branch starts from φ, and so also finds what the shifts of the other one miss."""

    plain: Branch
    tilted: Branch
    tilted_share: Floats
    is_share_fixed: Flags | bool = False
    """For each point, whether later waves must keep that share, however well the shifts do."""

    def is_tilted(self, owner: Integers, keys: Keys) -> Flags:
        return uniforms(child(keys, _BRANCH)) < self.tilted_share[owner]

    def is_deepest(self, samples: Samples) -> Flags:
        depth = self.plain.depth(samples.owner, samples.least)
        return depth == self.plain.level_counts[samples.owner]

    def weights(self, samples: Samples, tilted: Flags) -> Floats:
        owner, share = samples.owner, self.tilted_share[samples.owner]
        density = (1 - share) * self.plain.density(samples) + share * self.tilted.density(samples)
        return np.where(tilted, self.tilted.discounts[owner], self.plain.discounts[owner]) / density


def draw_endpoints(
    errors: ErrorSets, proposal: Proposal, owner: Integers, keys: Keys
) -> tuple[Samples, Floats]:
    """Families of samples, and weights with E[Σ weight·f(sample)] = E[f(Z)] in each family."""
    tilted = proposal.is_tilted(owner, keys)
    families = (proposal.plain, np.flatnonzero(~tilted)), (proposal.tilted, np.flatnonzero(tilted))
    ends = Samples.joined(
        [branch.draw(errors, owner[rows], rows, keys[rows]) for branch, rows in families]
    )
    return ends, proposal.weights(ends, tilted[ends.family])


def sample_wrong(
    errors: ErrorSets, proposal: Proposal, owner: Integers, keys: Keys
) -> list[Floats]:
    """For each key, values whose means are the chances of being wrong and of passing all levels."""
    points, weight = draw_endpoints(errors, proposal, owner, keys)
    events = points.wrong, proposal.is_deepest(points)
    return [
        np.bincount(points.family, weight * event, len(owner)).astype(float) for event in events
    ]


def split(
    errors: ErrorSets, law: Mixture, seeds: Samples, level: Floats, step_size: Floats
) -> tuple[Samples, Floats]:
    """Metropolis chains that keep the law below the level, and each point's acceptance."""
    states, owner, accepted = [seeds], seeds.owner, np.zeros(len(level))
    beta, ratios = step_size[owner], law.ratios(seeds)
    kept_share = np.sqrt(1 - beta**2)
    for step in range(1, SPLITS):
        last, key = states[-1], child(seeds.key, _CHAIN, step)
        moved = normals(child(key, _NOISE), last.offsets).mul_(column(beta, last.offsets))
        moved.addcmul_(last.offsets, column(kept_share, moved))
        # The move is about one of the shifts, picked with the chance that the state came from it.
        moved = law.shifted(moved, owner, ratios, key, 1 - kept_share)
        trial = errors.sample(owner, seeds.family, key, moved)
        at_trial = law.ratios(trial)
        accept = law.scores(trial, at_trial) <= level[owner]
        chosen, ratios[accept] = np.arange(len(seeds)) + len(seeds) * accept, at_trial[accept]
        states.append(replace(Samples.joined([last, trial])[chosen], key=key))
        accepted += np.bincount(owner, accept, len(level))
    states[0] = replace(seeds, key=child(seeds.key, _CHAIN, 0))
    trials = (SPLITS - 1) * np.bincount(owner, minlength=len(level))
    return Samples.joined(states), accepted / np.maximum(trials, 1)
