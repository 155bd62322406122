"""The results of `manifold_risks`, and their folders. docs/manifold.md describes the format."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._runs.status import Status
from empirical._runs.summary import exact_interval
from empirical._store.folder import MANIFEST, Folder

ATTACKS = ("adversarial", "normal", "in_manifold", "nearby_normal")
TERMS = ("standard", "normal", "in_manifold", "nearby_normal")
RISKS = ("standard", *ATTACKS)
TITLES = {
    "standard": "standard",
    "adversarial": "adversarial",
    "normal": "normal",
    "in_manifold": "in-manifold (2ε)",
    "nearby_normal": "nearby-normal",
}
NORM_TITLES = {"l2": "L2", "linf": "maximum"}
FORMAT, FORMAT_VERSION = "heattheory-manifold", 1
SEARCH_VERSION = 3
"""Raised when the searches get stronger. A manifest without it has version 1."""
CONFINED = "confined"
COLUMNS = ["index", "label", "epsilon", *RISKS, "margin", "error_l2", "error_linf", "evaluations"]
Part = dict[str, np.ndarray]
"""A batch of points: the `COLUMNS`, points, examples, feet, and attacks_KIND for each kind."""


class _Rate:
    """A risk: a float if ``epsilon`` was one number, else an array in its order."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "ManifoldRisks | None", owner: type) -> Any:
        return self if result is None else result._by_epsilon(self.name, "rate")


@dataclass(frozen=True, eq=False, repr=False)
class ManifoldRisks:
    """The risks as rates, and point by point. The columns are described in docs/manifold.md."""

    table: pd.DataFrame
    """One row for each point and ε."""
    manifest: dict[str, Any]
    """The settings, the manifold, its reach, and notes on the inputs."""
    points: np.ndarray
    """Where each input was measured: its reconstruction, or its projection."""
    attacks: dict[str, np.ndarray]
    """``attacks["normal"]`` has one wrong input for each row of ``table[table.normal]``."""
    feet: np.ndarray
    """For each nearby-normal attack, the point of the manifold at which it is normal."""
    examples: np.ndarray
    """The first few inputs as given."""
    confined: pd.DataFrame | None = field(default=None)
    """Confined ψ, in a run of ``heattheory manifold --time``."""

    standard = _Rate()
    adversarial = _Rate()
    normal = _Rate()
    in_manifold = _Rate()
    nearby_normal = _Rate()

    @cached_property
    def rates(self) -> pd.DataFrame:
        """One row for each ε and risk, with its count and 95% interval."""
        rows = []
        for epsilon, group in self.table.groupby("epsilon"):
            for risk in (*RISKS, "unaccounted"):
                count, total = int(group[risk].sum()), len(group)
                rows.append(
                    (epsilon, risk, count, total, count / total, *exact_interval(count, total))
                )
        return pd.DataFrame(
            rows, columns=["epsilon", "risk", "count", "points", "rate", "low", "high"]
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What was inferred about the model and the data."""
        return tuple(self.manifest["notes"])

    @property
    def intervals(self) -> dict[str, tuple[Any, Any]]:
        """For each risk, the ends of its 95% interval over the draw of the points."""
        return {
            risk: (self._by_epsilon(risk, "low"), self._by_epsilon(risk, "high")) for risk in RISKS
        }

    @property
    def unaccounted(self) -> Any:
        """How many points have an attack that none of the four terms counts."""
        return self._by_epsilon("unaccounted", "count")

    @property
    def complete(self) -> bool:
        """Whether every point that was asked for has its rows."""
        return len(self.points) >= self.manifest["point_count"]

    def overview(self) -> pd.DataFrame:
        """One row for each ε, with each risk and its interval as text."""
        rates = self.rates.set_index(["risk", "epsilon"])
        texts = rates.apply(lambda r: f"{r.rate:.3f} [{r.low:.3f}, {r.high:.3f}]", axis=1)
        columns = {TITLES[risk]: texts[risk] for risk in RISKS}
        columns["unaccounted"] = rates["count"]["unaccounted"]
        return pd.DataFrame(columns).rename_axis("ε").reset_index()

    def setting(self) -> list[str]:
        """What was measured, and what limits it, in sentences."""
        manifest, table = self.manifest, self.table
        lines = [
            f"{len(self.points):,} points on {manifest['manifold']['name']}, in the "
            f"{NORM_TITLES[manifest['settings']['norm']]} norm. Lengths are in {manifest['units']}."
        ]
        if not self.complete:
            lines.append(f"The run is unfinished: {manifest['point_count']:,} were asked for.")
        if manifest.get("search_version", 1) < SEARCH_VERSION:
            lines.append(
                "This run was begun with earlier, weaker searches, so its risks may read low. "
                "To search all its points again, repeat it in a new folder."
            )
        if manifest["manifold"]["moves_points"]:
            errors, worst = table["error_l2"], table["error_linf"]
            lines.append(
                f"Each input is measured at its {manifest['manifold']['moves_points']}, a median "
                f"{errors.median():.3g} away in L2 (at most {errors.max():.3g}) and "
                f"{worst.median():.3g} in the maximum norm."
            )
        return [*lines, *manifest["notes"]]

    def summary(self) -> str:
        """The risks with their 95% intervals."""
        overview = self.overview()
        overview.index = [f"ε = {epsilon:g}" for epsilon in overview.pop("ε")]
        lines = [*self.setting(), overview.T.to_string()]
        if self.table["unaccounted"].any():
            lines.append(
                "Unaccounted points have an attack that no term counts: a search was too weak, or "
                "the theorem does not apply (past the reach, at an edge, in the maximum norm)."
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()

    def _by_epsilon(self, risk: str, column: str) -> Any:
        values = self.rates[self.rates["risk"] == risk].set_index("epsilon")[column]
        epsilon = self.manifest["settings"]["epsilon"]
        return values[epsilon].to_numpy() if isinstance(epsilon, list) else values[epsilon].item()


def manifold_folder(path: str | os.PathLike[str]) -> Folder:
    return Folder(path, FORMAT, FORMAT_VERSION)


def part_name(number: int) -> str:
    return f"parts/{number:06d}.npz"


def load_manifold_run(folder: str | os.PathLike[str]) -> ManifoldRisks:
    """Read a folder, finished or not, into the object that `manifold_risks` returns."""
    run = manifold_folder(folder)
    manifest = run.read_manifest()
    if manifest is None:
        raise InputError(f"{folder} has no {MANIFEST}. Name the folder that was given as --out.")
    count = -(-manifest["point_count"] // manifest["points_a_part"])
    parts = [run.load(name) for name in map(part_name, range(count)) if run.has(name)]
    if not parts:
        raise InputError(f"{folder} holds no finished points yet. Resume the run.")
    return assemble(parts, manifest, run.load(CONFINED) if run.has(CONFINED) else None)


def assemble(
    parts: list[Part], manifest: dict[str, Any], confined: pd.DataFrame | None = None
) -> ManifoldRisks:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([part[name] for part in parts])

    table = pd.DataFrame({name: joined(name) for name in COLUMNS})
    # The terms overlap; taken in this order they share out the attacked points.
    causes = [table[term] & table["adversarial"] for term in (*TERMS, "adversarial")]
    cause = np.select(causes, [*TERMS, "unaccounted"], "")
    table.insert(COLUMNS.index("margin"), "cause", cause)
    table.insert(COLUMNS.index("margin"), "unaccounted", cause == "unaccounted")
    attacks = {kind: joined(f"attacks_{kind}") for kind in ATTACKS}
    return ManifoldRisks(
        table, manifest, joined("points"), attacks, joined("feet"), parts[0]["examples"], confined
    )


def confined_means(table: pd.DataFrame) -> pd.DataFrame:
    """Mean ψ over the points that the model gets right, with no hit as 0."""
    counted = table["psi"].notna() | table["psi_upper"].notna()
    right = table[counted & (table["status"] != Status.MISCLASSIFIED)]
    groups = right["psi"].fillna(0).groupby([right["time"], right["space"]])
    names = {"size": "points", "mean": "mean ψ", "sem": "standard error"}
    return groups.agg(list(names)).rename(columns=names).reset_index()
