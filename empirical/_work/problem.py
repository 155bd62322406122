"""Put a model and its data together, and check them before the long work."""

import hashlib
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from empirical._engine.arrays import Integers, blocks, evenly_spaced
from empirical._engine.bases import Basis
from empirical._errors import InputError, MeasurementWarning
from empirical._inputs.bounds import fitted_bounds
from empirical._inputs.coded import with_coded_columns
from empirical._inputs.data.labels import encode_labels, imagenet_numbers, places_among
from empirical._inputs.data.source import (
    LARGEST_DIMENSION,
    Source,
    as_array,
    as_source,
    decoded,
    in_order_of,
    listed,
    places_of,
    refuse_text,
)
from empirical._inputs.model.adapter import Adapted, ModelOptions, adapt
from empirical._inputs.model.calling import ShapeMismatchError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.foreign import (
    Decoder,
    OnnxModel,
    ScikitModel,
    TableFunction,
    fitted_columns,
    is_estimator,
)
from empirical._inputs.model.forward import ModelError
from empirical._inputs.model.outputs import label_names
from empirical._inputs.model.trees import is_booster, is_xgboost, tree_columns
from empirical._inputs.noise_fit import FittedNoise
from empirical._inputs.normalisation import matched_by_name
from empirical._inputs.scaling import scaled_for
from empirical._runs.schema import PIXEL_UNITS
from empirical._work.options import ModelKeywords, model_options, point_indices

_CHUNK_ELEMENTS = 2**22


class Batch(NamedTuple):
    """Some of the points, as they travel to a worker."""

    inputs: np.ndarray
    labels: Integers
    indices: Integers


class Digest(NamedTuple):
    """Of a point's values."""

    single: bytes
    """In single precision."""
    double: str
    """In double precision, for a point that has it; else empty."""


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
        return self.source.columns or fitted_columns(self.model)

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
    source = in_fitted_order(as_source(inputs, keeps_text=True), model)
    calling = cast(ModelKeywords, {**calling, **matched_by_name(calling, source)})
    options = replace(model_options(calling), needs_scores=needs_scores)
    classes = calling.get("classes")
    if options.device is None and torch.is_tensor(inputs) and inputs.device.type != "cpu":
        options = replace(options, device=inputs.device)
    if not holds_fixed or isinstance(model, torch.nn.Module | OnnxModel):
        refuse_text(source)
    if source.count == 0:
        raise InputError("There are no points to measure: the data are empty. Give at least one.")
    source = scaled_for(source, model, options)
    if holds_fixed and (is_estimator(model) or is_booster(model)):
        source = with_coded_columns(source, model)
    source, adapted = _adapt_to_table(model, source, labels, options)
    if labels is not None:
        unlabelled = replace(source.without_labels(), classes=source.classes)
        source = unlabelled.with_labels(_labels_of(labels, source.count))
    indices = point_indices(indices, source.count)
    classifier = adapted.classifier
    options = replace(options, bounds=classifier.forward.bounds)
    raw = None if source.read_labels is None else source.read_labels(np.arange(source.count))
    predicted, digests, has_missing = _first_pass(classifier, source, indices, raw, holds_fixed)

    count = classifier.convention.class_count
    if classes is not None and count not in (None, len(classes)):
        raise InputError(f"classes names {len(classes)} classes, but the model has {count}.")
    names = _class_names(classes, adapted, source)
    codes, accuracy = predicted, None
    notes = [*source.notes, *adapted.notes]
    if raw is None:
        notes.append("The labels are the model's own predictions.")
    else:
        if classifier.convention.names:
            raw = np.array(label_names(raw)).reshape(raw.shape)
        elif (numbers := imagenet_numbers(raw, source.classes, names, count)) is not None:
            raw = numbers
            notes.append("The thousand WordNet ids are read as ImageNet's classes.")
        try:
            codes, encoded_names = encode_labels(raw, indices, names, count)
        except (
            InputError
        ) as error:  # The column that was taken for the labels may be no such thing.
            origins = [note for note in source.notes if note.startswith("Labels")]
            raise InputError(" ".join([str(error), *origins])) from None
        is_stated = classes is not None or adapted.classes or classifier.convention.names
        if encoded_names is not None and not is_stated and raw.dtype.kind in "OU":
            notes.append(
                "Class names are matched to the model's outputs in sorted order; classes= "
                "(--classes) sets another."
            )
        names, accuracy = encoded_names, float(np.mean(codes == predicted))
        if labels is None and raw.dtype.kind in "iu":
            _warn_of_other_order(source.classes, names, codes, predicted)
        _warn_of_odd_labels(raw, accuracy, count or len(set(codes)))
    if target is not None:
        wanted = np.atleast_1d(
            as_array(list(target) if isinstance(target, set) else target, "target")
        )
        classifier.target = _target_classes(wanted, names, count)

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
        codes,
        codes == predicted,
        digests,
        None if names is None else [str(name) for name in names],
        accuracy,
        time_an_evaluation(classifier, source),
        units,
        tuple(notes),
        adapted.speed_ups,
        has_missing,
    )


def in_fitted_order(source: Source, model: Any) -> Source:
    """A table's columns in the order that the model was fitted on.

    Boosted trees may also be given a table that has none of their names, and read it by position.
    """
    names = tree_columns(model)
    is_named = any(place is not None for place in places_of(names, source.columns or ()))
    return in_order_of(source, fitted_columns(model) or (names if is_named else None))


def _labels_of(labels: Any, count: int) -> np.ndarray:
    values = as_array(labels, "labels")
    one_hot = count == 1 and values.ndim == 1 and len(values) > 1 and sorted(values)[-2:] == [0, 1]
    return values[None] if one_hot else values


def _adapt_to_table(
    model: Any, source: Source, labels: Any, options: ModelOptions
) -> tuple[Source, Adapted]:
    """A function of a table may want a DataFrame or an array. With text, the first is likelier."""
    as_frame = partial(decoded, columns=source.columns or (), categories=source.categories)
    first = replace(options, decode=as_frame if source.categories else None)
    try:
        return _adapt_to(model, source, labels, first)
    except InputError as error:
        if (
            source.columns is None
            or is_estimator(model)
            # In an array, it would take the values of a category for their codes.
            or (is_xgboost(model) and source.categories and source.columns == tree_columns(model))
            or isinstance(model, torch.nn.Module | OnnxModel)
        ):
            raise
        other = partial(_as_values, as_frame) if source.categories else as_frame
        try:
            return _adapt_to(model, source, labels, replace(options, decode=other))
        except InputError as second:
            if _never_ran(error) and not _never_ran(second):
                raise
            raise error from error.__cause__


def _never_ran(error: InputError) -> bool:
    """Whether `_adapt_to` found no way in which the model takes a table."""
    return isinstance(error.__cause__, ShapeMismatchError)


def _as_values(as_frame: Decoder, points: np.ndarray) -> Any:
    return as_frame(points).to_numpy()


def _adapt_to(
    model: Any, source: Source, labels: Any, options: ModelOptions
) -> tuple[Source, Adapted]:
    """Read the data as a batch or, failing that, as one point with no batch axis."""
    first = source.read(np.array([0]))
    label_count = None if labels is None else as_array(labels, "labels").size
    readings = [source]
    if source.read_labels is None and first.size * source.count <= LARGEST_DIMENSION:
        whole = np.arange(source.count)
        single = replace(source, count=1, read=lambda rows: source.read(whole)[None][rows])
        likely = label_count == 1 < source.count or (
            first.ndim == 1 and label_count != source.count
        )
        readings = [single, source] if likely else [source, single]
    failures, unbatched = [], None
    for reading in readings:
        sample = _sample_of(reading)
        try:
            own = replace(options, bounds=fitted_bounds(options.bounds, reading, sample.shape[1:]))
            adapted = adapt(model, sample, own, partial(_spread_of, reading, sample[0].size))
        except InputError as error:
            failures.append(error)
            if reading is source and not isinstance(error, ShapeMismatchError) and not unbatched:
                raise
            continue
        # A model may seem to take one point with no batch axis, when that point is a batch.
        if adapted.classifier.forward.has_batch_axis:
            return reading, adapted
        unbatched = unbatched or (reading, adapted)
    if unbatched:
        return unbatched
    if source.columns is not None:
        raise InputError(
            f"{failures[0]} The table has {len(source.columns)} columns of features. If one "
            "is the label or an identifier, name the label with --label-column (a name or a "
            "position; -1 is the last), or the features with --columns. " + " ".join(source.notes)
        ) from failures[0]
    raise failures[0]


def _sample_of(source: Source) -> np.ndarray:
    if (size := source.read(np.array([0])).size) > LARGEST_DIMENSION or size == 0:
        raise InputError(
            f"A point has {size:,} coordinates; from 1 to {LARGEST_DIMENSION:,} are allowed. "
            "Check that the first axis counts the points, or downsample them."
        )
    positions = np.arange(min(source.count, 8))
    sample = source.points(positions)
    if not np.array_equal(sample, source.points(positions), equal_nan=True):
        raise InputError("The data change from one reading to the next. Turn augmentation off.")
    if source.flaw and (is_wrong := np.isinf(sample).any(axis=1)).any():
        raise InputError(source.flaw(int(is_wrong.argmax())))
    return np.nan_to_num(sample, posinf=0, neginf=0)


def _spread_of(source: Source, dim: int) -> np.ndarray:
    """All the points, or as many as one chunk holds, evenly spaced."""
    points = source.points(evenly_spaced(source.count, max(_CHUNK_ELEMENTS // dim, 1)))
    finite = _are_finite(points)
    return points[finite] if finite.any() else np.nan_to_num(points, posinf=0, neginf=0)


def _are_finite(points: np.ndarray) -> np.ndarray:
    return np.isfinite(points).reshape(len(points), -1).all(axis=1)


def point_digests(points: np.ndarray) -> list[Digest]:
    def hashed(row: np.ndarray, kind: str) -> bytes:
        return hashlib.sha256(row.astype(kind).tobytes()).digest()[:12]

    is_double = points.dtype == np.float64
    return [
        Digest(hashed(row, "<f4"), hashed(row, "<f8").hex()[:8] if is_double else "")
        for row in points
    ]


def _accepts_missing(classifier: Classifier, points: np.ndarray) -> bool:
    """Labels are trusted only from a model of tables, since the argmax of NaN is a label too."""
    if len(classifier.forward.point_shape) > 1 or np.isinf(points).any():
        return False
    try:
        scores = classifier.raw_scores(classifier.points(points))
    except ModelError:
        return False
    if classifier.convention.output == "labels":
        return isinstance(classifier.forward.model, ScikitModel | TableFunction)
    return not scores.isnan().any()


def _first_pass(
    classifier: Classifier,
    source: Source,
    indices: np.ndarray,
    labels: np.ndarray | None,
    holds_fixed: bool,
) -> tuple[np.ndarray, list[Digest], bool]:
    """The points' predictions and digests, and whether any has a missing value."""
    predictions: list[Any] = []
    has_missing = False
    digests, bounds, names = [], classifier.forward.bounds, classifier.convention.names
    size = max(_CHUNK_ELEMENTS // int(np.prod(classifier.forward.point_shape)), 1)
    for positions in blocks(source.count, size):
        points = source.points(positions).reshape(len(positions), -1)
        gaps = np.flatnonzero(~_are_finite(points))
        has_missing |= bool(len(gaps))
        if len(gaps) and not (holds_fixed and _accepts_missing(classifier, points[gaps])):
            refused = (k for k in gaps if not _accepts_missing(classifier, points[[k]]))
            row = positions[next(refused, gaps[0])]
            plain = (
                f"Row {indices[row]} of the inputs holds NaN or infinity. Mend it or leave it out."
            )
            raise InputError(source.flaw(row) if source.flaw else plain)
        if bounds and (outside := ((points < bounds[0]) | (points > bounds[1])).any(axis=1)).any():
            warnings.warn(
                f"Row {indices[positions[outside.argmax()]]} lies outside the bounds and is "
                "clipped. Bounds are in the units of the inputs.",
                MeasurementWarning,
                stacklevel=4,
            )
        batch = classifier.points(points)
        predictions += (
            label_names(classifier.raw_scores(batch))
            if names
            else classifier.predict(batch).tolist()
        )
        digests += point_digests(points)
    if not names:
        return np.array(predictions), digests, has_missing
    # The model returns names, and the probes may have missed some.
    names = tuple(sorted({*names, *predictions, *([] if labels is None else label_names(labels))}))
    classifier.convention = replace(classifier.convention, names=names)
    return np.searchsorted(names, predictions), digests, has_missing


def _class_names(classes: Any, adapted: Adapted, source: Source) -> Sequence[Any] | None:
    convention = adapted.classifier.convention
    if convention.names:
        return convention.names
    if classes is not None or adapted.classes is not None:
        return adapted.classes if classes is None else list(classes)
    fits = source.classes is not None and convention.class_count in (None, len(source.classes))
    return source.classes if fits else None


def _target_classes(
    wanted: np.ndarray, names: Sequence[Any] | None, count: int | None
) -> tuple[int, ...]:
    try:
        if wanted.size == 0 or (names is None and not all(str(k).isdecimal() for k in wanted)):
            raise InputError("no classes by those names")
        return tuple(sorted(set(encode_labels(wanted, wanted, names, count)[0].tolist())))
    except InputError as error:
        known = ", ".join(map(str, names[:10])) if names else f"0 to {(count or 0) - 1}"
        raise InputError(
            f"target is {wanted.tolist()}; it must list classes of the model ({known})."
        ) from error


def _warn_of_other_order(
    own: Sequence[Any] | None, names: Sequence[Any] | None, codes: Integers, predicted: Integers
) -> None:
    """A data set may number its ``own`` classes otherwise than the model does its ``names``.

    The labels are not renumbered, since the data set may already have done that.
    """
    if own is None or names is None or codes.max() >= len(own):
        return
    with suppress(InputError):  # A name is ambiguous.
        by_name = np.array(places_among(own, names))[codes]
        if (by_name == predicted).sum() > (codes == predicted).sum():
            warnings.warn(
                f"The data set lists its classes as {listed(own)}, and the model as "
                f"{listed(names)}. The labels are read as the model's numbers, which is probably "
                "wrong. Pass the name of each point's class as labels=.",
                MeasurementWarning,
                stacklevel=4,
            )


def _warn_of_odd_labels(raw: np.ndarray, accuracy: float, classes: int) -> None:
    if len(raw) < 5:
        return
    chance = 1 / max(classes, 2)
    # Test sets whose labels are withheld often have -1 in their place. One-hot rows never do.
    if accuracy < 1 and raw.size == len(raw) and np.isin(raw.astype(str), ("-1", "-1.0")).all():
        message = (
            "Every label is -1, which is read as the first class. If -1 means that a point has no "
            "label, measure against the model's own predictions (labels=None, --predicted)."
        )
    elif accuracy <= chance + 0.15 * (1 - chance):
        message = (
            f"The model gets {accuracy:.0%} of these points right, and chance gives {chance:.0%}. "
            "The preprocessing (scale_bytes, mean, std, layout) or the order of the labels is "
            "probably wrong."
        )
    else:
        return
    warnings.warn(message, MeasurementWarning, stacklevel=4)


def time_an_evaluation(classifier: Classifier, source: Source) -> float:
    rows = min(classifier.batch_size, 64)
    batch = classifier.points(source.points(np.array([0]))).expand(rows, -1)
    started = time.perf_counter()
    classifier.predict(batch).cpu()
    return (time.perf_counter() - started) / rows
