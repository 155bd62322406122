"""Put a model and its data together, and check them before the long work."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, cast

import numpy as np
import torch

from empirical._engine.arrays import Integers
from empirical._engine.bases import Basis
from empirical._errors import InputError, recorded_warnings, warn
from empirical._inputs.coded import with_coded_columns
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import Source, as_array, refuse_text
from empirical._inputs.model.adapter import ModelOptions
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.fitted import known_columns
from empirical._inputs.model.foreign import OnnxModel
from empirical._inputs.noise_fit import FittedNoise
from empirical._inputs.normalisation import (
    matched_by_name,
    sparing_categories,
    warn_of_square_points,
)
from empirical._inputs.scaling import scaled_for
from empirical._runs.schema import PIXEL_UNITS
from empirical._work.first_pass import Digest, first_pass
from empirical._work.labelling import read_labels, target_classes, warn_of_other_threshold
from empirical._work.matching import (
    adapt_to_data,
    in_fitted_order,
    warn_of_gaps,
    warn_of_other_index,
    with_names,
)
from empirical._work.options import ModelKeywords, class_list, model_options, point_indices

_P = ParamSpec("_P")


class Batch(NamedTuple):
    """Some of the points, as they travel to a worker."""

    inputs: np.ndarray
    labels: Integers
    indices: Integers


@dataclass
class Problem:
    model: Any
    """The user's own object, which is never changed."""
    options: ModelOptions
    classifier: Classifier
    source: Source
    indices: np.ndarray
    labels: np.ndarray
    correct: np.ndarray
    """Whether the model predicts the label, at each point."""
    digests: list[Digest]
    classes: list[str] | None
    accuracy: float | None
    """None when the labels are the model's own predictions."""
    seconds_an_evaluation: float
    units: str
    notes: tuple[str, ...]
    speed_ups: list[str]
    has_missing: bool = False
    noise: FittedNoise | None = None
    """None for round noise on every coordinate."""
    noise_dims: Integers | None = None
    """One for each point, or a single one if they share their noise."""
    layer_shape: tuple[int, ...] | None = None
    """If the noise is on a layer, the shape of its values, which each point begins with."""
    before_split: "Problem | None" = None
    """The problem of the whole model, by which a run is recognised."""
    words: list[list[str]] | None = None
    """The tokens of each sentence."""
    tokenizer_digest: str | None = None
    padded_length: int | None = None
    """The number of tokens to which every sentence is padded."""
    carried_ids: int = 0
    """How many of a point's last values are token ids and their masks, for the earlier layers."""
    warned: frozenset[str] = frozenset()
    """The notes that have already been shown as warnings."""

    @property
    def point_shape(self) -> tuple[int, ...]:
        return self.classifier.forward.point_shape

    @property
    def dim(self) -> int:
        return int(np.prod(self.point_shape))

    @property
    def noise_dim(self) -> int:
        """The median over the points."""
        return self.dim if self.noise_dims is None else int(np.median(self.noise_dims))

    @property
    def columns(self) -> Sequence[str]:
        """The names of a point's coordinates, from the table or else from the model."""
        names = known_columns(self.model)
        return self.source.columns or (names if len(names) == self.dim else [])

    @property
    def quiet_notes(self) -> list[str]:
        """The notes that have not already been shown as warnings."""
        return [note for note in self.notes if note not in self.warned]

    def warn(self, message: str) -> None:
        """Warn now, and keep the message among the notes."""
        self.notes, self.warned = (*self.notes, message), self.warned | {message}
        warn(message)

    def point(self, position: int) -> np.ndarray:
        return self.source.points(np.array([position]))[0]

    def bases(self, positions: Integers) -> list[Basis] | None:
        return [self.noise.basis(k) for k in positions.tolist()] if self.noise else None

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """Flat rows in the coordinates of the first point's noise."""
        rows = points.reshape(len(points), self.dim)
        if self.noise is None:
            return rows
        known = torch.tensor(np.nan_to_num(rows))
        return self.noise.basis(0).like(known).coordinates(known).numpy()

    def shaped(self, rows: np.ndarray) -> np.ndarray:
        """Flat rows in the shape of a point, or of the layer that has the noise."""
        shape = self.layer_shape or self.point_shape
        return rows[:, : int(np.prod(shape))].reshape(len(rows), *shape)

    def batch(self, positions: Integers) -> Batch:
        return Batch(self.source.points(positions), self.labels[positions], self.indices[positions])


def keeping_warnings(build: Callable[_P, Problem]) -> Callable[_P, Problem]:
    """Add the warnings to the problem's notes, so that a stored run and its report have them."""

    @wraps(build)
    def built(*arguments: _P.args, **keywords: _P.kwargs) -> Problem:
        with recorded_warnings() as messages:
            problem = build(*arguments, **keywords)
        problem.notes = tuple(dict.fromkeys((*problem.notes, *messages)))
        problem.warned = frozenset(messages)
        return problem

    return built


@keeping_warnings
def prepare(
    model: Any,
    inputs: Any,
    labels: Any,
    calling: ModelKeywords,
    *,
    indices: Any = None,
    target: Any = None,
    needs_scores: bool = False,
    holds_fixed: bool = False,
) -> Problem:
    """With ``holds_fixed``, the caller will keep a table's text and missing values as they are."""
    warn_of_other_index(inputs, labels, "labels")
    source = in_fitted_order(as_source(with_names(inputs, model), keeps_text=True), model)
    matched = matched_by_name(calling, source.or_named(known_columns(model)))
    calling = cast(ModelKeywords, {**calling, **matched})
    options = replace(model_options(calling), needs_scores=needs_scores)
    classes = class_list(calling.get("classes"))
    if options.device is None and torch.is_tensor(inputs) and inputs.device.type != "cpu":
        options = replace(options, device=inputs.device)
    if not holds_fixed or isinstance(model, torch.nn.Module | OnnxModel):
        refuse_text(source)
    if source.count == 0:
        raise InputError("There are no points to measure: the data are empty. Give at least one.")
    source = scaled_for(source, model, options)
    if holds_fixed:
        source = with_coded_columns(source, model)
    options = sparing_categories(options, source)
    source, adapted = adapt_to_data(model, source, labels, options)
    warn_of_gaps(inputs, model)
    warn_of_square_points(options, adapted.classifier.forward.model_shape)
    if labels is not None:
        unlabelled = replace(source.without_labels(), classes=source.classes)
        source = unlabelled.with_labels(_labels_of(labels, source.count))
    indices = point_indices(indices, source.count)
    classifier = adapted.classifier
    options = replace(options, bounds=classifier.forward.bounds)
    raw = None if source.read_labels is None else source.read_labels(np.arange(source.count))
    predicted, digests, has_missing = first_pass(classifier, source, indices, raw, holds_fixed)

    read = read_labels(raw, predicted, indices, source, adapted, classes, labels is not None)
    if raw is not None and options.output is None and classifier.convention.is_cut_at_zero:
        warn_of_other_threshold(classifier, source, read.codes)
    if target is not None:
        classifier.target = target_classes(target, read.names, classifier.convention.class_count)
        if len(classifier.target) < as_array(target, "target").size == source.count:
            message = (
                "target is one set of classes for all the points. For a target of each point's "
                "own, measure the points in groups."
            )
            warn(message)

    is_scaled = (source.divisor or 1) > 1
    units = PIXEL_UNITS if is_scaled else "the units of the inputs"
    if options.mean is not None or options.std is not None:
        units += ", before normalisation by mean and std"
    return Problem(
        model,
        options,
        classifier,
        source,
        indices,
        read.codes,
        read.codes == predicted,
        digests,
        None if read.names is None else [str(name) for name in read.names],
        read.accuracy,
        time_an_evaluation(classifier, source),
        units,
        (*source.notes, *adapted.notes, *read.notes),
        adapted.speed_ups,
        has_missing,
    )


def _labels_of(labels: Any, count: int) -> np.ndarray:
    values = as_array(labels, "labels")
    one_hot = count == 1 and values.ndim == 1 and len(values) > 1 and sorted(values)[-2:] == [0, 1]
    return values[None] if one_hot else values


def time_an_evaluation(classifier: Classifier, source: Source) -> float:
    rows = min(classifier.batch_size, 64)
    batch = classifier.points(source.points(np.array([0]))).expand(rows, -1)
    started = time.perf_counter()
    classifier.predict(batch).cpu()
    return (time.perf_counter() - started) / rows
