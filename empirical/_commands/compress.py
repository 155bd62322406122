"""``heattheory compress``."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from empirical._commands.inputs import InputFlags, Split, option
from empirical._commands.plain import plain_command
from empirical._jobs.compression import compress_and_bound
from empirical._runs.compression import MODEL_FILE

_size, _bound = partial(option, "Compression"), partial(option, "η and the bound")


@dataclass(frozen=True)
class _TrainingFlags(InputFlags):
    split: Split = "train"


@plain_command
def command(
    flags: _TrainingFlags,
    out: Annotated[
        Path, Option(help="Save the results in this folder. Repeat the command to resume.")
    ] = Path("runs/compression"),
    method: Annotated[
        str | None,
        _size("Choose prune to keep the largest weights, or sparsify for the paper's Algorithm 1."),
    ] = None,
    keep: Annotated[
        float | None,
        _size("Keep this share of the weights. Give at most one of --keep, --size and --alpha."),
    ] = None,
    size: Annotated[
        int | None, _size("Make the file at most this many bytes long, before any fine-tuning.")
    ] = None,
    alpha: Annotated[
        float | None, _size("Use this error tolerance α for every layer in Algorithm 1.")
    ] = None,
    eta: Annotated[
        float,
        _size(
            "If you give no size, several are tried. Take the smallest file whose mean ψ is "
            "within this much of the original's."
        ),
    ] = 0.02,
    beta: Annotated[float, _size("The failure probability β in Algorithm 1.")] = 0.1,
    levels: Annotated[
        int, _size("Round each layer's kept weights to this many distinct values.")
    ] = 16,
    epochs: Annotated[float, _size("Fine-tune on DATA for this many epochs.")] = 0,
    rate: Annotated[float, _size("The learning rate of Adam in fine-tuning.")] = 1e-3,
    seed: Annotated[int, _size("The seed of the random numbers.")] = 0,
    time: Annotated[
        float | None,
        _bound(
            "The duration of each random walk. By default it is chosen so that mean ψ is over "
            "twice the error rate."
        ),
    ] = None,
    steps: Annotated[int, _bound("The number of steps in each random walk.")] = 16,
    confidence: Annotated[
        float, _bound("The confidence level of the bound and of the limits on η.")
    ] = 0.95,
    extra_bits: Annotated[
        int,
        _bound(
            "Add this many bits to the model's size, for choices that the file does not record."
        ),
    ] = 0,
    walks: Annotated[
        int | None,
        _bound(
            "The number of walks for the bound. The default is one for each point, or 2,000 if "
            "the file's size alone makes the bound vacuous.",
            min=1,
        ),
    ] = None,
    sweep_walks: Annotated[
        int, _bound("The number of walks for each size that is tried. Pass 0 to skip trying sizes.")
    ] = 2000,
) -> None:
    """Compress a torch model, and bound the small model's error on unseen data.

    ψ is the probability that a random walk from a data point touches a wrongly labelled input.

    η is the gap between the small model's ψ and the original's.
    """
    model, source, _ = flags.load()
    with flags.executor() as executor:
        result = compress_and_bound(
            model, source, out=out, method=cast(Any, method), keep=keep, size=size, alpha=alpha,
            eta=eta, beta=beta, levels=levels, epochs=epochs, rate=rate, time=time, steps=steps,
            confidence=confidence, extra_bits=extra_bits, walks=walks, sweep_walks=sweep_walks,
            seed=seed, executor=executor, progress=True, **flags.calling(),
        )  # fmt: skip
    print(f"{result.summary()}\n\nSaved in {out}; the compressed model is {out / MODEL_FILE}.")
