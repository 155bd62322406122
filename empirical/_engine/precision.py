"""Refuse paths that are too short for the floats in which they would be computed."""

import numpy as np
import torch

from empirical._engine.arrays import Floats, Integers, column, take, to_host
from empirical._engine.cohort import Cohort
from empirical._engine.keys import children, normals
from empirical._engine.rows import Row
from empirical._runs.status import Status

# Rounding an input moves it by up to half the spacing of its floats. If σ is this many spacings,
# that changes ψ by under 0.5%.
_SPACINGS = 256
# The boundary lies 2 to 5 σ away, so a move of σ changes the margin by more than this share.
_MARGIN_SHARE = 0.2
PROBES = 8
"""The most evaluations that the check spends at a point."""


def refuse_coarse_floats(
    cohort: Cohort, owners: Integers, sigma: Floats, least: int = _SPACINGS
) -> tuple[dict[int, Row], Integers]:
    """Rows for the points that are refused, and the other points. σ must be ``least`` spacings."""
    dtype = cohort.origins.dtype
    spacings = cohort.sizes * torch.finfo(dtype).eps
    widest = to_host(spacings.amax(dim=1))
    suspects = owners[sigma[owners] < least * widest[owners]]
    # A large feature does no harm if the model hardly responds to it, so move those alone and see.
    parent, keys = children(cohort.keys[suspects], PROBES)
    owner = suspects[parent]
    moves = least * take(spacings, owner)
    moves *= (moves > column(sigma[owner], moves)) * normals(keys, moves)
    own = cohort.at_origins.least[owner]
    changes = cohort.ask(owner, moves, np.ones(len(owner))).least - own
    refused = np.unique(owner[np.abs(changes) > _MARGIN_SHARE * np.abs(own)])
    remedy = "pass the inputs and the model in float64, or " * (dtype != torch.float64)
    rows = {}
    for point in refused.tolist():
        reason = (
            f"paths move by about {sigma[point]:.2g} in each coordinate, which is too near the "
            f"precision of {str(dtype).removeprefix('torch.')} at this point "
            f"({widest[point]:.2g}); {remedy}centre the data"
        )
        rows[point] = Status.FAILED.because(reason)
    return rows, np.setdiff1d(owners, refused)
