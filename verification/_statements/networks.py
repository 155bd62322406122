"""The corrected inequalities on trained networks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import hypot, sqrt
from typing import TYPE_CHECKING

import heattheory as ht
from verification._claim import Effort, claim
from verification._findings import Finding, Verdict, evidence, sampled
from verification._statistics import STANDARD_ERRORS

if TYPE_CHECKING:
    from verification._networks import Site


def _sites(effort: Effort, *networks: str) -> list[Site]:
    from verification._networks import sites

    return [site for site in sites(effort.thorough) if not networks or site.network in networks]


def _size(sites: Sequence[Site]) -> str:
    counts = Counter(site.network for site in sites)
    where = ", ".join(f"{count} for {network}" for network, count in counts.items())
    return f"Points by network: {where}. Comparisons allow {STANDARD_ERRORS} standard errors."


def _excess(site: Site, value: float, error: float, multiple: float) -> float:
    """How many standard errors ``value`` is above a multiple of the γ of the plain draws."""
    gamma = site.ends_wrong.mean()
    gamma_error = sqrt(gamma * (1 - gamma) / len(site.ends_wrong))
    return float((value - multiple * gamma) / hypot(error, multiple * gamma_error))


@claim("networks-isocapacity", Verdict.SUPPORTED, perturb={"factor": 20})
def isocapacity(effort: Effort, factor: float = 1) -> Finding:
    """Trained networks have τ ≥ 1/c_n.

    This is the corrected (21), at the radius where 1% of the ball is wrong.
    """
    sites = _sites(effort)
    floors = [factor / ht.isocapacity_constant(dim=site.point.numel()) for site in sites]
    return evidence(
        _size(sites),
        sampled(
            f"τ, at least {min(site.row.tau for site in sites):.2f}, is clearly above the bound",
            (
                site.row.tau - STANDARD_ERRORS * site.row.tau_se > floor
                for site, floor in zip(sites, floors, strict=True)
            ),
        ),
    )


@claim("networks-endpoints", Verdict.SUPPORTED, perturb={"least": 4, "most": 1})
def endpoints(effort: Effort, least: float = 1, most: float = 2) -> Finding:
    """Trained networks have ψ ≥ γ, and linear ones ψ ≤ 2γ.

    The first is the corrected (15). The second holds wherever the right points form a convex
    set. γ is taken from 20,000 plain Gaussian draws a point.
    """
    sites = _sites(effort)
    return evidence(
        _size(sites),
        sampled(
            "The estimator's γ matches theirs",
            (abs(_excess(at, at.row.gamma, at.row.gamma_se, 1)) < STANDARD_ERRORS for at in sites),
        ),
        sampled(
            "ψ ≥ γ",
            (_excess(at, at.row.psi, at.row.psi_se, least) > -STANDARD_ERRORS for at in sites),
        ),
        sampled(
            "ψ ≤ 2γ for the linear network",
            (
                _excess(at, at.row.psi, at.row.psi_se, most) < STANDARD_ERRORS
                for at in _sites(effort, "linear")
            ),
        ),
    )


@claim("networks-isoperimetry", Verdict.SUPPORTED, perturb={"scale": 0.6})
def isoperimetry(effort: Effort, scale: float = 1) -> Finding:
    """Trained networks have a median distance of at most −σΦ⁻¹(γ).

    This is the corrected (3). A distance counts only when a search finds a wrong point within it.
    """
    from verification._networks import share_within

    sites, draws, outcomes = _sites(effort, "linear", "ReLU"), 1000, []
    for site in sites:
        bound = ht.isoperimetric_bound(gaussian_measure=site.row.gamma, time=site.row.time)
        # Near a flat boundary, a relative error e in γ moves the share by about e/6.
        error = hypot(0.5 / sqrt(draws), site.row.gamma_se / site.row.gamma / 6)
        outcomes.append(share_within(site, scale * bound, draws) > 0.5 - STANDARD_ERRORS * error)
    return evidence(
        _size(sites), sampled("Half of 1,000 Gaussian draws are within the bound", outcomes)
    )
