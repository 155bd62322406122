"""Recognise scores that fall towards 0 exponentially, as likelihoods and radial kernels do.

Their differences say little about the distance to the boundary, and their logarithms say a lot.
"""

from contextlib import suppress
from dataclasses import replace

import torch

from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.outputs import defined_rows, widened
from empirical._inputs.model.probes import Probes

NOTE = (
    "The scores are never negative and vary by many orders of magnitude, like likelihoods, so "
    "margins are taken between their logarithms; output='logits' turns that off."
)
UNDERFLOW = (
    "The scores are so small near the data that they can all round to 0. That makes ties, which "
    "count as errors, and raises ψ; make the model return their logarithms."
)
# A score that reaches 0 at a finite slope, as a ramp or a count does, is all but never seen this
# far below the highest. Its logarithm would hide the boundary until the last moment.
_LEAST_RANGE = 1e12
# Multiples of a near probe's distance. A Gaussian's exponent doubles from each to the next, so
# one of them shows a tiny score before the score underflows.
_STRETCHES = [2 ** (k / 2) for k in range(21)]
_RAYS = 4
# Each step downhill is so many times the Newton step that would take the highest score to 0.
_DESCENT_STEPS, _STRIDE = 8, 1.5


def are_likelihoods(classifier: Classifier, near: Probes) -> bool:
    convention, scores = classifier.convention, near.scores
    is_plain = convention.output == "logits" and not convention.is_corrected
    if not is_plain or convention.columns < 2 or (scores < 0).any():
        return False
    starts, ends = near.points[:_RAYS], near.points[-_RAYS:]
    along = classifier.responses(torch.cat([starts.lerp(ends, k) for k in _STRETCHES]))
    along = along.cpu().double()
    positive = along[along > 0]
    if (along < 0).any() or not len(positive):
        return False
    is_wide = bool((positive.min() * _LEAST_RANGE < _highest(near)).any())
    return is_wide and not _turn_negative_downhill(classifier, starts)


def _turn_negative_downhill(classifier: Classifier, points: torch.Tensor) -> bool:
    """Random probes miss an enclosed class, which may be the only place with a negative score."""
    if classifier.forward.takes_numpy:
        return False
    in_logs = replace(classifier, convention=replace(classifier.convention, are_likelihoods=True))
    with suppress(InputError):  # The model has no gradients, or fails on the way.
        labels = in_logs.predict(points)
        for _ in range(_DESCENT_STEPS):
            slopes = in_logs.rival_gradients(points, labels)[2]
            steps = _STRIDE * slopes / slopes.square().sum(dim=1, keepdim=True)
            points = points - steps.nan_to_num(0, 0, 0)
            if (in_logs.raw_scores(points) < 0).any():
                return True
    return False


def nearly_underflow(near: Probes) -> bool:
    """Whether even the highest score at some probe is close to the least normal float."""
    floats = torch.finfo(widened(torch.as_tensor(near.scores)).dtype)
    return bool((_highest(near) < floats.tiny / floats.eps).any())


def _highest(near: Probes) -> torch.Tensor:
    return defined_rows(torch.as_tensor(near.scores)).amax(dim=1)
