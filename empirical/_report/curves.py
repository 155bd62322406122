"""Plots of whole models, and the report's sections on surveys and certificates."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from empirical._errors import InputError
from empirical._report.blocks import Block, Plot, Section, Table, Text
from empirical._report.canvas import as_label, canvas, log_axis, mark_reference
from empirical._report.ratios import ratio_section
from empirical._runs.compare import Comparison
from empirical._runs.comparison import QUANTITIES
from empirical._runs.naming import Runs, any_run, with_names
from empirical._runs.status import Status
from empirical._runs.summary import Estimate, target_of
from empirical._runs.survey import (
    CERTIFIED_MEANING,
    CURVES,
    SURVEY_MEANING,
    Certificates,
    Survey,
    caveats,
    outcomes,
    units_of,
)
from empirical._work.options import one_of
from heattheory.figures.style import style

_FLAT_IS_ONE = (
    "psi_over_2gamma",
    "tau_over_flat",
    "bending",
    "roughness",
    "isoperimetric_saturation",
)


def survey_curves(runs: Runs, quantity: str = "psi", *, ax: Any = None) -> Figure:
    """Mean ``psi``, ``gamma`` or ``psi_over_2gamma`` against σ, with 95% bands."""
    one_of("quantity", quantity, CURVES)
    with style():
        figure, axes = canvas(ax, height=3.2)
        _bands(axes, _named(runs, Survey, "survey"), "sigma", quantity)
        axes.set(xlabel="deviation σ of the noise", ylabel=QUANTITIES[quantity])
        log_axis(axes)
        if quantity in _FLAT_IS_ONE:
            mark_reference(axes, 1, "flat", across=True)
    return figure


def certified_accuracy(runs: Runs, *, ax: Any = None) -> Figure:
    """The share of points that are certified beyond each radius, with 95% bands."""
    with style():
        figure, axes = canvas(ax, height=3.2)
        _bands(axes, _named(runs, Certificates, "certify"), "radius", "accuracy")
        axes.set(xlabel="L2 radius", ylabel="certified accuracy", ylim=(0, 1.02))
    return figure


def trend(comparison: Comparison, quantity: str | None = None, *, ax: Any = None) -> Figure:
    """A quantity over ordered runs, such as epochs, with 95% intervals.

    Runs whose names are all numbers are placed at those numbers. Surveys get a line for each σ.
    """
    if not isinstance(comparison, Comparison):
        raise InputError("trend needs the result of compare.")
    known = list(comparison.values["quantity"].unique())
    quantity = one_of("quantity", quantity or known[0], known)
    rows = comparison.values[comparison.values["quantity"] == quantity]
    numbers = pd.to_numeric(rows["run"], errors="coerce")
    rows = rows.assign(place=numbers if numbers.notna().all() else rows["run"].map(as_label))
    with style():
        figure, axes = canvas(ax, height=3.2)
        for sigma, line in rows.groupby("sigma", dropna=False):
            reach = [line["value"] - line["low"], line["high"] - line["value"]]
            axes.errorbar(line["place"], line["value"], reach, marker=".", label=f"σ = {sigma:g}")
        axes.set_ylabel(QUANTITIES[str(quantity)])
        if (numbers % 1 == 0).all():
            axes.locator_params(axis="x", integer=True)
        if quantity in _FLAT_IS_ONE:
            mark_reference(axes, 1, "flat", across=True)
        if rows["sigma"].notna().any():
            axes.legend()
    return figure


def _named(runs: Runs, kind: type, function: str) -> dict[str, Any]:
    named = {name: any_run(run) for name, run in with_names(runs).items()}
    if not all(isinstance(run, kind) for run in named.values()):
        raise InputError(f"This plot needs results of {function}, or their folders.")
    return named


def _bands(axes: Any, named: Mapping[str, Any], across: str, name: str) -> None:
    lines = []
    for run in named.values():
        places, low, high = (run.curve[key] for key in (across, f"{name}_low", f"{name}_high"))
        lines += axes.plot(places, run.curve[name], marker=".")
        draw, width = (axes.fill_between, 0) if low.count() > 1 else (axes.vlines, 4)
        draw(places, low, high, color=lines[-1].get_color(), alpha=0.25, linewidth=width)
    axes.legend(lines, [as_label(title) for title in named])


def survey_sections(runs: dict[str, Survey]) -> list[Section]:
    findings, blocks = [], list[Block]([Text(SURVEY_MEANING)])
    for name, run in runs.items():
        last, target = run.curve.iloc[-1], target_of(run.manifest)
        error = Estimate(*100 * last[["gamma", "gamma_low", "gamma_high"]])
        findings.append(
            f"{name}: noise of deviation {last['sigma']:g} turns {error.brief('.1f')} per cent of "
            f"{last['points']:,.0f} correct predictions {f'into {target}' if target else 'wrong'}."
            if last["points"]
            else f"{name} has no point that is ok."
        )
        blocks.append(_remarks(name, run, *caveats(run)))
    figures = [survey_curves(runs, key) for key in CURVES]
    # γ stands beside ψ, which bounds it.
    ends = [end for figure in figures[:2] for end in figure.axes[0].get_ylim()]
    for figure in figures[:2]:
        figure.axes[0].set_ylim(min(ends), max(ends))
    blocks += [Plot(figure, "The bands are 95% intervals.") for figure in figures]
    blocks += [Table(run.curve, name) for name, run in runs.items()]
    return [Section("Survey", blocks, findings), ratio_section("Surveys compared", runs)]


def certificate_sections(runs: dict[str, Certificates]) -> list[Section]:
    findings, blocks = [], list[Block]([Text(CERTIFIED_MEANING)])
    for name, run in runs.items():
        radii, failed = run.table["radius"].dropna(), (run.table["status"] == Status.FAILED).sum()
        median = f", with a median radius of {radii.median():.3g}" if len(radii) else ""
        lost = f" Failed points ({failed:,}) count as uncertified." if failed else ""
        findings.append(
            f"{name}: the smoothed classifier is certified at {len(radii):,} of "
            f"{len(run.table):,} points{median}.{lost}"
        )
        blocks.append(_remarks(name, run))
    blocks.append(Plot(certified_accuracy(runs), "The bands are 95% intervals."))
    blocks += [Table(run.curve, name) for name, run in runs.items()]
    return [Section("Certificates", blocks, findings)]


def _remarks(name: str, run: Survey | Certificates, *more: str) -> Text:
    return Text(" ".join([f"{name} has", *outcomes(run), units_of(run), *more]))
