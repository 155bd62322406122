"""Labelled sets that are held in memory for training."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from empirical._engine.ambient import default_device_for
from empirical._engine.devices import move, where_model_runs
from empirical._errors import InputError, brief, warn
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.data.labels import encode_labels, places_among
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import Source, are_in_place, in_order_of, listed, places_of
from empirical._inputs.model.copies import is_lazy
from empirical._inputs.scaling import BEYOND_UNIT_RANGE
from empirical._work.fitting import as_floats, held_in_memory

_PLANAR_LINES, _POINTS_A_LINE, _INNER_RADIUS = 25, 50, 5.0


class Examples(NamedTuple):
    inputs: torch.Tensor
    """Bytes stay bytes; `as_floats` scales them."""
    labels: torch.Tensor

    def first(self, count: int | None) -> "Examples":
        return Examples(self.inputs[:count], self.labels[:count])


class Names(NamedTuple):
    """The names of a training set's classes and columns, and its units, for reading a test set."""

    classes: Sequence[Any] | None = None
    columns: Sequence[str] | None = None
    class_count: int = 0
    brightest: float | None = None
    """The largest input, with any bytes scaled."""
    are_bytes: bool = False


def read_examples(path: Path, options: ReadOptions) -> Examples:
    return in_memory(read_data(path, options), path)[0]


def examples_for(
    network: nn.Module, inputs: Any, labels: Any, known: Names | None = None
) -> tuple[Examples, Names]:
    """From the inputs and labels of a public function. `Examples` are taken as already fitted."""
    if isinstance(inputs, Examples):
        return inputs, Names()
    source = as_source(inputs) if labels is None else as_source(inputs).with_labels(labels)
    examples, names = in_memory(source, "the data", known)
    return fitted_to(network, examples, "the data"), names


def in_memory(source: Source, name: object, known: Names | None = None) -> tuple[Examples, Names]:
    """With ``known``, the classes and the columns get the numbers that they have there."""
    if source.count == 0 or source.read_labels is None:
        raise InputError(f"No point in {name} is labelled. Training and accuracy need labels.")
    rows, known = np.arange(source.count), known or Names()
    labels, classes = encode_labels(source.read_labels(rows), rows, source.classes, None)
    if known.classes and classes:
        places = places_among(classes, known.classes)
        if not are_in_place(places):
            unseen = itertools.count(len(known.classes))
            labels = np.array([next(unseen) if k is None else k for k in places])[labels]
    elif classes and len(classes) < known.class_count:
        raise InputError(
            f"The training labels are the numbers 0 to {known.class_count - 1}, and {name} has "
            f"only the names {listed(classes)}, so their numbers are unknown. Give both sets "
            "labels of one kind."
        )
    columns = places_of(known.columns or (), source.columns or ())
    if None not in columns or not are_in_place(columns):
        source = in_order_of(source, known.columns)
    inputs = held_in_memory(source)
    inputs = inputs if inputs.dtype == torch.uint8 else inputs.float()
    brightest = float(as_floats(inputs.max())) if inputs.numel() else 0
    are_bytes = inputs.dtype == torch.uint8
    if (
        known.brightest is not None
        and are_bytes != known.are_bytes
        and max(brightest, known.brightest) > BEYOND_UNIT_RANGE
    ):
        warn(
            f"The training inputs reach {known.brightest:.3g}, and those of {name} reach "
            f"{brightest:.3g}, because only bytes are scaled to [0, 1]. Give both in one type."
        )
    names = Names(classes, source.columns, int(labels.max()) + 1, brightest, are_bytes)
    return Examples(inputs, torch.tensor(labels)), names


@torch.no_grad()
def fitted_to(network: nn.Module, examples: Examples, name: object) -> Examples:
    """The examples in the network's input shape, once it is seen to run on them.

    A network that runs only on the CPU is moved there.
    """
    points, shape = examples.inputs, getattr(network, "input_shape", None)
    if shape and points.shape[1:] == (*shape[1:], shape[0]):
        points = points.movedim(-1, 1)
    elif shape and points[0].numel() == np.prod(shape):
        points = points.reshape(-1, *shape)
    if not (finite := points.flatten(1).isfinite().all(dim=1)).all():
        row = int(finite.byte().argmin())
        raise InputError(f"Row {row} of {name} holds NaN or infinity. Mend it or leave it out.")
    device = next(network.parameters()).device
    scores = where_model_runs(partial(_first_scores, network, points, name), device)
    if is_lazy(network):
        raise InputError(
            "The model has a lazy layer that a call in eval mode does not reach, so it has no "
            "weights. Give that layer its size, or remove it."
        )
    if scores.grad_fn and scores.grad_fn.name().startswith(("Sigmoid", "Softmax")):
        warn(
            "The model ends in a sigmoid or a softmax, and its outputs are taken for logits. That "
            "slows the training and weakens the attacks, so leave that last step out."
        )
    if (largest := int(examples.labels.max())) >= (count := scores.shape[1]):
        raise InputError(
            f"There is a label {largest} in {name}, and the model has only {count} classes. Choose "
            "a model that has an output for each class, even if there are only two. Labels must "
            "count from 0."
        )
    return Examples(points, examples.labels)


def _first_scores(
    network: nn.Module, points: torch.Tensor, name: object, device: torch.device
) -> torch.Tensor:
    before = next(network.parameters()).device
    try:
        batch = as_floats(points[:2].to(device))
        move(network, device)
        with default_device_for(batch), torch.enable_grad():
            scores = network.eval()(batch)
        if scores.ndim != 2:
            raise ValueError(f"two points get scores of shape {tuple(scores.shape)}")
    except Exception as error:  # A user's model can raise anything.
        move(network, before)
        raise InputError(
            f"The model gives no row of scores for the points of {name}, which have shape "
            f"{tuple(points.shape[1:])} ({brief(error)}). Choose a model and data that fit. The "
            "model must take float32, and return a logit for each class."
        ) from error
    return scores


def planar_set(seed: int = 0) -> Examples:
    """1,250 points on 25 lines through the origin, 5 to 6 from it. Classes alternate by line."""
    generator = np.random.default_rng(seed)
    line = np.repeat(np.arange(_PLANAR_LINES), _POINTS_A_LINE)
    reach = (_INNER_RADIUS + generator.random(len(line))) * generator.choice([-1, 1], len(line))
    angle = np.pi * line / _PLANAR_LINES
    points = reach[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    # Shuffled, so that the first few points are a fair sample.
    order = generator.permutation(len(line))
    return Examples(torch.tensor(points[order], dtype=torch.float32), torch.tensor(line[order] % 2))
