"""``heattheory compare``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from empirical._commands.plain import plain_command
from empirical._errors import InputError
from empirical._runs.compare import compare
from empirical._runs.naming import with_names


@plain_command
def command(
    runs: Annotated[
        list[str],
        Argument(
            help="The folders written by measure or survey. Each is compared with the first. For "
            "a group of runs from several training seeds, write NAME=FOLDER,FOLDER."
        ),
    ],
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX table.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print a Markdown table.")] = False,
) -> None:
    """Compare runs at the same points, and print their ratios with 95% intervals."""
    if latex and markdown:
        raise InputError("Both --latex and --markdown are given. Choose one.")
    is_group = ["=" in run and not Path(run).exists() for run in runs]
    folders = [run for run, grouped in zip(runs, is_group, strict=True) if not grouped]
    names, groups = iter(with_names(folders) if folders else ()), dict[str, list[str]]()
    for run, grouped in zip(runs, is_group, strict=True):
        name, _, members = run.partition("=") if grouped else (next(names), "", run)
        groups.setdefault(name, []).extend(members.split(",") if grouped else [run])
    found = compare(groups)
    print(found.to_latex() if latex else found.to_markdown() if markdown else found.summary())
    if found.notes and (latex or markdown):  # Apart from the table, which often goes to a file.
        print(*found.notes, sep="\n", file=sys.stderr)
