"""``heattheory manifold``."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import heattheory as ht
from empirical._commands.inputs import InputFlags, option
from empirical._commands.plain import plain_command
from empirical._commands.selection import parse_numbers
from empirical._engine.arrays import evenly_spaced
from empirical._errors import InputError
from empirical._inputs.data.source import Source
from empirical._inputs.model.loading import load_model
from empirical._inputs.scaling import scaled_for
from empirical._jobs.confined import confined_hitting_probability
from empirical._methods.manifold.balls import norm_name
from empirical._methods.manifold.learning import train_autoencoder
from empirical._methods.manifold.risks import Deferred, manifold_risks
from empirical._runs.manifold import CONFINED, confined_means, manifold_folder
from empirical._work.matching import in_fitted_order
from empirical._work.options import model_options, numbers

_EXACT: dict[str, Callable[..., ht.Manifold]] = {
    "circle": lambda dim, radius=1.0: ht.Circle(radius=radius),
    "sphere": lambda dim, radius=1.0: ht.Sphere(dim=dim, radius=radius),
    "patch": lambda dim, *widths: ht.FlatPatch(dim=dim, half_widths=widths or [1] * (dim - 1)),
    "torus": lambda dim, major=2.0, minor=1.0: ht.Torus(major_radius=major, minor_radius=minor),
}
_FORMS = "circle:RADIUS, sphere:RADIUS, patch:HALF_WIDTH,..., torus:MAJOR,MINOR"
_TRAINING_ELEMENTS = 2**28


@plain_command
def command(
    flags: InputFlags,
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ],
    manifold: Annotated[
        str | None,
        option(
            "Manifold",
            "The manifold on which the data lie. Name your own manifold or autoencoder as you "
            f"name MODEL, or give one of these: {_FORMS}. "
            "By default, an autoencoder is trained on the training split of DATA, or on all of "
            "DATA if it has no such split.",
        ),
    ] = None,
    manifold_weights: Annotated[
        Path | None, option("Manifold", "Load the weights of your own autoencoder from this file.")
    ] = None,
    project: Annotated[
        bool,
        option(
            "Manifold",
            "Measure a point that lies off an exact manifold at the nearest point on it. Without "
            "this flag, such points are refused.",
            "--project",
        ),
    ] = False,
    architecture: Annotated[
        str | None,
        option(
            "Manifold",
            "The kind of autoencoder to train: dense (the default), or convolutional, which takes "
            "only images.",
        ),
    ] = None,
    latent: Annotated[
        int | None,
        option(
            "Manifold",
            "The length of the trained autoencoder's code, which is the manifold's dimension. By "
            "default, a dense code has up to 64 values, and a convolutional code has three for "
            "each patch of 4×4 pixels.",
        ),
    ] = None,
    training_steps: Annotated[
        int, option("Manifold", "Train the autoencoder for this many steps.")
    ] = 4000,
    checkpoint: Annotated[
        Path | None,
        option(
            "Manifold",
            "Keep the trained autoencoder in this file, so that several runs with the same "
            "--seed can share it.",
        ),
    ] = None,
    epsilon: Annotated[
        str | None,
        option(
            "Attacks",
            "The largest lengths that an attack may have, such as 0.5,1,1.5. By default, three "
            "are chosen from the spread of the data.",
        ),
    ] = None,
    norm: Annotated[
        str,
        option(
            "Attacks", "The norm in which lengths are measured: l2, or linf for the maximum norm."
        ),
    ] = "l2",
    search: Annotated[
        str,
        option(
            "Attacks",
            "How to search within the manifold. grid tries evenly spaced points on a curve or a "
            "surface, pgd projects after each gradient step, and latent moves an autoencoder's "
            "code. auto chooses to suit the manifold.",
        ),
    ] = "auto",
    steps: Annotated[int, option("Attacks", "The number of gradient steps in each descent.")] = 30,
    restarts: Annotated[
        int,
        option(
            "Attacks",
            "The number of further descents, each from a random point, when the first finds no "
            "attack. A near miss in the whole ball gets four times as many.",
        ),
    ] = 2,
    time: Annotated[
        str | None,
        option(
            "Attacks",
            "Also estimate the hitting probability ψ at these times, for Brownian motion that "
            "stays in the tangent space or in the normal space.",
        ),
    ] = None,
    seed: Annotated[int, option("Attacks", "The seed of the random numbers.")] = 0,
) -> None:
    """Split a model's adversarial risk into attacks along the data manifold and attacks off it.

    A risk is the share of the points at which a search finds a wrongly classified input nearby.
    """
    times = time and numbers("--time", parse_numbers("--time", time), positive=True).tolist()
    if manifold_weights and not manifold:
        raise InputError("--manifold-weights needs the autoencoder's code as --manifold.")
    if manifold and (latent or checkpoint):
        raise InputError("--latent and --checkpoint train a manifold. Leave out --manifold.")
    if manifold and architecture:
        raise InputError("--architecture is for training a manifold. Leave out --manifold.")
    given = flags.load()
    scaled = _scaled(given.source, given.model, flags)

    @cache
    def build() -> Any:
        if manifold is not None:
            return _named_manifold(manifold, given.source, manifold_weights, flags.trust)
        return train_autoencoder(
            _training_points(flags, given.model),
            architecture=architecture or "dense",
            latent=latent,
            steps=training_steps,
            seed=seed,
            device=flags.device,
            out=checkpoint or out / ".autoencoder.safetensors",
            executor=executor,
            progress=True,
        )

    budgets = parse_numbers("--epsilon", epsilon) or _default_budgets(scaled, norm)
    with flags.executor() as executor:
        risks = manifold_risks(
            given.model, Deferred(build, checkpoint), given.source, indices=given.indices,
            epsilon=budgets, norm=norm, search=search, steps=steps, restarts=restarts,
            project=project, seed=seed, out=out, executor=executor, progress=True,
            **flags.calling(),
        )  # fmt: skip
        print(risks.summary())
        if times:
            confined = partial(
                confined_hitting_probability, given.model, build(), given.source,
                indices=given.indices, time=times, rtol=0.1, atol=1e-3, project=project, seed=seed,
                executor=executor, progress=True, **flags.calling(),
            )  # fmt: skip
            _add_confined(out, times, confined)
    print(f"Saved in {out}. For plots and examples, run: heattheory report {out}")


def _named_manifold(name: str, source: Source, weights: Path | None, trust: bool) -> Any:
    kind, _, sizes = name.partition(":")
    if kind in _EXACT:
        given = parse_numbers("--manifold", sizes or None) or []
        try:
            return _EXACT[kind](source.points(np.array([0])).size, *given)
        except (TypeError, ValueError) as error:
            reason = error if isinstance(error, ValueError) else "it has too many numbers"
            raise InputError(f"--manifold is {name!r}: {reason}. Use {_FORMS}.") from error
    if ":" not in name and not Path(name).is_file():
        raise InputError(f"There is no manifold {name!r}. Use {_FORMS}, or file.py:name.")
    return load_model(name, weights, trust)


def _training_points(flags: InputFlags, model: Any) -> Source:
    source = _scaled(_training_split(flags, model), model, flags)
    count = min(source.count, max(_TRAINING_ELEMENTS // source.read(np.array([0])).size, 2))
    print(f"Training an autoencoder on {count:,} points.", file=sys.stderr)
    return source.only(evenly_spaced(source.count, count))


def _training_split(flags: InputFlags, model: Any) -> Source:
    """The training split of DATA, or the data that are measured if there is no such split."""
    with suppress(InputError):
        return replace(flags, split="train").read(model)
    with suppress(InputError):  # The labels that were named may be those of the test split.
        source = replace(flags, split="train", label_column=None).read(model)
        if source.is_split("train"):
            return source
    return flags.read(model)


def _scaled(source: Source, model: Any, flags: InputFlags) -> Source:
    """The points as they will be measured."""
    return scaled_for(in_fitted_order(source, model), model, model_options(flags.calling()))


def _default_budgets(source: Source, norm: str) -> list[float]:
    """Up to a fifth of the points' distance from their mean, or of the range of their values."""
    points = source.points(np.arange(min(source.count, 256)))
    spread = np.sqrt(points.var(axis=0).sum()) if norm_name(norm) == "l2" else np.ptp(points)
    if not 0 < spread < np.inf:
        raise InputError("These points give no scale for the budget. Pass --epsilon.")
    return [float(f"{spread:.2g}") / parts for parts in (20, 10, 5)]


def _add_confined(out: Path, times: list[float], confined: Callable[..., Any]) -> None:
    with (folder := manifold_folder(out)).locked():
        table = folder.load(CONFINED) if folder.has(CONFINED) else None
        if table is None or set(table["time"]) != set(times):
            # Other times start afresh, in a folder of their own.
            name = hashlib.sha256(repr(times).encode()).hexdigest()[:8]
            table = confined(out=out / f"{CONFINED}-{name}").table
            folder.save(CONFINED, table)
    print(confined_means(table).to_string(index=False, float_format="{:.3g}".format))
