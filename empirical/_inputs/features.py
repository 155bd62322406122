"""Values that the user gives for each feature, by position or by name."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._inputs.data.source import Source, as_array, places_of

Shape = tuple[int, ...]


def real_values(values: Any, what: str) -> Any:
    """An array of floats, or a pandas object if the values come with the features' names."""
    values = (
        pd.Series(list(values.values()), np.array(list(values)))
        if isinstance(values, Mapping)
        else values
    )
    is_named = isinstance(values, pd.Series | pd.DataFrame)
    try:
        numbers = (values if is_named else as_array(values, what)).astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {what} must hold real numbers. Convert it to floats.") from None
    if not numbers.size or np.isnan(np.asarray(numbers)).any():
        raise InputError(f"The {what} is empty or holds NaN. Give a number for each feature.")
    return numbers


def in_column_order(values: Any, source: Source, what: str, fill: float = 0) -> np.ndarray:
    """Named values in the order of the user's table, with ``fill`` for the other columns."""
    names = source.given_columns or source.columns
    if isinstance(values, np.ndarray):
        return values
    axis = values.ndim - 1
    keys = values.axes[axis]
    if pd.api.types.is_integer_dtype(keys) and not set(map(str, keys)) <= set(names or ()):
        positions = range(len(source.given_columns or ()) or source.read(np.array([0])).size)
        if not isinstance(keys, pd.RangeIndex) and keys.isin(positions).all():
            values = values.reindex(positions, axis=axis, fill_value=fill)
        elif not isinstance(keys, pd.RangeIndex):
            raise InputError(
                f"The {what} has keys that are no positions from 0 to {positions[-1]}."
            )
        return values.to_numpy()
    if names is None:
        raise InputError(f"The {what} names columns, and the data have none. Give an array.")
    values = values.set_axis(keys := list(map(str, keys)), axis=axis)
    spelt = [None if place is None else keys[place] for place in places_of(names, keys)]
    if unknown := [name for name in keys if name not in spelt]:
        raise InputError(
            f"The {what} names {unknown[0]!r}, which is no column of the data. The columns are "
            f"{', '.join(map(repr, names[:12]))}."
        )
    return values.reindex(spelt, axis=axis, fill_value=fill).to_numpy()


def given_shape(source: Source, shape: Shape) -> Shape:
    """The shape of a point as the user gave it."""
    return (len(source.given_columns),) if source.given_columns else shape


def flat_rows(values: np.ndarray, source: Source, shape: Shape, lead: int) -> np.ndarray | None:
    """With all but the ``lead`` first axes as one axis of features; None if they are no point."""
    shape, rest = given_shape(source, shape), values.shape[lead:]
    size = math.prod(shape)
    if values.ndim < lead or _squeezed(rest) not in (_squeezed(shape), _squeezed((size,))):
        return None
    rows = values.reshape(*values.shape[:lead], size)
    return rows if source.order is None else rows[..., source.order]


def per_feature(values: np.ndarray, source: Source, shape: Shape) -> np.ndarray | None:
    """One value for each feature, from an array that has or broadcasts to the shape of a point."""
    if (flat := flat_rows(values, source, shape, 0)) is not None:
        return flat
    try:
        batch = np.broadcast_to(values, (1, *given_shape(source, shape)))
        return flat_rows(batch, source, shape, 0)
    except ValueError:
        return None


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
