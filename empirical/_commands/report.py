"""``heattheory report``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from empirical._commands.plain import plain_command
from empirical._report.write import write_report


@plain_command
def command(
    runs: Annotated[
        list[Path],
        Argument(
            help="Folders written by measure, survey, certify, compress or manifold. Later runs "
            "are compared with the first."
        ),
    ],
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    title: Annotated[str, Option(help="The heading of the page.")] = "Decision boundaries",
) -> None:
    """Write results as one self-contained HTML page."""
    print(f"Wrote {write_report(runs, out, title=title)}.")
