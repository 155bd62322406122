"""Run folders. The format is described in docs/runs.md."""

import os
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from empirical._errors import InputError
from empirical._runs.pictures import Pictures
from empirical._runs.result import Measurement
from empirical._runs.schema import (
    CERTIFICATES,
    PIXEL_UNITS,
    RUN,
    SURVEY,
    SWITCHES,
    RowFormat,
    as_table,
    upgraded,
)
from empirical._runs.survey import Certificates, Survey
from empirical._store.files import reading_stored
from empirical._store.folder import MANIFEST, Folder, read_any_manifest
from empirical._store.identity import both_differ, check_same

FORMAT_VERSION = 1
_ROWS, _PARTS, PICTURES = "rows", "parts", "pictures.npz"


def load_run(folder: str | os.PathLike[str]) -> Any:
    """Read the result of `measure`, `survey` or `certify` from its folder, finished or not."""
    found = (read_any_manifest(folder) or {}).get("format")
    run = RunFolder(folder, next((f for f in (SURVEY, CERTIFICATES) if f.name == found), RUN))
    if (manifest := run.read_manifest()) is None:
        raise InputError(
            f"{folder} is not a run folder: it has no {MANIFEST}. Name the folder that was "
            "given as --out."
        )
    rows = run.read_rows().drop(columns="digest")
    if run.form is RUN:
        return Measurement.of(rows, manifest, run.read_pictures())
    return (Survey if run.form is SURVEY else Certificates).of(rows, manifest)


class RunFolder(Folder):
    def __init__(self, path: str | os.PathLike[str], form: RowFormat = RUN) -> None:
        super().__init__(path, form.name, FORMAT_VERSION)
        self.form = form

    @cached_property
    def _columns(self) -> list[str]:
        manifest = self.read_manifest()
        assert manifest is not None
        return [*self.form.columns_for(manifest["settings"]), "digest"]

    def read_rows(self) -> pd.DataFrame:
        tables = [as_table([], self._columns)]
        # Parts first: a writer that merges meanwhile moves their rows to the file read last.
        for file in [*self._parts(), self._file(_ROWS)]:
            with reading_stored(file), suppress(FileNotFoundError):
                rows = pd.read_parquet(file)
                if lacking := [k for k in (*self.form.key, "status", "digest") if k not in rows]:
                    raise InputError(
                        f"{file} lacks the column {lacking[0]!r}, so another program has changed "
                        "it. Restore the file, or move it away and measure its points again."
                    )
                tables.append(upgraded(rows) if self.form is RUN else rows)
        rows = pd.concat([table for table in tables if len(table)] or tables)
        # A part that came from elsewhere must not replace rows that were finished here.
        return rows.drop_duplicates(self.form.key, keep="last").sort_values(
            self.form.key, ignore_index=True
        )

    def append(self, rows: list[dict[str, Any]]) -> None:
        self.save(f"{_PARTS}/{uuid.uuid4().hex}", as_table(rows, self._columns))

    def merge(self) -> None:
        """Gather the parts into one file."""
        if parts := self._parts():
            self.save(_ROWS, self.read_rows())
            for part in [*parts, *(self.path / _PARTS).glob(".*.unfinished")]:
                part.unlink()
        with suppress(OSError):
            (self.path / _PARTS).rmdir()

    def read_pictures(self) -> Pictures:
        return self.load(PICTURES) if self.has(PICTURES) else {}

    def _parts(self) -> list[Path]:
        """Hidden files are not ours: macOS, for example, puts ._NAME beside a file."""
        with reading_stored(parts := self.path / _PARTS), suppress(FileNotFoundError):
            return sorted(file for file in parts.iterdir() if file.match("[!.]*.parquet"))
        return []


def check_same_run(
    folder: Path,
    stored: dict[str, Any],
    wanted: dict[str, Any],
    stored_rows: pd.DataFrame | None = None,
    digests: pd.Series | None = None,
    returns_names: bool = False,
) -> None:
    """``digests`` stands for each wanted point's input, label and radius, by its index.

    ``returns_names`` says that the model's outputs are the names of its classes.
    """
    others = []
    lengths = wanted.get("padded_length"), stored.get("padded_length")
    if all(lengths) and lengths[0] != lengths[1]:
        raise InputError(
            f"{folder} holds sentences that were padded to {lengths[1]} tokens, and these are "
            f"padded to {lengths[0]}, which is the length of the longest. To extend a run, pad the "
            "token ids to one length in every call. Otherwise write elsewhere."
        )
    if stored["point_shape"] != wanted["point_shape"]:
        shapes = tuple(wanted["point_shape"]), tuple(stored["point_shape"])
        others.append(f"the data have shape {shapes[0]} here and {shapes[1]} there")
    models = (None, None) if others else (stored["model"], wanted["model"])
    old, new = stored["data"], wanted["data"]
    if old["digest"] != new["digest"] or both_differ(old.get("double"), new.get("double")):
        others.append("the data set differs")
    elif stored_rows is not None and digests is not None:
        shared = stored_rows[stored_rows["index"].isin(digests.index)]
        # A digest is longer for a point in double precision, unless an earlier release wrote it.
        pairs = zip(shared["index"], shared["digest"], digests[shared["index"]], strict=True)
        if changed := [k for k, was, now in pairs if was[: len(now)] != now[: len(was)]]:
            others.append(f"the data, label or radius of point {changed[0]} differs")
        # Shared points show whether the scale is the same. Without any, the units must.
        if shared.empty and len({PIXEL_UNITS in each["units"] for each in (stored, wanted)}) > 1:
            others.append(f"lengths are in {wanted['units']} here and {stored['units']} there")
    if stored.get("predicted", wanted["predicted"]) != wanted["predicted"]:
        others.append("only one of the two takes the model's predictions as its labels")
    if both_differ(stored.get("tokenizer"), wanted["tokenizer"]):
        others.append("the tokenizer differs")
    # Normals are stored in the order of the user's columns.
    if stored["settings"].get("normals") and stored.get("features") != wanted["features"]:
        others.append("the table's columns or their order differ, and its normals follow them")
    others += _renumbered_class(stored["classes"] or [], wanted["classes"] or [], returns_names)
    settings = stored["settings"] | {key: bool(stored["settings"].get(key)) for key in SWITCHES}
    check_same(folder, "run", settings, wanted["settings"], models, others=others)


def _renumbered_class(olds: list[str], news: list[str], returns_names: bool) -> list[str]:
    """The rows hold the classes' numbers, so a number may get a new name but no new meaning."""
    for number, (old, new) in enumerate(zip(olds, news, strict=False)):
        if old != new and (returns_names or old in news or new in olds):
            return [f"class {number} is {new!r} here and {old!r} there"]
    return []
