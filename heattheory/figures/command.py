"""``heattheory figures``."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from heattheory.figures import _concepts, _corrections, _heat, _models, _theorems
from heattheory.figures.style import save, style

FIGURES = {
    "quantities": _concepts.quantities,
    "bending-and-roughness": _concepts.bending_and_roughness,
    "heat": _heat.heat,
    "bending": _models.bending,
    "saturations": _models.saturations,
    "flat": _models.flat,
    "cone-and-wedge": _models.cone_and_wedge,
    "spike": _models.spike,
    "isocapacity-constant": _corrections.isocapacity_constant,
    "step-bias": _corrections.step_bias,
    "endpoint-floor": _theorems.endpoint_floor,
    "mean-curvature": _theorems.mean_curvature,
    "least-saturation": _theorems.least_saturation,
}


class Format(StrEnum):
    SVG = "svg"
    PNG = "png"
    PDF = "pdf"


def command(
    names: Annotated[
        list[str] | None,
        typer.Argument(help=f"The figures to draw, by default all of {', '.join(FIGURES)}."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder in which the figures are saved.")] = Path(
        "figures"
    ),
    file_format: Annotated[
        Format, typer.Option("--format", help="The type of file to write.")
    ] = Format.SVG,
) -> None:
    """Draw the figures of the exact theory."""
    for name in names or []:
        if name not in FIGURES:
            raise typer.BadParameter(
                f"there is no figure {name!r}; choose from {', '.join(FIGURES)}"
            )
    out = Path(os.path.expanduser(out))  # A shell leaves the ~ in --out=~/figures.
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name in names or FIGURES:
            path = out / f"{name}.{file_format}"
            with style():
                save(FIGURES[name](), path)
            print(path)
    except OSError as error:
        message = f"cannot write to {out} ({error.strerror}); choose another folder"
        raise typer.BadParameter(message, param_hint="--out") from error
