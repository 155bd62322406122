"""Unbiased samples of ψ, γ and μ under any policy. docs/estimator.md proves each step.

A path X runs for time 1 and ends at Z. W says that Z is wrong, and B that its partner in the ball
is. The policy decides where effort goes; every choice that it makes is paid for by a weight here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from empirical._engine.arrays import (
    Columns,
    Flags,
    Floats,
    Integers,
    blocks,
    column,
    row_minima,
    take,
)
from empirical._engine.bridges import FINEST_DURATION, bridge_points, halved
from empirical._engine.keys import Keys, child, children, normals, uniforms
from empirical._methods.heat.ball import radii, to_mirror, to_partner
from empirical._methods.heat.endpoints import FIRST_FREE_TAG, Proposal, draw_endpoints
from empirical._methods.heat.error_sets import ErrorSets, Samples

CELLS = 256
"""In continuous time, the number of cells to which a first hit is narrowed."""

# Tags that keep apart the uses of one sample's key.
_THRESHOLD, _PATH, _RESTART, _BALL = range(FIRST_FREE_TAG, FIRST_FREE_TAG + 4)


@dataclass
class Advice(Columns):
    """What a policy says of intervals of time. It may depend on the path, but not on U."""

    priority: Floats
    """Any positive number. It is capped here at 1, and at the priority of the parent."""
    fraction: Floats
    """Where to split, strictly between 0 and 1."""
    chance: Floats
    """The guessed chance of a crossing."""


class Policy(Protocol):
    errors: ErrorSets
    proposal: Proposal
    steps: Integers
    """For each point, the steps of its walk, or 0 for continuous time."""
    restarts: Flags
    """For each point, whether γ and μ come from restarts at the first hit."""

    def bridge_counts(self, ends: Samples, weight: Floats) -> Integers:
        """How many independent paths, at least one, lead to each endpoint and share its weight."""

    def audits(self, ends: Samples) -> Flags:
        """The paths whose first hit is to be located even without restarts."""

    def advise_paths(self, ends: Samples, weight: Floats) -> Advice: ...

    def advise_halves(self, whole: Advice, fraction: Floats, margins: Floats) -> Advice:
        """For all the left parts and then all the right parts, given the margins between them."""

    def restart_pairs(self, owner: Integers, weight: Floats, remaining: Floats) -> Integers: ...

    def ball_chance(self, ends: Samples, length: Floats) -> Floats:
        """For each endpoint, given its length, the chance that its partner is evaluated."""


@dataclass
class Hits(Columns):
    """Wrong nodes of paths."""

    path: Integers
    cell: Integers
    priority: Floats
    anchor: Integers
    """The row of the search's anchors that holds the path's position at the end of the cell."""
    rival: Integers
    node: Integers
    """The row that holds the wrong node itself, if the search keeps those."""


@dataclass
class FirstHits(Columns):
    """A family's weighted sum of any value estimates ψ times its mean at the first hit."""

    owner: Integers
    family: Integers
    key: Keys
    weight: Floats
    time: Floats
    anchor: torch.Tensor
    """The end of the hit's cell, and the path's position then."""
    node: torch.Tensor
    rival: Integers


class Outcomes(NamedTuple):
    """A value for each family, whose mean is the quantity named."""

    psi: Floats
    mu: Floats
    """Zero for points without restarts, whose μ comes from `sample_wrong`."""
    gamma: Floats
    deepest: Floats
    """The chance of an endpoint that passes every level."""
    unresolved: Floats
    """The guessed chance of a crossing in an interval too short to split."""
    ends_wrong: Floats
    """γ again, from the endpoints alone."""


def sample_paths(policy: Policy, owner: Integers, keys: Keys) -> tuple[Outcomes, Floats]:
    """One family for each key. Also returns a row of owner, rival and share of ψ for each hit."""
    ends, weight = _draw_paths(policy, owner, keys)

    def total(paths: Integers | slice, values: Floats | Flags) -> Floats:
        return np.bincount(ends.family[paths], weight[paths] * values, len(owner)).astype(float)

    search = _Search(policy, ends, weight)
    hits, jump = search.run()
    restarted, every = policy.restarts[ends.owner], slice(None)
    again, rise = hits[restarted[hits.path]], jump[restarted[hits.path]]
    wrong_share, ball_share = _restart(policy, ends, again, rise * weight[again.path], search)
    gamma = total(again.path, rise * wrong_share) + total(every, ends.wrong & ~restarted)
    right = np.flatnonzero(restarted & ~ends.wrong)
    mu = total(again.path, rise * ball_share)
    mu += total(right, _ball_values(policy, ends[right]))
    deepest = total(every, policy.proposal.is_deepest(ends))
    outcomes = Outcomes(
        total(hits.path, jump),
        mu,
        gamma,
        deepest,
        total(every, search.unresolved),
        total(every, ends.wrong),
    )
    return outcomes, np.column_stack([ends.owner[hits.path], hits.rival, weight[hits.path] * jump])


def first_hits(policy: Policy, owner: Integers, keys: Keys) -> FirstHits:
    """One family for each key. The policy must have restarts at every point."""
    ends, weight = _draw_paths(policy, owner, keys)
    search = _Search(policy, ends, weight, keeps_nodes=True)
    hits, jump = search.run()
    path, kept = hits.path, torch.cat(search.anchors)
    return FirstHits(
        ends.owner[path], ends.family[path], child(ends.key[path], _RESTART), weight[path] * jump,
        1 - _remaining(search.steps[path], hits.cell), take(kept, hits.anchor),
        take(kept, hits.node), hits.rival,
    )  # fmt: skip


def _draw_paths(policy: Policy, owner: Integers, keys: Keys) -> tuple[Samples, Floats]:
    ends, weight = draw_endpoints(policy.errors, policy.proposal, owner, keys)
    counts = policy.bridge_counts(ends, weight)
    parent, path_keys = children(child(ends.key, _PATH), counts)
    return replace(ends[parent], key=path_keys), (weight / counts)[parent]


def cell_times(steps: Integers, times: Floats) -> Floats:
    """The ends of the cells that are nearest to these times."""
    return 1 - _remaining(steps, np.rint(_tick(steps, 1 - times)).clip(1))


def _remaining(steps: Integers, tick: Floats | Integers) -> Floats:
    """The time left after so many cells. In continuous time the cells shrink towards the end."""
    return np.where(steps > 0, 1 - tick / np.maximum(steps, 1), (1 - tick / CELLS) ** 2)


def _tick(steps: Integers, remaining: Floats) -> Floats:
    return np.where(steps > 0, (1 - remaining) * steps, (1 - np.sqrt(remaining)) * CELLS)


@dataclass
class _Intervals(Columns):
    path: Integers
    key: Keys
    ticks: Floats
    """The left and the right end, counted in cells."""
    nodes: Integers
    """Their rows in the array of positions that travels with the intervals."""
    anchor: Integers
    """For an interval inside one cell, as in `Hits`."""
    priority: Floats
    advice: Advice


class _Search:
    """Split every interval whose priority is above its path's uniform threshold U.

    Priorities never rise from parent to child, so a node is evaluated exactly when the priority of
    the interval that it splits is above U: with a chance equal to that priority.
    """

    def __init__(
        self, policy: Policy, ends: Samples, weight: Floats, keeps_nodes: bool = False
    ) -> None:
        self.policy, self.ends, self.weight, self.keeps_nodes = policy, ends, weight, keeps_nodes
        self.steps, self.restarts = policy.steps[ends.owner], policy.restarts[ends.owner]
        self.locates = self.restarts | policy.audits(ends)
        self.threshold = uniforms(child(ends.key, _THRESHOLD))
        self.unresolved = np.zeros(len(ends))
        self.hits = Hits(*(np.empty(0, kind) for kind in (int, int, float, int, int, int)))
        self.anchors, self._anchor_count = [ends.offsets[:0]], 0

    def run(self) -> tuple[Hits, Floats]:
        """The hits at which H changes, and by how much."""
        ends, path = self.ends, np.arange(len(self.ends))
        advice = self.policy.advise_paths(ends, self.weight)
        priority, last = np.minimum(advice.priority, 1), np.where(self.steps, self.steps, CELLS)
        # Without restarts a wrong endpoint costs nothing more, so it always counts.
        chance = np.where(self.restarts, priority, 1)
        wrong = np.flatnonzero(ends.wrong & (chance > self.threshold))
        anchor = self._keep(ends.offsets, wrong, self.restarts[wrong])
        self._record(Hits(wrong, last[wrong], chance[wrong], anchor, ends.rival[wrong], anchor))
        ticks, nodes = np.outer(last, [0.0, 1.0]), np.outer(path + 1, [0, 1])
        whole = _Intervals(path, child(ends.key, _PATH), ticks, nodes, 0 * path, priority, advice)
        start = ends.offsets.new_zeros(1, ends.offsets.shape[1])
        pending = [(self._worth_splitting(whole), torch.cat([start, ends.offsets]))]
        while pending:
            intervals, positions = pending.pop()
            path = intervals.path
            if len(path) > self.policy.errors.cohort.block_rows and path.min() < path.max():
                # Paths are independent, so finishing half of them first changes only the memory.
                first = path <= (path.min() + path.max()) // 2
                pending += [(intervals[~first], positions), (intervals[first], positions)]
            elif len(path):
                halves, positions = self._split(intervals, positions)
                pending.append((self._worth_splitting(halves), positions))
        self.unresolved[self.hits.path] = 0
        # H is 1 over the highest priority of a hit so far. Its mean is 1 once the path has hit.
        value, follows = 1 / self.hits.priority, np.diff(self.hits.path, prepend=-1) == 0
        return self.hits, value - follows * np.roll(value, 1)

    def _worth_splitting(self, intervals: _Intervals) -> _Intervals:
        path, (left, right), priority = intervals.path, intervals.ticks.T, intervals.priority
        steps, first_cell = self.steps[path], (np.floor(left) + 1) * self.locates[path]
        # A hit that is no later, and of no lower priority, hides whatever the interval holds.
        hidden = self._priority_by(path, first_cell) >= priority
        chosen = (priority > self.threshold[path]) & ~hidden & ((steps == 0) | (right - left > 1))
        chosen &= self.policy.errors.cohort.running[self.ends.owner[path]]
        duration = _remaining(steps, left) - _remaining(steps, right)
        finest = chosen & (duration <= FINEST_DURATION)
        np.maximum.at(self.unresolved, path[finest], intervals.advice.chance[finest])
        return intervals[chosen & ~finest]

    def _split(self, whole: _Intervals, known: torch.Tensor) -> tuple[_Intervals, torch.Tensor]:
        path, (left, right), count = whole.path, whole.ticks.T, len(whole)
        steps, restarts = self.steps[path], self.restarts[path]
        before, after = _remaining(steps, left), _remaining(steps, right)
        tick = _tick(steps, before + whole.advice.fraction * (after - before))
        spans_cells = right - left > 1
        tick = np.where(spans_cells, np.clip(np.rint(tick), left + 1, right - 1), tick)
        fraction = (before - _remaining(steps, tick)) / (before - after)

        positions = known.new_empty(3, count, known.shape[1])
        starts, stops, inner = positions
        take(known, whole.nodes.T.ravel(), out=positions[:2].flatten(0, 1))
        spread = np.sqrt((before - after) * fraction * (1 - fraction))
        bridge_points(starts, stops, fraction, spread, whole.key, out=inner)
        margins, rival = self.policy.errors.read(self.ends.owner[path], inner)
        wrong, rows = row_minima(margins) <= 0, np.arange(count)
        anchor = whole.anchor + self._keep(stops, rows, restarts & (right - left == 1))
        at_hit = anchor + self._keep(inner, rows, restarts & spans_cells & wrong)
        node, cell = self._keep(inner, rows, wrong & self.keeps_nodes), np.ceil(tick).astype(int)
        self._record(Hits(path, cell, whole.priority, at_hit, rival, node)[wrong])

        advice = self.policy.advise_halves(whole.advice, fraction, margins)
        halves = _Intervals(
            np.tile(path, 2),
            child(np.tile(whole.key, 2), np.repeat([0, 1], count)),
            halved(whole.ticks, tick),
            halved(np.column_stack([rows, rows + count]), rows + 2 * count),
            np.tile(anchor, 2),
            np.minimum(np.tile(whole.priority, 2), advice.priority),
            advice,
        )
        return halves, positions.flatten(0, 1)

    def _keep(self, positions: torch.Tensor, rows: Integers, wanted: Flags) -> Integers:
        """Save the wanted rows as anchors. Returns their numbers, and 0 for the other rows."""
        numbers = (self._anchor_count + np.cumsum(wanted) - 1) * wanted
        if wanted.any():
            self.anchors.append(take(positions, rows[wanted]))
            self._anchor_count += int(wanted.sum())
        return numbers

    def _record(self, hits: Hits) -> None:
        """Keep the hits at which H changes: those that no hit as early and as likely hides."""
        hits.cell *= self.locates[hits.path]  # On the other paths, all time is one cell.
        hits = Hits.joined([self.hits, hits])
        hits = hits[np.lexsort((-hits.priority, hits.cell, hits.path))]
        rank = np.unique(hits.priority, return_inverse=True)[1] + len(hits) * hits.path
        self.hits = hits[np.diff(np.maximum.accumulate(rank), prepend=-1) > 0]

    def _priority_by(self, path: Integers, cell: Floats) -> Floats:
        """The highest priority of a hit so far at or before each cell, or 0."""
        hits, stride = self.hits, max(CELLS, self.steps.max(initial=0)) + 1
        after = np.searchsorted(hits.path * stride + hits.cell, path * stride + cell, "right")
        return np.append(0, hits.priority)[after] * (np.append(-1, hits.path)[after] == path)


def _restart(
    policy: Policy, ends: Samples, hits: Hits, weight: Floats, search: _Search
) -> tuple[Floats, Floats]:
    """Forget each path's future at the end of its hit's cell, and draw mirrored new endpoints.

    Returns the mean of W over them, and the mean of W times the ball value.
    """
    owner, anchors = ends.owner[hits.path], torch.cat(search.anchors)
    remaining = _remaining(policy.steps[owner], hits.cell)
    pairs = policy.restart_pairs(owner, np.abs(weight), remaining)
    # The hits of one path share their random numbers, so that jumps of opposite sign cancel.
    parents, keys = children(child(ends.key[hits.path], _RESTART), pairs)
    wrong, in_ball = np.zeros((2, len(parents)))
    for rows in blocks(len(parents), policy.errors.cohort.block_rows // 2):
        parent, hit = parents[rows], np.tile(parents[rows], 2)
        start = take(anchors, hits.anchor[parent])
        move = normals(keys[rows], start).mul_(column(np.sqrt(remaining[parent]), start))
        key = child(np.tile(keys[rows], 2), np.repeat([0, 1], len(rows)))
        new = policy.errors.sample(owner[hit], hit, key, torch.cat([start + move, start - move]))
        values = np.zeros(len(new))
        values[new.wrong] = _ball_values(policy, new[new.wrong])
        wrong[rows], in_ball[rows] = (v.reshape(2, -1).mean(axis=0) for v in (new.wrong, values))
    totals = [np.bincount(parents, values, len(hits)) for values in (wrong, in_ball)]
    return totals[0] / pairs, totals[1] / pairs


def _ball_values(policy: Policy, ends: Samples) -> Floats:
    """Unbiased values of 2B/(1 + W′) at wrong endpoints, and of B(1 − W′) at right ones.

    W′ says that the mirror image is wrong. The value seldom differs from W, so it is found only
    with the chance that the policy gives, and a difference counts 1 over that chance.
    """
    dim, length, wrong = ends.offsets.shape[1], radii(ends.offsets), ends.wrong
    values, chance = wrong.astype(float), policy.ball_chance(ends, length)
    picked = np.flatnonzero(uniforms(child(ends.key, _BALL)) < chance)

    def is_wrong(rows: Integers, stretch: Floats) -> Flags:
        return policy.errors.is_wrong(ends.owner[rows], take(ends.offsets, rows), stretch)

    inside, found = picked[is_wrong(picked, to_partner(dim, length[picked]))], np.zeros(len(ends))
    mirror = is_wrong(inside, to_mirror(dim, length[inside]))
    found[inside] = np.where(wrong[inside], 2 / (1 + mirror), 1 - mirror)
    values[picked] += (found - values)[picked] / chance[picked]
    return values
