"""`compare`: ratios between runs at the same points, with intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from empirical._errors import InputError
from empirical._runs.comparison import (
    LAYER_UNITS,
    QUANTITIES,
    noise_setting,
    paired_with,
    points_of,
    rows_with,
)
from empirical._runs.markup import as_latex, as_markdown
from empirical._runs.naming import any_run, with_names
from empirical._runs.result import Measurement, array_places
from empirical._runs.schema import AT_EACH_POINT
from empirical._runs.status import Status
from empirical._runs.summary import Estimate, target_caveat, target_of
from empirical._runs.survey import CURVES, FEWEST_HITS, Survey
from empirical._runs.verdicts import RANKING, verdicts
from empirical._store.identity import same_identity

_SHAPE = ["tau_over_flat", "bending", "roughness", "distance", "isoperimetric_saturation"]
# A measurement's small bias in these depends on the model, so it does not cancel in a ratio.
_STOPPED_ON_OWN_ERROR = ("psi", "gamma", "mu", "tau_over_flat", "bending", "roughness")
# Runs whose shares of points followed in steps differ by less than this are biased alike.
_ALIKE_IN_STEPS = 0.05
# If a larger share of the points has a value in only some runs, the ratio does not rank the models.
_MOST_ONE_SIDED = 0.05
_COMPARED = {
    "equal volume": ["radius", *_SHAPE],
    "equal radius": ["psi", "gamma", "mu", *_SHAPE],
    "unequal volumes and radii": _SHAPE,
}
_Key = tuple[str, float]
"""A quantity, and for a survey its σ."""
_Values = dict[_Key, pd.DataFrame]
"""A row for each point. A measurement has one column, and a survey two, for ψ and γ."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    table: pd.DataFrame
    """Each later run's ``ratio`` to the first, with its 95% interval from ``low`` to ``high``."""
    values: pd.DataFrame = field(repr=False)
    """Each run's own geometric mean ``value``, over the points that all the runs have."""
    baseline: str
    at: str
    """What is equal between the runs: the volume, the radius, or a survey's σ."""
    notes: tuple[str, ...] = ()
    _verdicts: tuple[str, ...] = field(default=(), repr=False)

    @property
    def caption(self) -> str:
        """A sentence that says what the ratios are."""
        return f"Ratios to {self.baseline} at {self.at}, with 95% intervals."

    def summary(self) -> str:
        """The ratios as plain text, with what they mean and the notes."""
        table = self._cells().to_string(index=False)
        return "\n".join([self.caption, table, *self._verdicts, *self.notes])

    def to_markdown(self) -> str:
        """The ratios as a Markdown table, with a row for each run."""
        return as_markdown(self._cells(), self.caption)

    def to_latex(self) -> str:
        """The ratios as a LaTeX table, which needs the booktabs package."""
        return as_latex(self._cells(), self.caption)

    def _cells(self) -> pd.DataFrame:
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        for row in self.table.itertuples():
            head = {"run": row.run} | ({} if np.isnan(row.sigma) else {"σ": f"{row.sigma:g}"})
            cell = Estimate(row.ratio, row.low, row.high).as_ratio() if row.ratio > 0 else "-"
            rows.setdefault(tuple(head.values()), head)[QUANTITIES[row.quantity]] = cell
        return pd.DataFrame(list(rows.values())).fillna("-")


def compare(runs: Any) -> Comparison:
    """Compare each run with the first at the same points, and return a `Comparison`.

    ``runs`` is a list of runs, or a dict that names them. Each run is a result of `measure` or of
    `survey`, or its folder. A value of the dict may itself be a list, of models that were trained
    in one way with different seeds. The intervals then include the variation between the seeds.

    >>> import numpy as np, empirical
    >>> points = np.zeros((300, 4))
    >>> near, far = (lambda x: 1 - x[:, 0]), (lambda x: 2 - x[:, 0])
    >>> runs = [empirical.survey(f, points, sigma=1.5, output="logits") for f in (near, far)]
    >>> bool(compare(runs).table.set_index("quantity").high["psi"] < 1)
    True
    """
    groups = _groups(runs)
    (baseline, first), *others = groups.items()
    every = [run for group in groups.values() for run in group]
    at, keys = _what_to_compare(every)
    by_run = {name: [_values_of(run, keys) for run in group] for name, group in groups.items()}
    logs = {name: _side_by_side(each, keys) for name, each in by_run.items()}
    rows = [
        (name, *key, *_ratio(key, logs[baseline][key], logs[name][key]))
        for name, _ in others
        for key in keys
    ]
    table = pd.DataFrame(
        rows, columns=["run", "quantity", "sigma", "ratio", "low", "high", "points"]
    )
    if not (table["points"] > 1).any():
        raise InputError(f"The runs share fewer than two points that have a value. {_why(groups)}")
    values = pd.DataFrame(
        [(name, *key, *found) for key in keys for name, found in _means(key, logs)],
        columns=["run", "quantity", "sigma", "value", "low", "high"],
    )
    notes = list(_notes(groups, table, len(first[0].table)))
    one_sided = {
        name: _one_sided(first + group, by_run[baseline] + by_run[name], keys)
        for name, group in others
    }
    for name, quantities in one_sided.items():
        if named := [QUANTITIES[quantity] for quantity in sorted(quantities)]:
            notes.append(
                f"At over {_MOST_ONE_SIDED:.0%} of the points that {baseline} and {name} get "
                f"right, only some runs have a value of {' or '.join(named)}. The models may "
                "differ most at those points, so that ratio does not say which is more robust."
            )
    ranked = [name for name, group in others if _can_be_ranked(first + group)]
    in_words = tuple(verdicts(table, baseline, ranked, one_sided))
    return Comparison(table, values, baseline, at, tuple(notes), in_words)


def _why(groups: dict[str, list[Any]]) -> str:
    """What to do about runs that have nothing to compare."""
    for name, group in groups.items():
        for statuses in (run.table["status"] for run in group):
            if len(statuses) and (usual := Status(statuses.mode()[0])) != Status.OK:
                return f"The commonest status in a run of {name} is {usual}. {usual.remedy}"
    return "Measure more points that all the models get right."


def _one_sided(runs: list[Any], values: list[_Values], keys: list[_Key]) -> set[str]:
    """The ranking quantities that too many points have in some runs and lack in others."""
    right = [set(run.table["index"][run.table["status"] != Status.MISCLASSIFIED]) for run in runs]
    shared = set.intersection(*right)

    def share(key: _Key) -> float:
        valued = [set(each[key].index.get_level_values(0)) for each in values]
        return len(shared & (set.union(*valued) - set.intersection(*valued))) / max(len(shared), 1)

    return {key[0] for key in keys if key[0] in RANKING and share(key) > _MOST_ONE_SIDED}


def _groups(runs: Any) -> dict[str, list[Any]]:
    named = runs if isinstance(runs, Mapping) else with_names(runs)
    groups = {
        str(name): [any_run(run) for run in (group if isinstance(group, list | tuple) else [group])]
        for name, group in named.items()
    }
    if len(groups) < 2 or not all(groups.values()):
        raise InputError("A comparison needs at least two runs or groups, and no empty group.")
    first_name, (first, *_) = next(iter(groups.items()))
    for name, group in groups.items():
        for place, run in enumerate(group):
            if type(run) is not type(first) or not isinstance(run, Measurement | Survey):
                raise InputError(
                    f"{name} and {first_name} are not both results of measure, or both of survey. "
                    "Compare runs of one of these kinds."
                )
            group[place] = paired_with(first, run)
            if group[place] is None:
                raise InputError(
                    f"{name} does not share its points with {first_name}. Measure the same data, "
                    "with the same labels and indices."
                )
    return groups


def _what_to_compare(runs: list[Any]) -> tuple[str, list[_Key]]:
    if isinstance(runs[0], Survey):
        if not (shared := set.intersection(*(set(_sigmas(run)) for run in runs))):
            raise InputError("The surveys share no σ. Give them the same sigma= (--sigma).")
        return "equal σ", [(name, sigma) for sigma in sorted(shared) for name in CURVES]
    points = [points_of(run) for run in runs]
    radii = pd.concat([_radii(run) for run in runs], axis=1).dropna(thresh=2)
    volumes = {run.manifest["settings"]["volume"] for run in runs}
    if len(volumes) == 1 and None not in volumes:
        at = "equal volume"
    else:
        is_equal = np.allclose(radii.min(axis=1), radii.max(axis=1), rtol=1e-6, atol=0)
        at = "equal radius" if is_equal else "unequal volumes and radii"
    names = [name for name in _COMPARED[at] if all(name in rows for rows in points)]
    if len({run.manifest["dim"] for run in runs}) > 1:  # A radius is σ√n, so it grows with n.
        names = ["deviation" if name == "radius" else name for name in names]
    return at, [(name, np.nan) for name in names]


def _sigmas(run: Survey) -> list[float]:
    """Rounded, so that 3 × 0.1 is 0.3."""
    return [float(f"{sigma:.12g}") for sigma in run.curve["sigma"]]


def _radii(run: Measurement) -> pd.Series:
    """Without those at which a search for the volume ended in vain."""
    was_searched = run.manifest["settings"]["volume"] is not None
    rows = (
        rows_with(run, "psi").droplevel("label") if was_searched else run.table.set_index("index")
    )
    return rows["radius"]


def _values_of(run: Any, keys: list[_Key]) -> _Values:
    return _samples(run, keys) if isinstance(run, Survey) else _logarithms(run, keys)


def _side_by_side(each: list[_Values], keys: list[_Key]) -> _Values:
    """The values of a group's runs, at the points that they all have."""
    return {key: pd.concat([run[key] for run in each], axis=1, join="inner") for key in keys}


def _logarithms(run: Measurement, keys: list[_Key]) -> _Values:
    with_tau = points_of(run)
    return {key: np.log(rows_with(run, key[0], with_tau)[[key[0]]]) for key in keys}


def _samples(run: Survey, keys: list[_Key]) -> _Values:
    ok = run.table[run.table["status"] == Status.OK]
    index, rows = pd.MultiIndex.from_frame(ok[["index", "label"]]), array_places(run._indices, ok)
    places = {sigma: k for k, sigma in enumerate(_sigmas(run))}
    return {
        key: pd.DataFrame(
            {name: each[rows, places[key[1]]] for name, each in run._samples.items()}, index
        )
        for key in keys
    }


def _logs(key: _Key, tables: Sequence[pd.DataFrame]) -> list[np.ndarray]:
    """At the shared points, values whose mean over the points is each run's logarithm."""
    shared = pd.concat(tables, axis=1, join="inner").index
    arrays = [table.loc[shared].to_numpy() for table in tables]
    if np.isnan(key[1]) or not len(shared):
        return arrays

    def linearised(samples: np.ndarray) -> np.ndarray:
        """The delta method's terms. They are NaN for a run with too few hits."""
        mean = samples.mean(axis=0)
        mean[(np.count_nonzero(samples, axis=0) < FEWEST_HITS) | (mean <= 0)] = np.nan
        return np.log(mean) + samples / mean - 1

    pairs = [(linearised(each[:, ::2]), linearised(each[:, 1::2])) for each in arrays]
    return [
        {"psi": psi, "gamma": gamma}.get(key[0], psi - gamma - np.log(2)) for psi, gamma in pairs
    ]


def _ratio(key: _Key, first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, float, float, int]:
    before, after = _logs(key, [first, second])
    unseen = 0.0 if np.isnan(key[1]) else _unseen_variance(key[0], first, second)
    ratio = _geometric_mean(after, -before, unseen=unseen)
    is_biased = np.isnan(key[1]) and key[0] in _STOPPED_ON_OWN_ERROR
    return *(ratio.allowing_for_bias() if is_biased else ratio), len(before)


def _unseen_variance(quantity: str, first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Surveys share their paths, so similar models differ at few points, or by luck at none."""
    column = "psi" if quantity == "psi" else "gamma"
    shared = first.index.intersection(second.index)
    totals = (each.loc[shared, [column]].sum().clip(lower=1) for each in (first, second))
    return sum((2 / each**2).mean() for each in totals)


def _means(key: _Key, logs: dict[str, _Values]) -> Iterator[tuple[str, Estimate]]:
    return zip(
        logs, map(_geometric_mean, _logs(key, [each[key] for each in logs.values()])), strict=True
    )


def _geometric_mean(*groups: np.ndarray, unseen: float = 0.0) -> Estimate:
    """Of the sum over the groups, each of which has a row a point and a column a training run.

    Points and runs are crossed random effects. The variance is the usual combination of mean
    squares, with Satterthwaite's degrees of freedom. A lone run is taken to vary as the others do.
    ``unseen`` is a further variance, from differences that these points may have missed.
    """
    if (count := len(groups[0])) < 2:
        return Estimate(np.nan, np.nan, np.nan)
    at_points = np.sum([group.mean(axis=1) for group in groups], axis=0)
    of_points, terms = at_points.var(ddof=1) / count, []
    lone = sum(group.shape[1] == 1 for group in groups)
    for group in (group for group in groups if group.shape[1] > 1):
        runs, means = group.shape[1], group.mean(axis=0)
        residuals = group - means - group.mean(axis=1, keepdims=True) + group.mean()
        share = 1 / runs + lone
        # The spread between runs already holds their noise at these points.
        of_points -= share * (residuals**2).sum() / ((count - 1) * (runs - 1) * count)
        terms.append((share * means.var(ddof=1), runs - 1))
    variances, freedoms = np.array([*terms, (max(of_points, 0) + unseen, count - 1)]).T
    half = 0.0
    if freedoms.min() < 2 or count < 4:
        # Satterthwaite's rule trusts a small variance, which so few values often give by luck.
        half = np.sqrt((stats.t.ppf(0.975, freedoms) ** 2 * variances).sum())
    elif variances.sum() != 0:
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
        half = stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum())
    return Estimate(*np.exp(at_points.mean() + np.array([0, -half, half])))


def _notes(groups: dict[str, list[Any]], table: pd.DataFrame, count: int) -> Iterator[str]:
    (_, first), *others = groups.items()
    if unseeded := [name for name, group in others if len(first) == len(group) == 1]:
        whose = f" of {' and '.join(unseeded)}" * (len(unseeded) < len(others))
        yield (
            f"The intervals{whose} hold only for the models that were measured. To allow for the "
            "luck of training, compare groups of runs from several training seeds."
        )
    if any((len(first) == 1) != (len(group) == 1) for _, group in others):
        yield (
            "A lone run that is compared with a group is assumed to vary with its training seed "
            "as much as the group's runs do."
        )
    for name, group in groups.items():
        if any(_is_same_model(*pair) for pair in combinations(group, 2)):
            yield (
                f"Two runs of {name} seem to be of the same model. The intervals allow for the "
                "luck of training only if each run of a group comes from its own training seed."
            )
    if table["ratio"][table["sigma"] > 0].isna().any():
        yield (
            f"Some ratios are missing, because each needs {FEWEST_HITS} hits in every survey. "
            "Survey more points, or pass a larger sigma= (--sigma)."
        )
    if (used := table["points"].max()) < count:
        yield f"A ratio needs a value in both runs, so none uses over {used:,} of {count:,} points."
    runs = [run for group in groups.values() for run in group]
    if any((run.table["status"] == Status.BUDGET_SPENT).any() for run in runs):
        yield "Some points spent their budget, which can bias the ratios. Raise max_evaluations."
    if any((run.table["status"] == Status.FAILED).any() for run in runs):
        yield (
            "Some points failed and are left out, which can bias the ratios far beyond their "
            "intervals. The runs' own summaries say why they failed."
        )
    for name in ("noise", "steps", "bounds", "target"):
        if _differ(runs, name):
            yield f"The runs differ in their setting of {name}, which also changes these values."
    if not _differ(runs, "target"):
        yield from target_caveat(runs[0].manifest)
        if len(targets := dict.fromkeys(target_of(run.manifest) for run in runs)) > 1:
            yield f"The runs name that target {' and '.join(targets)}, which are taken to be one."
    if not _differ(runs, "noise") and (doubt := _doubt_about_noise(runs)):
        yield f"{doubt}, so the ratios do not say which model is more robust."
    stepped = [run.table["steps"][run.table["status"] == Status.OK].notna().mean() for run in runs]
    shares = pd.Series(stepped)  # A run with no valid point has none, and is skipped.
    if shares.max() - shares.min() > _ALIKE_IN_STEPS and not _differ(runs, "steps"):
        yield (
            "Some runs followed their paths in steps at more points than the others, because of "
            "plateaus, abrupt margins or method='plain'. There ψ and its ratios can read a tenth "
            "low, and lower still where the wrong region is thin, so a difference in them may not "
            "be real. γ is not affected."
        )
    if any(noise_setting(run, "kind") == "layer" for run in runs):
        yield LAYER_UNITS
    elif len(units := dict.fromkeys(run.manifest["units"] for run in runs)) > 1:
        yield (
            "A ratio of lengths may not say which model is more robust, because the lengths are "
            f"in {' and in '.join(units)}."
        )


def _is_same_model(first: Any, second: Any) -> bool:
    """Without a digest, the responses alone may be equal for models that differ near the data."""
    one, other = first.manifest["model"], second.manifest["model"]
    return bool(one["digest"]) and same_identity(one, other)


def _can_be_ranked(runs: list[Any]) -> bool:
    """Whether they face the same errors in the same units. Each model scales its own layers."""
    in_layer = noise_setting(runs[0], "kind") == "layer"
    units = {run.manifest["units"] for run in runs}
    differ = any(_differ(runs, name) for name in ("noise", "target", "bounds"))
    return len(units) == 1 and not (in_layer or differ or _doubt_about_noise(runs))


def _doubt_about_noise(runs: list[Any]) -> str:
    """How runs with the same setting of noise can still have faced different noise."""
    if noise_setting(runs[0], "values") == AT_EACH_POINT:
        digests = pd.DataFrame([run.manifest.get("noise_digests", {}) for run in runs])
        if (digests.nunique() > 1).any():
            return "The runs were given different arrays of noise for their points"
        shared = set.intersection(*(set(map(str, run.table["index"])) for run in runs))
        if not shared <= set(digests.dropna(axis=1)):
            return "An older run does not record its noise at each point until it is resumed"
    if len({run.manifest["dim"] for run in runs}) == 1:  # A mask may hold the column in them all.
        return ""
    # A run on an array has no entries, and all its features move. An older run does not say.
    flags = [run.manifest["stays_fixed"] for run in runs if "stays_fixed" in run.manifest]
    for name in (name for each in flags for name, is_fixed in each.items() if is_fixed):
        if any(not each or each.get(name) is False for each in flags):
            return f"The column {name!r} stays fixed in some runs and moves in others"
    return ""


def _differ(runs: list[Any], setting: str) -> bool:
    first, *others = (run.manifest["settings"].get(setting) for run in runs)
    return any(other != first for other in others)
