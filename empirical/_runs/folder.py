"""Folders of results: a versioned manifest, one writer, and files that are whole or absent."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock

from empirical._errors import InputError, brief

MANIFEST = "manifest.json"


class Folder:
    def __init__(self, path: Path, format_name: str, version: int) -> None:
        self.path, self.format_name, self.version = path, format_name, version

    def read_manifest(self) -> dict[str, Any] | None:
        """None if there is none yet."""
        manifest = read_any_manifest(self.path)
        if manifest is None:
            return None
        if manifest["format"] != self.format_name:
            raise InputError(
                f"{self.path} holds a {manifest['format']}, not a {self.format_name}. Choose "
                "another folder."
            )
        if manifest["format_version"] > self.version:
            raise InputError(
                f"{self.path} has format version {manifest['format_version']}, and this heattheory "
                f"reads up to {self.version}. Upgrade heattheory."
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        stamped = {"format": self.format_name, "format_version": self.version} | manifest
        text = json.dumps(stamped, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        self.write(MANIFEST, lambda file: file.write(text.encode()))

    def write(self, name: str, fill: Callable[[IO[bytes]], object]) -> None:
        """Write one file, under the lock."""
        write_whole(self.path / name, fill, self.path / ".unfinished")

    @contextmanager
    def locked(self, patience: float = 0) -> Iterator[None]:
        """Be the only writer. The system frees the lock when the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
        except OSError as error:
            raise _unwritable(self.path, error) from error
        if names and MANIFEST not in names:
            raise InputError(f"{self.path} holds other files. Choose an empty or new folder.")
        with sole_writer(self.path, self.path / ".lock", patience):
            yield


def changed_settings(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A phrase for each wanted setting that was stored with another value."""
    return [
        f"{name} is {value!r} here and {stored.get(name)!r} there"
        for name, value in wanted.items()
        if stored.get(name) != value
    ]


def read_any_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest of any of heattheory's folders."""
    file = folder / MANIFEST
    if not file.is_file():
        return None
    with reading_stored(file, "Restore it"):
        manifest = json.loads(file.read_text(encoding="utf-8"))
    if not isinstance(manifest, dict) or not str(manifest.get("format")).startswith("heattheory-"):
        raise InputError(f"{file} belongs to another program. Choose another folder.")
    return manifest


@contextmanager
def sole_writer(target: Path, lock_file: Path, patience: float = 0) -> Iterator[None]:
    lock = filelock.FileLock(lock_file, timeout=patience)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise BusyError(
            f"Another process is writing to {target}. Wait for it, stop it, or write elsewhere."
        ) from error
    except OSError as error:
        raise _unwritable(target, error) from error
    try:
        yield
    finally:
        lock.release()


class BusyError(InputError):
    """Another process holds the lock."""


def write_whole(
    target: Path, fill: Callable[[IO[bytes]], object], scratch: Path | None = None
) -> None:
    """A reader sees the whole new file or none of it, whenever the writer dies."""
    scratch = scratch or target.with_name(f".{target.name}.unfinished")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        with suppress(OSError):
            scratch.unlink()
        raise InputError(
            f"Cannot write {target} ({error.strerror or error}). What was finished is kept: make "
            "room or mend the path, then run the same command to go on."
        ) from error


@contextmanager
def reading_stored(file: Path, remedy: str = "Delete it and resume the run") -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is damaged ({brief(error)}). {remedy}.") from error


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path} ({brief(error)}). Choose another folder.")
