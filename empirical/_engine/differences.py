"""Finite differences, for a function that has no gradients."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import Integers, blocks, take


def differences(
    function: Callable[[Integers, Tensor], Tensor],
    points: Tensor,
    widths: Tensor,
    block_rows: int,
    *,
    directions: Tensor | None = None,
    values: Tensor | None = None,
) -> Tensor:
    """The rates of change, with shape (points, directions, outputs).

    ``function`` takes the rows of ``points`` that were moved, and the moved points; it returns a
    row of outputs for each. ``directions`` holds unit rows for each point, and is by default the
    axes. ``widths`` is broadcast to (points, directions), and may be negative. The differences
    are central, or one-sided if the function's ``values`` at the points are given.
    """
    count = points.shape[1] if directions is None else directions.shape[1]
    widths, rates = widths.expand(len(points), count), []
    for flat in blocks(len(points) * count, block_rows):
        rows, which = np.divmod(flat, count)
        ahead, width = take(points, rows), widths[rows, which]
        back = width if values is None else torch.zeros_like(width)
        # Rounding changes a short move, so the rise is divided by the move that was made.
        if directions is None:  # In place, since only one number of each row changes.
            cells = np.arange(len(flat)), which
            start, behind = ahead[cells], ahead.clone() if values is None else ahead
            behind[cells] = start - back
            ahead[cells] = start + width
            run = ((start + width) - (start - back))[:, None]
        else:
            ways = directions[rows, which]
            ahead, behind = ahead + ways * width[:, None], ahead - ways * back[:, None]
            run = ((ahead - behind) * ways).sum(dim=1, keepdim=True)
        rise = function(rows, ahead) - (function(rows, behind) if values is None else values[rows])
        rates.append(rise / run)
    return torch.cat(rates).unflatten(0, (len(points), count))
