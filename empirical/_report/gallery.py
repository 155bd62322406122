"""The spikiest points as images."""

from collections.abc import Container
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from empirical._errors import InputError
from empirical._report.blocks import Images
from empirical._report.canvas import as_label
from empirical._runs.comparison import points_of
from empirical._runs.naming import RunLike, one_run
from empirical._runs.pictures import VIEWS
from empirical._runs.result import Measurement
from heattheory.figures.style import new_figure, style

_TITLES = ("clean", "nearest wrong", "noisy", "Brownian hit")


def image_rows(result: Measurement, only: Container[int] | None = None) -> list[Images]:
    pictures, points, rows = result.pictures, points_of(result), []
    for place, index in enumerate(pictures.get("index", ())):
        if index not in points.index or (only is not None and index not in only):
            continue
        point, clean = points.loc[index], pictures["clean"][place]
        # One scale for the row, so that the size of each change can be seen.
        low, high = (0, 1) if clean.min() >= 0 and clean.max() <= 1 else (clean.min(), clean.max())
        views = [
            (
                title if view == "clean" else f"{title}, {np.linalg.norm(image - clean):.3g}",
                (image - low) / (high - low or 1),
            )
            for view, title in zip(VIEWS, _TITLES, strict=True)
            if np.isfinite(image := pictures[view][place]).all()
        ]
        caption = (
            f"Point {index}: class {result.class_name(point['label'])}, rival "
            f"{result.class_name(point['rival'])}; τ = {point['tau']:.3g} "
            f"({point['tau_low']:.3g} to {point['tau_high']:.3g})"
        )
        rows.append(Images(views, caption))
    return rows


def as_pixels(image: np.ndarray) -> np.ndarray:
    """Bytes, of shape (H, W) or (H, W, 3)."""
    if image.ndim == 3 and image.shape[0] in (1, 3):
        image = np.moveaxis(image, 0, -1)
    if image.ndim == 3 and image.shape[-1] == 1:
        image = image[..., 0]
    return np.rint(255 * np.clip(np.nan_to_num(image), 0, 1)).astype(np.uint8)


def spikiest_images(run: RunLike, *, ax: Any = None) -> Figure:
    """Show the images in a run folder whose τ is furthest above the flat value.

    Each is shown clean, at the nearest wrong point, with noise, and where a Brownian path crosses
    the boundary. ``ax`` holds four axes for each image that is to be drawn.
    """
    rows = image_rows(one_run(run))
    if ax is None or not rows:
        return draw_rows(rows)
    if np.size(ax) % len(VIEWS):
        raise InputError(f"There are {np.size(ax)} axes. Give four for each point.")
    for panels, row in zip(np.reshape(ax, (-1, len(VIEWS))), rows, strict=False):
        _draw_row(panels, row)
    return np.ravel(ax)[0].get_figure(root=True)


def _draw_row(panels: Any, row: Images) -> None:
    for axes, (title, image) in zip(panels, row.pictures, strict=False):
        axes.imshow(as_pixels(image), cmap="gray", vmin=0, vmax=255)
        axes.set_title(title, fontsize=9)
    for axes in panels:
        axes.set_axis_off()


def draw_rows(rows: list[Images]) -> Figure:
    if not rows:
        raise InputError("This run has no pictures. Measure images with out=, and let it finish.")
    with style():
        figure, unused = new_figure(width=7, height=2.05 * len(rows))
        unused.remove()
        for strip, row in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
            strip.suptitle(as_label(row.caption, 90), fontsize=10)
            _draw_row(strip.subplots(1, len(VIEWS)), row)
    return figure
