"""Match `mean` and `std` with a table's columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import warn
from empirical._inputs.data.source import Source, are_in_place, as_array, places_of
from empirical._inputs.model.adapter import ModelOptions


def matched_by_name(given: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """Those of the two that name every column, in the order in which the model gets the columns."""
    matched = {}
    for name in ("mean", "std"):
        if (values := given.get(name)) is None or not source.columns:
            continue
        named = list(values.items()) if isinstance(values, Mapping | pd.Series) else []
        places = places_of(source.columns, [str(key) for key, _ in named])
        is_moved = source.is_reordered or not are_in_place(places)
        if named and (np.array([k is not None for k in places]) | source.is_category).all():
            matched[name] = [1 if place is None else named[place][1] for place in places]
        elif is_moved and as_array(values, name).size > 1:
            warn(
                f"{name} does not name every column, so its values are taken in the model's order "
                "of the columns, which may not be theirs. Put the table in the model's order, or "
                "in Python pass a dict or a Series that names them."
            )
    return matched


def sparing_categories(options: ModelOptions, source: Source) -> ModelOptions:
    """A category's code must reach the model as it is."""
    spared: dict[str, Any] = {
        name: np.where(source.is_category, neutral, values).tolist()
        for name, values, neutral in (("mean", options.mean, 0), ("std", options.std, 1))
        if source.categories
        and values
        and len(values) in (1, len(source.is_category))
        and values != [neutral]
    }
    return replace(options, **spared)


def warn_of_square_points(options: ModelOptions, shape: tuple[int, ...]) -> None:
    count = max(len(options.mean or ()), len(options.std or ()))
    if count > 1 and shape == (count, count):
        warn(
            f"A point has shape {shape}, and mean and std are applied along its first axis. If "
            "they are meant for the last, normalise within the model instead."
        )
