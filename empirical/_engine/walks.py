"""Random walks that are looked at after each step, and stop where they are first wrong."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from empirical._engine.arrays import Flags, Floats, Integers, take
from empirical._engine.keys import Keys, child, normals


class Walks(NamedTuple):
    first_hits: Integers
    """For each walk, the first step that is wrong; one past the last if none is."""
    ends: torch.Tensor
    """Each walk's offset at that step, or else after the last step."""


def walk(
    is_wrong: Callable[[Integers, torch.Tensor], Flags],
    keys: Keys,
    like: torch.Tensor,
    durations: Floats,
) -> Walks:
    """One walk for each key, with the width, dtype and device of ``like``.

    A step has its duration as the variance of each coordinate. After each step, ``is_wrong`` gets
    the numbers of the walks that are still going, and their offsets from their starts.
    """
    first_hits, rows = np.full(len(keys), len(durations) + 1), np.arange(len(keys))
    ends = like.new_zeros(len(keys), like.shape[-1])
    offsets = ends.clone()
    for step, duration in enumerate(durations.tolist(), start=1):
        if not len(rows):
            break
        offsets.add_(normals(child(keys[rows], step), like), alpha=duration**0.5)
        if (wrong := is_wrong(rows, offsets)).any():
            first_hits[rows[wrong]] = step
            ends[rows[wrong]] = take(offsets, np.flatnonzero(wrong))
            rows, offsets = rows[~wrong], take(offsets, np.flatnonzero(~wrong))
    ends[rows] = offsets
    return Walks(first_hits, ends)
