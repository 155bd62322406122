"""Refuse to mix two different measurements in one folder."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._runs.folder import changed_settings
from empirical._runs.schema import has_distances


def check_same_run(
    folder: Path,
    stored: dict[str, Any],
    wanted: dict[str, Any],
    stored_rows: pd.DataFrame,
    digests: pd.Series,
) -> None:
    """``digests`` stands for each wanted point's input, label and radius, by its index."""
    settings = stored["settings"] | {"distances": has_distances(stored)}
    differences = changed_settings(settings, wanted["settings"])
    if stored["point_shape"] != wanted["point_shape"]:
        shapes = tuple(wanted["point_shape"]), tuple(stored["point_shape"])
        differences.append(f"the data have shape {shapes[0]} here and {shapes[1]} there")
    elif not differences and not _same_model(stored["model"], wanted["model"]):
        differences.append("the model or its weights differ")
    shared = stored_rows[stored_rows["index"].isin(digests.index)]
    changed = shared["index"][shared["digest"].to_numpy() != digests[shared["index"]].to_numpy()]
    if stored["data"]["digest"] != wanted["data"]["digest"]:
        differences.append("the data set differs")
    elif len(changed):
        differences.append(f"the data, label or radius of point {changed.iloc[0]} differs")
    if differences:
        raise InputError(
            f"{folder} holds another run: {'; '.join(differences)}. Repeat that run's model, data "
            "and settings to resume it, or choose a new folder."
        )


def _same_model(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    if stored["digest"] != wanted["digest"]:
        return False
    old, new = np.array(stored["responses"]), np.array(wanted["responses"])
    if old.shape != new.shape:
        return False
    return bool((np.abs(old - new) <= 1e-3 * np.abs(old).max(axis=1, keepdims=True)).all())
