"""``heattheory survey``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from empirical._commands.inputs import InputFlags, NoiseFlag, option
from empirical._commands.plain import plain_command
from empirical._commands.selection import parse_names, parse_noise, parse_numbers
from empirical._jobs.survey import DEFAULT_BUDGET, survey


@plain_command
def command(
    flags: InputFlags,
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ],
    sigma: Annotated[
        str | None,
        option(
            "Measurement",
            "The standard deviations of the noise, such as 0.1,0.2. By default, eleven are "
            "chosen to suit the model.",
        ),
    ] = None,
    noise: NoiseFlag = None,
    seed: Annotated[int, option("Measurement", "The seed of the random numbers.")] = 0,
    target: Annotated[
        str | None,
        option(
            "Measurement",
            "Count an input as wrong only if it gets one of these classes, such as 3,8.",
        ),
    ] = None,
    max_evaluations: Annotated[
        int, option("Measurement", "Stop at each point after this many model evaluations.")
    ] = DEFAULT_BUDGET,
) -> None:
    """Estimate the error under noise over a whole data set, from one Brownian path at each point.

    γ is the probability that a path ends at a wrong label, and ψ that it touches one on the way.
    """
    model, source, indices = flags.load()
    with flags.executor() as executor:
        result = survey(
            model, source, indices=indices, sigma=parse_numbers("--sigma", sigma), seed=seed,
            noise=parse_noise(noise), target=parse_names(target), max_evaluations=max_evaluations,
            out=out, executor=executor, progress=True, **flags.calling(),
        )  # fmt: skip
    print(f"{result.summary()}\nSaved in {out}.")
