"""``heattheory measure``."""

from pathlib import Path
from typing import Annotated, cast

from typer import Option

from empirical._commands.inputs import InputFlags, NoiseFlag, option
from empirical._commands.plain import plain_command
from empirical._commands.selection import parse_names, parse_noise
from empirical._jobs.measure import measure
from empirical._methods.heat.jobs import Method


@plain_command
def command(
    flags: InputFlags,
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ],
    volume: Annotated[
        float | None,
        option(
            "Measurement",
            "At each point, find the radius at which this share μ of the ball is wrong. The "
            "default is 0.01.",
        ),
    ] = None,
    radius: Annotated[
        float | None,
        option(
            "Measurement", "Measure at this radius, instead of searching for one with --volume."
        ),
    ] = None,
    rtol: Annotated[
        float,
        option(
            "Measurement",
            "Sample until τ has this relative standard error. Halving it costs four times as much.",
        ),
    ] = 0.05,
    seed: Annotated[int, option("Measurement", "The seed of the random numbers.")] = 0,
    steps: Annotated[
        int | None,
        option(
            "Measurement",
            "Check each path only at this many steps. By default paths are followed in "
            "continuous time.",
        ),
    ] = None,
    method: Annotated[
        str,
        option(
            "Measurement",
            "Choose adaptive for the fast estimator, or plain for the paper's method.",
        ),
    ] = "adaptive",
    target: Annotated[
        str | None,
        option(
            "Measurement",
            "Count an input as wrong only if it gets one of these classes, such as 3,8.",
        ),
    ] = None,
    distances: Annotated[
        bool,
        option(
            "Measurement",
            "Also find the distance to the boundary and the isoperimetric saturation.",
            "--distances",
        ),
    ] = False,
    noise: NoiseFlag = None,
    normals: Annotated[
        bool,
        option(
            "Measurement",
            "Also find the boundary's mean normal where paths first hit it, which shows the "
            "features that lead to errors.",
            "--normals",
        ),
    ] = False,
    roughness: Annotated[
        bool,
        option(
            "Measurement",
            "Also measure the boundary's bending and roughness, which can cancel in τ.",
            "--roughness",
        ),
    ] = False,
    max_evaluations: Annotated[
        int | None, option("Measurement", "Stop at each point after this many model evaluations.")
    ] = None,
) -> None:
    """Measure a model's decision boundary near each data point, and save the results.

    ψ is the probability that a Brownian path from the point touches a wrongly labelled input.

    μ is the share of the ball around the point that is wrongly labelled.

    The saturation τ is about ψ/μ, and is near 2 for a flat boundary in high dimension.
    """
    model, source, indices = flags.load()
    with flags.executor() as executor:
        result = measure(
            model, source, indices=indices, volume=volume, radius=radius, rtol=rtol, seed=seed,
            steps=steps, method=cast(Method, method), distances=distances, out=out,
            target=parse_names(target), max_evaluations=max_evaluations, executor=executor,
            noise=parse_noise(noise), normals=normals, roughness=roughness, progress=True,
            **flags.calling(),
        )  # fmt: skip
    print(f"{result.summary()}\nSaved in {out}.")
