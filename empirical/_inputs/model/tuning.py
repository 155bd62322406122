"""Choose the batch size, and the speed-ups that leave the scores as they are."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.memory import free_bytes
from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import (
    HALF_PRECISION,
    largest_activation,
    private_copy,
    speed_ups,
)

# On a CPU the best batch keeps a layer's output in cache.
_CACHED_NUMBERS = 2**20
_LARGEST_BATCH = 8192
# Other devices gain from any batch that fits, with room for this many of the largest output.
_LIVE_LAYERS = 16


def same_scores(first: Any, second: Any, tolerance: float = 1e-3) -> bool:
    """Whether two sets of scores differ only by rounding, judged against their spread."""
    if isinstance(first, np.ndarray):
        return bool((first == second).all())
    if first.dtype in HALF_PRECISION:
        tolerance = 0.05
    first, second = (scores.cpu().double().nan_to_num(0, 0, 0) for scores in (first, second))
    scale = (first - first.median()).abs().amax(dim=1).median() + 1e-2 * first.abs().amax(dim=1)
    return bool(((first - second).abs().amax(dim=1) <= tolerance * scale + 1e-30).all())


def speed_up(classifier: Classifier, probes: torch.Tensor, scores: Any) -> list[str]:
    """Apply each speed-up that passes the check on this model; return their names."""
    module, applied = classifier.forward.model, []
    if not isinstance(module, nn.Module):
        return []
    for name, change in speed_ups(module):
        try:
            changed = change(private_copy(module, classifier.device))
            trial = replace(classifier, forward=replace(classifier.forward, model=changed))
            passes = same_scores(trial.raw_scores(probes), scores, tolerance=1e-4)
        except (RuntimeError, InputError):  # For example, .view() on channels-last memory.
            continue
        if passes:
            module, classifier.forward = changed, trial.forward
            applied.append(name)
    return applied


def choose_batch_size(classifier: Classifier, probes: torch.Tensor) -> int:
    """By the size of the layers, which unlike a timing is the same on every run."""
    model, width = classifier.forward.model, probes.shape[1]
    if isinstance(model, nn.Module):
        seen = largest_activation(model, lambda: classifier.raw_scores(probes[:16]), 16)
        width = max(width, seen)
        if not seen or isinstance(model, torch.fx.GraphModule):  # Its layers are hidden.
            width *= 16 if len(classifier.forward.model_shape) == 3 else 1
    if classifier.device.type == "cpu":
        return int(np.clip(2 ** np.round(np.log2(_CACHED_NUMBERS / width)), 2, _LARGEST_BATCH))
    rows = free_bytes(classifier.device) / (_LIVE_LAYERS * classifier.dtype.itemsize * width)
    return int(np.clip(2 ** np.floor(np.log2(max(rows, 1))), 2, _LARGEST_BATCH))
