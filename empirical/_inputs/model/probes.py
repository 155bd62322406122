"""Points at which to learn how a model behaves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.forward import ModelError, joined
from empirical._inputs.model.returned import Scores

# Levels of noise, in units of the data's spread. A model must take the first two.
_NEAR, _WIDE = (0.0, 0.001, 0.1, 1.0), (10.0, 100.0, 1000.0)
_HALVINGS = 30


class Probes(NamedTuple):
    points: torch.Tensor
    scores: Scores


def probe(
    classifier: Classifier, sample: np.ndarray, go_wider: Callable[[Scores], bool]
) -> tuple[Probes, Probes]:
    """Noisy copies of the sample: those near it, and all. They stop where the model raises."""
    flat = sample.reshape(len(sample), -1).astype(np.float64)
    centres = flat[np.arange(8 if flat.shape[1] > 20_000 else 16) % len(flat)]
    spread, random = flat.std() or np.abs(flat).max() or 1.0, np.random.default_rng(0)
    points: list[torch.Tensor] = []
    scores: list[Scores] = []
    for level in _NEAR + _WIDE:
        if level in _WIDE and not go_wider(joined(scores)):
            break
        batch = classifier.points(centres + level * spread * random.standard_normal(centres.shape))
        try:
            scores.append(classifier.raw_scores(batch))
        except ModelError:
            if level <= _NEAR[1]:
                raise
            break
        points.append(batch)
    near = len(_NEAR)
    return (
        Probes(torch.cat(points[:near]), joined(scores[:near])),
        Probes(torch.cat(points), joined(scores)),
    )


def values_of(labels: Scores) -> np.ndarray:
    return labels[:, 0] if isinstance(labels, np.ndarray) else labels[:, 0].cpu().double().numpy()


class Crossings(NamedTuple):
    """Segments on which a model's label changes, at a share from ``before`` to ``after``."""

    starts: torch.Tensor
    steps: torch.Tensor
    before: torch.Tensor
    after: torch.Tensor

    def either_side(self, share: float = 0) -> torch.Tensor:
        """The points before the crossings and then those after, ``share`` further from them."""
        shares = (self.before - share).clamp(min=0), (self.after + share).clamp(max=1)
        return torch.cat([self.starts + each * self.steps for each in shares])


def find_crossings(
    labeller: Callable[[torch.Tensor], Scores], points: torch.Tensor, labels: np.ndarray, first: int
) -> Crossings:
    """Bisect from some of the ``first`` points to the nearest with another label, if any has."""
    most = int(np.clip(2**16 // points.shape[1], 4, 64)) if len(set(labels)) > 1 else 0
    chosen = np.unique(np.linspace(0, first - 1, most).astype(int))
    starts, own = points[chosen], labels[chosen]
    alike = torch.as_tensor(own[:, None] == labels, device=points.device)
    steps = points[torch.cdist(starts, points).masked_fill(alike, torch.inf).argmin(1)] - starts
    before, after = starts.new_zeros(len(starts), 1), starts.new_ones(len(starts), 1)
    for _ in range(_HALVINGS if most else 0):
        middle = (before + after) / 2
        same = values_of(labeller(starts + middle * steps)) == own
        stays = torch.as_tensor(same, device=points.device)[:, None]
        before, after = middle.where(stays, before), after.where(stays, middle)
    return Crossings(starts, steps, before, after)
