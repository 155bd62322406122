"""The decomposition of adversarial risk: Paper II.

The supplement does not define its risks, so they are reconstructed from its proofs. A point is
wrong if f·y ≤ 0. R_nor looks along the normals within ε, and R_in along the manifold within 2ε.
NNR is the chance that neither finds a wrong point, yet a normal from within 2ε meets a sign change.
Every example here lives on the unit circle.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray

from verification._arb import Ball, ball, certain, throughout
from verification._claim import claim
from verification._findings import Finding, Step, Verdict, counterexample, evidence, proof, sampled

_RECONSTRUCTED = "The supplement does not define the risks; we reconstructed them from its proofs."
_DISCS = "200,000 random discs of wrong points near a point of the circle, with ε up to 0.9."

_Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class _Events:
    """What happens at the point (1, 0), for each of many discs of wrong points."""

    attack: _Flags
    standard: _Flags
    normal: _Flags
    in_manifold: _Flags
    nearby_normal: _Flags
    projection_wrong: _Flags  # of the wrong point nearest to (1, 0)


def _disc_events(reach: float = 2) -> _Events:
    """Each event is a distance from the disc's centre to a sector of an annulus: no search."""
    generator, count = np.random.default_rng(0), 200_000
    budget = generator.uniform(0.01, 0.9, count)
    radius = budget * generator.uniform(0, 1.5, count)
    offset = 3 * budget * generator.random(count) * np.exp(2j * np.pi * generator.random(count))
    centre = 1 + offset

    def meets(
        half_angle: NDArray[np.float64] | float, depth: NDArray[np.float64] | float
    ) -> _Flags:
        direction = np.exp(1j * np.clip(np.angle(centre), -half_angle, half_angle))
        along = np.clip((centre / direction).real, 1 - depth, 1 + depth)
        return np.abs(centre - along * direction) <= radius

    arc = 2 * np.arcsin(reach * budget / 2)
    normal, in_manifold = meets(0, budget), meets(arc, 0)
    nearest = 1 + offset * np.maximum(0, 1 - radius / np.abs(offset))
    return _Events(
        attack=np.abs(offset) <= radius + budget,
        standard=meets(0, 0),
        normal=normal,
        in_manifold=in_manifold,
        nearby_normal=~normal & ~in_manifold & meets(arc, budget),
        projection_wrong=np.abs(nearest / np.abs(nearest) - centre) <= radius,
    )


def _implies(text: str, premise: _Flags, conclusion: _Flags) -> Step:
    return sampled(text, conclusion[premise])


@claim(
    "II-theorem-1-i",
    Verdict.SUPPORTED,
    perturb={"reach": 0.5, "weight": 0},
    caveat=_RECONSTRUCTED + " The proof needs the corrected Lemmas 1 and 2.",
)
def decomposition(reach: float = 2, weight: int = 1) -> Finding:
    """R_adv(ε) ≤ R_std + R_nor(ε) + R_in(2ε) + NNR(ε).

    This holds for ε below the reach of the manifold, and point by point for the indicators.
    """
    events = _disc_events(reach)
    terms = 1 * events.standard + events.normal + events.in_manifold + weight * events.nearby_normal
    return evidence(_DISCS, _implies("Some term counts each attack", events.attack, terms >= 1))


def _ring_events() -> tuple[bool, bool, bool, bool]:
    """E₁ to E₄ at (1, 0), for f = 1.05 − |u| and ε = 0.1. By symmetry they hold everywhere."""

    def wrong(u: Fraction, v: Fraction) -> bool:
        return u**2 + v**2 >= Fraction("1.05") ** 2

    def attacks(u: Fraction, v: Fraction) -> bool:
        return (u - 1) ** 2 + v**2 < Fraction("0.1") ** 2 and wrong(u, v)

    # A rational point of the circle, so that the projection is exact.
    foot = Fraction(9999, 10001), Fraction(200, 10001)
    height = Fraction("1.07")
    oblique = attacks(height * foot[0], height * foot[1])
    start = wrong(Fraction(1), Fraction(0))
    normal = not start and attacks(height, Fraction(0))
    return start, normal, oblique and wrong(*foot), oblique and not wrong(*foot)


_RING = "The unit circle, y = +1, f(u) = 1.05 − |u| and ε = 0.1, at any point."


@claim(
    "II-lemma-1",
    Verdict.REFUTED,
    perturb={"ceiling": 1},
    caveat="The equals sign may be a fault of the text extraction, though the proof calls the "
    "events disjoint.",
)
def four_events_as_printed(ceiling: int = 4) -> Finding:
    """The indicator of an attack is the sum of four indicators.

    E₁: x is wrong. E₂: x is right and has a normal attack. E₃ and E₄: x has an attack that is
    not normal, whose projection on the manifold is wrong (E₃) or right (E₄).
    """
    total = min(ceiling, sum(_ring_events()))
    return counterexample(
        _RING, certain(f"E₂ and E₄ both hold, so the lemma reads 1 = {total}", [total > 1])
    )


@claim("II-lemma-1-corrected", Verdict.SUPPORTED, perturb={"events": 3})
def four_events(events: int = 4) -> Finding:
    """An attack is the union of the four events.

    So its indicator is at most their sum, which is all that the theorem needs.
    """
    at = _disc_events()
    oblique = at.attack & ~at.standard
    four = (
        at.standard,
        at.normal & ~at.standard,
        oblique & at.projection_wrong,
        oblique & ~at.projection_wrong,
    )
    return evidence(
        _DISCS, sampled("The union is the attack", np.any(four[:events], axis=0) == at.attack)
    )


@claim("II-lemma-2", Verdict.REFUTED, perturb={"with_normal": 1}, caveat=_RECONSTRUCTED)
def fourth_event_as_printed(with_normal: int = 0) -> Finding:
    """Part 4: P(E₄) ≤ NNR.

    The chance of an attack that is not normal and has a right projection is at most the
    nearby-normal risk. Parts 1 to 3 of the lemma hold.
    """
    _, normal, _, fourth = _ring_events()
    return counterexample(
        _RING,
        certain("There is a normal attack, so NNR = 0", [normal]),
        certain("Yet P(E₄) = 1", [fourth > with_normal * normal]),
    )


@claim("II-lemma-2-corrected", Verdict.SUPPORTED, perturb={"reach": 0.5}, caveat=_RECONSTRUCTED)
def events_and_risks(reach: float = 2) -> Finding:
    """Part 4 holds for E₄ without a normal or an in-manifold attack.

    P(E₁) = R_std, P(E₂) ≤ R_nor(ε) and P(E₃) ≤ R_in(2ε), as printed. The part of E₄ that neither
    R_nor nor R_in counts has probability at most NNR.
    """
    at = _disc_events(reach)
    rest = at.attack & ~at.projection_wrong & ~at.normal & ~at.in_manifold
    return evidence(
        _DISCS,
        _implies("E₃ has an in-manifold attack", at.attack & at.projection_wrong, at.in_manifold),
        _implies("The rest of E₄ is nearby-normal", rest, at.nearby_normal),
    )


_ARC = (
    "The unit circle, with data uniform on the angles from −0.02 to 0.02, y = +1 and ε = 0.1. "
    "The wrong points are the disc of radius 0.02 about (1.05, 0.06)."
)
_SUPPORT = _RECONSTRUCTED + " The main paper may assume full support; the supplement does not."


def _arc_steps(reach: int) -> list[Step]:
    """An attack on every point of the arc, which only the nearby-normal term counts."""
    u, v, radius, budget = map(ball, ("1.05", "0.06", "0.02", "0.1"))

    def attacked(angle: Ball) -> bool:
        return bool((u - angle.cos()) ** 2 + (v - angle.sin()) ** 2 < (budget + radius) ** 2)

    def normal_misses(angle: Ball) -> bool:
        return bool(abs(u * angle.sin() - v * angle.cos()) > radius)

    def foot_is_near(angle: Ball) -> bool:
        return bool(abs((v / u).atan() - angle) < reach * budget)

    height = (u**2 + v**2).sqrt() - 1
    return [
        certain("Every point has an attack, so R_adv = 1", [throughout(attacked, "-0.02", "0.02")]),
        certain(
            "No normal meets the disc, so R_nor = 0", [throughout(normal_misses, "-0.02", "0.02")]
        ),
        certain("The circle misses it, so R_std = R_in = 0", [height > radius]),
        certain(
            "A normal from within 2ε reaches its centre, so NNR = 1",
            [height < budget, throughout(foot_is_near, "-0.02", "0.02")],
        ),
    ]


@claim("II-theorem-1-ii", Verdict.REFUTED, perturb={"weight": 1}, caveat=_SUPPORT)
def without_normal_risk_as_printed(weight: int = 0) -> Finding:
    """If R_nor(ε) = 0, then R_adv(ε) ≤ R_std + R_in(2ε).

    This is claimed for any distribution, and any f that takes both signs near each of its zeros.
    """
    attack, normal, circle, nearby = steps = _arc_steps(2)
    right = 2 * (not circle.holds) + weight * nearby.holds
    return counterexample(
        _ARC, *steps, certain(f"The bound reads 1 ≤ {right}", [normal.holds, attack.holds > right])
    )


@claim(
    "II-lemma-3",
    Verdict.REFUTED,
    correction="II-theorem-1-ii-corrected",
    perturb={"reach": 0},
    caveat=_SUPPORT + " Its π(x), where π(x′) is meant, may come from the text extraction.",
)
def no_nearby_normal_risk(reach: int = 2) -> Finding:
    """If R_nor(ε) = 0, then NNR = 0.

    Without normal risk, an attack with a right projection implies an in-manifold attack.
    """
    return counterexample(_ARC, *_arc_steps(reach))


@claim(
    "II-theorem-1-ii-corrected",
    Verdict.SUPPORTED,
    also=("II-lemma-3",),
    perturb={"reach": 1},
    caveat=_RECONSTRUCTED,
)
def without_normal_risk(reach: int = 2) -> Finding:
    """With full support, R_nor(ε) = 0 gives R_adv(ε) ≤ R_std + R_in(2ε).

    Every open part of the manifold must have positive probability. Lemma 3 needs the same, and
    open normal discs.
    """
    generator, outcomes = np.random.default_rng(0), []
    for rays, budget in product(range(2, 22, 2), np.linspace(0.02, 0.9, 20)):
        # A boundary of rays from the centre is parallel to the normals, so R_nor = 0.
        angles = np.sort(generator.uniform(0, 2 * np.pi, rays))
        sectors = np.diff(angles, append=angles[0] + 2 * np.pi)
        attacked = np.minimum(sectors, 2 * np.arcsin(budget)).sum()
        along = np.minimum(sectors, 4 * np.arcsin(reach * budget / 2)).sum()
        outcomes.append(attacked <= along)
    return evidence(
        "200 random boundaries made of rays, with uniform data on the circle.",
        sampled("R_adv(ε) ≤ R_in(2ε), both in closed form", outcomes),
    )


@claim(
    "II-table-S1",
    Verdict.PROVED,
    perturb={"terms": 2},
    caveat="Two sums are below the attack risk. That does not contradict the theorem: the table "
    "uses the maximum norm and leaves out NNR.",
)
def row_sums(terms: int = 3) -> Finding:
    """The last column is the sum of the three risks.

    It adds the standard, the in-manifold and the normal risk.
    """
    rows = (
        ("0.0076", "0.0262", "0.5654", "0.5992"),
        ("0.0522", "0.083", "0.8633", "0.9985"),
        ("0.0326", "0.0988", "0.1843", "0.3157"),
    )
    return proof(
        "The three rows.",
        certain(
            "Each adds up", (sum(map(Fraction, row[:terms])) == Fraction(row[3]) for row in rows)
        ),
    )
