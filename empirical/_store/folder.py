"""A folder of results: a versioned manifest, one writer, and steps that are each taken once."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._store.files import reading_stored, sole_writer, unwritable, user_path, write_whole
from empirical._store.identity import as_json, check_format

MANIFEST = "manifest.json"


class Folder:
    def __init__(self, path: str | os.PathLike[str], format_name: str, version: int) -> None:
        # A model may change the working directory, and Arrow takes a name with a colon for a URL.
        self.path = user_path(path).absolute()
        self.format_name, self.version = format_name, version

    def read_manifest(self) -> dict[str, Any] | None:
        """None if there is none yet."""
        if (manifest := read_any_manifest(self.path)) is not None:
            check_format(self.path, manifest, self.format_name, self.version)
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        stamped = {"format": self.format_name, "format_version": self.version} | manifest
        text = as_json(stamped) + "\n"
        write_whole(self.path / MANIFEST, lambda file: file.write(text.encode()))
        return json.loads(text)

    @contextmanager
    def locked(self, patience: float = 0, own_file: Path | None = None) -> Iterator[None]:
        """Be the only writer. A new folder must be empty, but for ``own_file``."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
        except OSError as error:
            raise unwritable(self.path, error) from error
        if own_file and own_file.parent.resolve() == self.path.resolve():
            names.discard(own_file.name)
        if names and MANIFEST not in names:
            raise InputError(f"{self.path} holds other files. Choose an empty or new folder.")
        with sole_writer(self.path, self.path / ".lock", patience):
            yield

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def load(self, name: str) -> Any:
        """A dict of arrays if the name ends in .npz, and otherwise a table."""
        with reading_stored(file := self._file(name)):
            if file.suffix != ".npz":
                return pd.read_parquet(file)
            with file.open("rb") as stream:
                return dict(np.load(stream, allow_pickle=False))

    def save(self, name: str, value: Any) -> None:
        is_table = isinstance(value, pd.DataFrame)
        fill = value.to_parquet if is_table else partial(np.savez_compressed, **value)
        write_whole(self._file(name), fill)

    def step(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Compute a table once. Each step has its own lock, so processes can share out steps."""
        if not self.has(name):
            with sole_writer(self.path / name):
                self.save(name, compute())
        return self.load(name)

    def _file(self, name: str) -> Path:
        return self.path / (name if name.endswith(".npz") else f"{name}.parquet")


def read_any_manifest(folder: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The manifest of any of heattheory's folders."""
    file = user_path(folder) / MANIFEST
    with reading_stored(file, "Restore it"):
        if not file.is_file():
            return None
        manifest = json.loads(file.read_text(encoding="utf-8"))
    if not isinstance(manifest, dict) or not str(manifest.get("format")).startswith("heattheory-"):
        raise InputError(f"{file} belongs to another program. Choose another folder.")
    return manifest
