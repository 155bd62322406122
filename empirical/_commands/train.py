"""``heattheory train``."""

from pathlib import Path
from typing import Annotated, cast, get_args

import numpy as np
from torch import nn
from typer import Argument, Option

from empirical._commands.inputs import MachineFlags, Trust, framing_for, option
from empirical._commands.plain import plain_command
from empirical._engine.devices import choose_device
from empirical._errors import InputError, warn
from empirical._inputs.data.arrays import UnnamedInputsError
from empirical._inputs.data.benchmark_sets import read_official_folder
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.data.source import Source
from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._inputs.model.loading import load_model, load_with_notes
from empirical._inputs.model.outputs import label_names
from empirical._methods.train.data import Examples, Names, fitted_to, in_memory, planar_set
from empirical._methods.train.regimes import Regime
from empirical._methods.train.training import network_for, train
from empirical._store.files import write_whole
from empirical._work.fitting import seeded, trainable_copy


@plain_command
def command(
    machines: MachineFlags,
    model: Annotated[
        str,
        Argument(
            help=f"The network to train. Give your own as file.py:name, or one of "
            f"{', '.join(ARCHITECTURES)}."
        ),
    ],
    data: Annotated[
        Path,
        Argument(
            help="The training data. Give an MNIST or CIFAR-10 folder, other labelled data, or the "
            "word planar for the paper's two-dimensional set."
        ),
    ],
    out: Annotated[
        Path,
        Option(help="Save the weights in this .safetensors file. Repeat the command to resume."),
    ],
    weights: Annotated[Path | None, option("Model", "Start from these weights.")] = None,
    trust: Trust = False,
    regime: Annotated[
        str, option("Training", f"How to train the network: {', '.join(get_args(Regime))}.")
    ] = "ordinary",
    strength: Annotated[
        float | None,
        option(
            "Training",
            "The standard deviation of the noise, or the attack's ε. The default depends on the "
            "network.",
        ),
    ] = None,
    penalty: Annotated[
        float, option("Training", "The weight of mean ψ in the loss of the heat regime.")
    ] = 4.0,
    epochs: Annotated[
        float | None,
        option("Training", "The number of epochs. A built-in network has the paper's by default."),
    ] = None,
    rate: Annotated[
        float | None,
        option("Training", "The learning rate. A built-in network has the paper's by default."),
    ] = None,
    batch_size: Annotated[
        int | None,
        option("Training", "The batch size. A built-in network has the paper's by default.", min=2),
    ] = None,
    anneal: Annotated[
        bool,
        option(
            "Training",
            "Lower the learning rate to zero along a cosine, which suits a short run.",
            "--anneal",
        ),
    ] = False,
    seed: Annotated[
        int, option("Training", "The seed of the random numbers.", min=0, max=2**32)
    ] = 0,
    test: Annotated[
        Path | None,
        option(
            "Testing", "Test on these data. The default is the test split of DATA, if it has one."
        ),
    ] = None,
    attacked: Annotated[
        int,
        option("Testing", "Also test this many points under a PGD attack, noise and fog.", min=0),
    ] = 500,
) -> None:
    """Train a network under one of the paper's regimes, and test it under attack."""
    with seeded(seed):
        if weights is not None:
            start = load_model(model, weights, trust)
        else:  # The note that the model is untrained would be no news.
            start = model if model in ARCHITECTURES else load_with_notes(model, None, trust)[0]
        network = trainable_copy(network_for(start, seed), choose_device(machines.device))
        training, testing = _data(network, data, test, trust)  # Lazy layers get their weights here.
    with machines.executor() as executor:
        result = train(
            network, training, regime=cast(Regime, regime), strength=strength, penalty=penalty,
            epochs=epochs, rate=rate, batch_size=batch_size, anneal=anneal, seed=seed,
            device=next(network.parameters()).device, out=out,
            executor=executor, progress=True,
        )  # fmt: skip
    # The planar set is saved so that `heattheory measure` can read it.
    if _is_planar(data) and not (file := out.with_name("planar.npz")).exists():
        write_whole(file, lambda f: np.savez(f, x=training.inputs, y=training.labels))
    losses = result.losses
    tenth = -(-len(losses) // 10)
    print(
        f"Mean loss {losses[:tenth].mean():.4g} in the first tenth of {len(losses):,} steps, "
        f"and {losses[-tenth:].mean():.4g} in the last. Saved in {out}."
    )
    table = result.accuracy(testing or training, attacked=attacked)
    print(f"Accuracy on the {'test' if testing else 'training'} data, with 95% intervals:")
    print(table.to_string(index=False, float_format="{:.2%}".format))


def _is_planar(data: Path) -> bool:
    return str(data) == "planar" and not data.exists()


def _data(
    network: nn.Module, data: Path, test: Path | None, trust: bool
) -> tuple[Examples, Examples | None]:
    def read(path: Path, split: str) -> Source:
        return read_data(path, ReadOptions(split, trust, framing=framing_for(network)))

    def held(source: Source, path: Path, known: Names | None = None) -> tuple[Examples, Names]:
        examples, names = in_memory(source, path, known)
        return fitted_to(network, examples, path), names

    if _is_planar(data):
        points = fitted_to(network, planar_set(), data)
        return points, held(read(test, "test"), test)[0] if test else planar_set(seed=1)
    training, names = held(source := read(data, "train"), data)
    if test or (data.is_dir() and read_official_folder(data, "test")):
        return training, held(read(test or data, "test"), test or data, names)[0]
    try:
        if source.is_split("train") and (testing := read(data, "test")).is_split("test"):
            # A test split whose labels are withheld has others instead, such as -1.
            if _labels_in(testing).isdisjoint(_labels_in(source)):
                raise InputError("It has none of the training labels.")
            return training, held(testing, data, names)[0]
    except UnnamedInputsError:  # The file has no test split.
        pass
    except InputError as error:
        warn(f"The test split is not used. {error}")
    return training, None


def _labels_in(source: Source) -> set[str]:
    labels = source.read_labels(np.arange(source.count)) if source.read_labels else np.zeros(0)
    return set(label_names(labels.astype(int) if labels.dtype == bool else labels))
