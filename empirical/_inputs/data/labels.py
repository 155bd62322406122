"""Turn labels in any usual form into the numbers of the model's outputs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._inputs.data.source import listed

_WORDNET_ID = re.compile(r"n\d{8}")


def encode_labels(
    raw: np.ndarray, indices: np.ndarray, classes: Sequence[Any] | None, count: int | None
) -> tuple[np.ndarray, Sequence[Any] | None]:
    """The class numbers, and the classes' names if they have any.

    ``classes`` names the model's outputs in order, and ``count`` is how many it has.
    """
    values = _one_a_point(raw, indices)
    if raw.ndim == 2 and raw.shape[1] > 1:
        return _in_range(values, indices, count), classes
    if (blank := pd.isna(values) | (values.astype(str) == "")).any():
        raise InputError(f"Point {indices[blank.argmax()]} has no label. Fill it in or drop it.")
    numbers = _as_numbers(values)
    if classes is not None:
        codes = _look_up(values, numbers, classes)
        if (codes >= 0).all():
            return codes, classes
        if numbers is None or _as_numbers(np.array(classes)) is not None:
            wrong = int((codes < 0).argmax())
            raise InputError(
                f"The label {str(values[wrong])!r} of point {indices[wrong]} is not among the "
                f"classes ({listed(classes)}). Rename it, list your names in the model's order "
                "with classes= (--classes), or measure against the model's own predictions "
                "(labels=None, --predicted)."
            )
    if numbers is None:
        names = sorted(set(values.astype(str)))
        if count is not None and len(names) != count:
            raise InputError(
                f"The labels have {len(names)} names ({listed(names)}) and the model {count} "
                "outputs. List the classes in the model's order with classes= (--classes)."
            )
        return np.searchsorted(names, values.astype(str)), names
    if count in (2, None) and set(numbers) <= {-1, 1}:
        numbers = np.maximum(numbers, 0)
    return _in_range(numbers, indices, count), classes


def imagenet_numbers(
    raw: np.ndarray, ids: Sequence[Any] | None, names: Sequence[Any] | None, count: int | None
) -> np.ndarray | None:
    """The labels' places among a thousand WordNet ``ids``, which is how ImageNet's models count.

    It is None for any other labels, and if the model's own ``names`` include such ids.
    """
    if ids is None or not len(ids) == count == 1000 or raw.dtype.kind != "U":
        return None
    is_named = names is not None and any(_WORDNET_ID.match(str(name)) for name in names)
    if is_named or not all(_WORDNET_ID.fullmatch(str(name)) for name in ids):
        return None
    return np.searchsorted(sorted(ids), raw) if np.isin(raw, ids).all() else None


def places_among(names: Sequence[Any], classes: Sequence[Any]) -> list[int | None]:
    """The number of the class that each name stands for, or None."""
    values = np.array(names)
    return [None if k < 0 else k for k in _look_up(values, _as_numbers(values), classes).tolist()]


def _one_a_point(raw: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if raw.size == len(raw):
        return raw.reshape(-1)
    if raw.ndim == 2 and raw.dtype.kind in "biuf":
        one_hot = ((raw == 1).sum(axis=1) == 1) & ((raw == 0).sum(axis=1) == raw.shape[1] - 1)
        if one_hot.all():
            return raw.argmax(axis=1)
        raise InputError(
            f"The label of point {indices[one_hot.argmin()]} is not one-hot. Give it one class."
        )
    raise InputError(f"The labels have shape {raw.shape}. Give one label a point, or one-hot rows.")


def _as_numbers(values: np.ndarray) -> np.ndarray | None:
    try:
        return values.astype(np.float64)
    except (ValueError, TypeError):
        return None


def _look_up(values: np.ndarray, numbers: np.ndarray | None, classes: Sequence[Any]) -> np.ndarray:
    class_numbers = _as_numbers(np.array(classes))
    if numbers is not None and class_numbers is not None:
        by_number = {number: code for code, number in enumerate(class_numbers)}
        return np.array([by_number.get(number, -1) for number in numbers])
    # ImageNet's names are lists of synonyms. Any of them will do, but the first one counts most.
    whole, first, plain_first, plain_any = (defaultdict[str, set[int]](set) for _ in range(4))
    for code, name in enumerate(map(str, classes)):
        # A label that is a number does not stand for a name such as "1,3-butadiene".
        synonyms = name.split(",") if numbers is None else [name]
        whole[name].add(code)
        first[synonyms[0]].add(code)
        plain_first[_plain(synonyms[0])].add(code)
        for synonym in synonyms:
            plain_any[_plain(synonym)].add(code)

    def code_of(name: str) -> int:
        plain = _plain(name)
        codes = whole[name] or first[name] or plain_first[plain] or plain_any[plain]
        if len(codes) > 1:
            raise InputError(
                f"The name {name!r} could mean any of the classes {sorted(codes)}. Use the numbers "
                "of the classes, or give each its own name with classes= (--classes)."
            )
        return min(codes, default=-1)

    return np.array([code_of(str(value)) for value in values])


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("_", " ").strip().lower()


def _in_range(numbers: np.ndarray, indices: np.ndarray, count: int | None) -> np.ndarray:
    wrong = (numbers != np.round(numbers)) | (numbers < 0) | (numbers >= (count or 2**31))
    if wrong.any():
        allowed = f"0 to {count - 1}" if count else "0 up"
        raise InputError(
            f"The label of point {indices[wrong.argmax()]} is {numbers[wrong.argmax()]:g}; the "
            f"model's classes are the whole numbers from {allowed}. Renumber the labels, or list "
            "the classes in the model's order with classes= (--classes)."
        )
    return numbers.astype(np.int64)
