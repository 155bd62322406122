"""The one writer of a study's findings."""

import re
from typing import Any

import pandas as pd

from empirical._report.page import cell_text
from empirical._report.write import write_report
from empirical._runs.result import Measurement
from empirical._runs.schema import ESTIMATOR
from empirical._runs.summary import Estimate
from empirical._store.files import write_whole
from empirical._studies.study import Study


class Findings:
    """Each part is said and added to ``findings.md`` at once, since a study can take hours."""

    def __init__(self, study: Study) -> None:
        self.study, self.parts = study, list[str]()
        self.say(f"# The {study.name} study, {study.preset} preset")

    def say(self, *paragraphs: str) -> None:
        self.parts += paragraphs
        self._save("findings.md", "\n\n".join(self.parts) + "\n")
        self.study.say(*paragraphs)

    def table(self, title: str, table: pd.DataFrame, file: str | None = None) -> None:
        """``tables/`` gets the table as it is shown, unless a ``file`` is named for all of it."""
        shown = table.drop(columns=table.filter(regex="_(low|high)$").columns)
        cells = shown.astype(object).map(_text)
        name = re.sub(r"[^a-z0-9]+", "-", title.split(":")[0].lower()).strip("-")
        self._save(file or f"tables/{name}.csv", (table if file else cells).to_csv(index=False))
        rows = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
        self.say(f"## {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows))

    def _save(self, name: str, text: str) -> None:
        write_whole(self.study.out / name, lambda file: file.write(text.encode()))


def publish(study: Study, tables: dict[str, pd.DataFrame], runs: dict[str, Measurement]) -> None:
    """The findings of a study of saturations, and the report on its runs."""
    findings = Findings(study)
    findings.say("Brackets hold 95% intervals.")
    if older := [name for name, run in runs.items() if (run.table["estimator"] < ESTIMATOR).any()]:
        findings.say(
            f"An earlier estimator, which can underestimate ψ, measured some points of "
            f"{'; '.join(older)}. To replace them, run the study in a new folder."
        )
    for title, table in tables.items():
        findings.table(title, table)
    write_report(runs, study.out / "report.html", title=f"The {study.name} study")


def _text(value: Any) -> str:
    if not isinstance(value, Estimate):
        return cell_text(value)
    if pd.isna(value.value):
        return "–"
    width = abs(value.high - value.low)
    places = 1 if width >= 1 else 2 if width >= 0.1 else 3
    return value.brief(f"z.{places}f").replace("nan", "–")
