"""What a fitted scikit-learn model states about its columns and their categories."""

from collections.abc import Iterator
from contextlib import suppress
from inspect import ismethod
from typing import Any

import numpy as np
import pandas as pd

from empirical._inputs.model.trees import members_of, tree_columns

_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")


def fitted_columns(estimator: Any) -> list[str]:
    """The names of the columns on which it was fitted, if it has any."""
    return [str(name) for name in getattr(estimator, "feature_names_in_", ())]


def known_columns(model: Any) -> list[str]:
    """Those names, or else the ones that its boosted trees keep."""
    return fitted_columns(owner := owner_of(model)) or tree_columns(owner)


def owner_of(model: Any) -> Any:
    """The fitted object if the model is one of its library's methods, and else the model itself.

    A method that the user wrote may choose its own columns, so its object's names say nothing.
    """
    is_known = ismethod(model) and str(model.__module__).partition(".")[0] in _LIBRARIES
    return model.__self__ if is_known else model


def object_columns(model: Any) -> list[str]:
    """Those that held True, False and blanks as objects. Their encoder refuses them as floats."""
    names = fitted_columns(model)
    return [
        name
        for name, values in _categories(model, names)
        if name in names and pd.api.types.infer_dtype(values) == "boolean" and pd.isna(values).any()
    ]


def fitted_spellings(model: Any) -> dict[str, dict[str, str]]:
    """For each named column, the known texts, under their forms without surrounding spaces.

    A CSV file does not say whether the fit kept the space in ", Private" or the word "None". An
    encoder may ignore a text that it does not know, and the result would be silently wrong.
    """
    spellings: dict[str, dict[str, str]] = {}
    for name, values in _categories(model, fitted_columns(model)):
        # Of "Male" and a stray "Male ", the plain one comes last and wins.
        if texts := sorted((str(v) for v in values if isinstance(v, str)), key=len, reverse=True):
            spellings.setdefault(name, {}).update({text.strip(): text for text in texts})
    return spellings


def _categories(part: Any, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    """``names`` are those of the columns that reach this part of the model."""
    own = getattr(part, "__dict__", {})
    if not names:
        return
    with suppress(Exception):  # A user's own step may use these attributes for anything.
        if len(own.get("categories_", ())) == len(names):
            yield from zip(names, map(np.ravel, part.categories_), strict=True)
        elif isinstance(own.get("steps"), list):
            for step in (step for _, step in part.steps if step not in (None, "passthrough")):
                given, names = fitted_columns(step) or names, []
                yield from _categories(step, given)
                with suppress(Exception):  # It need not say what it passes on.
                    names = list(step.get_feature_names_out(given))
        elif "transformers_" in own:
            for _, member, columns in part.transformers_:
                yield from _categories(member, _chosen(fitted_columns(part) or names, columns))
        else:
            united = [member for _, member in own.get("transformer_list", ())]
            # Histogram boosting keeps an encoder of its own.
            for member in (*members_of(part), *united, own.get("_preprocessor")):
                yield from _categories(member, fitted_columns(member))


def _chosen(names: list[str], columns: Any) -> list[str]:
    """A ColumnTransformer takes names, positions, masks and slices."""
    every = pd.Series(names, index=names)
    is_slice = isinstance(columns, slice)
    ends = [columns.start, columns.stop] if is_slice else np.ravel(columns).tolist()
    by_name = any(isinstance(end, str) for end in ends)
    return (every.loc if by_name else every.iloc)[columns if is_slice else ends].tolist()
