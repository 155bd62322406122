"""Match `mean` and `std` with a table's columns."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import MeasurementWarning
from empirical._inputs.data.source import Source
from empirical._inputs.features import in_column_order, real_values

_NEUTRAL = {"mean": 0, "std": 1}


def matched_by_name(given: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """Those of the two that name columns, as arrays in the order in which the model gets them."""
    matched, columns = {}, set(source.given_columns or source.columns or ())
    for name, neutral in _NEUTRAL.items():
        values: Any = given.get(name)
        if isinstance(values, Mapping | pd.Series) and columns & set(map(str, values.keys())):
            ordered = in_column_order(real_values(values, name), source, name, neutral)
            matched[name] = ordered if source.order is None else ordered[source.order]
        elif source.order is not None and np.size(values) > 1:
            warnings.warn(
                f"The table's columns are not in the order that the model was fitted on. {name} "
                "has no column names, so it is taken to be in the model's order. To be sure, "
                "reorder the table, or pass a dict or a Series.",
                MeasurementWarning,
                stacklevel=4,
            )
    return matched
