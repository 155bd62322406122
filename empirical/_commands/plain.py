"""What the commands share: plain messages, and groups of flags."""

import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import typer

from empirical._errors import InputError, MeasurementWarning
from empirical._store.files import user_path

Command: TypeAlias = Callable[..., None]


def plain_command(function: Command) -> Command:
    """Bad input ends the command with its message and status 2, not with a traceback.

    A parameter whose type is a dataclass stands for that class's fields, which Typer then lists.
    """
    listed, groups = list[inspect.Parameter](), dict[str, Any]()
    for name, own in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(own.annotation):
            groups[name] = own.annotation
        listed += inspect.signature(groups[name]).parameters.values() if name in groups else [own]

    @functools.wraps(function)
    def command(**given: Any) -> None:
        # A shell does not expand the ~ in --out=~/run.
        given |= {name: user_path(each) for name, each in given.items() if isinstance(each, Path)}
        for name, group in groups.items():
            given[name] = group(**{key: given.pop(key) for key in group.__dataclass_fields__})
        try:
            with warnings.catch_warnings():
                warnings.showwarning = functools.partial(_show, warnings.showwarning)
                function(**given)
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            print("Stopped. Any finished work is kept; the same command goes on.", file=sys.stderr)
            raise typer.Exit(130) from None

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in listed])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in listed}
    return command


def _show(usual: Callable[..., None], message: Any, category: type[Warning], *rest: Any) -> None:
    if issubclass(category, MeasurementWarning):
        print(f"Warning: {message}", file=sys.stderr)
    else:
        usual(message, category, *rest)
