"""What users may want to catch or silence."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A model, data set, option or run folder cannot be used. The message names the remedy."""


class MeasurementWarning(UserWarning):
    """The run goes on, but its results may not mean what was intended."""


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
