"""Pictures of a classifier of the plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy import sparse
from scipy.sparse import linalg

from empirical._errors import InputError
from empirical._report.canvas import canvas
from empirical._runs.naming import RunLike, one_run
from empirical._runs.result import Measurement
from empirical._work.options import numbers
from heattheory.figures.style import COLOURS, GREY, VERMILION, new_figure, style

_TIME_STEPS = 40
_BY_CLASS = {"cmap": ListedColormap(COLOURS), "vmin": -0.5, "vmax": len(COLOURS) - 0.5}


def heat_on_grid(classes: np.ndarray, spacing: float, time: float) -> np.ndarray:
    """In each cell, the chance of reaching another class by this time: the heat equation.

    A boundary lies half-way between cells of two classes. The grid's edges reflect.
    """
    cells = np.arange(classes.size).reshape(classes.shape)
    first = np.concatenate([cells[:, :-1].ravel(), cells[:-1].ravel()])
    second = np.concatenate([cells[:, 1:].ravel(), cells[1:].ravel()])
    alike = classes.ravel()[first] == classes.ravel()[second]
    links = sparse.coo_array((alike * 1.0, (first, second)), shape=(classes.size,) * 2)
    losses = np.bincount(np.append(first, second), np.tile(2 - alike, 2), classes.size)
    generator = (links + links.T - sparse.diags_array(losses)) / (2 * spacing**2)
    step = sparse.eye_array(classes.size) - time / _TIME_STEPS * generator
    solve = linalg.splu(step.tocsc(), permc_spec="MMD_AT_PLUS_A").solve
    survival = np.ones(classes.size)
    for _ in range(_TIME_STEPS):
        survival = solve(survival)
    return 1 - survival.reshape(classes.shape)


def heat_map(
    run: RunLike, *, time: float | Sequence[float] | None = None, ax: Any = None
) -> Figure:
    """ψ over the plane, for a run folder of planar data. By default at the run's median time.

    If the run has a ``target``, ψ is the chance of reaching any of those classes.
    """
    result = _planar_run(run)
    grid, extent = result.pictures["grid"], result.pictures["extent"]
    target = result.manifest["settings"]["target"]
    is_wrong = np.isin(grid, target or [])
    times = numbers("time", result.table["time"].median() if time is None else time, positive=True)
    if ax is not None and np.size(ax) != len(times):
        raise InputError(f"There are {len(times)} times. Give ax one set of axes for each.")
    with style():
        if ax is None:
            ax = new_figure(len(times), width=4.8 if len(times) == 1 else 3.6)[1]
        figure = (panels := list(np.ravel(ax)))[0].get_figure(root=True)
        for axes, moment in zip(panels, times, strict=True):
            spacing = (extent[1] - extent[0]) / len(grid)
            heat = np.maximum(heat_on_grid(is_wrong if target else grid, spacing, moment), is_wrong)
            image = axes.imshow(heat, origin="lower", extent=tuple(extent), vmin=0, vmax=1)
            axes.set_title(f"t = {moment:.3g}")
            axes.grid(False)
        figure.colorbar(image, ax=panels, label="ψ")
    return figure


def killed_paths(run: RunLike, *, ax: Any = None) -> Figure:
    """Plot paths from the two-dimensional point whose τ is furthest above the flat value.

    Each path stops where it is first seen to be wrong.
    """
    result = _planar_run(run)
    with style():
        figure, axes = canvas(ax, height=4.2)
        draw_paths(axes, result)
    return figure


def draw_paths(axes: Any, result: Measurement) -> None:
    pictures = result.pictures
    paths, index = pictures["paths"], int(pictures["paths_index"])
    radius, start = float(pictures["paths_radius"]), paths[0, 0]
    _draw_classes(axes, pictures["near_grid"], pictures["near_extent"])
    for path in paths:
        seen = path[np.isfinite(path[:, 0])]
        killed = len(seen) < len(path)
        axes.plot(*seen.T, "-", color=VERMILION if killed else GREY, linewidth=0.4)
        if killed:
            axes.plot(*seen[-1], "kx", markersize=5, zorder=3)
    axes.add_patch(Circle(start, radius, fill=False, linestyle="--"))
    left, right, bottom, top = pictures["near_extent"]
    axes.set(xlim=(left, right), ylim=(bottom, top), title=f"Point {index}, r = {radius:.3g}")


def draw_regions(axes: Any, result: Measurement, with_points: bool = True) -> None:
    pictures = result.pictures
    _draw_classes(axes, pictures["grid"], pictures["extent"])
    if with_points:
        axes.scatter(*pictures["points"].T, c=pictures["labels"] % len(COLOURS), s=3, **_BY_CLASS)


def _draw_classes(axes: Any, grid: np.ndarray, extent: np.ndarray) -> None:
    axes.imshow(grid % len(COLOURS), origin="lower", extent=extent, alpha=0.25, **_BY_CLASS)
    axes.grid(False)


def _planar_run(run: RunLike) -> Measurement:
    result = one_run(run)
    if "grid" not in result.pictures:
        raise InputError(
            "This run has no map of the plane. Measure points of two coordinates with out=, and "
            "let the run finish."
        )
    return result
