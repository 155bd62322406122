"""Files that have one writer, and are whole or absent."""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import filelock

from empirical._errors import InputError, brief

Fill = Callable[[IO[bytes]], object]


class BusyError(InputError):
    """Another process holds the lock."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """With a leading ~ expanded. Unlike `Path.expanduser`, it takes a name such as ~draft."""
    return Path(os.path.expanduser(path))


def write_whole(target: Path, fill: Fill) -> None:
    """A reader sees the whole new file or none of it, whenever the writer dies."""
    try:
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            with target.open("wb") as file:
                fill(file)
        else:
            _replace(Path(os.path.realpath(target)), fill)
    except OSError as error:
        raise InputError(
            f"Cannot write {target} ({error.strerror or error}). What was finished is kept: make "
            "room or mend the path, then run the same command to go on."
        ) from error


def _replace(target: Path, fill: Fill) -> None:
    scratch = target.with_name(f".{target.name}.unfinished")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch.open("wb") as file:
            with suppress(OSError):  # A private file stays private.
                shutil.copymode(target, scratch)
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def sole_writer(target: Path, lock_file: Path | None = None, patience: float = 0) -> Iterator[None]:
    """The system frees the lock when the process dies."""
    lock_file = lock_file or target.with_name(f".{target.name}.lock")
    lock = filelock.FileLock(lock_file, timeout=patience)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise BusyError(
            f"Another process is writing to {target}. Wait for it, stop it, or write elsewhere."
        ) from error
    except OSError as error:
        raise unwritable(target, error) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading_stored(
    file: Path, remedy: str = "Delete it and resume the run", also: type[Exception] = OSError
) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"You may not read {file}. Change its permissions.") from error
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error, also) as error:
        raise InputError(f"{file} is damaged ({brief(error)}). {remedy}.") from error


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path} ({brief(error)}). Choose another folder.")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
