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
from empirical._engine.keys import children, normals
from empirical._engine.rays import search_rays
from empirical._engine.rows import Row
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.heat.hits import jackknife
from empirical._methods.heat.kernel import FirstHits
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.tuning import TUNING


@dataclass(frozen=True)
class MeanNormal:
    rtol: float

    def values(self, policy: GuidedPolicy, hits: FirstHits) -> Floats:
        errors, cohort = policy.errors, policy.errors.cohort
        found = torch.zeros_like(hits.node)
        # A margin that jumps has its boundary where its gradient does not point.
        rows = np.flatnonzero((policy.gauge.freedom[hits.owner] > 0) & cohort.model.has_gradients)
        if len(rows):
            some = hits[rows]
            slopes = cohort.ask_gradients(
                some.owner, some.node, errors.sigma[some.owner], some.rival
            )
            found[rows] = -unit_rows(slopes)
        if len(rows := np.flatnonzero(lengths(found) == 0)):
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


def _from_displacements(errors: ErrorSets, hits: FirstHits) -> torch.Tensor:
    """From a point of the boundary, short normal moves z that end wrong have the mean ν/√(2π)."""

    def is_wrong(rows: Integers, share: Floats) -> Flags:
        return errors.is_wrong(hits.owner[rows], take(hits.node, rows), share)

    share = search_rays(is_wrong, np.ones(len(hits)), rtol=TUNING.probe_size / 100, stride=1.02)
    edge = hits.node * column(np.minimum(share, 1), hits.node)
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
