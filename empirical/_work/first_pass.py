"""Read every point once, to check it and to get its prediction and its digest."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from empirical._engine.arrays import blocks
from empirical._errors import InputError, warn
from empirical._inputs.data.source import Source
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.foreign import ScikitModel, TableFunction
from empirical._inputs.model.forward import ModelError
from empirical._inputs.model.outputs import label_names

CHUNK_ELEMENTS = 2**22


class Digest(NamedTuple):
    """Of a point's values."""

    single: bytes
    """In single precision."""
    double: str
    """In double precision, for a point that has it; else empty."""


def are_finite(points: np.ndarray) -> np.ndarray:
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


def _are_still_signs(seen: set[str]) -> bool:
    """Whether these labels can be signs. A 0, the sign on the boundary, draws a warning."""
    if {"-1", "0"} <= seen <= {"-1", "0", "1"}:
        warn(
            "The model returns both -1 and 0, and both are read as class 0. If they differ, add 1 "
            "to its output and to the labels."
        )
        return True
    return seen <= {"-1", "1"}


def first_pass(
    classifier: Classifier,
    source: Source,
    indices: np.ndarray,
    labels: np.ndarray | None,
    holds_fixed: bool,
) -> tuple[np.ndarray, list[Digest], bool]:
    """The points' predictions and digests, and whether any has a missing value."""
    predictions: list[Any] = []
    has_missing, keys = False, source.category_keys
    digests, bounds, names = [], classifier.forward.bounds, classifier.convention.names
    are_signs = classifier.convention.are_signs
    size = max(CHUNK_ELEMENTS // int(np.prod(classifier.forward.point_shape)), 1)
    for positions in blocks(source.count, size):
        points = source.points(positions).reshape(len(positions), -1)
        gaps = np.flatnonzero(~are_finite(points))
        has_missing |= bool(len(gaps))
        if len(gaps) and not (holds_fixed and _accepts_missing(classifier, points[gaps])):
            refused = (k for k in gaps if not _accepts_missing(classifier, points[[k]]))
            row = positions[next(refused, gaps[0])]
            plain = (
                f"Row {indices[row]} of the inputs holds NaN or infinity. Mend it or leave it out."
            )
            raise InputError(source.flaw(row) if source.flaw else plain)
        if bounds and (outside := ((points < bounds[0]) | (points > bounds[1])).any(axis=1)).any():
            warn(
                f"Row {indices[positions[outside.argmax()]]} lies outside the bounds. The model "
                "sees it clipped, but the paths start at the unclipped point. Bounds are in the "
                "units of the inputs."
            )
        batch = classifier.points(points)
        predictions += (
            label_names(classifier.raw_scores(batch))
            if names or are_signs
            else classifier.predict(batch).tolist()
        )
        keyed = points.copy() if keys else points
        for k, own in keys.items():
            keyed[:, k] = own[points[:, k].astype(int)]
        digests += point_digests(keyed)
    if are_signs:  # Unless the data show labels that the probes did not.
        are_signs = _are_still_signs(set(predictions))
        classifier.convention = replace(classifier.convention, are_signs=are_signs)
        if are_signs or all(map(str.isdigit, predictions)):
            return np.array(predictions, int).clip(0), digests, has_missing
    elif not names:
        return np.array(predictions), digests, has_missing
    # The model returns names, and the probes may have missed some.
    names = tuple(sorted({*names, *predictions, *([] if labels is None else label_names(labels))}))
    classifier.convention = replace(classifier.convention, names=names)
    return np.searchsorted(names, predictions), digests, has_missing
