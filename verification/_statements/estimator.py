"""The two halves of the project against each other: empirical.measure and the exact shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from verification._claim import Effort, claim
from verification._crosscheck import QUANTITIES, QUICK_RTOL, THOROUGH_RTOL, biases, runs
from verification._findings import Finding, Step, Verdict, estimated, evidence, sampled
from verification._statistics import STANDARD_ERRORS, standard_normal

if TYPE_CHECKING:
    import pandas as pd


def _size(table: pd.DataFrame, thorough: bool) -> str:
    each, rtol = table[table.quantity == "tau"], THOROUGH_RTOL if thorough else QUICK_RTOL
    return (
        f"{len(each):,} runs at rtol {rtol} in {each.groupby(['shape', 'dim']).ngroups} cases: "
        f"{each['shape'].nunique()} shapes, turned at random, from n = {each.dim.min()} "
        f"to {each.dim.max():,}."
    )


def _within(text: str, groups: pd.DataFrame, limit: float, thorough: bool) -> Step:
    """A small run cannot resolve the limit, so there the limit widens to its standard errors."""
    allowed = limit if thorough else np.maximum(limit, STANDARD_ERRORS * groups.error)
    shares = (groups.bias.abs() / allowed).fillna(np.inf)
    worst = groups.reset_index().iloc[shares.argmax()]
    where = f"{QUANTITIES[worst.quantity]} of {worst.get('shape', 'all shapes')}"
    where += f" at n = {worst['dim']:,}" if "dim" in worst else ""
    rule = f"{limit:.0%}" if thorough else f"{limit:.0%} or {STANDARD_ERRORS} standard errors"
    return estimated(
        f"{text}, {sum(shares <= 1)} of {len(shares)} biases are within {rule}. The worst is "
        f"{worst.bias:+.2%} ± {worst.error:.2%}, for {where}",
        (shares <= 1).all(),
    )


@claim("estimator-bias", Verdict.SUPPORTED, perturb={"scale": 1.1})
def bias(effort: Effort, scale: float = 1) -> Finding:
    """empirical.measure finds the exact ψ, μ, γ and τ of every shape.

    No bias is above 3% in any one dimension, nor above 1% pooled over a shape's runs. Only
    --thorough is large enough to resolve these limits.
    """
    table, thorough = runs(effort), effort.thorough
    table = table.assign(exact=scale * table.exact)
    return evidence(
        _size(table, thorough),
        sampled("The run ends with the status ok", table.status[table.quantity == "tau"] == "ok"),
        _within("Case by case", biases(table, ["shape", "dim"]), 0.03, thorough),
        _within("Pooled", biases(table, ["shape"] if thorough else []), 0.01, thorough),
    )


@claim("estimator-errors", Verdict.SUPPORTED, perturb={"scale": 0.5})
def errors(effort: Effort, scale: float = 1) -> Finding:
    """The standard errors of empirical.measure are right.

    For each of ψ, μ, γ and τ, the distance of a run from the exact value, over its stated
    standard error, is standard normal.
    """
    table = runs(effort)
    scores = (table.estimate - table.exact) / (scale * table.error)
    steps = [
        standard_normal(f"The z-scores of {symbol}", scores[table.quantity == quantity])
        for quantity, symbol in QUANTITIES.items()
    ]
    return evidence(_size(table, effort.thorough), *steps)
