"""η: how far apart two models' hitting probabilities are (Definitions 1 and 3)."""

import os
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from empirical._engine.ambient import measuring
from empirical._engine.arrays import evenly_spaced
from empirical._engine.keys import point_keys
from empirical._engine.precision import refuse_coarse_floats
from empirical._errors import InputError
from empirical._methods.compress.options import ETA_KEY, WalkOptions
from empirical._methods.compress.second_model import second_identity, second_model
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.walks import walk_points
from empirical._work import options as check
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from empirical._work.run import cohorts_at
from heattheory._generalisation import mean_upper_bound

_MOST_WALKS, _CHECKED_POINTS = 10**8, 64


class EtaEstimate(NamedTuple):
    """Each limit is a one-sided bound at the stated confidence."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Eta:
    """The result of `compression_eta`: how far the hitting probabilities of two models differ."""

    mean: EtaEstimate
    """The largest difference between the two mean ψ, over the times. The bound needs only this."""
    worst: EtaEstimate
    """Definition 1: the largest difference of ψ over the points and times. With few paths a
    point its value is mostly noise, and its limits show that."""
    mean_lag: EtaEstimate
    """The least lag in time by which each mean ψ catches up with the other. It may be infinite."""
    worst_lag: EtaEstimate
    """Definition 3: the least lag that serves at every point."""
    curve: pd.DataFrame
    """Mean ψ of both models at each time, their difference, and its standard error."""
    steps: int
    confidence: float
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""

    @property
    def table(self) -> pd.DataFrame:
        names = ["mean", "worst", "mean_lag", "worst_lag"]
        return pd.DataFrame([getattr(self, name) for name in names], index=names)


@measuring()
def compression_eta(
    model: Any,
    other: Any,
    inputs: Any,
    labels: Any = None,
    *,
    time: float | tuple[float, float],
    steps: int = 32,
    paths: int = 1,
    confidence: float = 0.95,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Eta:
    """η between any two models at these points, from walks that both are shown.

    ``time`` is the range (first, last), or the last with 0 as the first. ψ is that of a walk with
    ``steps`` steps up to the last time, which is looked at after each. One path for each of many
    points is enough for the means; the worst cases need hundreds of ``paths`` a point. With no
    labels, those that ``model`` predicts are used. The other arguments are those of `measure`,
    and apply to both models.

    >>> import numpy as np, heattheory as ht, empirical
    >>> near, far = (empirical.as_classifier(ht.HalfSpace(dim=2, distance=d)) for d in (1, 2))
    >>> eta = compression_eta(near, far, np.zeros((1, 2)), [0], time=4, paths=2000)
    >>> eta.worst.lower < 0.3 < eta.worst.upper
    True
    """
    times = check.numbers("time", time)
    first, last = (0.0, *times.tolist())[-2:]
    if len(times) > 2 or not 0 <= first <= last or last == 0:
        raise InputError(f"time is {time!r}; give a positive time, or (first, last) from 0 up.")
    options = WalkOptions(last, steps, seed, confidence)
    steps, key = options.steps, point_keys(options.seed, [ETA_KEY])
    setting = Setting(prepare(model, inputs, labels, calling), executor, progress)
    paths = check.whole("paths", paths, 1, max(_MOST_WALKS // setting.count, 1))
    pair = [setting.problem.classifier, second_model(setting, other)]
    for _, cohort in cohorts_at(setting.problem, evenly_spaced(setting.count, _CHECKED_POINTS)):
        owners = np.arange(len(cohort.origins))
        if refused := refuse_coarse_floats(cohort, owners, np.full(len(owners), last**0.5))[0]:
            raise InputError(f"The time is too short: {next(iter(refused.values()))['reason']}.")
    identity = partial(second_identity, setting, other, pair[1])
    settings = asdict(options) | {"paths": paths, "fixed_columns": setting.fixed or None}
    with setting.kept_in(out, "eta", settings, identity):
        hits = walk_points(setting, pair, setting.count * paths, last, steps, key, kept=True)
    eta = eta_from(hits, last, steps, options.failure, int(np.ceil(steps * first / last - 1e-9)))
    return replace(eta, notes=setting.problem.notes)


def eta_from(hits: np.ndarray, time: float, steps: int, failure: float, first_step: int = 0) -> Eta:
    """``hits`` is from `walk_points`, for two models."""
    pooled = Pairs(hits.reshape(2, 1, -1), steps, first_step, failure)
    each = Pairs(hits, steps, first_step, failure)
    lags = [EtaEstimate(*(time / steps * lag for lag in pairs.lag())) for pairs in (pooled, each)]
    curve = heat_curve(hits, time, steps)[first_step:].reset_index(drop=True)
    return Eta(pooled.gap(), each.gap(), lags[0], lags[1], curve, steps, 1 - failure)


def heat_curve(hits: np.ndarray, time: float, steps: int) -> pd.DataFrame:
    pair, walks = hits.reshape(2, -1), hits[0].size
    psi, other, either = _hit_by(np.vstack([pair, pair.min(axis=0)]), steps) / walks
    variance = np.maximum(2 * either - psi - other - (other - psi) ** 2, 0)
    return pd.DataFrame(
        {
            "time": time * np.arange(steps + 1) / steps,
            "psi": psi,
            "psi_other": other,
            "difference": other - psi,
            # The points' own spread is in it, so for these very points it errs on the high side.
            "difference_se": np.sqrt(variance / walks),
        }
    )


def _hit_by(hits: np.ndarray, steps: int) -> np.ndarray:
    """For each row of walks, how many have hit by each step."""
    cells = np.minimum(hits, steps + 1) + (steps + 2) * np.arange(len(hits))[:, None]
    counts = np.bincount(cells.ravel(), minlength=len(hits) * (steps + 2))
    return counts.reshape(len(hits), -1).cumsum(axis=1)[:, :-1]


@dataclass(frozen=True)
class Pairs:
    """Groups of paired walks. Each group's mean ψ is compared between the two models."""

    hits: np.ndarray
    steps: int
    first_step: int
    failure: float

    def gap(self) -> EtaEstimate:
        return EtaEstimate(*(max(self._excess(0, side), 0.0) for side in (0, -1, 1)))

    def lag(self) -> list[float]:
        """In steps. The excess only falls as the lag grows, so bisection finds the least."""
        least = (
            bisect_left(range(self.steps + 1), True, key=self._covers(side)) for side in (0, -1, 1)
        )
        return [lag if lag <= self.steps else np.inf for lag in least]

    def _covers(self, side: int) -> Callable[[int], bool]:
        return lambda lag: self._excess(lag, side) <= 0

    def _excess(self, lag: int, side: int) -> float:
        """The most by which one model's ψ, ``lag`` steps late, is above the other's.

        ``side`` is 0 for the estimate, 1 for an upper bound and -1 for a lower one. An upper
        bound on a maximum fails only if it fails where the true maximum is, so it needs no union
        over the groups and times. A lower bound does.
        """
        _, groups, walks = self.hits.shape
        failure = self.failure / (4 * groups * (self.steps + 1) if side < 0 else 2)
        largest = -np.inf
        for late, prompt in (self.hits, self.hits[::-1]):
            both = _hit_by(np.maximum(late + lag, prompt), self.steps)
            gains, losses = (_hit_by(part, self.steps) - both for part in (late + lag, prompt))
            excess = _share(gains, walks, side, failure) - _share(losses, walks, -side, failure)
            # At step 0 nothing is random, and ψ never falls below its value there.
            known = ((late == 0).sum(axis=1) - (prompt == 0).sum(axis=1)) / walks
            excess[:, lag] = np.minimum(excess[:, lag], known) if lag else known
            largest = max(largest, float(excess[:, max(lag, self.first_step) :].max()))
        return largest


def _share(counts: np.ndarray, walks: int, side: int, failure: float) -> np.ndarray:
    if side == 0:
        return counts / walks
    if side < 0:
        return 1 - _share(walks - counts, walks, 1, failure)
    seen = np.flatnonzero(np.bincount(counts.ravel()))
    limits = np.zeros(seen[-1] + 1)
    limits[seen] = mean_upper_bound(mean=seen / walks, samples=walks, failure_probability=failure)
    return limits[counts]
