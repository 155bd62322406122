"""Check that a worker's copy of a model gives the scores of the original."""

import math
from dataclasses import dataclass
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
    centre: np.ndarray
    responses: list[list[float]]

    @classmethod
    def of(cls, classifier: Classifier, point: np.ndarray | None) -> Self:
        """Near the point, or near the origin if the classifier takes inputs of another size."""
        dim = math.prod(classifier.forward.point_shape)
        fits = point is not None and point.size == dim
        centre = np.nan_to_num(np.ravel(point)) if fits else np.zeros(dim)  # type: ignore[arg-type]
        return cls(centre, responses_at(classifier, _probes(centre)))

    def check(self, classifier: Classifier, is_same_device: bool) -> None:
        found = responses_at(classifier, _probes(self.centre))
        near, same = (agreeing(self.responses, found, limit).mean() for limit in (0.05, 1e-3))
        # A model may use mixed precision on one kind of device alone, and another processor's
        # rounding can turn a few decisions of a model whose scores jump.
        if (near >= 31 / 32 and same >= 7 / 8) if is_same_device else near >= 7 / 8:
            return
        try:
            classifier.raw_scores(classifier.points(self.centre[None]))
        except ModelError as error:
            cause = brief(error.__cause__ or error)
            raise InputError(f"On a worker, the model raised {cause}. {_ADVICE}") from error
        raise InputError(f"The model gives other scores on a worker than here. {_ADVICE}")


def _probes(centre: np.ndarray) -> np.ndarray:
    """Many, since two models' labels differ only at the few that fall between their boundaries."""
    size = float(np.sqrt(np.mean(np.square(centre, dtype=float)))) or 1
    return centre + probes(len(centre), spread=size, each=min(max(2**18 // len(centre), 8), 64))
