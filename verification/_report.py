"""Claims and their findings as a table, as text and as JSON."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from verification._claim import Claim, find
from verification._findings import Finding, Verdict

_COLOURS = {
    Verdict.PROVED: "green",
    Verdict.SUPPORTED: "cyan",
    Verdict.REFUTED: "red",
    Verdict.UNDECIDED: "yellow",
}


def tally(verdicts: Iterable[Verdict]) -> str:
    """For example, '3 claims: 2 proved, 1 refuted.'"""
    counts = Counter(verdicts)
    parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    return f"{counts.total()} claim{'s' * (counts.total() != 1)}: {parts}."


def _verdict(claim: Claim, verdict: Verdict) -> Text:
    text = Text(verdict, style=_COLOURS[verdict])
    if verdict is not claim.recorded:
        text.append(f" (recorded: {claim.recorded})", style="bold")
    return text


def table(rows: Iterable[tuple[Claim, Verdict]], heading: str = "verdict") -> Table:
    """One line a claim."""
    lines = Table(box=None, pad_edge=False)
    lines.add_column("id", no_wrap=True)
    lines.add_column(heading, no_wrap=True)
    lines.add_column("statement", overflow="fold")
    for claim, verdict in rows:
        lines.add_row(claim.id, _verdict(claim, verdict), Text(claim.title))
    return lines


def in_full(claim: Claim, finding: Finding) -> Group:
    """All that is known of one claim."""
    fields = Table.grid(padding=(0, 2))
    fields.add_column(style="bold", no_wrap=True)
    fields.add_column(overflow="fold")
    fields.add_row("Place", claim.place or "not in the papers")
    fields.add_row("Statement", Text(claim.statement))
    fields.add_row("Verdict", _verdict(claim, finding.verdict))
    fields.add_row(SCOPES[finding.verdict], Text(finding.scope))
    for step in finding.steps:
        fields.add_row(Text(f"  {step.basis if step.holds else 'FAILED'}"), Text(step.text))
    if claim.correction:
        fields.add_row("Correction", Text(f"{claim.correction}: {find(claim.correction).title}"))
    if claim.caveat:
        fields.add_row("Note", Text(claim.caveat))
    return Group(Text(f"{claim.id}: {claim.title}", style="bold"), fields, "")


SCOPES: Mapping[Verdict, str] = {
    Verdict.PROVED: "Domain",
    Verdict.SUPPORTED: "Evidence",
    Verdict.REFUTED: "Counterexample",
    Verdict.UNDECIDED: "Reason",
}


def record(claim: Claim, finding: Finding | None) -> dict[str, Any]:
    """The JSON object of a claim. One that was only listed has no ``verdict``."""
    names = ("id", "place", "title", "statement", "recorded", "correction", "caveat")
    return {name: getattr(claim, name) for name in names} | (asdict(finding) if finding else {})
