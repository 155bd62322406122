"""What `measure`, `load_run` and `hitting_probability` return."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.io.common import infer_compression

from empirical._errors import InputError, warn
from empirical._runs.schema import NORMAL_ARRAYS
from empirical._runs.summary import class_name, summarise
from empirical._store.files import user_path, write_whole
from empirical._store.folder import read_any_manifest

_STORED_FORMATS = (".parquet", ".json", ".npz", ".htz")
_OTHER_FORMATS = (*_STORED_FORMATS, ".tsv", ".xlsx", ".tex")


class RunResult:
    """What the results that have a run folder share."""

    table: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def notes(self) -> tuple[str, ...]:
        """What was inferred about the model and the data."""
        return tuple(self.manifest["notes"])

    @property
    def complete(self) -> bool:
        """Whether every point that was asked for has its row."""
        return len(self.table) >= self.manifest["point_count"]

    def class_name(self, number: float) -> str:
        """The name of a value of ``label`` or ``rival``; its number if it has none."""
        return "" if np.isnan(number) else class_name(self.manifest, int(number))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table, with the names of the classes if they have any."""
        table = self.table.copy()
        if self.manifest["classes"]:
            for column in table.columns.intersection(["label", "rival"]):
                table[f"{column}_name"] = [_inert(self.class_name(k)) for k in table[column]]
        if hasattr(path, "write"):
            return table.to_csv(path, index=False)
        target = user_path(path)
        if _is_an_input(target, self):
            raise InputError(
                f"{target} seems to be this run's model, data or labels. Choose another name."
            )
        if target.suffix.lower() in _STORED_FORMATS and _is_in_run(target):
            raise InputError(f"{target} could replace a run's own files. End the name in .csv.")
        if target.suffix.lower() in _OTHER_FORMATS:
            warn(f"{target} will hold CSV, whatever its name suggests. End the name in .csv.")
        # pandas sees only the scratch file, so it is told what a name such as rows.csv.gz asks for.
        packing = {"method": infer_compression(target, "infer")}
        if packing["method"] in ("zip", "tar"):
            packing["archive_name"] = target.stem
        write_whole(target, lambda file: table.to_csv(file, index=False, compression=packing))


@dataclass(frozen=True)
class Measurement(RunResult):
    """The result of `measure`. docs/measuring.md describes the columns of its table."""

    table: pd.DataFrame
    """One row for each point."""
    manifest: dict[str, Any] = field(repr=False)
    """The settings, the units of length, the classes' names and notes on the inputs."""
    pictures: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """What a run folder keeps for its report; the arrays are listed in docs/runs.md."""
    normals: np.ndarray | None = field(default=None, repr=False)
    """With ``normals=True``, the mean unit normal at each point; NaN where there is none."""
    normal_errors: np.ndarray | None = field(default=None, repr=False)
    """The standard error of each of its coordinates."""
    words: list[list[str]] | None = field(default=None, repr=False)
    """If the normals are of sentences, the tokens of each."""
    _indices: tuple[int, ...] = field(default=(), repr=False)
    """The index of the point for each entry of ``normals``, ``normal_errors`` and ``words``."""

    @classmethod
    def of(cls, rows: pd.DataFrame, manifest: dict[str, Any], pictures: dict[str, Any]) -> Self:
        """From the rows as they are stored."""
        if "normal" not in rows:
            return cls(rows, manifest, pictures)
        arrays = np.full((2, len(rows), *manifest["noise_shape"]), np.nan, np.float32)
        for array, name in zip(arrays, ("normal", "normal_error"), strict=True):
            for place in np.flatnonzero(rows[name].notna()):
                array[place].flat = rows[name].iloc[place]
        words = [list(each) for each in rows["words"].dropna()] or None
        table, indices = rows.drop(columns=NORMAL_ARRAYS), tuple(rows["index"].tolist())
        return cls(table, manifest, pictures, arrays[0], arrays[1], words, indices)

    def summary(self) -> str:
        """The findings in words."""
        return "\n".join(summarise(self.table, self.manifest))


@dataclass(frozen=True)
class HittingProbabilities:
    """The result of `hitting_probability`."""

    table: pd.DataFrame
    """One row for each point and time. Where ψ is below ``atol``, ``psi_upper`` bounds it."""
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""


def array_places(indices: tuple[int, ...], rows: pd.DataFrame) -> np.ndarray:
    """Where each row lies in a result's arrays, which hold the points with these indices.

    The user may have sorted or filtered the table.
    """
    places = pd.Index(indices or rows["index"]).get_indexer(pd.Index(rows["index"]))
    if (places < 0).any():
        raise InputError(
            "The table's 'index' or 'status' column has been changed, so its rows no longer match "
            "the rest of the result. Change a copy of the table instead."
        )
    return places


def _is_in_run(file: Path) -> bool:
    with suppress(InputError):  # The manifest is another program's.
        return any(map(read_any_manifest, file.resolve().parents[:2]))
    return False


def _is_an_input(file: Path, run: RunResult) -> bool:
    """A manifest has only the names of its files, so an earlier export may have such a name too."""
    manifest, header = run.manifest, ",".join(run.table.columns[:4]).encode()
    # A model is named as in "folder/code.py:Net (weights.pt)".
    names = re.split(r"[/\\:]| \(|\)$", manifest["model"]["name"])
    names += manifest["data"]["name"], manifest["data"].get("labels")
    if file.name not in names or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(header)) != header


def _inert(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    is_risky = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if is_risky and not re.fullmatch(r"[+-]\d+(\.\d+)?", text) else text
