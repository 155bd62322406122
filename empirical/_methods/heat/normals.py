"""The mean unit normal into the error set, over the places where paths first hit it."""

from dataclasses import dataclass

import numpy as np
import torch

from empirical._engine.arrays import (
    Flags,
    Floats,
    Integers,
    blocks,
    column,
    lengths,
    take,
    to_host,
    unit_rows,
)
from empirical._engine.devices import upload
from empirical._engine.keys import Keys, child, children, normals
from empirical._engine.rays import search_rays
from empirical._engine.rows import Row
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.heat.hits import jackknife
from empirical._methods.heat.kernel import FirstHits
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.sampling import HeatEstimates
from empirical._methods.heat.tuning import TUNING

# A hit may lie on the boundary itself, so the search for its depth needs an end.
_ROUNDS = 16
# Going back from a hit along its ray, another face must come within this share of the distance
# at which the gradient puts the boundary.
_SOONER = 0.9


@dataclass(frozen=True)
class MeanNormal:
    rtol: float
    uses_gradients: Flags
    """For each point."""

    def values(self, policy: GuidedPolicy, hits: FirstHits) -> Floats:
        errors, cohort = policy.errors, policy.errors.cohort
        found = torch.zeros_like(hits.node)
        # A margin that jumps has its boundary where its gradient does not point.
        rows = np.flatnonzero(((policy.gauge.freedom > 0) & self.uses_gradients)[hits.owner])
        if len(rows):
            found[rows] = _from_gradients(errors, hits[rows])
        if len(rows := np.flatnonzero((lengths(found) == 0) | cohort.has_lost_slopes[hits.owner])):
            found[rows] = _from_displacements(errors, hits[rows])
        return to_host(cohort.placement.embedded(hits.owner, found) if cohort.placement else found)

    def estimate(self, steps: int, sums: Floats, weights: Floats, draws: int) -> tuple[Row, float]:
        normal, error = jackknife(np.divide, sums, weights)
        squares = (sums**2).sum(axis=1)

        def length(total: Floats, square: Floats, weight: Floats, weight_square: Floats) -> Floats:
            """From products of different groups, because noise lengthens the mean itself."""
            top = len(sums) * total @ total - square
            return np.sqrt(np.maximum(top / (len(sums) * weight**2 - weight_square), 0))

        row: Row = {"normal": normal.astype(np.float32), "normal_error": error.astype(np.float32)}
        row["normal_length"], row["normal_length_se"] = jackknife(
            length, sums, squares, weights, weights**2
        )
        # The clip at zero hides the error of a normal that is no longer than its noise.
        if row["normal_length"] < 2 * np.linalg.norm(error):
            row["normal_length_se"] = max(row["normal_length_se"], error.max())
        return row, float(np.linalg.norm(error)) / (TUNING.normal_slack * self.rtol)


def _from_gradients(errors: ErrorSets, hits: FirstHits) -> torch.Tensor:
    """Zero where there is no slope."""
    cohort, sigma = errors.cohort, errors.sigma[hits.owner]
    nodes = cohort.inputs_at(hits.owner, hits.node, sigma)
    margins, slopes = cohort.ask_with_gradients(hits.owner, nodes, hits.rival)
    # Past the boundary, the margin may be that of a shallower face than the one that was crossed,
    # or of the far face of a thin wall. The ray back to the point then leaves sooner than it says.
    inwards, rate = -unit_rows(slopes), sigma * lengths(slopes)
    depth = np.abs(margins.over(hits.rival)) / np.where(rate > 0, rate, np.inf)
    along_ray = to_host((inwards * hits.node).sum(dim=1))
    retreat = _SOONER * depth / np.maximum(np.abs(along_ray), depth).clip(1e-300)
    at_back = along_ray < 0
    retreat = np.maximum(retreat, TUNING.thin_share * at_back)
    if len(rows := np.flatnonzero(~errors.is_wrong(hits.owner, hits.node, 1 - retreat))):
        inwards[rows] = _of_crossed_faces(errors, hits[rows], take(inwards, rows), at_back[rows])
    return inwards


def _of_crossed_faces(
    errors: ErrorSets, hits: FirstHits, own: torch.Tensor, at_back: Flags
) -> torch.Tensor:
    """The normal of the face by which each hit's ray leaves, unless its ``own`` face is nearer."""
    edges, sigma = _edges(errors, hits), errors.sigma[hits.owner]
    at_edges = -unit_rows(errors.cohort.ask_gradients(hits.owner, edges, sigma, hits.rival))
    gaps = (at_edges * (hits.node - edges)).sum(dim=1, keepdim=True).abs()
    is_nearer = errors.is_wrong(hits.owner, hits.node - gaps * own)
    # A thin wall is entered through its front, whichever of its faces is nearer.
    is_thin = lengths(hits.node - edges) <= TUNING.thin_share * lengths(hits.node)
    return at_edges.where(upload(is_nearer | (is_thin & at_back), own.device)[:, None], own)


def _edges(errors: ErrorSets, hits: FirstHits) -> torch.Tensor:
    """The boundary's nearest point on the ray through each hit. In a thin wall, its front."""
    may_be_behind = errors.is_wrong(hits.owner, hits.node, 1 - TUNING.thin_share)

    def is_right(rows: Integers, share: Floats) -> Flags:
        return ~errors.is_wrong(hits.owner[rows], take(hits.node, rows), share)

    def leaves(rows: Integers, move: Floats) -> Flags:
        left = is_right(rows, 1 - move)
        again = ~left & may_be_behind[rows]
        left[again] = is_right(rows[again], 1 + move[again])
        return left

    guess = np.full(len(hits), TUNING.thin_share)
    move = search_rays(leaves, guess, rtol=1e-3, stride=2, farthest=1, rounds=_ROUNDS).clip(max=1)
    share = np.where(is_right(np.arange(len(hits)), 1 - move), 1 - move, 1 + move)
    return hits.node * column(share, hits.node)


def gradients_suffice(found: HeatEstimates, owners: Integers, keys: Keys) -> Flags:
    """For each point, unless a margin that is hit depends on coordinates whose slopes are always 0.

    Rounded features are such. Clipped pixels and those behind a ReLU have a slope now and then.
    """
    assert found.policy is not None
    errors, count = found.policy.errors, TUNING.level_probes
    cohort, hit = errors.cohort, found.tally.rivals
    suffice = np.full(len(cohort), cohort.model.has_gradients)
    most_hit = [
        (k, rival)
        for k in owners[suffice[owners]]
        for rival, _ in hit[k].most_common(TUNING.near_rivals)
    ]
    points, rivals = np.array(most_hit, np.int64).reshape(-1, 2).T
    for part in blocks(len(points), max(cohort.block_rows // count, 1)):
        parent, own = children(keys[points[part]], count)
        owner, rival = points[part][parent], rivals[part][parent]
        sigma, centres = errors.sigma[owner], normals(own, cohort.origins)
        slopes = cohort.ask_gradients(owner, centres, sigma, rival)
        level = (slopes == 0).unflatten(0, (-1, count)).all(dim=1)
        moves = normals(child(own, 0), centres) * take(level, parent) * TUNING.level_probe_size
        ahead, behind = (cohort.ask(owner, centres + k * moves, sigma).over(rival) for k in (1, -1))
        both = (ahead - behind) / 2, TUNING.level_probe_size * sigma * lengths(slopes)
        missed, seen = (np.linalg.norm(each.reshape(-1, count), axis=1) for each in both)
        # With no slope at any probe, the scores saturate there, and may still have one at the hits.
        suffice[points[part][(missed > TUNING.missed_slope * seen) & (seen > 0)]] = False
    return suffice


def _from_displacements(errors: ErrorSets, hits: FirstHits) -> torch.Tensor:
    """From a point of the boundary, short normal moves z that end wrong have the mean ν/√(2π)."""
    edge = _edges(errors, hits)
    pairs, total = max(errors.cohort.dim, TUNING.fewest_probes), torch.zeros_like(edge)
    parents, keys = children(hits.key, pairs)
    for rows in blocks(len(keys), errors.cohort.block_rows):
        hit, moves = parents[rows], normals(keys[rows], edge)
        ahead, behind = (
            errors.is_wrong(hits.owner[hit], take(edge, hit).add_(moves, alpha=size))
            for size in (TUNING.probe_size, -TUNING.probe_size)
        )
        moves *= column(ahead.astype(float) - behind, moves)
        total.index_add_(0, upload(hit, edge.device), moves)
    return total * (np.sqrt(np.pi / 2) / pairs)
