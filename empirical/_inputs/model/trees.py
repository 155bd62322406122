"""What the boosted trees of XGBoost, LightGBM and CatBoost state about their columns."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np


def is_xgboost(model: Any) -> bool:
    return _has(model, "inplace_predict")


def is_booster(model: Any) -> bool:
    """Whether it is XGBoost's or LightGBM's own kind of model, and not a scikit-learn wrapper."""
    return is_xgboost(model) or _has(model, "model_to_string")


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
        predict = self.model.inplace_predict if is_xgboost(self.model) else self.model.predict
        return predict(inputs)


def tree_columns(model: Any) -> list[str]:
    """The names on which it was fitted, unless the library made them up for an array."""
    model, names = getattr(model, "best_estimator_", model), []
    if _is_catboost(model):
        names = model.feature_names_
    elif is_booster(model):
        names = (model.feature_names or []) if is_xgboost(model) else model.feature_name()
    is_made_up = all(re.fullmatch(f"(Column_)?{k}", name) for k, name in enumerate(names))
    return [] if is_made_up else list(names)


def declared_categories(model: Any) -> list[int]:
    """The positions of the columns that it reads as categories."""
    model = getattr(model, "best_estimator_", model)
    if _is_catboost(model):
        return list(model.get_cat_feature_indices())
    with suppress(AttributeError, ValueError):  # It is of another kind, or is not fitted.
        model = model.get_booster() if _has(model, "get_booster") else model.booster_
    if is_xgboost(model):
        return [k for k, kind in enumerate(model.feature_types or ()) if kind == "c"]
    if not is_booster(model):
        return []
    # LightGBM lists a category's values, a number's range in brackets, or "none".
    text = model.model_to_string(num_iteration=1)
    line = text.partition("\nfeature_infos=")[2].partition("\n")[0]
    return [k for k, facts in enumerate(line.split()) if facts[0] not in "[n"]
