"""Capacity sensitivity: how much noise at a layer's input changes ψ (Definitions 4 and 5).

With P0 and P1 the hidden ψ without and with the noise, Definition 4 is the mean of |P1 - P0|/P0
over the noise, and Definition 5 the mean of (P1 + P0 - 2·P0·P1)/P0. The same walks start from the
clean image and from every noisy one, so a walk counts only where the noise changes its outcome.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from empirical._engine.ambient import measuring
from empirical._engine.arrays import Integers, blocks, evenly_spaced
from empirical._engine.devices import full_precision
from empirical._engine.keys import Keys, child, children, normals, point_keys
from empirical._errors import warn
from empirical._methods.compress.cuts import Cut, chosen_cuts, find_cuts
from empirical._methods.compress.options import SENSITIVITY_KEY, WalkOptions
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.walks import least_time, margins_of, shared_hits
from empirical._work import options as check
from empirical._work.options import ModelKeywords
from empirical._work.problem import Batch, prepare
from empirical._work.runner import named_blocks

_LEAST_HITS, _WANTED_HITS = 5, 20
# The key of the walks that plan a point's sampling. The index of no point is as large.
_PLANNING = 2**62
_PILOT_POINTS, _PILOT_PATHS, _PILOT_STEPS, _PILOT_PSI = 8, 16, 4, 0.4
_BLOCK_NUMBERS = 2**22
_ESTIMATES = ["sensitivity", "sensitivity_se", "floor", "definition5", "definition5_se"]


@dataclass(frozen=True)
class Sensitivity:
    """The result of `capacity_sensitivity`: how much ψ responds to noise at each layer."""

    table: pd.DataFrame
    """One row a layer: the mean and the maximum over the points, with standard errors."""
    points: pd.DataFrame
    """One row for each layer and point."""
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""


@dataclass(frozen=True)
class Sampling:
    noise: float
    draws: int
    paths: int
    steps: int


def capacity_sensitivity(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    noise: float = 0.5,
    time: float | None = None,
    layers: str | Sequence[str] | None = None,
    draws: int = 16,
    paths: int = 256,
    steps: int = 16,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Sensitivity:
    """The capacity sensitivity of each Linear and Conv layer, at each point.

    A layer's input x becomes x + ‖x‖η, for ``draws`` vectors η uniform on the sphere of radius
    ``noise``. ψ is that of a walk with ``steps`` steps in the layer's hidden space, as in
    `hidden_hitting_probability`. By default each layer gets a ``time`` at which mean ψ is near
    one half. The cost is about draws × paths × steps evaluations for each layer and point,
    and up to four times that where few walks hit.

    Where the noise turns some walks into hits and others into misses, too few ``paths`` raise the
    estimate. ``floor`` errs the other way, so the truth lies between the two, up to their errors.
    A folder ``out`` may be extended by further layers and times. The other arguments are those of
    `measure`.

    >>> import torch
    >>> table = capacity_sensitivity(torch.nn.Linear(4, 2), torch.ones(2, 4), noise=0).table
    >>> table["maximum"].tolist()
    [0.0]
    """
    options = WalkOptions(time, steps, seed)
    sampling = Sampling(
        check.real("noise", noise, 0, 1e6),
        check.whole("draws", draws, 2, 10**4),
        check.whole("paths", paths, 2 * _LEAST_HITS, 10**6),
        options.steps,
    )
    key = point_keys(options.seed, [SENSITIVITY_KEY])
    with measuring():
        setting = Setting(prepare(model, inputs, labels, calling), executor, progress)
        with setting.kept_in(out, "sensitivity", asdict(sampling) | {"seed": options.seed}):
            result = sensitivity_of(setting, setting.count, sampling, key, options.time, layers)
    if missing := int(result.points["sensitivity"].isna().sum()):
        warn(
            f"At {missing} of {len(result.points)} pairs of a layer and a point, fewer than "
            f"{_LEAST_HITS} trial walks hit, too few for a relative change. They are left out of "
            "the sensitivity; more paths or a longer time bring them in."
        )
    return result


@full_precision
def sensitivity_of(
    setting: Setting,
    count: int,
    sampling: Sampling,
    key: Keys,
    time: float | None = None,
    layers: str | Sequence[str] | None = None,
) -> Sensitivity:
    """At all the points, or at this many of them drawn at random."""
    cuts, tables, positions = find_cuts(setting), [], setting.some(count, key)

    def start_at(places: Integers) -> Batch:
        return setting.problem.batch(positions[places])

    pilots = [start_at(place) for place in evenly_spaced(len(positions), _PILOT_POINTS)[:, None]]
    for name, cut in chosen_cuts(setting, cuts, layers).items():
        own = child(key, number := list(cuts).index(name))
        moment = time or _pilot_time(cut, pilots, child(own, 0))
        named = named_blocks(f"layer-{number}-{moment!r}", len(positions), 1)
        work = partial(_row, cut, sampling, moment, child(own, 1))
        tables.append(pd.concat(setting.parts(named, start_at, work)).assign(layer=name))
    columns = ["layer", "index", "time", "psi", *_ESTIMATES]
    points = pd.concat(tables, ignore_index=True).reindex(columns=columns)
    summaries = [_summary(part) for _, part in points.groupby("layer", sort=False)]
    return Sensitivity(
        pd.DataFrame(summaries).assign(noise=sampling.noise, steps=sampling.steps),
        points,
        setting.problem.notes,
    )


@full_precision
def _row(cut: Cut, sampling: Sampling, time: float | None, key: Keys, at: Batch) -> pd.DataFrame:
    found = {"psi": 0.0}
    if time:
        found = _estimate(*_walk(cut, at, _planned(cut, at, sampling, time, key), time, key))
    return pd.DataFrame([{"index": at.indices[0], "time": time or np.nan} | found])


def _planned(cut: Cut, at: Batch, sampling: Sampling, time: float, key: Keys) -> Sampling:
    """More paths where hits are few, and no noise where they are too few.

    Separate walks decide, since a point that was kept for its own lucky hits would read low.
    """
    clean = replace(sampling, draws=0)
    hits = int(_walk(cut, at, clean, time, child(key, _PLANNING))[0].sum())
    if hits < _LEAST_HITS:
        return clean
    return replace(sampling, paths=max(sampling.paths, sampling.paths * _WANTED_HITS // hits))


def _pilot_time(cut: Cut, starts: list[Batch], key: Keys) -> float | None:
    sampling = Sampling(0.0, 0, _PILOT_PATHS, _PILOT_STEPS)

    def is_enough(time: float) -> bool:
        walks = [_walk(cut, at, sampling, time, key) for at in starts]
        shares = [hit.mean() for hit, margins in walks if margins[0] > 0]
        return not shares or bool(np.mean(shares) >= _PILOT_PSI)

    points = cut.classifier.points(np.concatenate([at.inputs for at in starts]))
    return least_time(is_enough, float(cut.hidden(points).square().mean()))


def _walk(
    cut: Cut, at: Batch, sampling: Sampling, time: float, key: Keys
) -> tuple[np.ndarray, np.ndarray]:
    """Which walks hit, from the clean image and then each noisy one; and those images' margins."""
    (point,), key = cut.classifier.points(at.inputs), child(key, at.indices)
    label = torch.tensor(at.labels, device=point.device)
    noises = point.new_zeros(sampling.draws + 1, cut.input_dim)
    if sampling.draws:
        drawn = normals(children(child(key, 0), sampling.draws + 1)[1][1:], noises)
        noises[1:] = drawn * (sampling.noise / drawn.norm(dim=1, keepdim=True))
    # One at a time, since rows of a batch may round differently, and no noise must give 0.
    starts = torch.cat([cut.hidden(point[None], noise) for noise in noises])
    width, labels = starts.shape[1], label.expand(len(starts))
    tails = [cut.tail_classifier(point, noise, width) for noise in noises]
    margins = np.concatenate(list(map(margins_of, tails, starts.split(1), labels.split(1))))
    if cut.sealed:  # The noise then acts through the starts alone, so all can share their batches.
        tails = tails[:1]
    durations, wrong = np.full(sampling.steps, time / sampling.steps), ~(margins[:, None] > 0)
    hits = []
    for paths in blocks(sampling.paths, max(_BLOCK_NUMBERS * len(tails) // starts.numel(), 1)):
        places, keys = np.indices((len(starts), len(paths)))[0], child(key, 1, paths)
        hits.append(shared_hits(tails, starts, labels, places, wrong, keys, durations))
    return np.hstack(hits) <= sampling.steps, np.nan_to_num(margins)


def _estimate(hit: np.ndarray, margins: np.ndarray) -> dict[str, Any]:
    clean, noisy = hit[0].astype(float), hit[1:].astype(float)
    psi, change = clean.mean(), noisy - clean
    if not (len(noisy) and psi):
        return {"psi": psi}
    # Each walk is weighed by the other walks' hits plus one, which removes the ratio's bias.
    terms = change / (clean.sum() - clean + 1)
    relative = terms.sum(axis=1)
    # A sign taken from the other walks cannot follow this walk's luck. The margins break ties.
    others = change.sum(axis=1, keepdims=True) - change
    signs = np.sign(others + np.sign(margins[0] - margins[1:])[:, None] / 2)
    influence = (change - relative[:, None] * clean) / psi
    fifth = 2 + relative - 2 * noisy.mean(axis=1)
    error = _error(np.abs(relative), np.sign(relative)[:, None] * influence)
    if (margins != margins[0]).any():  # If no walk changed, one still might have.
        error = np.hypot(error, 0.5 / clean.sum())
    return {
        "psi": psi,
        "sensitivity": np.abs(relative).mean(),
        "sensitivity_se": error,
        "floor": (terms * signs).sum(axis=1).mean(),
        "definition5": fifth.mean(),
        "definition5_se": _error(fifth, influence - 2 * noisy),
    }


def _error(by_draw: np.ndarray, influence: np.ndarray) -> float:
    """Draws share walks and walks share draws, so each adds its own variance."""
    parts = by_draw, influence.mean(axis=0)
    return float(np.sqrt(sum(part.var(ddof=1) / len(part) for part in parts)))


def _summary(points: pd.DataFrame) -> dict[str, Any]:
    known = points.dropna()
    row = points.iloc[0][["layer", "time"]].to_dict()
    row |= {"points": len(known), "psi": points["psi"].mean(), "floor": known["floor"].mean()}
    for column, prefix in (("sensitivity", ""), ("definition5", "definition5_")):
        values, errors = known[column].to_numpy(), known[f"{column}_se"].to_numpy()
        figures = [np.nan] * 4
        if len(known):
            mean_error = np.linalg.norm(errors) / len(known)
            figures = [values.mean(), mean_error, values.max(), errors[values.argmax()]]
        names = [prefix + name for name in ("mean", "mean_se", "maximum", "maximum_se")]
        row |= dict(zip(names, figures, strict=True))
    return row
