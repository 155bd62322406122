"""Plots of the rows of runs."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from empirical._errors import InputError
from empirical._report.canvas import as_label, canvas, log_axis, mark_reference, name_rows
from empirical._runs.comparison import (
    NEED_NO_TAU,
    QUANTITIES,
    by_group,
    paired_logs,
    paired_with,
    points_of,
    rows_with,
)
from empirical._runs.flat import saturation_exponent
from empirical._runs.naming import RunLike, Runs, named_runs, one_run
from empirical._runs.result import HittingProbabilities
from empirical._runs.summary import dimensions, typical_ratio
from empirical._work.options import one_of
from heattheory.figures.style import COLOURS, style

_LINEAR = ("curvature", "isoperimetric_saturation")
_MOST_GROUPS, _FEWEST_IN_GROUP, _MOST_VECTOR_POINTS = 20, 5, 200


def distribution(runs: Runs, quantity: str = "tau", *, ax: Any = None) -> Figure:
    """Each run's points and box plot, against the value for a flat boundary.

    ``quantity`` is tau, tau_over_flat, psi, gamma, mu, radius, curvature, bending, roughness,
    distance or isoperimetric_saturation.
    """
    with style():
        figure, axes = _rows_figure(ax, len(named := named_runs(runs)))
        draw_distribution(axes, named, one_of("quantity", quantity, list(QUANTITIES)))
    return figure


def draw_distribution(axes: Any, named: dict[str, Any], quantity: str) -> None:
    drawn = False
    for place, run in enumerate(named.values()):
        with_tau = points_of(run)
        rows = rows_with(run, quantity) if quantity in NEED_NO_TAU else with_tau
        if quantity not in rows or (rows := rows.dropna(subset=quantity)).empty:
            continue
        _strip(axes, place, rows[quantity])
        _box(axes, place, rows[quantity])
        # The flat ψ follows from μ, so it says nothing of the points that have none.
        if len(rows) <= len(with_tau) and (flat := _flat_value(with_tau, quantity)) is not None:
            axes.vlines(flat, place - 0.5, place + 0.5, "black", "--", linewidth=1)
        drawn = True
    if not drawn:
        remedy = " Measure with distances=True." if "dist" in quantity or "iso" in quantity else ""
        remedy += " Measure with roughness=True." * (quantity in ("bending", "roughness"))
        raise InputError(f"No point has a value of {quantity}.{remedy}")
    name_rows(axes, list(named))
    axes.set_xlabel(QUANTITIES[quantity])
    if quantity not in _LINEAR:
        log_axis(axes)


def _flat_value(rows: pd.DataFrame, quantity: str) -> float | None:
    flat_tau = rows["tau"] / rows["tau_over_flat"]
    values = {
        "tau": flat_tau.median(),
        "psi": (
            (flat_tau * rows["mu"]) ** (1 / dimensions(rows).map(saturation_exponent))
        ).median(),
        "tau_over_flat": 1,
        "curvature": 0,
        "bending": 1,
        "roughness": 1,
        "isoperimetric_saturation": 1,
    }
    return values.get(quantity)


def paired_differences(runs: Runs, quantity: str = "tau_over_flat", *, ax: Any = None) -> Figure:
    """Plot the ratio of each later run to the first, point by point.

    The plot also shows the 95% interval of the geometric mean.
    """
    one_of("quantity", quantity, [name for name in QUANTITIES if name != "curvature"])
    (first_name, first), *others = named_runs(runs).items()
    alike = {name: own for name, run in others if (own := paired_with(first, run))}
    paired = {name: paired_logs(first, run, quantity) for name, run in alike.items()}
    paired = {name: logs for name, logs in paired.items() if len(logs)}
    if not paired:
        raise InputError(
            f"No later run has {quantity} at the points of the first. Measure the same points."
        )
    with style():
        figure, axes = _rows_figure(ax, len(paired))
        for place, logs in enumerate(paired.values()):
            _strip(axes, place, np.exp(logs))
            draw_interval(axes, place, *typical_ratio(logs))
        mark_reference(axes, 1, "no change")
        axes.set_xlabel(f"{QUANTITIES[quantity]}, relative to {as_label(first_name)}")
        name_rows(axes, list(paired))
        log_axis(axes)
    return figure


def sampling_noise(run: RunLike, *, ax: Any = None) -> Figure:
    """Plot the spread of τ over its flat value, beside the spread from sampling alone."""
    rows = points_of(one_run(run))
    if len(rows) < 2:
        raise InputError("A spread needs two points with a τ. Measure more points.")
    logs = np.log(rows["tau_over_flat"])
    errors = np.quantile(rows["error"], np.linspace(0.01, 0.99, 50))
    reach = max((logs - logs.median()).abs().quantile(0.99), 3 * errors.mean())
    grid = logs.median() + np.linspace(-reach, reach, 200)
    with style():
        figure, axes = canvas(ax, height=3)
        edges = np.linspace(grid[0], grid[-1], int(np.clip(2 * math.sqrt(len(rows)), 8, 40)))
        heights = np.histogram(logs, edges)[0] / len(rows) / np.diff(edges)
        axes.stairs(heights, np.exp(edges), fill=True, alpha=0.5, label="measured")
        noise = stats.norm.pdf(grid[:, None], logs.mean(), errors).mean(axis=1)
        axes.plot(np.exp(grid), noise, color="black", linestyle="-", label="sampling alone")
        mark_reference(axes, 1, "flat")
        axes.set(xlabel="τ over flat", yticks=[])
        axes.legend()
        log_axis(axes)
    return figure


def by_class(run: RunLike, column: str = "label", *, ax: Any = None) -> Figure:
    """Plot τ over its flat value for each ``label`` or ``rival``, with 95% intervals.

    At most the 20 largest groups are shown.
    """
    groups = by_group(one_run(run), one_of("column", column, ("label", "rival"))).head(_MOST_GROUPS)
    if groups.empty:
        raise InputError("No point has a τ, so there is nothing to plot. See the column reason.")
    # The interval of a handful of points would squeeze the others out of sight.
    if (large := groups["points"] >= _FEWEST_IN_GROUP).any():
        groups = groups[large]
    with style():
        figure, axes = canvas(ax, height=1.2 + 0.22 * len(groups))
        for place, ends in enumerate(groups[["τ over flat", "low", "high"]].to_numpy()):
            draw_interval(axes, place, *ends)
        mark_reference(axes, 1, "flat")
        axes.set(xlabel="τ over flat", ylabel=column)
        name_rows(axes, list(groups["class"]))
        log_axis(axes)
    return figure


def heat_signature(result: HittingProbabilities, *, ax: Any = None) -> Figure:
    """ψ against time at each point, from `hitting_probability` at several times."""
    if not isinstance(result, HittingProbabilities):
        raise InputError("heat_signature needs the result of hitting_probability.")
    with style():
        figure, axes = canvas(ax)
        points = result.table.sort_values("time").groupby(
            list(result.table.filter(["index", "space"]))
        )
        for (index, *space), rows in points:
            reach = [rows["psi"] - rows["psi_low"], rows["psi_high"] - rows["psi"]]
            bars = axes.errorbar(rows["time"], rows["psi"], reach, marker=".")
            bars.set_label(", ".join([f"point {index}", *space]))
            axes.plot(rows["time"], rows["psi_upper"], "v", color=bars[0].get_color())
        axes.set(xscale="log", yscale="log", xlabel="time t", ylabel="ψ (▼ an upper bound)")
        if len(points) <= 8:
            axes.legend()
    return figure


def _rows_figure(ax: Any, count: int) -> tuple[Figure, Any]:
    return canvas(ax, height=1.1 + 0.55 * count)


def _strip(axes: Any, place: int, values: pd.Series) -> None:
    axes.scatter(
        values,
        place + np.random.default_rng(0).uniform(-0.36, 0.36, len(values)),
        s=np.clip(600 / len(values), 3, 14),
        color=COLOURS[place % len(COLOURS)],
        alpha=0.55,
        linewidths=0,
        rasterized=len(values) > _MOST_VECTOR_POINTS,
    )


def _box(axes: Any, place: int, values: pd.Series) -> None:
    line = {"color": "black", "linewidth": 1, "linestyle": "-"}
    axes.boxplot(
        values,
        positions=[place],
        orientation="horizontal",
        widths=0.4,
        whis=(5, 95),
        showfliers=False,
        showcaps=False,
        manage_ticks=False,
        boxprops=line,
        whiskerprops=line,
        medianprops=line | {"linewidth": 2},
    )


def draw_interval(axes: Any, place: float, value: float, low: float, high: float) -> None:
    axes.errorbar(value, place, xerr=[[value - low], [high - value]], fmt="ko", capsize=3, ms=4)
