"""``heattheory certify``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from empirical._commands.inputs import InputFlags, NoiseFlag, option
from empirical._commands.plain import plain_command
from empirical._commands.selection import parse_noise
from empirical._jobs.certify import certify


@plain_command
def command(
    flags: InputFlags,
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ],
    sigma: Annotated[
        float, option("Measurement", "The standard deviation of the smoothing noise.")
    ],
    samples: Annotated[
        int, option("Measurement", "The number of noisy copies of each point.")
    ] = 100_000,
    alpha: Annotated[
        float,
        option("Measurement", "The allowed probability that a certified radius is too large."),
    ] = 0.001,
    noise: NoiseFlag = None,
    seed: Annotated[int, option("Measurement", "The seed of the random numbers.")] = 0,
) -> None:
    """Certify a radius at each point for the classifier that is smoothed by Gaussian noise."""
    model, source, indices = flags.load()
    with flags.executor() as executor:
        result = certify(
            model, source, indices=indices, sigma=sigma, samples=samples, alpha=alpha, seed=seed,
            noise=parse_noise(noise), out=out, executor=executor, progress=True, **flags.calling(),
        )  # fmt: skip
    print(f"{result.summary()}\nSaved in {out}.")
