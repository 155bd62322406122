"""What users may want to catch or silence."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

_records: ContextVar[tuple[list[str], ...]] = ContextVar("records", default=())


class InputError(ValueError):
    """A model, data set, option or run folder cannot be used. The message names the remedy."""


class MeasurementWarning(UserWarning):
    """The run goes on, but its results may not mean what was intended."""


def warn(message: str) -> None:
    """Warn at the line of the user's call, since Python shows a message only once for each line."""
    stack = traceback.walk_stack(inspect.currentframe())
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in stack]
    outermost = max(k for k, package in enumerate(packages) if package == "empirical")
    while packages[outermost + 1 :][:1] == ["contextlib"]:  # It runs some of our decorators.
        outermost += 1
    for record in _records.get():
        record.append(message)
    warnings.warn(message, MeasurementWarning, stacklevel=outermost + 2)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """The messages that `warn` gives in this thread, whether or not the user has silenced them."""
    token = _records.set((*_records.get(), record := list[str]()))
    try:
        yield record
    finally:
        _records.reset(token)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, from the '{extra}' extra. In a clone of heattheory, run: "
            f'pip install ".[{extra}]"'
        ) from error


def brief(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:3])[:300]}"
