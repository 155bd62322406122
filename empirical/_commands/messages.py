"""How commands tell of errors and warnings."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from empirical._errors import InputError, MeasurementWarning


@contextmanager
def plain_messages(on_interrupt: str = "Stopped.") -> Iterator[None]:
    """Bad input ends the command with its message and status 2, not with a traceback."""
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *rest: Any) -> None:
        if issubclass(category, MeasurementWarning):
            print(f"Warning: {message}", file=sys.stderr)
        else:
            usual(message, category, *rest)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            print(on_interrupt, file=sys.stderr)
            raise typer.Exit(130) from None
