"""Statistics over the points of one run, and between two."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from empirical._runs.result import Measurement, RunResult
from empirical._runs.summary import (
    SEARCHED,
    TRUSTED,
    Estimate,
    error_over_flat,
    exact_interval,
    log_over_flat,
    measured,
    typical_ratio,
)

QUANTITIES = {
    "tau": "τ",
    "tau_over_flat": "τ over flat",
    "psi": "ψ",
    "gamma": "γ",
    "mu": "μ",
    "psi_over_2gamma": "ψ/2γ",
    "bending": "bending",
    "roughness": "roughness",
    "radius": "radius r",
    "deviation": "deviation σ",
    "curvature": "curvature r/R",
    "distance": "distance to the boundary",
    "isoperimetric_saturation": "isoperimetric saturation",
}
NEED_NO_TAU = ("psi", "gamma", "distance")
LAYER_UNITS = (
    "Noise on a layer is in that layer's own units. Each model scales its layers in its own way, "
    "so lengths, and chances at one length, do not say which model is more robust."
)


def points_of(run: Measurement) -> pd.DataFrame:
    """The rows that have a τ, by index, with ``tau_over_flat`` and its relative ``error``."""
    rows = measured(run.table).set_index("index")
    logs, error = log_over_flat(rows), error_over_flat(rows)
    return rows.assign(tau_over_flat=np.exp(logs), error=error, deviation=rows["time"] ** 0.5)


def over_flat(rows: pd.DataFrame) -> Estimate:
    return typical_ratio(np.log(rows["tau_over_flat"]), rows["error"])


def percent(flags: pd.Series) -> Estimate:
    """With Clopper and Pearson's interval."""
    low, high = exact_interval(flags.sum(), len(flags))
    return Estimate(100 * flags.mean(), 100 * low, 100 * high)


def noise_setting(run: RunResult, name: str) -> Any:
    """None if the run has round noise, or its noise has no such setting."""
    return (run.manifest["settings"].get("noise") or {}).get(name)


def paired_with(first: RunResult, run: Any) -> Any:
    """The run with the first one's numbers for its classes; None if they measured other points."""
    renumbered = _numbered_like(first, run)
    return renumbered if _same_points(first, renumbered) else None


def _numbered_like(first: RunResult, run: Any) -> Any:
    """The run with the first one's numbers for its classes, going by their names."""
    theirs, own = _class_numbers(first), _class_numbers(run)
    moves = {k: theirs[name] for name, k in own.items() if theirs.get(name, k) != k}
    if not moves:
        return run
    # A class that the first run names otherwise keeps its number, unless another one takes that.
    # It then gets a number that no class has.
    moves |= {k: k + len(theirs) + len(own) for k in {*moves.values()} - {*moves}}
    settings = run.manifest["settings"]
    target = settings["target"] and sorted(moves.get(k, k) for k in settings["target"])
    names = {moves.get(k, k): name for k, name in enumerate(run.manifest["classes"])}
    classes = [names.get(k, str(k)) for k in range(max(names) + 1)]
    renumbered = replace(
        run,
        table=run.table.replace({"label": moves, "rival": moves}),
        manifest=run.manifest | {"classes": classes, "settings": settings | {"target": target}},
    )
    # If the labels were given as numbers, the names may be listed wrongly and do no other harm.
    return max(renumbered, run, key=lambda each: _equal_labels(first, each).sum())


def _class_numbers(run: RunResult) -> dict[tuple[str, int], int]:
    """By name, and by how often that name came before. ImageNet has two classes called "crane"."""
    names = pd.Series(run.manifest["classes"] or [], dtype=str)
    lower = names.str.lower()
    names = names.where(names.groupby(lower).transform("nunique") > 1, lower)  # "a" may not be "A".
    return {
        key: k for k, key in enumerate(zip(names, names.groupby(names).cumcount(), strict=True))
    }


def _equal_labels(first: RunResult, second: RunResult) -> pd.Series:
    shared = first.table[["index", "label"]].merge(second.table[["index", "label"]], on="index")
    return shared["label_x"] == shared["label_y"]


def _same_points(first: RunResult, second: RunResult) -> bool:
    """Whether equal indices seem to mean equal inputs. Predicted labels may differ now and then."""
    one, other = first.manifest, second.manifest
    digests = [{m["data"]["digest"], m["data"].get("own_digest")} - {None} for m in (one, other)]
    is_same_file = not all(digests) or digests[0] & digests[1]
    agree = len(equal := _equal_labels(first, second)) > 1 and equal.mean() >= 0.7
    # Under noise on a layer, the stored shape is that of the layer.
    is_layer = any(noise_setting(run, "kind") == "layer" for run in (first, second))
    fits = is_layer or np.prod(one["point_shape"]) == np.prod(other["point_shape"])
    return bool(fits and is_same_file and agree)


def rows_with(
    run: Measurement, quantity: str, with_tau: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The rows that have a usable value of the quantity, by index and label.

    A caller that already has the run's `points_of`, which is slow, passes it as ``with_tau``.
    """
    # A ball with nothing wrong in it has no τ. Such points are the most robust, so they must count.
    if quantity in NEED_NO_TAU:
        usable = SEARCHED if quantity == "distance" else TRUSTED
        rows = run.table[run.table["status"].isin(usable)].set_index("index")
    else:
        rows = points_of(run) if with_tau is None else with_tau
    rows = rows.reindex(columns=rows.columns.union([quantity])).set_index("label", append=True)
    return rows[rows[quantity].between(0, np.inf, inclusive="neither")]


def paired_logs(first: Measurement, second: Measurement, quantity: str) -> pd.Series:
    """log(second/first) at the points where both have the quantity."""
    before, after = (rows_with(run, quantity)[quantity] for run in (first, second))
    return np.log(after / before).dropna()


class Spread(NamedTuple):
    """Standard deviations of log(τ/flat) over the points."""

    observed: float
    noise: float
    real: Estimate

    @property
    def real_share(self) -> float:
        """Of the variance."""
        return (self.real.value / self.observed) ** 2 if self.observed else 0.0


def spread_of(rows: pd.DataFrame) -> Spread:
    """The observed variance less the mean squared error, with a 95% interval.

    The interval is the bootstrap's, which on few points ends far too low. So it reaches at least
    to the χ² limit, whose degrees of freedom fall with the kurtosis.
    """
    logs, squares = np.log(rows["tau_over_flat"].to_numpy()), rows["error"].to_numpy() ** 2

    def real(logs: np.ndarray, squares: np.ndarray, axis: int = 0) -> Any:
        return np.sqrt(np.maximum(logs.var(axis, ddof=1) - squares.mean(axis), 0))

    low, high = stats.bootstrap(
        (logs, squares), real, paired=True, n_resamples=1000, batch=50, method="percentile", rng=0
    ).confidence_interval
    count, variance, noise = len(logs), logs.var(ddof=1), squares.mean()
    excess = np.fmax(pd.Series(logs).kurtosis(), 0)
    freedom = 2 / (excess / count + 2 / (count - 1))
    most = variance * freedom / stats.chi2.ppf(0.025, freedom) - noise
    high = max(high, max(most, 0) ** 0.5)
    return Spread(variance**0.5, noise**0.5, Estimate(real(logs, squares), low, high))


def by_group(run: Measurement, column: str) -> pd.DataFrame:
    """A row for each ``label`` or ``rival``, the largest groups first."""
    points = points_of(run)

    def typical(rows: pd.DataFrame) -> Estimate:
        """A lone point says nothing of its class's spread, so it gets that of the other points."""
        if len(rows) == 1 and len(points) > 2:
            others = np.log(points["tau_over_flat"].drop(rows.index))
            spread = others.std() * stats.t.ppf(0.975, len(others) - 1) / stats.norm.ppf(0.975)
            rows = rows.assign(error=rows["error"].clip(lower=spread))
        return over_flat(rows).allowing_for_bias()

    table = pd.DataFrame(
        [
            (run.class_name(number), len(rows), *typical(rows), rows["radius"].median())
            for number, rows in points.groupby(column)
        ],
        columns=["class", "points", "τ over flat", "low", "high", "median r"],
    )
    return table.sort_values("points", ascending=False, kind="stable", ignore_index=True)
