"""The page of errata, written from the claims and their findings."""

import re
from collections.abc import Sequence

from verification import _places
from verification._claim import Claim
from verification._findings import Basis, Finding, Verdict
from verification._report import SCOPES, tally

_INTRODUCTION = """\
# Errata

<!-- Written by `heattheory verify --errata docs/errata.md`. Edit the claims, not this page. -->

This project builds on two papers:

- Paper I is {I}.
- Paper II is {II}.

Their central ideas stand, and this library exists because of them. Some statements need a \
correction, often a factor or a convention. Each is listed here with a counterexample that a \
program certifies, and with the statement that replaces it.

We read both papers as extracted text, without the figures, and of Paper II only the supplement. \
A note says where a fault may be ours for that reason. Statements are in our words. \
`heattheory verify ID` runs any check, and [verification](verification.md) explains the verdicts.

W is Brownian motion of variance t per coordinate in n dimensions, σ = √t and r² = nt. The error \
set E is at distance d from the point x. ψ is the chance of hitting E by time t, γ the chance of \
ending in it, μ its share of the ball B(x, r), and τ = ψ^(n/(n−2))/μ. Φ is the normal \
distribution function. The standing assumption of section A.6 is that E lies beyond its tangent \
plane at its point nearest to x. A layer A is an h₁ × h₂ matrix of Frobenius norm F, and Â its \
sparse copy; S is its capacity sensitivity, by Definition 4.
"""


def _plain(text: str) -> str:
    """Keep formulas from being read as Markdown."""
    return re.sub(r"([*|<\\]|(?<!\w)_|_(?!\w))", r"\\\1", text)


def _entry(claim: Claim, finding: Finding, correction: tuple[Claim, Finding] | None) -> list[str]:
    lines = [
        f"### {claim.place}",
        f"**Statement** (`{claim.id}`, {finding.verdict}). "
        + _plain(f"{claim.title}. {claim.statement}"),
        f"**{SCOPES[finding.verdict]}.** {_plain(finding.scope)}",
    ]
    if finding.verdict is Verdict.REFUTED:
        lines.append(
            "\n".join(
                f"- {'Given: ' * (step.basis is Basis.GIVEN)}{_plain(step.text)}."
                for step in finding.steps
            )
        )
    if correction:
        repaired, outcome = correction
        lines.append(
            f"**Correction** (`{repaired.id}`, {outcome.verdict}). "
            + _plain(f"{repaired.title}. {repaired.statement}")
        )
    if claim.caveat:
        lines.append(f"**Note.** {_plain(claim.caveat)}")
    return lines


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def errata(results: Sequence[tuple[Claim, Finding]]) -> str:
    """The page as Markdown, from the findings of all claims."""
    by_id = {claim.id: (claim, finding) for claim, finding in results}
    blocks = [_INTRODUCTION.format(**_places.PAPERS).rstrip()]
    for verdict, heading in ((Verdict.REFUTED, "Corrections"), (Verdict.UNDECIDED, "Undecided")):
        blocks.append(f"## {heading}")
        for claim, finding in results:
            if finding.verdict is verdict and claim.place:
                blocks += _entry(claim, finding, by_id.get(claim.correction or ""))
    rows = [
        (f"`{claim.id}`", claim.place, finding.verdict, _plain(claim.title))
        for claim, finding in results
    ]
    blocks += [
        "## All verdicts",
        tally(finding.verdict for _, finding in results),
        _table(("Claim", "Place", "Verdict", "Statement"), rows),
    ]
    for heading, column, listing in (
        ("Definitions", "Defines", _places.DEFINITIONS),
        ("Not available to check", "Because", _places.UNAVAILABLE),
    ):
        places = [(_places.name(key), _plain(text)) for key, text in listing.items()]
        blocks += [f"## {heading}", _table(("Place", column), places)]
    return "\n\n".join(blocks) + "\n"
