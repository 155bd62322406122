"""Match the labels and the target to the model's classes, and warn of likely mistakes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from empirical._engine.arrays import Integers, evenly_spaced, to_host
from empirical._errors import InputError, warn
from empirical._inputs.data.labels import encode_labels, imagenet_numbers, places_among
from empirical._inputs.data.source import Source, as_array, listed
from empirical._inputs.model.adapter import Adapted
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.outputs import LIKE_A_REGRESSION, label_names, widened

# So many points test the threshold of a single output, at this level of significance.
_THRESHOLD_POINTS, _THRESHOLD_LEVEL = 128, 0.01
# A regression on 0 and 1 has at least this share of its values between −½ and 1½.
_NEAR_SHARE = 0.8


class Labels(NamedTuple):
    codes: Integers
    """The number of each point's class among the model's outputs."""
    names: Sequence[Any] | None
    accuracy: float | None
    notes: list[str]


def read_labels(
    raw: np.ndarray | None,
    predicted: Integers,
    indices: Integers,
    source: Source,
    adapted: Adapted,
    classes: Any,
    are_given_apart: bool,
) -> Labels:
    """Labels that ``are_given_apart`` from the data are not numbered by the data's classes."""
    convention = adapted.classifier.convention
    count = convention.class_count
    if classes is not None and count not in (None, len(classes)):
        raise InputError(f"classes names {len(classes)} classes, but the model has {count}.")
    names, notes = _class_names(classes, adapted, source), []
    if raw is None:
        return Labels(predicted, names, None, ["The labels are the model's own predictions."])
    if convention.names:
        raw = np.array(label_names(raw)).reshape(raw.shape)
    elif (numbers := imagenet_numbers(raw, source.classes, names, count)) is not None:
        raw = numbers
        notes.append("The thousand WordNet ids are read as ImageNet's classes.")
    is_stated = classes is not None or bool(adapted.classes or convention.names)
    readings = []
    if source.labels_are_positions and raw.dtype.kind in "iu":
        readings = _numbered_readings(
            raw, indices, source.classes or [], names, count, is_stated, are_given_apart
        )
    try:
        readings = readings or [encode_labels(raw, indices, names, count)]
    except InputError as error:  # The column that was taken for the labels may be no such thing.
        origins = [note for note in source.notes if note.startswith("Labels")]
        raise InputError(" ".join([str(error), *origins])) from None
    codes, names = max(readings, key=lambda reading: (reading[0] == predicted).sum())
    if any((other != codes).any() or named != names for other, named in readings):
        way = "positions" if np.array_equal(codes, raw.ravel()) else "names"
        notes.append(
            "The data set's classes are named by numbers. The model is taken to know them by "
            f"their {way}, since no other reading agrees better with its predictions."
        )
    if names is not None and not is_stated and raw.dtype.kind in "OU":
        notes.append(
            "Class names are matched to the model's outputs in sorted order; classes= "
            "(--classes) sets another."
        )
    accuracy = float(np.mean(codes == predicted))
    if not are_given_apart and raw.dtype.kind in "iu":
        _warn_of_other_order(source.classes, names, codes, predicted)
    _warn_of_odd_labels(raw, accuracy, count or len(set(codes)))
    return Labels(codes, names, accuracy, notes)


def _numbered_readings(
    raw: np.ndarray,
    indices: Integers,
    folders: Sequence[Any],
    names: Sequence[Any] | None,
    count: int | None,
    is_stated: bool,
    are_given_apart: bool,
) -> list[tuple[Integers, Sequence[Any] | None]]:
    """The codes and names for each way in which a model may count folders named by numbers.

    It may have been trained on their positions, as the data set gives them, or on their names.
    """
    readings, stated = [], names if is_stated else None
    with suppress(InputError):
        readings.append((encode_labels(raw, indices, None, count)[0], names))
    if list(map(str, folders)) == list(map(str, range(len(folders)))) and not is_stated:
        return readings
    with suppress(InputError):
        positions = encode_labels(raw, indices, None, len(folders))[0]
        # If the positions fit all the folders, the names must too. This raises if they do not.
        if len(folders) == count:
            encode_labels(np.array(folders), np.arange(count), stated, count)
        readings.append(encode_labels(np.array(folders)[positions], indices, stated, count))
    if are_given_apart:
        with suppress(InputError):
            readings.append(encode_labels(raw, indices, names, count))
    return readings


def _class_names(classes: Any, adapted: Adapted, source: Source) -> Sequence[Any] | None:
    convention = adapted.classifier.convention
    if convention.names:
        return convention.names
    if classes is not None or adapted.classes is not None:
        return adapted.classes if classes is None else list(classes)
    fits = source.classes is not None and convention.class_count in (None, len(source.classes))
    return source.classes if fits else None


def target_classes(target: Any, names: Sequence[Any] | None, count: int | None) -> tuple[int, ...]:
    wanted = np.atleast_1d(as_array(list(target) if isinstance(target, set) else target, "target"))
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
            warn(
                f"The data set lists its classes as {listed(own)}, and the model as "
                f"{listed(names)}. The labels are read as the model's numbers, which is probably "
                "wrong. Pass the name of each point's class as labels=."
            )


def warn_of_other_threshold(classifier: Classifier, source: Source, codes: Integers) -> None:
    """Warn if the labels show that a single output is cut at ½, as a regression on them is."""
    rows = evenly_spaced(source.count, _THRESHOLD_POINTS)
    scores = to_host(widened(classifier.raw_scores(classifier.points(source.points(rows)))))[:, 0]
    between = codes[rows][(scores > 0) & (scores < 0.5)]
    # A calibrated logit gets over half of those right. One with class weights need not, but its
    # values usually spread far beyond 0 and 1.
    stays_near = np.mean(np.abs(scores - 0.5) < 1) > _NEAR_SHARE
    chance = binom.cdf(between.sum(), len(between), 0.5)
    if stays_near and codes.any() and chance < _THRESHOLD_LEVEL:
        warn(LIKE_A_REGRESSION)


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
    warn(message)
