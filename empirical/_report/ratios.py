"""A report's section on how each run differs from the first."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from empirical._errors import InputError
from empirical._report.blocks import Block, Section, Table, Text
from empirical._runs.compare import compare
from empirical._runs.comparison import QUANTITIES


def ratio_section(
    title: str, runs: Mapping[str, Any], plots: Callable[[list[str]], list[Block]] = lambda _: []
) -> Section:
    """``plots`` is given the quantities that could be compared."""
    (first, base), *others = runs.items()
    tables, findings, notes = [], list[str](), dict[str, None]()
    for name, run in others:
        try:
            found = compare({first: base, name: run})
        except InputError as error:
            notes[str(error)] = None
            continue
        notes |= dict.fromkeys(found.notes)
        tables.append(found.table.dropna(subset="ratio").assign(at=found.at))
        findings += found._verdicts
    blocks: list[Block] = [Text(note) for note in notes]
    if tables:
        frame = pd.concat(tables).dropna(axis=1, how="all")
        caption = f"Geometric means relative to {first} at the same points, with 95% intervals."
        named = frame.assign(quantity=frame["quantity"].map(QUANTITIES)) if len(frame) else frame
        blocks = [Table(named, caption), *blocks, *plots(list(frame.get("quantity", ())))]
    return Section(title, blocks, findings)
