"""What `measure` and `load_run` return."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from empirical._runs.summary import summarise


@dataclass(frozen=True)
class Measurement:
    """Results, one row a point. The columns are described in docs/measuring.md."""

    table: pd.DataFrame
    manifest: dict[str, Any] = field(repr=False)
    """The settings, the units of length, the classes' names and notes on the inputs."""
    pictures: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """What a run folder keeps for its report; the arrays are listed in docs/runs.md."""

    @property
    def complete(self) -> bool:
        """Whether every point that was asked for has its row."""
        return len(self.table) >= self.manifest["point_count"]

    def summary(self) -> str:
        """The findings in words."""
        return "\n".join(summarise(self.table, self.manifest))

    def class_name(self, number: float) -> str:
        """The name of a value of ``label`` or ``rival``; its number if it has none."""
        names = self.manifest["classes"] or []
        if np.isnan(number):
            return ""
        return str(names[int(number)] if number < len(names) else int(number))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table, with the names of the classes if they have any."""
        table = self.table.copy()
        if self.manifest["classes"]:
            for column in ("label", "rival"):
                table[f"{column}_name"] = [_inert(self.class_name(k)) for k in table[column]]
        table.to_csv(path, index=False)


def _inert(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
