"""Write a study's tables, and its report."""

import re
from typing import Any

import pandas as pd

from empirical._report.page import cell_text
from empirical._report.write import write_report
from empirical._reproduce.study import Study
from empirical._runs.result import Measurement
from empirical._runs.summary import Estimate


def publish(study: Study, tables: dict[str, pd.DataFrame], runs: dict[str, Measurement]) -> None:
    """Print the tables, and save them as ``findings.md`` and as CSV files."""
    parts = [f"# The {study.name} study, {study.preset} preset", "Brackets hold 95% intervals."]
    for title, table in tables.items():
        cells = table.astype(object).map(_text)
        rows = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
        parts += [f"## {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
        name = re.sub(r"[^a-z0-9]+", "-", title.split(":")[0].lower()).strip("-")
        study.save_text(f"tables/{name}.csv", cells.to_csv(index=False))
    study.save_text("findings.md", text := "\n\n".join(parts) + "\n")
    write_report(runs, study.out / "report.html", title=f"The {study.name} study")
    print(f"\n{text}")


def _text(value: Any) -> str:
    if not isinstance(value, Estimate):
        return cell_text(value)
    if pd.isna(value.value):
        return "–"
    width = abs(value.high - value.low)
    places = 1 if width >= 1 else 2 if width >= 0.1 else 3
    return value.brief(f"z.{places}f").replace("nan", "–")
