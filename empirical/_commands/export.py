"""``heattheory export``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from empirical._commands.messages import plain_messages
from empirical._errors import InputError
from empirical._runs.store import load_run


def command(
    run: Annotated[Path, Argument(help="A run folder, finished or not.")],
    file: Annotated[Path, Argument(help="The CSV file to write.")],
) -> None:
    """Write the rows of a run to a CSV file."""
    with plain_messages():
        result = load_run(run)
        try:
            result.to_csv(file)
        except OSError as error:
            raise InputError(f"Cannot write {file} ({error}). Choose another path.") from error
        print(f"Wrote {len(result.table):,} rows to {file}.")
