"""Say in words how τ stands against the flat value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from empirical._runs.flat import flat_slope, saturation_exponent, step_factor
from empirical._runs.status import OVERESTIMATED, OWN_TARGET, UNEVEN, UNTRUSTED, Status
from heattheory._numerics.sampling import clopper_pearson

# Below this dimension τ hardly responds to bending, and can respond with the opposite sign.
HIGH_DIMENSION = 100
TRUSTED = (Status.OK, Status.BUDGET_SPENT, Status.NO_BOUNDARY)
"""The ψ and γ of a row with such a status can be used."""
SEARCHED = (Status.OK, Status.NO_BOUNDARY)
"""The search for such a row's distance came to its end."""

# Stopping on a sample's own error moves an estimate by up to about this share; see
# docs/estimator.md.
_OWN_BIAS = 0.01
# An isoperimetric saturation is at most 1, and a good search adds up to this much to a plane's.
_HIGHEST_SATURATION = 1.02


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        return f"{self.value:{style}} (95% interval {self.low:{style}} to {self.high:{style}})"

    def against_one(self, above: str, below: str, unclear: str) -> str:
        return above if self.low > 1 else below if self.high < 1 else unclear

    def allowing_for_bias(self) -> "Estimate":
        """The estimator's own bias does not shrink in a mean over many points, as the errors do."""
        return Estimate(self.value, self.low / (1 + _OWN_BIAS), self.high * (1 + _OWN_BIAS))

    def brief(self, style: str) -> str:
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"

    def as_ratio(self) -> str:
        return self.brief(".3f" if self.value >= 0.1 else ".2g")


def measured(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a τ."""
    return table[table["status"].isin([Status.OK, Status.BUDGET_SPENT]) & (table["tau"] > 0)]


def without_boundary(table: pd.DataFrame) -> pd.DataFrame:
    """The rows at which the error set was looked for, and too little of it was found."""
    return table[(table["status"] == Status.NO_BOUNDARY) & (table["reason"] != OWN_TARGET)]


def median_chances(table: pd.DataFrame, manifest: dict[str, Any]) -> pd.Series:
    """The median ψ, γ and μ, with the radius, the time and the evaluations.

    At a given radius the rows with nothing wrong in the ball count too. Without them, a more
    robust model would be judged by its weakest points alone.
    """
    rows = measured(table)
    if manifest["settings"]["volume"] is None:
        rows = pd.concat([rows, without_boundary(table).fillna({"psi": 0, "gamma": 0, "mu": 0})])
    return rows[["radius", "time", "psi", "gamma", "mu", "evaluations"]].median()


def class_name(manifest: dict[str, Any], number: int) -> str:
    names = manifest["classes"] or []
    return str(names[number] if 0 <= number < len(names) else number)


def target_of(manifest: dict[str, Any]) -> str:
    """The classes that count as wrong, such as "class 2 or 7". It is empty if all of them do."""
    names = " or ".join(class_name(manifest, k) for k in manifest["settings"]["target"] or ())
    return names and f"class {names}"


def target_caveat(manifest: dict[str, Any]) -> Iterator[str]:
    if target := target_of(manifest):
        yield f"Only a change to the target, {target}, counts as wrong."


def dimensions(rows: pd.DataFrame) -> pd.Series:
    """n, which differs between points if their masks or their sentences' lengths do."""
    return (rows["radius"] ** 2 / rows["time"]).round().astype(int)


def log_over_flat(rows: pd.DataFrame) -> pd.Series:
    """log(τ/flat), against a flat boundary seen on the same grid of steps, if there is one."""
    kept = list(map(step_factor, dimensions(rows), rows["mu"], rows["steps"]))
    return pd.Series(np.log(rows["tau"] / rows["tau_flat"] / np.array(kept)))


def error_over_flat(rows: pd.DataFrame) -> pd.Series:
    """The standard error of `log_over_flat`. In few dimensions flat moves with the measured μ."""
    psi, mu, tau = ((rows[f"{name}_se"] / rows[name]) ** 2 for name in ("psi", "mu", "tau"))
    dims, slope = dimensions(rows).to_numpy(), np.empty(len(rows))
    for dim in np.unique(dims).tolist():
        slope[dims == dim] = flat_slope(dim, rows["mu"].to_numpy()[dims == dim])
    exponents = np.array([saturation_exponent(dim) for dim in dims.tolist()])
    covariance = (exponents**2 * psi - mu - tau) / 2  # Of log τ and log μ.
    return np.sqrt((tau + slope**2 * mu - 2 * slope * covariance).clip(lower=0))


def reach_over_flat(rows: pd.DataFrame) -> pd.Series:
    """Half the width of `log_over_flat`'s 95% interval, with the quantile of τ's own interval."""
    errors = np.log(rows["tau_high"] / rows["tau"]) / (rows["tau_se"] / rows["tau"])
    return (errors * error_over_flat(rows)).fillna(0)


def mean_of(values: pd.Series, errors: pd.Series | None = None) -> Estimate:
    """The mean over points. Its interval is never narrower than their own errors allow."""
    count = len(values)
    half = stats.t.ppf(0.975, count - 1) * values.sem() if count > 1 else np.nan
    if errors is not None:
        half = np.fmax(half, 1.96 * np.sqrt((errors**2).sum()) / count)
    return Estimate(values.mean(), values.mean() - half, values.mean() + half)


def exact_interval(count: float, total: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share. The numbers need not be whole."""
    return clopper_pearson(count, total, 0.95)  # type: ignore[arg-type]


def typical_ratio(logs: pd.Series, errors: pd.Series | None = None) -> Estimate:
    return Estimate(*np.exp(mean_of(logs, errors)))


def count_statuses(table: pd.DataFrame, manifest: dict[str, Any]) -> str:
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    total = manifest["point_count"]
    head = f"{len(table):,}" + (f" of {total:,}" if len(table) < total else "")
    return f"{head} point{'s' * (total != 1)}" + (f": {counts}." if counts else ".")


def summarise(table: pd.DataFrame, manifest: dict[str, Any]) -> list[str]:
    lines, rows = [count_statuses(table, manifest)], measured(table)
    if rows.empty:
        return [
            *lines,
            "No point has a τ.",
            *target_caveat(manifest),
            *(f"Reason: {r}." for r in table["reason"].unique()[:3]),
        ]
    medians = dict(rows[["tau", "tau_flat"]].median())
    medians.update(median_chances(table, manifest))
    lines.append(
        f"Medians: radius {medians['radius']:.3g}, ψ {medians['psi']:.3g}, μ {medians['mu']:.3g}, "
        f"τ {medians['tau']:.3g} (flat: {medians['tau_flat']:.3g}), "
        f"{medians['evaluations']:,.0f} evaluations a point."
    )
    if (volume := manifest["settings"]["volume"]) and not manifest["settings"].get("noise"):
        lines.append(
            f"The radius is that of the ball of which about {100 * volume:g}% is "
            f"{target_of(manifest) or 'wrong'}, so a larger one means a more robust model. It "
            f"matches noise with a deviation of σ = {medians['time'] ** 0.5:.3g} in each "
            "coordinate."
        )
    lines += [
        f"τ is {against_flat(rows)}.",
        _point_by_point(rows),
        *shape_of(rows),
        *isoperimetry(table),
        *caveats(table, manifest),
    ]
    if (grids := rows["steps"].dropna()).size:
        lines.append(
            f"At {len(grids):,} of these points ψ is for a walk of {grids.iloc[0]:.0f} steps, "
            "which reads low; they are compared with a flat boundary seen at the same steps."
        )
    statuses = table["status"][table["reason"] != OWN_TARGET]
    unfinished = sorted({*statuses} - {Status.OK, Status.MISCLASSIFIED})
    lines += [f"For {status}: {Status(status).remedy}" for status in unfinished]
    return [*lines, f"Lengths are in {manifest['units']}."]


def mean_saturation(rows: pd.DataFrame) -> Estimate | None:
    """The mean isoperimetric saturation, if any row has one."""
    if "isoperimetric_saturation" not in rows:
        return None
    rows = rows.dropna(subset="isoperimetric_saturation")
    errors = rows["isoperimetric_saturation_se"]
    return mean_of(rows["isoperimetric_saturation"], errors) if len(rows) else None


def caveats(table: pd.DataFrame, manifest: dict[str, Any]) -> Iterator[str]:
    """What a reader of the averages has to be told."""
    yield from target_caveat(manifest)
    if count := (table["reason"] == OWN_TARGET).sum():
        yield f"The points whose own label is the target are left out ({count:,} here)."
    if count := len(without_boundary(table)):
        values, medians = "Apart from any distance, these values", ""
        if manifest["settings"]["volume"] is None:
            values = "The saturation and the values that describe the shape"
            medians = " The other medians count them, with 0 where nothing wrong was seen."
        yield (
            f"{values} leave out {count:,} of {len(table):,} points, which have the status "
            f"no_boundary. Such points are often the most robust.{medians}"
        )
    if count := ((table["status"] == Status.BUDGET_SPENT) & table["tau"].isna()).sum():
        yield (
            f"At {count:,} of the points the budget ended before there was a saturation, so they "
            "are left out. Such points may be the most robust."
        )
    if count := measured(table)["reason"].str.contains(UNTRUSTED).sum():
        yield (
            f"At {count:,} of the points that have a τ, the budget ended with so few hits that "
            "their standard errors cannot be trusted. Any verdict on τ may therefore be wrong."
        )
    if count := table["reason"].str.contains(UNEVEN).sum():
        yield f"At {count:,} of the points {UNEVEN}."


def isoperimetry(table: pd.DataFrame) -> list[str]:
    distances = table[table["status"].isin(SEARCHED)].get("distance", pd.Series()).dropna()
    if distances.empty:
        return []
    opening = f"The boundary lies at a median distance of {distances.median():.3g}"
    if (saturation := mean_saturation(rows := measured(table))) is None:
        return [f"{opening}."]
    count = rows["isoperimetric_saturation"].count()
    among = f" over the {count:,} points that have one" if count < len(rows) else ""
    return [
        f"{opening}, and the isoperimetric saturation averages {saturation:.3f}{among}, where "
        "flat is 1.",
        *[f"{OVERESTIMATED.capitalize()}."] * bool(saturation.low > _HIGHEST_SATURATION),
    ]


def against_flat(rows: pd.DataFrame) -> str:
    ratio = typical_ratio(log_over_flat(rows), error_over_flat(rows)).allowing_for_bias()
    verdict = ratio.against_one("above flat", "below flat", "consistent with flat")
    return f"{verdict}: {'typically ' * (len(rows) > 1)}{ratio:.3f} times the flat value"


def _point_by_point(rows: pd.DataFrame) -> str:
    logs, reach = log_over_flat(rows), reach_over_flat(rows)
    return (
        f"Point by point, τ is clearly above flat at {(logs > reach).sum():,} of {len(rows):,} and "
        f"clearly below it at {(logs < -reach).sum():,}. On a flat boundary, chance would put 2.5% "
        "of the points on each side."
    )


def typical(rows: pd.DataFrame, name: str) -> Estimate:
    """The geometric mean of a column that has standard errors."""
    rows = rows[rows[name] > 0]
    return typical_ratio(np.log(rows[name]), rows[f"{name}_se"] / rows[name])


def shape_of(rows: pd.DataFrame) -> list[str]:
    """What can be said of the boundary's shape. It has no symbols, so it can open a report."""
    if "bending" in rows and rows["bending"].notna().any():
        bending = typical(rows, "bending").allowing_for_bias()
        roughness = typical(rows, "roughness").allowing_for_bias()
        bends = bending.against_one(
            "bends away from the points", "closes round the points", "does not clearly bend"
        )
        rough = (
            "rough, so paths touch it more often than its bending explains"
            if roughness.low > 1
            else "not clearly rough"
        )
        return [
            f"The boundary {bends}: its bending is {bending:.3f}, where flat is 1.",
            f"The boundary is {rough}: its roughness is {roughness:.3f}, where smooth is 1.",
        ]
    remedy = "roughness=True (--roughness) measures both."
    if (dim := dimensions(rows).median()) < HIGH_DIMENSION:
        return [
            f"With {dim:.0f} dimensions, fewer than about {HIGH_DIMENSION}, the saturation says "
            f"little about bending or roughness; {remedy}"
        ]
    return [
        f"Bending and roughness can cancel in the saturation, so it shows neither alone; {remedy}"
    ]
