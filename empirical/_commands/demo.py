"""``heattheory demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from empirical._commands.plain import plain_command
from empirical._demo import draw, measure_all
from empirical._report.write import write_report


@plain_command
def command(
    out: Annotated[Path, Option(help="Save the runs and the report in this folder.")] = Path(
        "heattheory-demo"
    ),
    points: Annotated[
        int, Option(help="The number of test images to measure.", min=2, max=397)
    ] = 50,
) -> None:
    """Train two small networks on digits, measure them and a half-space, and report on them."""
    results = measure_all(out, points)
    draw(results, out / "comparison.png")
    page = write_report(results, out / "report.html", title="The heattheory demo")
    print(f"\nThe comparison is drawn in {out / 'comparison.png'}. Open {page} in a browser.")
