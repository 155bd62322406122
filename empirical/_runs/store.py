"""Run folders. The format is described in docs/runs.md."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock
import pandas as pd

from empirical._errors import InputError, brief
from empirical._runs.result import Measurement
from empirical._runs.schema import SATURATION_COLUMNS, as_table

FORMAT, FORMAT_VERSION = "heattheory-run", 1
_MANIFEST, _ROWS, _PARTS = "manifest.json", "rows.parquet", "parts"
_LOCK, _UNFINISHED = ".lock", ".unfinished"
_COLUMNS = [*SATURATION_COLUMNS, "digest"]


def load_run(folder: str | os.PathLike[str]) -> Measurement:
    """Read a run folder, finished or not, into the object that `measure` returns."""
    run = RunFolder(Path(folder))
    manifest = run.read_manifest()
    if manifest is None:
        raise InputError(
            f"{folder} is not a run folder: it has no {_MANIFEST}. Name the folder that was "
            "given to measure as --out."
        )
    return Measurement(run.read_rows().drop(columns="digest"), manifest)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read_manifest(self) -> dict[str, Any] | None:
        file = self.path / _MANIFEST
        if not file.is_file():
            return None
        with _reading(file):
            manifest = json.loads(file.read_text(encoding="utf-8"))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise InputError(f"{file} belongs to another program. Choose another folder.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {manifest['format_version']}, and this heattheory "
                f"reads up to {FORMAT_VERSION}. Upgrade heattheory."
            )
        return manifest

    def read_rows(self) -> pd.DataFrame:
        tables = [as_table([], _COLUMNS)]
        # Parts first: a writer that merges meanwhile moves their rows to the file read last.
        for file in [*self._parts(), self.path / _ROWS]:
            with _reading(file), suppress(FileNotFoundError):
                tables.append(pd.read_parquet(file))
        rows = pd.concat([table for table in tables if len(table)] or tables)
        return rows.drop_duplicates("index").sort_values("index", ignore_index=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
            if names and _MANIFEST not in names:
                raise InputError(f"{self.path} holds other files. Choose an empty or new folder.")
            lock = filelock.FileLock(self.path / _LOCK, timeout=0)
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is writing to {self.path}. Wait for it, stop it, or choose "
                "another folder."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path} ({brief(error)}). Choose another folder."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        text = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        self._write(self.path / _MANIFEST, lambda file: file.write(text.encode()))

    def append(self, rows: list[dict[str, Any]]) -> None:
        table = as_table(rows, _COLUMNS)
        self._write(self.path / _PARTS / f"{uuid.uuid4().hex}.parquet", table.to_parquet)

    def merge(self) -> None:
        """Gather the parts into one file."""
        if parts := self._parts():
            self._write(self.path / _ROWS, self.read_rows().to_parquet)
            for part in parts:
                part.unlink()
        with suppress(OSError):
            (self.path / _PARTS).rmdir()

    def _parts(self) -> list[Path]:
        try:
            return sorted((self.path / _PARTS).glob("*.parquet"))
        except FileNotFoundError:
            return []

    def _write(self, target: Path, fill: Callable[[IO[bytes]], object]) -> None:
        """A reader sees the whole new file or none of it, whenever the writer dies."""
        scratch = self.path / _UNFINISHED
        try:
            target.parent.mkdir(exist_ok=True)
            with scratch.open("wb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        except OSError as error:
            with suppress(OSError):
                scratch.unlink()
            raise InputError(
                f"Cannot write to {self.path} ({error.strerror or error}). The points finished so "
                "far are kept: make room, then run the same command to go on."
            ) from error


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        remedy = "Restore it" if file.name == _MANIFEST else "Delete it and resume the run"
        raise InputError(f"{file} is damaged ({brief(error)}). {remedy}.") from error
