"""Draw the mean normal: which features carry paths over the boundary."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from empirical._errors import InputError
from empirical._report.blocks import Block, Plot, Text, Words
from empirical._report.canvas import canvas, name_rows
from empirical._runs.naming import RunLike, one_run
from empirical._runs.pictures import image_axes
from empirical._runs.result import Measurement, array_places
from heattheory.figures.style import BLUE, style

_MOST_BARS, _SHOWN, _SHOWN_SENTENCES = 15, 6, 20


def normal(run: RunLike, index: int | None = None, *, ax: Any = None) -> Figure:
    """The mean normal at the point ``index``, or by default at the first point that has one.

    An image gets a heat map, a table bars for its 15 largest features, and a sentence bars for its
    tokens. The run needs ``normals=True``.
    """
    result = one_run(run)
    rows = _with_normals(result)
    if (rows := rows if index is None else rows[rows["index"] == index]).empty:
        raise InputError("There is no normal at that point. Measure it with normals=True.")
    with style():
        figure, axes = canvas(ax, height=3.4)
        _draw(axes, result, rows.index[0])
    return figure


def normal_blocks(name: str, result: Measurement) -> list[Block]:
    if (rows := _with_normals(result)).empty:
        return []
    shown = rows.head(_SHOWN_SENTENCES if result.words else _SHOWN)
    blocks: list[Block] = [Text(f"{name}: {len(shown)} of the {len(rows):,} points with a normal.")]
    for place in shown.index:
        row = shown.loc[place]
        caption = (
            f"Point {row['index']}, from class {result.class_name(row['label'])} to "
            f"{result.class_name(row['rival'])}. The length is {row['normal_length']:.2f} ± "
            f"{row['normal_length_se']:.2f}."
        )
        if result.words:
            sizes = _token_sizes(result, place, len(result.words[place]))
            shades = sizes / (sizes.max() or 1)
            blocks.append(Words(list(zip(result.words[place], shades, strict=True)), caption))
        else:
            blocks.append(Plot(normal(result, row["index"]), caption))
    return blocks


def _with_normals(result: Measurement) -> pd.DataFrame:
    """The rows that have a normal, labelled by their places in ``result.normals``."""
    table = result.table
    if result.normals is None:
        return table[:0]
    return table.set_axis(array_places(result._indices, table)).dropna(subset="normal_length")


def _at(result: Any, place: int) -> tuple[np.ndarray, np.ndarray]:
    return result.normals[place], result.normal_errors[place]


def _token_sizes(result: Measurement, place: int, count: int) -> np.ndarray:
    """The length of each token's part of the normal, less what its errors add."""
    values, errors = _at(result, place)
    return np.sqrt((values**2 - errors**2).sum(axis=1).clip(0))[:count]


def _draw(axes: Any, result: Measurement, place: int) -> None:
    (values, errors), names = _at(result, place), result.manifest["features"]
    if result.words:
        sizes = _token_sizes(result, place, len(result.words[place]))
        axes.barh(range(len(sizes)), sizes, color=BLUE)
        axes.set_xlabel("length of the token's part of the mean normal")
        return name_rows(axes, result.words[place])
    if not names and values.ndim == 3 and not image_axes(values.shape):  # A layer's channels.
        values = np.linalg.norm(values, axis=0)
    if not names and (sides := image_axes(values.shape)):
        channels = values.reshape(sides)
        is_grey = sides[0] == sides[3] == 1
        image = channels[0, :, :, 0] if is_grey else np.sqrt((channels**2).sum(axis=(0, 3)))
        reach = np.abs(image).max()
        colours = {"cmap": "RdBu_r", "vmin": -reach} if image.min() < 0 else {"vmin": 0}
        label = "mean normal" if is_grey else "length over the channels"
        axes.figure.colorbar(axes.imshow(image, vmax=reach, **colours), ax=axes, label=label)
        return axes.set_axis_off()
    values, errors = (each.ravel() for each in _at(result, place))
    top = np.argsort(-np.abs(values), kind="stable")[:_MOST_BARS]
    top = top[(values[top] != 0) | (errors[top] != 0)]
    # The largest entries may owe their size to their errors, so their intervals are wider.
    quantile = stats.norm.isf(0.025 * _MOST_BARS / max(int((errors > 0).sum()), _MOST_BARS))
    axes.barh(range(len(top)), values[top], xerr=quantile * errors[top], color=BLUE)
    axes.axvline(0, color="black", linewidth=1)
    axes.set(xlabel="mean normal, with its 95% interval", xlim=(-1.05, 1.05))
    return name_rows(axes, [names[k] if names else f"feature {k}" for k in top])
