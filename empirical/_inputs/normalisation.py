"""Match `mean` and `std` with a table's columns."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from empirical._errors import MeasurementWarning
from empirical._inputs.data.source import Source, are_in_place, as_array, places_of


def matched_by_name(given: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """Those of the two that name every column, in the order in which the model gets the columns."""
    matched = {}
    for name in ("mean", "std"):
        if (values := given.get(name)) is None or not source.columns:
            continue
        named = list(values.items()) if isinstance(values, Mapping | pd.Series) else []
        places = places_of(source.columns, [str(key) for key, _ in named])
        is_moved = source.is_reordered or not are_in_place(places)
        if None not in places:
            matched[name] = [named[place][1] for place in places]
        elif is_moved and as_array(values, name).size > 1:
            warnings.warn(
                f"{name} does not name every column, so its values are taken in the model's order "
                "of the columns, which may not be theirs. Put the table in the model's order, or "
                "in Python pass a dict or a Series that names them.",
                MeasurementWarning,
                stacklevel=4,
            )
    return matched
