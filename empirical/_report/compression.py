"""What a compression's folder says, as sections of a report and as text."""

from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from empirical._errors import InputError
from empirical._report.blocks import Block, Plot, Section, Table, Text
from empirical._runs import compression as stored
from empirical._runs.compression import METHOD_NAMES
from empirical._store.folder import Folder
from heattheory.figures.style import GREY, new_figure, style

_SWEEP_COLUMNS = ["method", "bytes", "kept", "accuracy", "psi", "eta", "eta_upper"]
_FILE_ALONE = (
    "An earlier release computed this bound, and may have counted only the bits of the file. If "
    "the model holds fitted numbers outside its state_dict, the bound is too low. Repeat the "
    "command that made the folder to correct it."
)
_ETA_NAMES = {
    "mean": "difference of ψ, mean",
    "worst": "difference of ψ, worst point (Definition 1)",
    "mean_lag": "lag in time, mean",
    "worst_lag": "lag in time, worst point (Definition 3)",
}


def sections(path: Path) -> list[Section]:
    folder = Folder(path, stored.FORMAT, stored.FORMAT_VERSION)
    manifest = folder.read_manifest()
    if manifest is None or "result" not in manifest:
        raise InputError(
            f"{path} holds no finished compression. Run 'heattheory compress' to its end."
        )
    found = [_model_section(folder, manifest)]
    if manifest["settings"]["sweep_walks"]:
        found.append(_sweep_section(folder.load("sweep")))
    section = _bound_section(bound := folder.load("bound"), folder.load("eta"))
    if "digest" not in manifest["result"] and bound["fixed_architecture"].iloc[0]:
        section = replace(section, findings=[*section.findings, _FILE_ALONE])
    return [*found, section]


def as_text(folder: Path) -> str:
    parts = []
    for section in sections(folder):
        lines = [section.title, *section.findings]
        for block in section.blocks:
            if isinstance(block, Table):
                lines += ["", stored.as_text(block.frame), block.caption]
            elif isinstance(block, Text):
                lines.append(block.text)
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def _model_section(folder: Folder, manifest: dict[str, Any]) -> Section:
    result, layers = manifest["result"], folder.load("layers")
    finding = (
        f"By {METHOD_NAMES[result['method']]}, {manifest['model']} goes from "
        f"{result['original_bytes']:,} bytes to {result['bytes']:,}, and keeps "
        f"{layers['kept'].sum():,} of its {layers['weights'].sum():,} weights."
    )
    caption = "Each layer's bytes are for its weights coded alone."
    if "sensitivity" in layers:
        caption += " Sensitivity is a rough measure of Definition 4, from a few points."
    table = Table(layers.dropna(axis="columns", how="all"), caption)
    return Section("Compression", [table], [finding])


def _sweep_section(sweep: pd.DataFrame) -> Section:
    time = sweep["time"].iloc[0]
    blocks: list[Block] = []
    captions = (
        f"Mean η over the times from 0 to {time:.3g}. Bars reach the upper confidence bound.",
        "Accuracy on a random part of the data.",
    )
    with style():
        for draw, caption in zip((draw_eta, draw_accuracy), captions, strict=True):
            figure, axes = new_figure()
            draw(axes, sweep)
            blocks.append(Plot(figure, caption))
    table = sweep[_SWEEP_COLUMNS].replace({"method": METHOD_NAMES})
    blocks.append(Table(table, f"Without fine-tuning; psi is at time {time:.3g}."))
    return Section("Size against η and accuracy", blocks)


def _bound_section(bound: pd.DataFrame, eta: pd.DataFrame) -> Section:
    blocks: list[Block] = [
        Table(
            eta.rename(index=_ETA_NAMES).reset_index(names="η"),
            f"Over the times from 0 to {bound['time'].iloc[0]:.3g}. With one walk a point, read "
            "the worst cases by their limits.",
        ),
        Table(stored.terms_table(bound), "bound = mean ψ + η + Monte Carlo + size term."),
        *map(Text, stored.bound_notes(bound)),
    ]
    return Section("Generalisation bound", blocks, [stored.bound_finding(bound)])


def save_sweep(table: pd.DataFrame, file: IO[bytes]) -> None:
    with style():
        figure, (left, right) = new_figure(2)
        draw_eta(left, table)
        draw_accuracy(right, table)
        figure.savefig(file, format="png")


def draw_eta(axes: Axes, table: pd.DataFrame) -> None:
    """Each bar reaches up to the upper confidence bound."""
    for label, part in _by_method(table):
        above = [np.zeros(len(part)), part["eta_upper"] - part["eta"]]
        axes.errorbar(part["bytes"], part["eta"], above, marker="o", markersize=4, label=label)
    axes.set_ylim(bottom=0)
    _label(axes, "mean η")


def draw_accuracy(axes: Axes, table: pd.DataFrame) -> None:
    for label, part in _by_method(table):
        axes.plot(part["bytes"], part["accuracy"], marker="o", markersize=4, label=label)
    original = table[table["method"] == "original"].iloc[0]
    label = f"original, {original['bytes']:,} bytes"
    axes.axhline(original["accuracy"], color=GREY, linestyle=":", linewidth=1, label=label)
    _label(axes, "accuracy")


def _label(axes: Axes, quantity: str) -> None:
    axes.set(xscale="log", xlabel="file size, bytes", ylabel=quantity)
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.legend()


def _by_method(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    ordered = table.sort_values("bytes")
    return [(label, ordered[ordered["method"] == key]) for key, label in METHOD_NAMES.items()]
