"""Say in words what the ratios between runs mean."""

from collections.abc import Collection, Iterator, Mapping

import pandas as pd

from empirical._runs.summary import Estimate

# A report's findings stand before any symbol is defined. Each has the sign of its link to
# robustness.
_IN_WORDS = {
    "radius": ("The tolerated noise", 1),
    "deviation": ("The tolerated noise", 1),
    "gamma": ("The error under noise", -1),
    "distance": ("The distance to the boundary", 1),
    "tau_over_flat": ("The saturation", 0),
}
RANKING = [name for name, (_, sign) in _IN_WORDS.items() if sign]
"""The quantities that can say which model is more robust."""


def verdicts(
    ratios: pd.DataFrame,
    baseline: str,
    ranked: Collection[str],
    one_sided: Mapping[str, Collection[str]],
) -> Iterator[str]:
    """Surveys are judged at their largest σ, unless a smaller one gives the opposite order.

    ``ranked`` are the runs that face the same errors as the baseline. For each run, ``one_sided``
    names the quantities that many points have only in it or only in the baseline.
    """
    ratios = ratios[ratios["quantity"].isin(_IN_WORDS)].dropna(subset="ratio")
    for _, rows in ratios.groupby(["run", "quantity"], sort=False):
        *_, row = rows.itertuples()
        subject, sign = _IN_WORDS[row.quantity]
        ratio, meanings = Estimate(row.ratio, row.low, row.high), ["", ""]
        if sign and row.run in ranked:
            meanings = [", so it is more robust", ", so it is less robust"][::sign]
        verdict = ratio.against_one(meanings[0], meanings[1], ", which is no clear difference")
        if (rows["low"] > 1).any() and (rows["high"] < 1).any():
            verdict = ", but which of them is more robust depends on σ" * (row.run in ranked)
        if row.quantity in one_sided[row.run]:
            verdict = ", but that leaves out points where the models may differ most"
        at = f" at σ = {row.sigma:g}" if row.sigma > 0 else ""
        yield f"{subject} of {row.run} is {ratio.as_ratio()} times that of {baseline}{at}{verdict}."
