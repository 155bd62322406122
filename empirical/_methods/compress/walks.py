"""Show the same random walks to several models, so that their difference has little noise.

A walk is looked at where it starts and after each of its equal steps. It hits when the margin
there is not positive: a tie, or a score that is not finite, is an error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
import torch

from empirical._engine.arrays import Flags, Floats, Integers, take, to_host
from empirical._engine.keys import Keys, child
from empirical._engine.rays import search_rays
from empirical._engine.walks import walk
from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier
from empirical._methods.compress.setting import Setting
from empirical._work.runner import Runner, named_blocks

_BLOCK_NUMBERS = 2**19
_FEWEST_PILOT_WALKS, _MOST_PILOT_WALKS = 256, 4000
_Block = tuple[np.ndarray, Integers, Keys]
"""The starts, labels and keys of some walks."""


def margins_of(classifier: Classifier, points: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
    return to_host(classifier.margins(points.to(classifier.dtype), labels)[0])


def shared_hits(
    classifiers: Sequence[Classifier],
    starts: torch.Tensor,
    labels: torch.Tensor,
    places: Integers,
    wrong_at_start: Flags,
    keys: Keys,
    durations: Floats,
    fixed: Sequence[int] = (),
) -> Integers:
    """The first wrong step of each walk in each view, or one past the last step.

    ``places`` has a row for each view and a column for each walk, and holds rows of ``starts`` and
    ``labels``. Each view has its own classifier, unless there is only one for all of them.
    The ``fixed`` coordinates keep the values that they have at the start.
    """
    moves = torch.tensor(~np.isin(np.arange(starts.shape[1]), fixed)).to(starts) if fixed else None
    never, steps = len(durations) + 1, count(1)
    hits = np.where(np.broadcast_to(wrong_at_start, places.shape), 0, never)
    views = np.split(np.arange(len(places)), len(classifiers))

    def is_wrong_in_all(rows: Integers, offsets: torch.Tensor) -> Flags:
        step, offsets = next(steps), offsets if moves is None else offsets * moves
        for classifier, own in zip(classifiers, views, strict=True):
            view, watched = np.nonzero(hits[own][:, rows] == never)
            if len(view):
                view, number = own[view], rows[watched]
                place = places[view, number]
                points = take(starts, place).add_(take(offsets, watched))
                wrong = ~(margins_of(classifier, points, take(labels, place)) > 0)
                hits[view[wrong], number[wrong]] = step
        return hits[:, rows].max(axis=0) < never

    walk(is_wrong_in_all, keys, starts, durations)
    return hits


def _first_hits(
    classifiers: list[Classifier], durations: Floats, fixed: Sequence[int], block: _Block
) -> pd.DataFrame:
    """A row for each walk, and a column for each model."""
    points, classes, keys = block
    starts = classifiers[0].points(points)
    labels = torch.tensor(classes, device=starts.device)
    right = np.array([margins_of(each, starts, labels) > 0 for each in classifiers])
    places = np.broadcast_to(np.arange(len(keys)), right.shape)
    hits = shared_hits(classifiers, starts, labels, places, ~right, keys, durations, fixed)
    return pd.DataFrame(hits.T.astype(np.int32)).rename(columns=str)


def walk_points(
    setting: Setting,
    classifiers: Sequence[Classifier],
    walks: int,
    time: float,
    steps: int,
    key: Keys,
    kept: bool = False,
) -> np.ndarray:
    """The first step that is wrong, or ``steps + 1``, with shape (models, points, paths).

    Every point gets the same number of the ``walks``. If they are too few, a random part gets one.
    The walks that are ``kept`` are saved in the folder, and counted aloud. A job has one such set.
    """
    problem, positions = setting.problem, setting.some(walks, child(key, 0))
    paths = walks // len(positions)

    def block_of(numbers: Integers) -> _Block:
        rows, owner = np.unique(positions[numbers // paths], return_inverse=True)
        starts, labels = problem.source.points(rows)[owner], problem.labels[rows[owner]]
        return starts, labels, child(key, 1, numbers)

    # The name holds the time, which a pilot may choose otherwise on another machine.
    size = max(_BLOCK_NUMBERS // problem.dim, 16)
    named = named_blocks(f"walks-{float(time)!r}", len(positions) * paths, size)
    work = partial(_first_hits, list(classifiers), np.full(steps, time) / steps, setting.fixed)
    runner = setting if kept else Runner(problem, setting.executor)
    hits = np.concatenate(runner.parts(named, block_of, work, "walks"))
    return hits.T.reshape(len(classifiers), len(positions), paths)


def least_time(is_enough: Callable[[float], bool], guess: float) -> float | None:
    """Roughly the least time that ``is_enough``, to two digits; None if none seems to be."""
    (time,) = search_rays(
        lambda _rays, times: np.array([is_enough(times[0])]),
        np.array([guess or 1.0]), rtol=0.2, stride=8, rounds=20,
    )  # fmt: skip
    return None if time == np.inf else float(f"{time:.2g}")


def warm_time(
    setting: Setting, classifiers: Sequence[Classifier], walks: int, steps: int, key: Keys
) -> float:
    """A time at which every model's mean ψ is over twice the largest error, and 0.05 above it.

    The search costs about half as much as the ``walks`` that it is for.
    """
    walks = int(np.clip(walks // 16, _FEWEST_PILOT_WALKS, _MOST_PILOT_WALKS))

    def is_enough(time: float) -> bool:
        hits = walk_points(setting, classifiers, walks, time, steps, key)
        error = (hits == 0).mean(axis=(1, 2)).max()
        wanted = min(max(2.25 * error, error + 0.05), (1 + error) / 2)
        return bool((hits <= steps).mean(axis=(1, 2)).min() >= wanted)

    time = least_time(is_enough, float(setting.points(setting.some(64, key)).var(correction=0)) / 4)
    if time is None:
        raise InputError(
            "Too few walks reach the decision boundary, however long they are. One of the "
            "models may predict a single class. If it is the compressed one, keep more weights. "
            "Otherwise pass time= (--time). A saved job then needs a new folder."
        )
    return time
