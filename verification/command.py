"""``heattheory verify``."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from verification import _report
from verification._claim import Claim, claims, find
from verification._errata import errata as errata_page
from verification._findings import Finding


def command(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            help="Show these claims in full, such as eq-21 or prop-A.4. By default all are checked "
            "and listed in a table.",
            metavar="[ID]...",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the results as a list of JSON objects.")
    ] = False,
    only_list: Annotated[
        bool, typer.Option("--list", help="List the claims without checking them.")
    ] = False,
    thorough: Annotated[
        bool,
        typer.Option("--thorough", help="Use large Monte Carlo samples, which take much longer."),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Save the work of --thorough in this folder. Repeat the command to resume.",
            file_okay=False,
        ),
    ] = None,
    errata: Annotated[
        Path | None, typer.Option(help="Write the page of errata to this file.", dir_okay=False)
    ] = None,
) -> None:
    """Check the papers' statements. Exit with 1 if a verdict differs from the recorded one."""
    # A shell leaves the ~ in --out=~/runs.
    out, errata = (path and Path(os.path.expanduser(path)) for path in (out, errata))
    if errata and (ids or only_list):
        _stop("--errata needs every claim checked: leave out the ids and --list.")
    if errata and not errata.parent.is_dir():
        _stop(f"--errata: there is no folder {errata.parent}. Create it, or choose another.")
    if out and not thorough:
        _stop("--out keeps the runs of --thorough: add that option, or leave --out out.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has ψ
    console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 120)
    chosen = _choose(ids)

    if only_list:
        if as_json:
            print(json.dumps([_report.record(claim, None) for claim in chosen], indent=2))
        else:
            console.print(_report.table(((claim, None) for claim in chosen), "recorded"))
        return

    results = _check(chosen, thorough, out)
    if as_json:
        print(json.dumps([_report.record(*result) for result in results], indent=2))
    elif ids:
        console.print(*(_report.in_full(*result) for result in results))
    else:
        console.print(_report.table(results))
        console.print(f"\n{_report.summary(results)} 'heattheory verify ID' shows one in full.")
    if errata:
        errata.write_text(errata_page(results), encoding="utf-8")

    changed = [(claim, finding) for claim, finding in results if finding.verdict != claim.recorded]
    for claim, finding in changed:
        message = f"{claim.id} is {finding.verdict}, but recorded as {claim.recorded}."
        print(message, finding.scope, file=sys.stderr)
    if changed:
        raise typer.Exit(1)


def _choose(ids: list[str] | None) -> list[Claim]:
    try:
        return [find(id) for id in ids] if ids else list(claims())
    except LookupError as error:
        _stop(str(error))
    except ModuleNotFoundError as error:
        if error.name != "flint":
            raise
        _stop(str(error))


def _check(chosen: list[Claim], thorough: bool, out: Path | None) -> list[tuple[Claim, Finding]]:
    results = []
    with Console(stderr=True).status("") as status:
        for number, claim in enumerate(chosen, 1):
            status.update(f"Checking {claim.id} ({number} of {len(chosen)})")
            results.append((claim, claim.check(thorough=thorough, out=out)))
    return results


def _stop(message: str) -> NoReturn:
    print(f"heattheory verify: {message}", file=sys.stderr)
    raise typer.Exit(2)
