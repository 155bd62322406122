"""``heattheory demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from empirical._commands.messages import plain_messages
from empirical._demo import draw, measure_all


def command(
    out: Annotated[Path, Option(help="The folder for the runs and the figure.")] = Path(
        "heattheory-demo"
    ),
    points: Annotated[int, Option(help="Test images to measure.", min=2, max=397)] = 50,
) -> None:
    """Train two small networks on digits, measure them and a half-space, and draw the result."""
    with plain_messages():
        draw(measure_all(out, points), out / "comparison.png")
        print(f"\nThe comparison is drawn in {out / 'comparison.png'}.")
