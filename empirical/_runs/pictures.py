"""The arrays that a run keeps for its report. They are listed in docs/runs.md."""

import math
from typing import TypeAlias

import numpy as np
import pandas as pd

from empirical._runs.summary import log_over_flat, measured, reach_over_flat

Pictures: TypeAlias = dict[str, np.ndarray]

VIEWS = ("clean", "nearest", "noisy", "hit")
_SHOWN, _SMALLEST_SIDE = 6, 4


def spikiest(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose intervals begin highest. The largest τ alone would favour noisy rows."""
    rows = measured(table)
    if rows.empty:
        return rows
    floor = log_over_flat(rows) - reach_over_flat(rows)
    return rows.assign(is_above_flat=floor > 0).loc[floor.nlargest(_SHOWN).index]


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """How to draw points of this shape, or None if they cannot be images."""
    if len(shape) == 1 and shape[0] >= 64 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return side, side
    sides = shape
    if len(shape) == 3 and {shape[0], shape[2]} & {1, 3}:
        sides = shape[1:] if shape[0] in (1, 3) else shape[:2]
    return shape if len(sides) == 2 and min(sides) >= _SMALLEST_SIDE else None


def image_axes(shape: tuple[int, ...], any_channels: bool = False) -> tuple[int, ...] | None:
    """The channels that come first, the height, the width, and the channels that come last.

    With ``any_channels``, it also takes images that cannot be drawn, such as a satellite's.
    """
    if image := image_shape(shape):
        are_first = image[0] in (1, 3)
    elif any_channels and len(shape) == 3 and min(shape[0], shape[2]) < sorted(shape)[1]:
        image, are_first = shape, shape[0] < shape[2]
    else:
        return None
    return (1, *image, 1) if len(image) == 2 else (*image, 1) if are_first else (1, *image)
