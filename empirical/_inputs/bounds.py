"""The range to which a model's inputs are clipped."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from empirical._engine.bases import Bounds
from empirical._errors import InputError
from empirical._inputs.data.source import Source
from empirical._inputs.features import Shape, in_column_order, per_feature, real_values

_OPEN = (-np.inf, np.inf)


def checked_bounds(bounds: Any) -> Bounds:
    """Two numbers, two arrays, or two series of named columns. None stands for no limit."""
    refusal = InputError(
        f"bounds is {bounds!r:.200}; give (lowest, highest), such as (0, 1). Each may be a number "
        "or have one for each feature. A table also takes a dict, such as {'age': (0, 120)}."
    )
    pairs = bounds if isinstance(bounds, Mapping) else {None: bounds}
    try:
        ends = [{k: _or(pair[side], _OPEN[side]) for k, pair in pairs.items()} for side in (0, 1)]
        low, high = (real_values(end.get(None, end), "bounds") for end in ends)
        is_sound = all(len(pair) == 2 for pair in pairs.values()) and np.all(low <= high)
    except (TypeError, ValueError, LookupError):
        raise refusal from None
    if not is_sound or np.all(low == high):
        raise refusal
    return (low.item(), high.item()) if low.ndim == high.ndim == 0 else (low, high)


def _or(end: Any, default: float) -> Any:
    return default if end is None else end


def fitted_bounds(
    bounds: Bounds | None, source: Source, shape: Shape, model_columns: Sequence[str]
) -> Bounds | None:
    """Two numbers or two flat arrays. The codes of a table's categories are never clipped."""
    if bounds is None or (np.ndim(bounds[0]) == np.ndim(bounds[1]) == 0 and not source.categories):
        return bounds
    ends, named = [], source.or_named(model_columns)
    for end, default in zip(bounds, _OPEN, strict=True):
        values = in_column_order(real_values(end, "bounds"), named, "bounds", default)
        if (flat := per_feature(values, source, shape)) is None:
            raise InputError(
                f"An end of bounds has shape {values.shape}, and a point has shape {shape}. Give "
                "one number, or one for each feature."
            )
        ends.append(np.where(source.is_category, default, flat))
    return ends[0], ends[1]


def bounds_record(bounds: Bounds | None) -> list[Any] | None:
    """For a manifest, in which None stands for no limit."""
    return [np.where(np.isinf(end), np.array(None), end).tolist() for end in bounds or ()] or None
