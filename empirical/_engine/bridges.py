"""Look at a Brownian path between two known positions, or after the last one."""

from collections.abc import Callable

import numpy as np
import torch

from empirical._engine.arrays import Flags, Floats, Integers, blocks, column, take
from empirical._engine.keys import Keys, children, normals

FINEST_DURATION = 2.0**-22
"""No shorter interval is split. That lowers a plane's ψ by about 0.1%."""


def bridge_points(
    left: torch.Tensor,
    right: torch.Tensor,
    fraction: Floats,
    spread: Floats,
    keys: Keys,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Each bridge's position at a fraction of its duration, where its deviation is ``spread``."""
    mean = torch.lerp(left, right, column(fraction, left), out=out)
    return mean.addcmul_(normals(keys, left), column(spread, left))


def halved(pairs: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """From each (left, right), all the (left, inner) and then all the (inner, right)."""
    halves = np.concatenate([pairs, pairs])
    halves[: len(inner), 1] = halves[len(inner) :, 0] = inner
    return halves


def crossing_chances(ends: Floats, variance: Floats, freedom: Floats) -> Floats:
    """For each rival, the chance exp(−2ab/v) of crossing a plane, averaged over an uncertain v.

    ``ends`` holds the distances a and b, with the shape (intervals, 2, rivals).
    """
    product = np.maximum(ends[:, 0], 0) * np.maximum(ends[:, 1], 0)
    return (1 + 4 * product / (freedom * variance)[:, None]) ** (-freedom[:, None] / 2)


def wrong_shares(
    is_wrong: Callable[[Integers, torch.Tensor], Flags],
    starts: torch.Tensor,
    remaining: Floats,
    pairs: Integers | int,
    keys: Keys,
    block_rows: int,
) -> Floats:
    """The share of mirrored new endpoints that are wrong, after each time in ``remaining``.

    That has a row for each start, and a negative time gives 0. A start's times share their random
    numbers. ``is_wrong`` takes the rows of the starts, and the endpoints.
    """
    start, level = np.nonzero(remaining >= 0)
    counts = np.where(remaining > 0, pairs, 1)[start, level]
    parents, keys = children(keys[start], counts)
    wrong, spread = np.zeros(len(keys)), np.sqrt(remaining[start, level])
    for rows in blocks(len(keys), block_rows // 2):
        own = start[parents[rows]]
        centres = take(starts, own)
        moves = normals(keys[rows], centres).mul_(column(spread[parents[rows]], centres))
        found = is_wrong(np.tile(own, 2), torch.cat([centres + moves, centres - moves]))
        wrong[rows] = found.reshape(2, -1).mean(axis=0)
    shares = np.zeros_like(remaining)
    shares[start, level] = np.bincount(parents, wrong, len(start)) / counts
    return shares
