"""Check that a worker's copy of a model gives the scores of the original."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from empirical._errors import InputError, brief
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.forward import ModelError
from empirical._store.identity import agreeing
from empirical._work.fingerprint import probes, responses_at

_ADVICE = (
    "If a file of the model has changed, load it again and restart the workers. A worker also "
    "lacks whatever was set at run time, such as a global, an environment variable or torch's "
    "default dtype. Keep such settings on the model itself, or run without workers."
)


@dataclass(frozen=True)
class Expected:
    """The original's responses to each group of probes. Most of them lie round the centre."""

    centre: np.ndarray
    responses: list[list[list[float]]]

    @classmethod
    def of(cls, classifier: Classifier, point: np.ndarray | None) -> Self:
        """The centre is the point, or the origin if the classifier takes inputs of another size."""
        centre = np.zeros(math.prod(classifier.forward.point_shape))
        if point is not None and point.size == centre.size:
            centre += np.nan_to_num(point.ravel())
        return cls(centre, _responses(classifier, centre))

    def check(self, classifier: Classifier, is_same_device: bool) -> None:
        agree = partial(_agree, is_same_device=is_same_device)
        if all(map(agree, self.responses, _responses(classifier, self.centre))):
            return
        try:
            classifier.raw_scores(classifier.points(self.centre[None]))
        except ModelError as error:
            cause = brief(error.__cause__ or error)
            raise InputError(f"On a worker, the model raised {cause}. {_ADVICE}") from error
        raise InputError(f"The model gives other scores on a worker than here. {_ADVICE}")


def _agree(expected: list[list[float]], found: list[list[float]], is_same_device: bool) -> bool:
    # A model may use mixed precision on one kind of device alone, and another processor's
    # rounding can turn a few decisions of a model whose scores jump.
    far, apart = ((~agreeing(expected, found, limit, floor=0)).sum() for limit in (0.05, 1e-3))
    if is_same_device:
        return far <= max(len(expected) / 32, 2) and apart <= len(expected) / 8
    return far <= len(expected) / 8


@np.errstate(all="ignore")
def _responses(classifier: Classifier, centre: np.ndarray) -> list[list[list[float]]]:
    """Round the origin, close to the centre, and far from it in proportion to each coordinate."""
    dim, size = len(centre), np.abs(centre)
    size = np.where(size > 0, size, size.mean() or 1)
    # Two models' labels differ only at the few probes that fall between their boundaries.
    wanted = 64 if classifier.convention.output == "labels" else 16
    wide = probes(dim, each=min(max(2**18 // dim, 4), wanted))
    few = probes(dim, each=4)
    groups = few, centre + few * size / 100, centre + wide * size
    return [responses_at(classifier, group) for group in groups]
