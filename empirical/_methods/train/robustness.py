"""Accuracy on clean inputs, and under attacks and corruptions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import nn

from empirical._engine.ambient import default_device_for
from empirical._engine.arrays import Flags
from empirical._inputs.model.copies import fast_copy
from empirical._methods.train.data import Examples
from empirical._methods.train.perturbations import fogged, pgd
from empirical._runs.summary import exact_interval
from empirical._work.fitting import as_floats, seeded

_BATCH, _ATTACK_STEPS = 64, 10
_Change = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def accuracies(
    model: nn.Module, examples: Examples, attacked: int, noise: float, attack: float
) -> pd.DataFrame:
    """A row a test, with a 95% interval. All but the clean test use the first ``attacked`` points.

    An attack may miss, so the accuracy under it is an upper bound.
    """
    model = fast_copy(model)
    tests: dict[str, _Change] = {
        f"PGD, L2 {size:g}": partial(pgd, model, epsilon=size, steps=_ATTACK_STEPS, norm="l2")
        for size in (0.5, 1.0)
    }
    tests[f"PGD, max {attack:g}"] = partial(pgd, model, epsilon=attack, steps=_ATTACK_STEPS)
    tests[f"noise {noise:g}"] = lambda inputs, _: inputs + noise * torch.randn_like(inputs)
    tested = as_floats(examples.first(attacked).inputs)
    if tested.ndim == 4 and torch.allclose(tested, tested.clamp(0, 1), atol=1e-3):
        tests["fog"] = lambda inputs, _: fogged(inputs)
    right = {"clean": _is_right(model, examples, lambda inputs, _: inputs)}
    if attacked:
        right |= {name: _is_right(model, examples.first(attacked), tests[name]) for name in tests}
    return accuracy_table(right)


def accuracy_table(right: Mapping[str, Any]) -> pd.DataFrame:
    """From each test's flags, which say whether the model got each point right."""
    rows = [
        (name, len(flags), flags.mean(), *exact_interval(flags.sum(), len(flags)))
        for name, flags in right.items()
    ]
    return pd.DataFrame(rows, columns=["test", "points", "accuracy", "low", "high"])


def _is_right(model: nn.Module, examples: Examples, change: _Change) -> Flags:
    device, right = next(model.parameters()).device, []
    with seeded(0), torch.no_grad():
        for inputs, labels in zip(*(part.split(_BATCH) for part in examples), strict=True):
            inputs, labels = as_floats(inputs.to(device)), labels.to(device)
            with default_device_for(inputs):
                right.append(model(change(inputs, labels)).argmax(dim=1) == labels)
    return torch.cat(right).cpu().numpy()
