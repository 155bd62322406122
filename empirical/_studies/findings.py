"""The tables and figures of the two image studies, which bear on the paper's first five claims."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import heattheory as ht
from empirical._errors import InputError
from empirical._report.charts import draw_distribution
from empirical._report.gallery import draw_rows, image_rows
from empirical._runs.compare import compare
from empirical._runs.comparison import (
    QUANTITIES,
    over_flat,
    paired_logs,
    percent,
    points_of,
    spread_of,
)
from empirical._runs.summary import Estimate, mean_saturation, typical, typical_ratio
from empirical._studies.networks import Outcome
from empirical._studies.output import publish
from empirical._studies.study import Study
from heattheory.figures.style import new_figure

_SPIKY = 10
# The paper's number for each family's box plots and table of accuracies.
_FIGURES = {"Authors' LeNet": "04", "LeNet": "04", "Wide": "04", "CNN": "14"}
_FIGURES |= {"ResNet": "13", "OVAL": "13"}
_TABLES = {"Wide": 1, "ResNet": 2, "OVAL": 2}
_FACTORS = ("bending", "roughness")
_COMPARED = {"radius": "r", "isoperimetric_saturation": "isoperimetric saturation"}
_COMPARED |= {"tau_over_flat": "τ"} | {name: name for name in _FACTORS}
_PANELS = ("psi", "tau", "radius", "isoperimetric_saturation")


def write_image_findings(
    study: Study, outcomes: Sequence[Outcome], gap: pd.DataFrame | None = None
) -> None:
    firsts = [outcome for outcome in outcomes if not outcome.seed]
    tables = {
        "Saturation: τ against flat": pd.DataFrame(map(_saturation, outcomes)),
        "Geometry: radius, spikes and curvature": pd.DataFrame(map(_geometry, outcomes)),
        "Shape: bending, roughness and the survey's ψ/2γ": pd.DataFrame(map(_shape, outcomes)),
        "Defences: each over the ordinary network, point by point": _defences(outcomes),
    }
    if len(firsts) < len(outcomes):
        tables["Seeds: geometric means over the points and the training seeds"] = _over_seeds(
            outcomes
        )
    for number, group in _grouped(outcomes, _TABLES, 3).items():
        tables[f"Table {number}: accuracy, %"] = pd.DataFrame(map(_accuracy, group))
    if gap is not None:
        tables["Gap: the authors' records"] = gap.reset_index(names="ratio of means")
    for name, group in _grouped(firsts, _FIGURES, "").items():
        study.save_figure(f"figure-{name}", _box_plots(group))
    if gap is not None:
        lenets = [outcome for outcome in firsts if "LeNet" in outcome.family]
        study.save_figure("figure-16", _accuracy_bars(lenets))
    else:
        study.save_figure("figure-15", draw_rows(image_rows(outcomes[0].run)[:3]))
    publish(study, tables, {outcome.name: outcome.run for outcome in firsts})


def _grouped(
    outcomes: Sequence[Outcome], keys: dict, default: object
) -> dict[object, list[Outcome]]:
    groups: dict[object, list[Outcome]] = {}
    for outcome in outcomes:
        key = next((keys[start] for start in keys if outcome.family.startswith(start)), default)
        groups.setdefault(key, []).append(outcome)
    return groups


def _saturation(outcome: Outcome) -> dict[str, object]:
    rows = points_of(outcome.run)
    counted: dict[str, object] = {
        "network": outcome.name,
        "points with τ": f"{len(rows)} of {len(outcome.run.table)}",
    }
    if rows.empty:
        return counted
    return counted | {
        "largest error of τ, %": round(100 * (rows["tau_se"] / rows["tau"]).max(), 1),
        "τ over flat": over_flat(rows),
        "below flat, %": percent(rows["tau_over_flat"] < 1),
        "real deviation of log τ": spread_of(rows).real if len(rows) > 1 else np.nan,
    }


def _geometry(outcome: Outcome) -> dict[str, object]:
    rows, dim = points_of(outcome.run), outcome.run.manifest["dim"]
    if rows.empty:
        return {"network": outcome.name}
    flat = float(ht.flat_saturation(dim=dim, volume=0.01))
    curvatures = (
        float(ht.equivalent_curvature(dim=dim, saturation=ratio * flat, volume=0.01))
        for ratio in over_flat(rows)
    )
    return {
        "network": outcome.name,
        "median r": rows["radius"].median(),
        "isoperimetric saturation": mean_saturation(rows) or np.nan,
        "its points": rows.filter(["isoperimetric_saturation"]).count().sum(),
        f"τ > {_SPIKY}, %": percent(rows["tau"] > _SPIKY),
        "curvature r/R": Estimate(*curvatures),
    }


def _shape(outcome: Outcome) -> dict[str, object]:
    row: dict[str, object] = {"network": outcome.name}
    if outcome.roughness and len(rows := outcome.roughness.table.dropna(subset="roughness")):
        row |= {"points": len(rows)} | {name: typical(rows, name) for name in _FACTORS}
    if outcome.survey:
        curve = outcome.survey.curve.iloc[0]
        row |= {"σ of the survey": curve["sigma"], "its points": int(curve["points"])}
        for name in ("psi", "psi_over_2gamma"):
            row[QUANTITIES[name]] = Estimate(*curve[[name, f"{name}_low", f"{name}_high"]])
    return row


def _families(outcomes: Sequence[Outcome]) -> Iterator[list[list[Outcome]]]:
    """For each family, the outcomes of each of its regimes, which differ in their seed."""
    for _, family in groupby(outcomes, lambda outcome: outcome.family):
        yield [list(seeds) for _, seeds in groupby(family, lambda outcome: outcome.regime)]


def _defences(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    return pd.DataFrame(
        _compared(ordinary, seeds, "ratio")
        for ordinary, *defended in _families(outcomes)
        for seeds in defended
    )


def _over_seeds(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    every = chain.from_iterable(_families(outcomes))
    table = pd.DataFrame(_compared(seeds, seeds, "value") for seeds in every if len(seeds) > 1)
    return table.rename(columns={"τ": "τ over flat"})


def _compared(
    baseline: list[Outcome], seeds: list[Outcome], column: Literal["ratio", "value"]
) -> dict[str, object]:
    """The seeds' ratios to the baseline, or their own values, at the points that all share."""
    found: dict[str, Estimate] = {}
    for kind in ("roughness", "run"):
        first, second = ([getattr(one, kind) for one in group] for group in (baseline, seeds))
        with suppress(InputError):  # A tiny study may have no two points in common.
            if all(first + second):
                result = compare({"baseline": first, "own": second})
                rows = (result.table if column == "ratio" else result.values).query("run == 'own'")
                rows = rows[rows["quantity"].isin(_FACTORS) == (kind == "roughness")]
                cells = rows[[column, "low", "high"]].itertuples(index=False)
                found |= zip(rows["quantity"], map(Estimate._make, cells), strict=True)
    if found and "radius" not in found and len(seeds) == 1:
        # `compare` cannot know that the authors' radii, which are given, were found at one volume.
        found["radius"] = typical_ratio(paired_logs(baseline[0].run, seeds[0].run, "radius"))
    named = {name: found.get(key, np.nan) for key, name in _COMPARED.items()}
    return {"network": seeds[0].recipe, **named}


def _accuracy(outcome: Outcome) -> dict[str, object]:
    clean, *others = outcome.accuracy.itertuples()
    row = {
        "network": outcome.name,
        "published": outcome.published_accuracy,
        "clean": Estimate(100 * clean.accuracy, 100 * clean.low, 100 * clean.high),
        "its points": clean.points,
        "points of the other tests": others[0].points if others else None,
    }
    return row | {test.test: round(100 * test.accuracy, 1) for test in others}


def _box_plots(outcomes: Sequence[Outcome]) -> Figure:
    runs = {outcome.name: outcome.run for outcome in outcomes}
    panels = [name for name in _PANELS if any(name in run.table for run in runs.values())]
    figure, row = new_figure(len(panels), width=3.2, height=1 + 0.42 * len(runs))
    for axes, quantity in zip(row, panels, strict=True):
        draw_distribution(axes, runs, quantity)
        axes.tick_params(labelleft=quantity == panels[0])
    return figure


def _accuracy_bars(outcomes: Sequence[Outcome]) -> Figure:
    figure, axes = new_figure(width=10)
    width = 0.85 / len(outcomes)
    for place, outcome in enumerate(outcomes):
        table = outcome.accuracy
        value, low, high = 100 * table[["accuracy", "low", "high"]].to_numpy().T
        across = np.arange(len(table)) + (place + 0.5) * width - 0.425
        hatch = "///" if outcome.family.startswith("Authors") else None
        bars = {"yerr": [value - low, high - value], "error_kw": {"linewidth": 0.8}, "hatch": hatch}
        axes.bar(across, value, width, color=f"C{place}", label=outcome.name, **bars)
    axes.set_xticks(range(len(table)), table["test"])
    axes.set(ylabel="accuracy, %", ylim=(0, 100))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
    return figure
