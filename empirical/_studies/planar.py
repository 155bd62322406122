"""The planar study: MLPs of four widths on the star-shaped set, measured at μ = 0.1."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import signal, stats

import heattheory as ht
from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._methods.train.data import planar_set
from empirical._methods.train.published import protocol_for
from empirical._report import planar as pictures
from empirical._runs.comparison import over_flat, percent, points_of
from empirical._runs.result import Measurement
from empirical._runs.summary import Estimate
from empirical._studies.networks import Outcome, Workload, measured, shared_out, tested, trained
from empirical._studies.output import publish
from empirical._studies.study import Study
from heattheory.figures.style import new_figure

_VOLUME = 0.1
_CLAIMED_WIDTHS = (20, 100)
_BETWEEN_PEAKS = 4
_TAUS = np.linspace(2, 8, 241)
_BANDWIDTH, _LEAST_PROMINENCE, _RESAMPLES = 0.15, 0.1, 200


def run(study: Study) -> None:
    widths = _CLAIMED_WIDTHS if study.preset == "quick" else (20, 40, 70, 100)
    steps = [partial(_outcome, study, width, None) for width in widths]
    steps += [partial(_outcome, study, width, 200) for width in _CLAIMED_WIDTHS]
    outcomes = shared_out(steps)
    continuous = {outcome.family: outcome.run for outcome in outcomes[: len(widths)]}
    claimed = [outcomes[0], outcomes[len(widths) - 1]]
    narrow = claimed[0].run
    times = narrow.table["time"].median() * np.array([0.05, 0.3, 1, 5])
    study.save_figure("figure-01", pictures.heat_map(narrow, time=times))
    study.save_figure("figure-02", _data_and_paths(narrow))
    study.save_figure("figure-03", _saturation_maps(claimed))
    tables = {
        "Peaks of τ at μ = 0.1": pd.DataFrame(map(_peak_row, outcomes)),
        "Exact values at μ = 0.1": _exact_values(),
    }
    publish(study, tables, continuous)


def _outcome(study: Study, width: int, steps: int | None) -> Outcome:
    name, examples = f"mlp{width}", planar_set()
    protocol = protocol_for(ARCHITECTURES[name]())
    recipe = protocol.recipe
    # The short presets take far fewer steps, at a far higher rate.
    if study.preset != "paper":
        recipe = replace(
            recipe, rate=3e-3, epochs=1000 if study.preset == "laptop" else 150, anneal=True
        )
    model = trained(
        study, name, ARCHITECTURES[name], examples, recipe, protocol.objective("ordinary")
    )
    workload = study.choose(
        quick=Workload(12, 0, 0.2),
        laptop=Workload(300 if steps else 1250, 0, 0.1),
        paper=Workload(1250, 0, 0.03),
    )
    folder = f"{name}-{steps}-steps" if steps else name
    result = measured(study, folder, model, examples, workload, volume=_VOLUME, steps=steps)
    regime = f"{steps} steps" if steps else "continuous"
    return Outcome(f"Width {width}", regime, result, tested(study, name, model, examples, workload))


def _taus(run: Measurement) -> pd.Series:
    """In the plane τ changes fast with μ, so each is moved to μ = 0.1 along the flat curve."""
    rows = points_of(run)
    return rows["tau"] * float(ht.flat_saturation(dim=2, volume=_VOLUME)) / rows["tau_flat"]


def peaks(values: np.ndarray) -> list[tuple[Estimate, float]]:
    """Each clear peak of the smoothed density, and the share of bootstrap samples that have it."""
    if len(values) < 2:
        return []
    kernels = stats.norm.pdf(_TAUS, values[:, None], _BANDWIDTH)

    def density(rows: np.ndarray) -> np.ndarray:
        return kernels[rows].sum(axis=0)

    def found(heights: np.ndarray) -> np.ndarray:
        tops = signal.find_peaks(heights, prominence=_LEAST_PROMINENCE * heights.max())[0]
        # The top of a parabola, since a peak's error can be less than the spacing of the grid.
        left, top, right = (heights[tops + k] for k in (-1, 0, 1))
        return _TAUS[tops] + (_TAUS[1] - _TAUS[0]) * (right - left) / (4 * top - 2 * (left + right))

    rows = np.arange(len(values))
    resampled = stats.bootstrap(
        (rows,), density, n_resamples=_RESAMPLES, method="percentile", rng=0
    )
    others, results = list(map(found, resampled.bootstrap_distribution.T)), []
    for peak in found(density(rows)):
        nearest = [tops[np.abs(tops - peak).argmin()] for tops in others if len(tops)]
        same = [top for top in nearest if abs(top - peak) < 3 * _BANDWIDTH] or [peak]
        results.append((Estimate(peak, *np.quantile(same, [0.025, 0.975])), len(same) / _RESAMPLES))
    return results


def _peak_row(outcome: Outcome) -> dict[str, object]:
    rows = points_of(outcome.run)
    tops = [
        f"{top.brief('.2f')} in {share:.0%}" for top, share in peaks(_taus(outcome.run).to_numpy())
    ]
    return {
        "MLP": outcome.name,
        "accuracy, %": 100 * outcome.accuracy["accuracy"][0],
        "points": len(rows),
        "largest error of τ, %": round(100 * (rows["tau_se"] / rows["tau"]).max(), 1),
        "τ over flat": over_flat(rows),
        f"τ < {_BETWEEN_PEAKS}, %": percent(_taus(outcome.run) < _BETWEEN_PEAKS),
        "peaks, and how many resamples have them": "; ".join(tops),
    }


def _walls() -> dict[str, ht.Shape]:
    one, two = (float(ht.cap_height(dim=2, volume=_VOLUME / walls)) for walls in (1, 2))
    return {
        "one straight wall": ht.HalfSpace(dim=2, distance=one),
        "midway between two": ht.SlabExterior(dim=2, distance=two, width=2 * two),
    }


def _exact_values() -> pd.DataFrame:
    rows = [(name, float(shape.saturation(1.0))) for name, shape in _walls().items()]
    return pd.DataFrame(rows, columns=["boundary", "τ in continuous time"])


def _data_and_paths(run: Measurement) -> Figure:
    figure, (left, right) = new_figure(2, height=4.4)
    pictures.draw_regions(left, run)
    left.set_title("The data and the predicted classes")
    pictures.draw_paths(right, run)
    return figure


def _saturation_maps(outcomes: list[Outcome]) -> Figure:
    figure, unused = new_figure(width=4.8 * len(outcomes), height=6.4)
    unused.remove()
    grid = figure.subplots(2, len(outcomes), height_ratios=(2, 1))
    for (above, below), outcome in zip(grid.T, outcomes, strict=True):
        taus = _taus(outcome.run)
        pictures.draw_regions(above, outcome.run, with_points=False)
        places = planar_set().inputs.numpy()[taus.index]
        dots = above.scatter(*places.T, c=taus, s=6, vmin=2.5, vmax=6, cmap="viridis")
        above.set_title(outcome.family)
        below.hist(taus, np.linspace(2, 8, 61))
        for (name, shape), dashes in zip(_walls().items(), ("--", ":"), strict=True):
            below.axvline(float(shape.saturation(1.0)), color="black", linestyle=dashes, label=name)
        below.set(xlabel="τ at μ = 0.1", ylabel="points")
    below.legend(fontsize=8)
    figure.colorbar(dots, ax=list(grid[0]), label="τ")
    return figure
