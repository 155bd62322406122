"""The sections of a report on runs of `measure`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from empirical._report import charts, planar
from empirical._report.blocks import Block, Plot, Section, Table, Text
from empirical._report.canvas import on_one_scale
from empirical._report.gallery import image_rows
from empirical._report.normals import normal_blocks
from empirical._report.ratios import ratio_section
from empirical._runs.comparison import (
    LAYER_UNITS,
    by_group,
    noise_setting,
    over_flat,
    points_of,
    spread_of,
)
from empirical._runs.pictures import spikiest
from empirical._runs.result import Measurement
from empirical._runs.summary import (
    HIGH_DIMENSION,
    against_flat,
    caveats,
    count_statuses,
    isoperimetry,
    median_chances,
    shape_of,
    target_of,
)

_Named = dict[str, Measurement]
_MOST_ROWS, _FEWEST_FOR_SPREAD = 5000, 10
_LEAD = (
    "Noise is the deviation of Gaussian noise in each coordinate, and the error is the chance "
    "that it turns a point wrong; both are medians. More noise at the same error means a more "
    "robust model. The saturation describes the boundary's shape, and is given relative to a flat "
    "boundary, with its 95% interval."
)
_TERMS = (
    "A Brownian particle starts at each data point, and moves until it has typically gone a "
    "distance r, the radius. The hitting probability ψ is the chance that it reaches a wrong "
    "label on the way. The error γ is the chance that it ends on one. The volume μ is the share "
    "of the ball of radius r that is wrong.",
    "The saturation τ sets ψ against μ, and is about 2 for a flat boundary in many dimensions. A τ "
    "above flat means that wrong labels are easier to stumble into than their volume suggests, so "
    "a test with random noise understates how often a drifting input fails. A τ below flat means "
    "the opposite. The rival of a point is the wrong class that its paths reach most often.",
)
_DISTRIBUTIONS = {
    "tau": "τ. The dashed line is a flat boundary with the run's median μ.",
    "tau_over_flat": "τ over that of a flat boundary with the same μ, point by point.",
    "psi": "ψ, the chance that a Brownian path reaches a wrong label.",
    "radius": "The radius r of the ball, in the units that the settings name.",
    "isoperimetric_saturation": "The median distance of Gaussian points from the error set, over "
    "its largest possible value, which a flat boundary reaches.",
    "bending": "Bending is 1 for a flat boundary, and less for one that closes round the point.",
    "roughness": "Roughness is 1 for a smooth boundary, and more for one with corners or spikes.",
    "curvature": "r/R, where R is the radius of a sphere with the same τ and μ. A rough boundary "
    "can give it the wrong sign.",
}
_SHOWN_COLUMNS = [
    *["index", "label", "rival", "status", "radius", "psi", "mu"],
    *["tau", "tau_low", "tau_high", "tau_flat"],
    *["curvature", "curvature_low", "curvature_high", "distance", "isoperimetric_saturation"],
    *["isoperimetric_saturation_se", "bending", "bending_se", "roughness", "roughness_se"],
    *["normal_length", "evaluations", "reason"],
]


def sections(runs: _Named) -> list[Section]:
    usable = {name: run for name, run in runs.items() if len(points_of(run))}
    found = [_overview(runs), _distributions(usable), _paired(usable), _normals(usable)]
    found += [_spread(usable), _classes(usable), _spikiest(usable), _planes(usable)]
    return [*found, _rows(runs), _settings(runs)]


def _overview(runs: _Named) -> Section:
    findings, table, cautions = [], [], dict[str, None]()
    for name, run in runs.items():
        if (rows := points_of(run)).empty:
            counts = count_statuses(run.table, run.manifest)
            findings.append(f"{name} has no point with a saturation. It has {counts}")
            continue
        time, gamma = median_chances(run.table, run.manifest)[["time", "gamma"]]
        points = f"{len(rows):,} of {run.manifest['point_count']:,}"
        ratio = over_flat(rows).allowing_for_bias().brief(".3f")
        table.append((name, points, float(f"{time**0.5:.3g}"), f"{gamma:.2%}", ratio))
        findings.append(f"The saturation of {name} is {against_flat(rows)}.")
        if "bending" in rows and rows["bending"].notna().any():
            findings += [f"{name}: {sentence}" for sentence in shape_of(rows)]
        else:
            cautions |= dict.fromkeys(shape_of(rows))
        remarks = *isoperimetry(run.table), *caveats(run.table, run.manifest)
        findings += [f"{name}: {sentence}" for sentence in remarks]
    columns = ["model", "points measured", "noise", "error under it", "saturation over flat"]
    has_target = any(target_of(run.manifest) for run in runs.values())
    caption = _LEAD + " Where a run has a target, only a change to it is an error." * has_target
    if len(runs) > 1 and any(noise_setting(run, "kind") == "layer" for run in runs.values()):
        caption += f" {LAYER_UNITS}"
    lead = [Table(pd.DataFrame(table, columns=columns), caption)] if table else []
    counts = " ".join(
        f"{name} has {count_statuses(r.table, r.manifest)}" for name, r in runs.items()
    )
    return Section(
        "How to read this page", [*map(Text, _TERMS), Text(counts)], [*findings, *cautions], lead
    )


def _distributions(runs: _Named) -> Section:
    is_high = all(run.manifest["dim"] >= HIGH_DIMENSION for run in runs.values())
    blocks: list[Block] = [
        Plot(charts.distribution(runs, quantity), caption)
        for quantity, caption in _DISTRIBUTIONS.items()
        if (quantity != "curvature" or is_high)
        and any(points_of(run).filter([quantity]).notna().any(axis=None) for run in runs.values())
    ]
    note = Text("Boxes hold the middle half of the points, and whiskers the middle 90%.")
    return Section("Distributions", blocks and [note, *blocks])


def _paired(runs: _Named) -> Section:
    def plots(compared: list[str]) -> list[Block]:
        return [
            Plot(charts.paired_differences(runs, quantity), "Each dot is one data point.")
            for quantity in dict.fromkeys(compared)
        ]

    return ratio_section("Paired differences", runs, plots) if runs else Section("", [])


def _normals(runs: _Named) -> Section:
    blocks = [block for name, run in runs.items() for block in normal_blocks(name, run)]
    note = Text(
        "The mean normal is the average direction in which paths first cross the boundary, so it "
        "shows which features carry them over. Its length is 1 if they all cross the same way, as "
        "at a plane, and less if they cross in several ways, as at a corner."
    )
    return Section("What carries paths over the boundary", blocks and [note, *blocks])


def _spread(runs: _Named) -> Section:
    table, plots, shares = [], {}, []
    for name, run in runs.items():
        if len(rows := points_of(run)) >= _FEWEST_FOR_SPREAD:
            spread = spread_of(rows)
            table.append((name, spread.observed, spread.noise, *spread.real, spread.real_share))
            plots[name] = charts.sampling_noise(run)
            share = f"{spread.real_share:.0%}" if spread.real.low > 0 else "not clearly above 0"
            shares.append(f"{share} in {name}")
    if not table:
        return Section("Real spread and sampling noise", [])
    columns = ["run", "observed", "sampling", "real", "low", "high", "real share of variance"]
    caption = (
        "Standard deviations of log τ over flat. The real variance is the observed one less the "
        "mean squared standard error. Its 95% interval is by the bootstrap, and reaches at least "
        "to the upper limit that the χ² law gives."
    )
    finding = (
        f"Of the saturation's variance between points, the real part is {', '.join(shares)}; the "
        "rest is sampling noise."
    )
    blocks: list[Block] = [
        Table(pd.DataFrame(table, columns=columns), caption),
        *_side_by_side(plots),
    ]
    return Section("Real spread and sampling noise", blocks, [finding])


def _side_by_side(figures: dict[str, Figure]) -> list[Block]:
    return list(map(Plot, on_one_scale(list(figures.values())), figures))


def _classes(runs: _Named) -> Section:
    blocks: list[Block] = []
    for column in ("label", "rival") if runs else ():
        blocks += _side_by_side({name: charts.by_class(run, column) for name, run in runs.items()})
        frame = _stacked({name: by_group(run, column) for name, run in runs.items()})
        blocks.append(Table(frame.rename(columns={"class": column}), "With 95% intervals."))
    return Section("By class and by rival", blocks)


def _spikiest(runs: _Named) -> Section:
    blocks: list[Block] = []
    for name, run in runs.items():
        top = spikiest(run.table)
        if (top := _named_classes(run, top[top["is_above_flat"]])).empty:
            blocks.append(Text(f"No point of {name} is clearly above flat."))
            continue
        shown = top[["index", "label", "rival", "radius", "tau", "tau_low", "tau_high"]]
        blocks += [Table(shown, name), *image_rows(run, set(top["index"]))]
    note = Text(
        "These points have intervals that lie wholly above flat, as one in forty would by chance. "
        "Having been picked for it, they tend to read high. Under an image stands its distance "
        "from the clean one."
    )
    return Section("The points furthest above flat", blocks and [note, *blocks])


def _planes(runs: _Named) -> Section:
    return Section("The plane", [plot for pair in runs.items() for plot in _plane(*pair)])


def _plane(name: str, run: Measurement) -> Iterator[Plot]:
    if "grid" in run.pictures:
        yield Plot(planar.heat_map(run), f"{name}: the chance of reaching another predicted class.")
        yield Plot(planar.killed_paths(run), f"{name}: paths, each killed (×) at the boundary.")


def _rows(runs: _Named) -> Section:
    frame = _stacked({name: _named_classes(run, run.table) for name, run in runs.items()})
    frame, caption = frame.filter(["run", *_SHOWN_COLUMNS]), "Choose a heading to sort by it."
    if len(frame) > _MOST_ROWS:
        caption += f" These are the {_MOST_ROWS:,} of highest τ; heattheory export writes all."
        frame = frame.sort_values("tau", ascending=False).head(_MOST_ROWS)
    return Section("All points", [Table(frame, caption)] if len(frame) else [])


def _settings(runs: _Named) -> Section:
    def described(manifest: dict[str, Any]) -> dict[str, str]:
        values = {"model": manifest["model"]["name"], "data": manifest["data"]["name"]}
        values |= {key: manifest[key] for key in ("point_shape", "units", "device")}
        values |= manifest["settings"] | manifest["versions"]
        values["target"] = target_of(manifest) or None
        values["notes"] = " ".join(manifest["notes"]) or None
        return {key: str(value) for key, value in values.items() if value is not None}

    frame = pd.DataFrame({name: described(run.manifest) for name, run in runs.items()})
    return Section("Settings", [Table(frame.reset_index(names="", allow_duplicates=True))])


def _named_classes(run: Measurement, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{key: table[key].map(run.class_name) for key in ("label", "rival")})


def _stacked(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    frame = pd.concat(frames.values(), ignore_index=True)
    if len(frames) > 1:
        frame.insert(0, "run", np.repeat(list(frames), [len(part) for part in frames.values()]))
    return frame
