"""Notice a model whose gradient does not point the way in which its scores change."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from empirical._engine.arrays import Floats, Integers, evenly_spaced, take, to_host, unit_rows
from empirical._engine.devices import upload
from empirical._engine.differences import differences
from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier, Usage
from empirical._work.problem import Problem

_PROBES, _DIRECTIONS = 4, 6
# As shares of the data's spread: the noise that takes a probe off any tie, and the moves.
_NOISE, _WIDTHS = 0.1, (1e-3, 1e-2)
# Differences are believed if doubling their width turns them by less than the first of these
# sines. A gradient that is off by the second makes a distance 5% too long.
_STEADY, _ASTRAY = 0.1, 0.3
_WARNING = (
    "The model's gradient does not point the way in which its scores change, perhaps because a "
    "part of the model is detached or runs under no_grad. So distances can be too long, attacks "
    "too weak and normals wrong. Mend the gradient, or detach the scores to measure without it."
)


def warn_of_false_gradients(problem: Problem) -> None:
    if not problem.classifier.has_gradients:
        return
    batch = problem.batch(np.resize(evenly_spaced(problem.source.count, _PROBES), _PROBES))
    # A copy, so that a failure at a probe leaves the batch size as it was.
    classifier = replace(problem.classifier, usage=Usage())
    with suppress(InputError):
        if _is_astray(classifier, np.nan_to_num(batch.inputs), batch.labels):
            problem.warn(_WARNING)


def _is_astray(classifier: Classifier, points: np.ndarray, labels: Integers) -> bool:
    """Whether, at half of the probes, steady differences disagree with the gradient."""
    random, spread = np.random.default_rng(0), float(points.std() or np.abs(points).max() or 1)
    probes = classifier.points(points + _NOISE * spread * random.standard_normal(points.shape))
    moves = random.standard_normal((_DIRECTIONS, probes.shape[1]), np.float32)
    ways, own = unit_rows(classifier.points(moves)), upload(labels, probes.device)
    _, rivals, slopes = classifier.rival_gradients(probes, own)
    claimed = to_host(slopes.nan_to_num(0, 0, 0) @ ways.T)

    def margins(rows: Integers, moved: torch.Tensor) -> torch.Tensor:
        by_class = classifier.rival_margins(moved, take(own, rows))[0]
        return by_class.gather(1, take(rivals, rows)[:, None])

    def rates(share: float) -> Floats:
        width = probes.new_tensor(share * spread * probes.shape[1] ** 0.5)
        each = ways.expand(_PROBES, -1, -1)
        return to_host(differences(margins, probes, width, _DIRECTIONS, directions=each)[..., 0])

    is_suspect, is_steady = np.ones(_PROBES, bool), np.zeros(_PROBES, bool)
    for share in _WIDTHS:
        is_suspect &= ~(_sines(seen := rates(share), claimed) < _ASTRAY)
        if is_suspect.mean() < 1 / 2:
            return False
        is_steady |= _sines(seen, rates(2 * share)) < _STEADY
    return bool((is_suspect & is_steady & claimed.any(axis=1)).mean() >= 1 / 2)


def _sines(first: Floats, second: Floats) -> Floats:
    """Of the angles between rows. An obtuse angle counts as a right one, and no length as NaN."""
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        return np.sqrt(1 - ((first * second).sum(axis=1) / sizes).clip(0, 1) ** 2)
