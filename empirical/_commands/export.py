"""``heattheory export``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from empirical._commands.plain import plain_command
from empirical._runs.store import load_run


@plain_command
def command(
    run: Annotated[Path, Argument(help="The folder of a run, which need not be finished.")],
    file: Annotated[Path, Argument(help="The CSV file to write.")],
) -> None:
    """Write the rows of a run to a CSV file."""
    result = load_run(run)
    result.to_csv(file)
    print(f"Wrote {len(result.table):,} rows to {file}.")
