"""What `survey` and `certify` return. docs/survey.md describes the columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from empirical._runs.compression import as_text
from empirical._runs.flat import BARRIER_SHIFT
from empirical._runs.result import RunResult
from empirical._runs.status import Status
from empirical._runs.summary import count_statuses, exact_interval, target_caveat

# With fewer hits, the spread of their values is too uncertain to give ψ/2γ an interval.
FEWEST_HITS = 10
CURVES = ("psi", "gamma", "psi_over_2gamma")
_UNFINISHED = (Status.FAILED, Status.BUDGET_SPENT)
# An unfinished point also stands for paths that crossed unseen where the model fails. About half of
# the paths that enter a region end inside it, and the end is always seen.
_UNFINISHED_WEIGHT = 2
SURVEY_MEANING = (
    "σ is the deviation of the noise in each coordinate. γ is the chance that this noise turns a "
    "point wrong, and ψ the chance that Brownian noise does so at some time while it grows to σ. "
    "Lower values mean a more robust model. ψ/2γ is 1 for a flat boundary."
)
CERTIFIED_MEANING = (
    "These radii hold for the smoothed classifier, which takes the model's likeliest class under "
    "Gaussian noise. They do not hold for the model itself."
)


@dataclass(frozen=True)
class _Curves(RunResult):
    table: pd.DataFrame = field(repr=False)
    """One row for each point."""
    curve: pd.DataFrame
    manifest: dict[str, Any] = field(repr=False)
    """The settings, the units of length, the classes' names and notes on the inputs."""

    def _text(self, columns: dict[str, Any], *lines: str) -> str:
        ending = f"Brackets hold 95% intervals. {units_of(self)}"
        return "\n".join([*outcomes(self), as_text(pd.DataFrame(columns)), *lines, ending])

    def _with_interval(self, name: str) -> list[str]:
        return [
            "-" if np.isnan(value) else f"{value:.3f} [{low:.3f}, {high:.3f}]"
            for value, low, high in self.curve[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        ]


@dataclass(frozen=True)
class Survey(_Curves):
    """The result of `survey`.

    ``curve`` has a row for each σ, with mean ψ, mean γ, ψ/2γ and their 95% intervals.
    """

    _samples: dict[str, np.ndarray] = field(repr=False)
    """Unbiased samples of ψ and of γ, with a row for each ok point and a column for each σ."""
    _indices: tuple[int, ...] = field(default=(), repr=False)
    """The index of the point for each row of the samples."""

    @classmethod
    def of(cls, rows: pd.DataFrame, manifest: dict[str, Any]) -> Self:
        """From the rows as they are stored."""
        sigma, is_ok = manifest["settings"]["sigma"], rows["status"] == Status.OK
        samples = {
            name: np.reshape(rows.pop(f"{name}_samples")[is_ok].tolist(), (-1, len(sigma)))
            for name in ("psi", "gamma")
        }
        curve = survey_curve(sigma, rows["steps"][is_ok], **samples)
        # A path that hits costs more, so the unfinished points are no fair sample.
        if lost := rows["status"].isin(_UNFINISHED).sum():
            share = lost / (lost + is_ok.sum())
            for name in ("psi", "gamma"):
                curve[f"{name}_low"] *= 1 - share
                high = curve[f"{name}_high"] * (1 - share) + _UNFINISHED_WEIGHT * share
                curve[f"{name}_high"] = high.clip(upper=1)
            curve["psi_over_2gamma_low"] = curve["psi_low"] / (2 * curve["gamma_high"])
            curve["psi_over_2gamma_high"] = curve["psi_high"] / (2 * curve["gamma_low"])
        return cls(rows, curve, manifest, samples, tuple(rows["index"][is_ok].tolist()))

    def summary(self) -> str:
        """The curves, and what they mean."""
        names = {"mean ψ": "psi", "mean γ": "gamma", "ψ/2γ": "psi_over_2gamma"}
        columns = {title: self._with_interval(name) for title, name in names.items()}
        return self._text(
            {"σ": self.curve["sigma"]} | columns,
            SURVEY_MEANING,
            f"The means are over the {self.curve['points'][0]:,} points that are ok.",
            *caveats(self),
        )


def outcomes(run: _Curves) -> list[str]:
    """How many points have each status, and why some are unfinished."""
    reasons = run.table[run.table["status"].isin(_UNFINISHED)].drop_duplicates("status")
    counts = count_statuses(run.table, run.manifest)
    return [counts, *(f"For {row.status}: {row.reason}." for row in reasons.itertuples())]


def units_of(run: _Curves) -> str:
    return f"Lengths are in {run.manifest['units']}."


def caveats(survey: Survey) -> Iterator[str]:
    """What a reader of the curves has to be told."""
    yield from target_caveat(survey.manifest)
    if survey.table["status"].isin(_UNFINISHED).any():
        yield (
            "The means leave out the unfinished points, so they may be far too low or too high. "
            "The intervals are widened to allow for those points."
        )
    if (steps := survey.table["steps"].dropna()).size:
        yield (
            f"At {len(steps):,} points the scores have plateaus or change abruptly, so the path is "
            f"followed in steps of σ²/{steps.iloc[0]:.0f} or less. ψ and ψ/2γ then read low, and γ "
            "does not. Their intervals allow for as many missed crossings as a flat boundary has."
        )


class Certificates(_Curves):
    """The result of `certify`.

    ``curve`` has a row for each radius, with the certified accuracy and its 95% interval.
    """

    @classmethod
    def of(cls, rows: pd.DataFrame, manifest: dict[str, Any]) -> Self:
        """From the rows as they are stored."""
        return cls(rows, accuracy_curve(rows["radius"], manifest["settings"]["sigma"]), manifest)

    def summary(self) -> str:
        """The certified accuracy, and what it certifies."""
        settings = self.manifest["settings"]
        return self._text(
            {"radius": self.curve["radius"], "certified accuracy": self._with_interval("accuracy")},
            f"{CERTIFIED_MEANING} The noise has σ = {settings['sigma']:g}, and each radius is too "
            f"large with a chance of at most {settings['alpha']:g}.",
        )


def survey_curve(
    sigma: list[float], steps: pd.Series, psi: np.ndarray, gamma: np.ndarray
) -> pd.DataFrame:
    """``psi`` and ``gamma`` hold samples, with a row a point and a column for each σ.

    They are unbiased, except for ψ at the points whose ``steps`` are not NaN.
    """
    rows = [
        # A path that hits a plane gives γ about ½ in place of 0 or 1, so it counts as two trials.
        (level, *_share(hit, 1), *_share(wrong, 2), *_ratio(hit, wrong), len(hit), (hit > 0).sum())
        for level, hit, wrong in zip(sigma, psi.T, gamma.T, strict=True)
    ]
    estimates = [name + end for name in CURVES for end in ("", "_low", "_high")]
    curve = pd.DataFrame(rows, columns=["sigma", *estimates, "points", "hits"])
    if steps.notna().any():
        curve["psi_over_2gamma_high"] *= 1 + _missed(curve["psi"], steps) / curve["psi"]
        curve["psi_high"] = (curve["psi_high"] + _missed(curve["psi_high"], steps)).clip(upper=1)
    return curve


def _missed(psi: pd.Series, steps: pd.Series) -> pd.Series:
    """The most that mean ψ loses between the steps, if the boundaries are flat.

    A walk sees a plane as if it were further away. The loss is concave in ψ, so it is largest if
    all the hits are spread evenly over the points that have steps.
    """
    share = steps.notna().mean()
    distance = stats.norm.isf((psi / share).clip(upper=1) / 2)
    nearer = distance - BARRIER_SHIFT / np.sqrt(steps.min())
    return pd.Series(2 * share * (stats.norm.sf(nearer) - stats.norm.sf(distance)))


def _share(samples: np.ndarray, most_trials: float) -> tuple[float, float, float]:
    """Clopper and Pearson's interval, for the number of trials that would give this variance."""
    if not len(samples):
        return np.nan, np.nan, np.nan
    mean, variance = float(np.clip(samples.mean(), 0, 1)), samples.var()
    # Weights can carry the mean past 1. That is no sign of a small error.
    spread = max(mean * (1 - mean), np.sqrt(variance / len(samples)) * (mean > 0.5) / 4)
    trials = len(samples) * (min(spread / variance, most_trials) if spread and variance else 1)
    return mean, *exact_interval(mean * trials, trials)


def _ratio(psi: np.ndarray, gamma: np.ndarray) -> tuple[float, float, float]:
    """γ/ψ is a weighted mean over the paths that hit, whose variance is by the delta method."""
    if (hits := np.count_nonzero(psi)) < FEWEST_HITS or gamma.sum() <= 0:
        return np.nan, np.nan, np.nan
    share = gamma.sum() / psi.sum()
    # If all the hits agree, one more might still have ended either way.
    squares = ((gamma - share * psi) ** 2).sum() * hits / (hits - 1) + 1 / 4
    error = np.sqrt(squares) / psi.sum() * stats.t.ppf(0.975, hits - 1) / stats.norm.ppf(0.975)
    # Near 1 the share is skewed, as a binomial one is.
    trials = share * max(1 - share, error) / error**2
    low, high = exact_interval(min(share, 1) * trials, trials)
    return 1 / (2 * min(share, 1)), 1 / (2 * high), 1 / (2 * low)


def accuracy_curve(radii: pd.Series, sigma: float) -> pd.DataFrame:
    """In steps of σ/4, to the first radius at which no point is certified."""
    steps = np.arange(np.nanmax([0, *radii]) // (sigma / 4) + 2) * sigma / 4
    counts = [(radii > step).sum() for step in steps]
    rows = [(count / max(len(radii), 1), *exact_interval(count, len(radii))) for count in counts]
    curve = pd.DataFrame(rows, columns=["accuracy", "accuracy_low", "accuracy_high"])
    curve.insert(0, "radius", steps)
    return curve
