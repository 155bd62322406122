"""What the boosted trees of XGBoost, LightGBM and CatBoost state about their columns."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

# Where scikit-learn's searches, calibrators and ensembles keep the models that they ask.
_MEMBERS = ("best_estimator_", "calibrated_classifiers_", "estimators_", "estimator_", "estimator")


def is_booster(model: Any) -> bool:
    """Whether it is XGBoost's or LightGBM's own kind of model, and not a scikit-learn wrapper."""
    return _is_xgboost(model) or _has(model, "model_to_string")


def reads_codes(model: Any) -> bool:
    """Whether it is a booster that would take the categories in an array for their codes."""
    return _is_xgboost(model) or bool(getattr(model, "pandas_categorical", None))


def _is_xgboost(model: Any) -> bool:
    return _has(model, "inplace_predict")


def _is_catboost(model: Any) -> bool:
    """A fitted one."""
    return _has(model, "get_cat_feature_indices") and bool(model.feature_names_)


def _has(model: Any, method: str) -> bool:
    return hasattr(model, method) and not isinstance(model, type)


@dataclass(frozen=True)
class Booster:
    model: Any

    def __call__(self, inputs: Any) -> np.ndarray:
        """XGBoost's ``predict`` takes only its own kind of matrix."""
        predict = self.model.inplace_predict if _is_xgboost(self.model) else self.model.predict
        return predict(inputs)

    @property
    def objective(self) -> str:
        """The name of the loss on which it was fitted, if it states one."""
        if _is_xgboost(self.model):
            text = self.model.save_config() if _has(self.model, "save_config") else ""
        else:
            text = self.model.model_to_string(num_iteration=1)
        return found[1] if (found := re.search(r'objective(?:=|": ?")([\w:]+)', text)) else ""

    @property
    def gives_probabilities(self) -> bool:
        return self.objective in ("binary:logistic", "reg:logistic", "binary", "cross_entropy")

    @property
    def is_regression(self) -> bool:
        return self.objective.startswith(("reg", "huber")) and not self.gives_probabilities


class Trees(NamedTuple):
    """A booster, or a model of CatBoost, with the steps of a pipeline that prepare its input."""

    model: Any
    steps: tuple[Any, ...]

    @property
    def columns(self) -> list[str]:
        """The names on which it was fitted, unless the library made them up for an array."""
        if _is_catboost(self.model):
            names = self.model.feature_names_
        elif _is_xgboost(self.model):
            names = self.model.feature_names or []
        else:
            names = self.model.feature_name()
        is_made_up = all(re.fullmatch(f"(Column_)?{k}", name) for k, name in enumerate(names))
        return [] if is_made_up else list(names)

    @property
    def categorical(self) -> list[int]:
        """The positions of the columns that it reads as categories."""
        if _is_catboost(self.model):
            return list(self.model.get_cat_feature_indices())
        if _is_xgboost(self.model):
            return [k for k, kind in enumerate(self.model.feature_types or ()) if kind == "c"]
        # LightGBM lists a category's values, a number's range in brackets, or "none".
        text = self.model.model_to_string(num_iteration=1)
        line = text.partition("\nfeature_infos=")[2].partition("\n")[0]
        return [k for k, facts in enumerate(line.split()) if facts[0] not in "[n"]

    def were_typed(self, columns: Mapping[int, pd.Series]) -> list[int]:
        """Of these columns, by position, those that had pandas's type ``category`` in the fit.

        It names none if that is unclear. The library then refuses a table that lacks the type.
        """
        if _has(self.model, "get_categories"):  # XGBoost matches their values since version 3.1.
            places = [k for k in self.categorical if k in columns]
            if not places or (kept := self.model.get_categories(export_to_arrow=True)).empty():
                return []
            known = [values for _, values in kept.to_arrow()]
            # It garbles the export of text that is not ASCII, so only numbers are checked.
            numeric = [k for k in places if known[k] and is_numeric_dtype(columns[k])]
            return places if all(_fits(columns[k], known[k].to_pylist()) for k in numeric) else []
        # LightGBM keeps the values of those columns in order, but not their positions.
        lists = getattr(self.model, "pandas_categorical", None) or []
        places = [k for k, own in columns.items() if any(_fits(own, each) for each in lists)]
        is_clear = len(places) == len(lists) and all(map(_fits, map(columns.get, places), lists))
        return places if is_clear else []


def _fits(values: Any, known: list[Any]) -> bool:
    """Some values may be new, unless they could all be the codes of the known ones."""
    values = values.dropna()
    found, may_be_codes = values.isin(known), values.isin(range(len(known))).all()
    return bool(found.all() or (found.any() and not may_be_codes))


def trees_in(model: Any, steps: tuple[Any, ...] = ()) -> Iterator[Trees]:
    """The model itself, or those within a pipeline, a search, a calibrator or an ensemble."""
    with suppress(AttributeError, ValueError):  # It is of another kind, or is not fitted.
        model = model.get_booster() if _has(model, "get_booster") else model.booster_
    own = getattr(model, "__dict__", {})
    if is_booster(model) or _is_catboost(model):
        yield Trees(model, steps)
    elif isinstance(own.get("steps"), list) and _has(model, "named_steps"):
        *before, last = (step for _, step in model.steps)
        # The others are "passthrough", or samplers, which act only in the fit.
        yield from trees_in(last, (*steps, *(step for step in before if _has(step, "transform"))))
    elif "estimators_features_" not in own:  # In bagging, each member gets other columns.
        selects = (model,) * ("support_" in own)  # As recursive feature elimination does.
        for member in members_of(model):
            yield from trees_in(member, steps + selects)


def reads_gaps_as_missing(model: Any) -> bool:
    """Whether it holds XGBoost's trees, which do not take the gaps in a sparse matrix for zeros."""
    return any(_is_xgboost(trees.model) for trees in trees_in(model))


def members_of(model: Any) -> list[Any]:
    """The models that a search, a calibrator or an ensemble asks."""
    own = getattr(model, "__dict__", {})
    members: Any = next((own[name] for name in _MEMBERS if name in own), [])
    return members if isinstance(members, list) else [members]


def tree_columns(model: Any) -> list[str]:
    """The names known to the first of its trees that get the table as it is."""
    return next((trees.columns for trees in trees_in(model) if not trees.steps), [])
