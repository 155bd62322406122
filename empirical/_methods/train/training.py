"""`train`: a network under one of the paper's regimes."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

from empirical._engine.ambient import own_torch_state
from empirical._engine.devices import choose_device
from empirical._errors import InputError, warn
from empirical._inputs.model.architectures import ARCHITECTURES, CNN, LeNet, ResNet, WideResNet
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.outputs import Convention
from empirical._inputs.scaling import ALWAYS_SCALED
from empirical._methods.train.data import Examples, Names, examples_for
from empirical._methods.train.published import protocol_for
from empirical._methods.train.regimes import Regime
from empirical._methods.train.robustness import accuracies
from empirical._store.files import sole_writer, user_path
from empirical._work import options as check
from empirical._work.checkpoint import save_tensors
from empirical._work.fingerprint import digest_of
from empirical._work.fitting import Loss, Recipe, check_trainable, fit, seeded, trainable_copy


@dataclass(frozen=True)
class Training:
    """The result of `train`."""

    model: nn.Module = field(repr=False)
    """The trained network, in eval mode and on the device that trained it."""
    losses: np.ndarray = field(repr=False)
    """One for each step."""
    notes: tuple[str, ...] = ()
    _names: Names | None = field(default=None, repr=False)

    @own_torch_state()
    def accuracy(self, inputs: Any, labels: Any = None, *, attacked: int = 500) -> pd.DataFrame:
        """On all the points, and on the first ``attacked`` under PGD, noise and fog."""
        attacked, usual = check.whole("attacked", attacked, 0, 2**50), protocol_for(self.model)
        examples, _ = examples_for(self.model, inputs, labels, self._names)
        return accuracies(self.model, examples, attacked, usual.noise, usual.attack)


@own_torch_state()
def train(
    model: nn.Module | str,
    inputs: Any,
    labels: Any = None,
    *,
    regime: Regime = "ordinary",
    strength: float | None = None,
    penalty: float = 4.0,
    epochs: float | None = None,
    rate: float | None = None,
    batch_size: int | None = None,
    anneal: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
) -> Training:
    """Train a copy of a torch module, or a new built-in network such as ``"lenet"``.

    The options are those of ``heattheory train``; docs/training.md gives their defaults. ``out``
    names a .safetensors file for the weights. A checkpoint is kept beside it, from which the same
    call resumes if the module has the same first weights. With an ``executor``, as for `measure`,
    one worker at a time takes the steps.

    >>> points, labels = [[1.0, 0.0], [-1.0, 0.0]], [0, 1]
    >>> result = train("mlp20", points, labels, epochs=50, rate=0.01)
    >>> result.accuracy(points, labels, attacked=0)["accuracy"].tolist()
    [1.0]
    """
    file = None if out is None else _checked_file(user_path(out).absolute())
    seed = check.whole("seed", seed, 0, 2**32)
    network = trainable_copy(network_for(model, seed), choose_device(device))
    protocol = protocol_for(network)
    recipe = replace(protocol.recipe, anneal=bool(anneal))
    if epochs is not None:
        recipe = replace(recipe, epochs=check.real("epochs", epochs, 1e-6, 1e7))
    if rate is not None:
        recipe = replace(recipe, rate=check.real("rate", rate, 1e-12, 100))
    if batch_size is not None:
        recipe = replace(recipe, batch_size=check.whole("batch_size", batch_size, 2, 2**50))
    objective = protocol.objective(
        check.one_of("regime", regime, get_args(Regime)),
        None if strength is None else check.real("strength", strength, 1e-12, 1e6),
    )
    if strength is not None and regime == "ordinary":
        warn("strength has no effect on ordinary training. Choose a regime (--regime) to use it.")
    objective = replace(objective, penalty=check.real("penalty", penalty, -1e6, 1e6))
    with seeded(seed):  # Lazy layers draw their weights at this first call.
        examples, names = examples_for(network, inputs, labels)
    files = (file, file.with_suffix(".checkpoint")) if file else None
    losses = train_in_place(network, examples, recipe, objective, files, seed, executor, progress)
    notes = (ALWAYS_SCALED,) * (examples.inputs.dtype == torch.uint8)
    return Training(network, losses, notes, names)


def network_for(model: Any, seed: int) -> nn.Module:
    if isinstance(model, str):
        with seeded(seed):
            return ARCHITECTURES[check.one_of("model", model, list(ARCHITECTURES))]()
    return check_trainable(model)


def _checked_file(out: Path) -> Path:
    if out.suffix != ".safetensors":
        raise InputError(f"Cannot write {out}. Name a file that ends in .safetensors.")
    if out.exists() and not out.with_suffix(".checkpoint").exists():
        raise InputError(f"{out} exists and would be overwritten. Choose another name.")
    return out


def train_in_place(
    model: nn.Module,
    examples: Examples,
    recipe: Recipe,
    loss: Loss,
    files: tuple[Path, Path] | None,
    seed: int,
    executor: Any,
    progress: bool,
) -> np.ndarray:
    """Return each step's loss. ``files`` are for the weights and for the checkpoint."""
    if isinstance(model, LeNet | CNN | ResNet | WideResNet):
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    shape, device = tuple(examples.inputs.shape[1:]), next(model.parameters()).device
    forward = Forward(model, shape, shape, torch.float32)
    classifier = Classifier(forward, Convention("logits", 1), device, recipe.batch_size)
    weights, checkpoint = files or (None, None)
    losses = fit(
        model, *examples, recipe, loss=loss, seed=seed, checkpoint=checkpoint,
        classifier=classifier, executor=executor, progress=progress,
    )  # fmt: skip
    if weights:
        with sole_writer(weights):
            if weights.exists() and not _holds(weights, model):
                raise InputError(
                    f"{weights} does not hold the weights of this training, and would be "
                    "overwritten. Move it away, and repeat the call to save them."
                )
            save_tensors(weights, model.state_dict(), {"format": "pt"})
    return losses


def _holds(file: Path, model: nn.Module) -> bool:
    with suppress(safetensors.SafetensorError, OSError, KeyError):
        stored, state = safetensors.torch.load_file(file), model.state_dict()
        return digest_of(stored[name] for name in state) == digest_of(state.values())
    return False
