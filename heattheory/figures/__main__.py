"""``python -m heattheory.figures``."""

import typer

from heattheory.figures.command import command

if __name__ == "__main__":
    typer.run(command)
