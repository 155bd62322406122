"""``heattheory reproduce``."""

from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from empirical._commands.inputs import MachineFlags
from empirical._commands.plain import plain_command
from empirical._errors import InputError
from empirical._studies.reproduce import STUDIES, reproduce
from empirical._studies.study import Preset


@plain_command
def command(
    machines: MachineFlags,
    study: Annotated[str, Argument(help=f"The study to run: {', '.join(STUDIES)}.")],
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ],
    data: Annotated[
        Path | None,
        Option(
            help="The folder that holds the data sets and published networks. See "
            "docs/development.md.",
            envvar="HEATTHEORY_DATA",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            help="The size of the study: quick, laptop or paper. The default is laptop, and paper "
            "needs a GPU."
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="This is short for --preset quick.")] = False,
) -> None:
    """Rerun one of the papers' studies, and write its tables and figures."""
    if quick and preset not in (None, "quick"):
        raise InputError(f"Both --quick and --preset {preset} are given. Pass one.")
    preset = preset or ("quick" if quick else "laptop")
    with machines.executor() as executor:
        reproduce(
            study, out=out, preset=cast(Preset, preset), data=data, device=machines.device,
            executor=executor, progress=True,
        )  # fmt: skip
    print(f"Saved in {out}.")
