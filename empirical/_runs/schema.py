"""The columns of result tables."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_HEAD = ["index", "label", "rival", "status", "reason"]
SATURATION_COLUMNS = [
    *_HEAD,
    *["radius", "time", "steps", "psi", "psi_se", "mu", "mu_se", "gamma", "gamma_se"],
    *["ratio", "ratio_se", "tau", "tau_se", "tau_flat", "evaluations"],
    *["curvature", "curvature_low", "curvature_high"],
]
DISTANCE_COLUMNS = [
    *["distance", "median_distance", "median_distance_se"],
    *["isoperimetric_saturation", "isoperimetric_saturation_se", "gradients"],
]
BOUNDARY_COLUMNS = [*_HEAD, "distance", "evaluations", "gradients"]
HITTING_COLUMNS = [
    *_HEAD,
    *["time", "steps", "psi", "psi_se", "psi_upper", "gamma", "gamma_se", "evaluations"],
    *["psi_low", "psi_high"],
]
SURVEY_COLUMNS = [
    *["index", "label", "status", "reason"],
    *["margin", "first_hit_sigma", "steps", "evaluations"],
]
CERTIFICATE_COLUMNS = [*_HEAD, "radius", "votes", "probability_low", "evaluations"]
_LATER_COLUMNS = ["tau_low", "tau_high", "psi_low", "psi_high", "estimator"]
NORMAL_ARRAYS = ["normal", "normal_error", "words"]
"""Stored in the rows, but kept apart from the table that the user sees."""
_OPTIONAL_COLUMNS = {
    "roughness": ["bending", "bending_se", "roughness", "roughness_se"],
    "normals": ["normal_length", "normal_length_se", *NORMAL_ARRAYS],
}
SWITCHES = ("distances", *_OPTIONAL_COLUMNS)
"""Settings that add columns. An older manifest lacks them."""
AT_EACH_POINT = "one set a point"
"""In the settings, this stands for the values of noise that differs between the points."""
PIXEL_UNITS = "pixel values scaled to [0, 1]"
ESTIMATOR = 2
"""The number of the estimator that makes new rows."""
_TYPES = {"index": "int64", "label": "int64", "evaluations": "int64", "gradients": "int64"}
_TYPES |= {"estimator": "int64", "status": "str", "reason": "str", "digest": "str"}
_TYPES |= dict.fromkeys(["nearest", "psi_samples", "gamma_samples", *NORMAL_ARRAYS], "object")


class RowFormat(NamedTuple):
    """The rows of one job, and the format of their folder."""

    name: str
    key: list[str]
    """The columns that tell two rows apart."""
    columns: list[str]
    later: Sequence[str] = ()
    """They follow any distances, so that every older column keeps its position."""

    def columns_for(self, settings: dict[str, Any]) -> list[str]:
        distances = DISTANCE_COLUMNS if settings.get("distances") else []
        optional = [
            c for key, names in _OPTIONAL_COLUMNS.items() if settings.get(key) for c in names
        ]
        return [*self.columns, *distances, *self.later, *optional]


RUN = RowFormat("heattheory-run", ["index"], SATURATION_COLUMNS, _LATER_COLUMNS)
HITTING = RowFormat("heattheory-hitting", ["index", "time"], HITTING_COLUMNS)
BOUNDARY = RowFormat("heattheory-boundary", ["index"], [*BOUNDARY_COLUMNS, "nearest"])
SURVEY = RowFormat(
    "heattheory-survey", ["index"], [*SURVEY_COLUMNS, "psi_samples", "gamma_samples"]
)
CERTIFICATES = RowFormat("heattheory-certificates", ["index"], CERTIFICATE_COLUMNS)


def upgraded(rows: pd.DataFrame) -> pd.DataFrame:
    """Stored rows, with the later columns if the first estimator made them."""
    if "estimator" in rows and rows["estimator"].notna().all():
        return rows
    rows = rows.reindex(
        columns=[*rows.columns.difference(_LATER_COLUMNS, sort=False), *_LATER_COLUMNS]
    )
    old = rows["estimator"].isna()
    for name, most in (("tau", np.inf), ("psi", 1)):
        spread = np.exp(1.96 * rows[f"{name}_se"] / rows[name])
        rows.loc[old, f"{name}_low"] = rows[name] / spread
        rows.loc[old, f"{name}_high"] = (rows[name] * spread).clip(upper=most)
    return rows.fillna({"estimator": 1}).astype({"estimator": "int64"})


def as_table(rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """A value that a row lacks is NaN."""
    table = pd.DataFrame(list(rows), columns=list(columns))
    return table.astype({name: _TYPES.get(name, "float64") for name in columns})
