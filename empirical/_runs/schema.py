"""The columns of result tables."""

from collections.abc import Iterable, Sequence
from typing import Any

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
]
_TYPES = {"index": "int64", "label": "int64", "evaluations": "int64", "gradients": "int64"}
_TYPES |= {"status": "str", "reason": "str", "digest": "str"}


def run_columns(manifest: dict[str, Any]) -> list[str]:
    return SATURATION_COLUMNS + (DISTANCE_COLUMNS if has_distances(manifest) else [])


def has_distances(manifest: dict[str, Any]) -> bool:
    return bool(manifest["settings"].get("distances"))


def as_table(rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """A value that a row lacks is NaN."""
    table = pd.DataFrame(list(rows), columns=list(columns))
    return table.astype({name: _TYPES.get(name, "float64") for name in columns})
