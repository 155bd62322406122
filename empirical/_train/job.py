"""Train a network into a file of weights."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from empirical._model.architectures import CNN, LeNet, ResNet, WideResNet
from empirical._runs.folder import sole_writer
from empirical._train.checkpoint import save_tensors
from empirical._train.data import Examples
from empirical._train.loop import Recipe, fit
from empirical._train.regimes import Objective


def train_to_file(
    model: nn.Module,
    examples: Examples,
    recipe: Recipe,
    objective: Objective,
    file: Path,
    checkpoint: Path,
    seed: int = 0,
) -> np.ndarray:
    """Train in place, resuming from the checkpoint, and return each step's loss."""
    if isinstance(model, LeNet | CNN | ResNet | WideResNet):
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with sole_writer(checkpoint, checkpoint.with_name(f".{checkpoint.name}.lock")):
        losses = fit(
            model,
            *examples,
            recipe,
            loss=objective,
            seed=seed,
            checkpoint=checkpoint,
            progress=True,
        )
        save_tensors(file, model.state_dict(), {"format": "pt"})
    return losses
