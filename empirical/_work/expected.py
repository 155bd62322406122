"""Check that a worker's copy of a model gives the scores of the original."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from empirical._engine.ambient import own_torch_state
from empirical._engine.arrays import to_host
from empirical._errors import InputError, brief
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.forward import ModelError
from empirical._inputs.model.probes import find_crossings, values_of
from empirical._inputs.model.returned import Scores
from empirical._store.identity import agreeing
from empirical._work.fingerprint import probes, responses_at

_ADVICE = (
    "If a file of the model has changed, load it again and restart the workers. A worker also "
    "lacks whatever was set at run time, such as a global, an environment variable or torch's "
    "default dtype. Keep such settings on the model itself, or run without workers."
)
# How far from the boundary a probe lies, as a share of the segment on which that was found.
_CLEARANCE = 0.002
# The calls in each thread, of which one must overlap with the other thread's to show a fault.
_REPEATS = 16


@dataclass(frozen=True)
class Expected:
    """The original's responses to each group of probes. Most of them lie round the centre."""

    centre: np.ndarray
    responses: list[list[list[float]]]
    beside_boundary: list[np.ndarray]
    """The last group of probes, if a boundary was found. A worker makes the others itself."""

    @classmethod
    def of(cls, classifier: Classifier, point: np.ndarray | None) -> Self:
        """The centre is the point, or the origin if the classifier takes inputs of another size."""
        centre = np.zeros(math.prod(classifier.forward.point_shape))
        if point is not None and point.size == centre.size:
            centre += np.nan_to_num(point.ravel())
        groups = _probe_groups(classifier, centre)
        beside = _beside_boundary(classifier, groups)
        return cls(centre, _responses(classifier, groups + beside), beside)

    def check(self, classifier: Classifier, is_same_device: bool) -> None:
        agree = partial(_agree, is_same_device=is_same_device)
        # Another device may compute in less precision, which moves the boundary a little.
        groups = _probe_groups(classifier, self.centre) + self.beside_boundary * is_same_device
        if all(map(agree, self.responses, _responses(classifier, groups))):
            return
        try:
            classifier.raw_scores(classifier.points(self.centre[None]))
        except ModelError as error:
            cause = brief(error.__cause__ or error)
            raise InputError(f"On a worker, the model raised {cause}. {_ADVICE}") from error
        raise InputError(f"The model gives other scores on a worker than here. {_ADVICE}")

    def check_threads(self, copies: Sequence[Classifier]) -> None:
        """Refuse if two copies disturb each other when they are called at the same time.

        An imported function is never copied, so all the threads of a worker share its globals.
        """
        groups, together = _probe_groups(copies[0], self.centre), threading.Barrier(2)

        def is_undisturbed(classifier: Classifier, number: int) -> bool:
            together.wait()
            with own_torch_state():
                found = _responses(classifier, [groups[number]] * _REPEATS)
            return all(_agree(self.responses[number], each, True) for each in found)

        with ThreadPoolExecutor(2) as pool:
            if not all(list(pool.map(is_undisturbed, copies, (0, 1)))):
                raise InputError(
                    "The model gives other scores when two threads call it at once. It may pass "
                    "values through a global, as a hook that fills a dict does. Use workers that "
                    "have one thread each, such as a process pool, or run without workers."
                )


def _agree(expected: list[list[float]], found: list[list[float]], is_same_device: bool) -> bool:
    # A model may use mixed precision on one kind of device alone, and another processor's
    # rounding can turn a few decisions of a model whose scores jump.
    far, apart = ((~agreeing(expected, found, limit, floor=0)).sum() for limit in (0.05, 1e-3))
    if is_same_device:
        return far <= max(len(expected) / 32, 2) and apart <= len(expected) / 8
    return far <= len(expected) / 8


@np.errstate(all="ignore")
def _responses(classifier: Classifier, groups: list[np.ndarray]) -> list[list[list[float]]]:
    return [responses_at(classifier, group) for group in groups]


def _probe_groups(classifier: Classifier, centre: np.ndarray) -> list[np.ndarray]:
    """Round the origin, close to the centre, and far from it in proportion to each coordinate."""
    dim, size = len(centre), np.abs(centre)
    size = np.where(size > 0, size, size.mean() or 1)
    # Two models' labels differ only at the few probes that fall between their boundaries.
    wanted = 64 if classifier.convention.output == "labels" else 16
    wide = probes(dim, each=min(max(2**18 // dim, 4), wanted))
    few = probes(dim, each=4)
    return [few, centre + few * size / 100, centre + wide * size]


@np.errstate(all="ignore")
def _beside_boundary(classifier: Classifier, groups: list[np.ndarray]) -> list[np.ndarray]:
    """A group on either side of the boundary, for outputs that may not vary anywhere else."""

    def labeller(points: torch.Tensor) -> Scores:
        # `predict` would give a number to each new name that the model returns.
        is_label = classifier.convention.output == "labels"
        return classifier.raw_scores(points) if is_label else classifier.predict(points)[:, None]

    if classifier.convention.output != "logits":
        points = classifier.points(np.vstack(groups))
        with suppress(ModelError):  # It may take only inputs near the data.
            found = find_crossings(labeller, points, values_of(labeller(points)), len(points))
            return [to_host(found.either_side(_CLEARANCE))] if len(found.starts) else []
    return []
