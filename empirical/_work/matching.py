"""Find the form in which a model takes the data: the order of columns, a table or an array."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import ismethod
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from scipy.stats import binom

from empirical._engine.arrays import evenly_spaced
from empirical._errors import InputError, warn
from empirical._inputs.bounds import fitted_bounds
from empirical._inputs.data.labels import encode_labels
from empirical._inputs.data.source import (
    LARGEST_DIMENSION,
    Source,
    are_in_place,
    as_array,
    decoded,
    in_order_of,
    listed,
    places_of,
)
from empirical._inputs.model.adapter import Adapted, ModelOptions, adapt
from empirical._inputs.model.calling import ShapeMismatchError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.fitted import fitted_columns, known_columns, owner_of
from empirical._inputs.model.foreign import (
    Decoder,
    OnnxModel,
    ScikitModel,
    is_classifier,
    is_estimator,
)
from empirical._inputs.model.returned import NoScoresError
from empirical._inputs.model.trees import (
    Booster,
    is_booster,
    reads_codes,
    reads_gaps_as_missing,
    tree_columns,
)
from empirical._work.first_pass import CHUNK_ELEMENTS, are_finite


def in_fitted_order(source: Source, model: Any) -> Source:
    """A table's columns in the order that the model was fitted on.

    Boosted trees may also be given a table that has none of their names, and read it by position.
    So does a method such as ``predict``, if some columns are renamed and the others are in place.
    """
    names = known_columns(model)
    if not names and ismethod(model) and not isinstance(model.__self__, type):
        _warn_of_unmatched_order(source, known_columns(model.__self__))
    places = places_of(names, source.columns or ())
    is_named = any(place is not None for place in places)
    if owner_of(model) is not model and None in places and are_in_place(places):
        return source
    return in_order_of(source, fitted_columns(model) or (names if is_named else None))


def _warn_of_unmatched_order(source: Source, fitted: list[str]) -> None:
    """For a method that the user wrote, which may or may not choose its own columns."""
    places = [place for place in places_of(fitted, source.columns or ()) if place is not None]
    if places != sorted(places):
        warn(
            "The method gets the columns in the table's order, and its object was fitted on the "
            f"order {listed(fitted)}. Unless the method reorders them itself, the results are "
            "wrong. Pass the object as the model, or reorder the table."
        )


def with_names(inputs: Any, model: Any) -> Any:
    """Rows of a table, as one Series or a list of them, keep the names that the model knows."""
    rows = [inputs] if isinstance(inputs, pd.Series) else inputs
    names = known_columns(model)
    if names and isinstance(rows, list) and rows and all(isinstance(r, pd.Series) for r in rows):
        is_named = None not in places_of(names, list(map(str, rows[0].index)))
        return pd.DataFrame(rows).infer_objects() if is_named else inputs
    return inputs


def warn_of_other_index(inputs: Any, values: Any, name: str) -> None:
    """Values go with the points by position, as they do in scikit-learn."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (inputs, values)):
        return
    if not inputs.index.equals(values.index) and set(inputs.index) == set(values.index):
        warn(
            f"The index of {name} is in another order than that of the inputs, and they are "
            f"paired by position. To pair them by index, pass {name}.loc[inputs.index]."
        )


def warn_of_gaps(inputs: Any, model: Any) -> None:
    """A sparse matrix is measured with zeros in its gaps, which the model may read otherwise."""
    if not (scipy.sparse.issparse(inputs) and reads_gaps_as_missing(model)):
        return
    rows, differs = scipy.sparse.csr_matrix(inputs)[evenly_spaced(inputs.shape[0], 64)], False
    with suppress(Exception):  # A pipeline may refuse sparse rows, and then knows only zeros.
        predict = Booster(model) if is_booster(model) else model.predict_proba
        differs = not np.allclose(predict(rows), predict(rows.toarray()))
    if differs:
        warn(
            "XGBoost takes the gaps in a sparse matrix for missing values, but they are measured "
            "as zeros, at which its scores differ. If it was fitted on a sparse matrix, pass a "
            "dense array with NaN in the gaps, which then stay fixed."
        )


def adapt_to_data(
    model: Any, source: Source, labels: Any, options: ModelOptions
) -> tuple[Source, Adapted]:
    """If one output has several columns and others do not, the labels can show it is the scores."""
    try:
        return _adapt_in_any_form(model, source, labels, options)
    except NoScoresError as error:
        if options.scores or not error.widest:
            raise
        with suppress(InputError):
            found = _adapt_in_any_form(model, source, labels, replace(options, scores=error.widest))
            labelled = found[0] if labels is None else found[0].with_labels(labels)
            if _labels_bear_out(found[1].classifier, labelled):
                warn(
                    f"Of the model's outputs, {error.widest!r} is measured, because it suits the "
                    "labels. Name the one that holds the scores with scores= (--scores)."
                )
                return found
        raise


def _labels_bear_out(classifier: Classifier, source: Source) -> bool:
    """Whether the predictions are clearly better than guessing among the labels that occur."""
    if source.read_labels is None:
        return False
    rows, count = evenly_spaced(source.count, 64), classifier.convention.class_count
    codes = encode_labels(source.read_labels(rows), rows, source.classes, count)[0]
    predicted = classifier.predict(classifier.points(source.points(rows))).cpu().numpy()
    errors, classes = (codes != predicted).sum(), max(len(set(codes)), 2)
    return (classes > 2 and not errors) or binom.cdf(errors, len(rows), 1 - 1 / classes) < 0.01


def _adapt_in_any_form(
    model: Any, source: Source, labels: Any, options: ModelOptions
) -> tuple[Source, Adapted]:
    """A function of a table may want a DataFrame or an array. With text, the first is likelier."""
    as_frame = partial(decoded, columns=source.columns or (), categories=source.categories)
    first = replace(options, decode=as_frame if source.categories else None)
    if source.categories and (owner := owner_of(model)) is not model and is_classifier(owner):
        # An estimator's method needs the table in the form on which the estimator was fitted.
        first = replace(options, decode=ScikitModel(owner, as_frame).table)
    try:
        return _adapt_to(model, source, labels, first)
    except InputError as error:
        if (
            source.columns is None
            or is_estimator(model)
            or (reads_codes(model) and source.categories and source.columns == tree_columns(model))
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
            bounds = fitted_bounds(options.bounds, reading, sample.shape[1:], known_columns(model))
            own = replace(options, bounds=bounds)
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
    points = source.points(evenly_spaced(source.count, max(CHUNK_ELEMENTS // dim, 1)))
    finite = are_finite(points)
    return points[finite] if finite.any() else np.nan_to_num(points, posinf=0, neginf=0)
