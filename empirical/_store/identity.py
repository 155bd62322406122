"""Refuse to resume what another format, model or setting began."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from empirical._errors import InputError

Record = Mapping[str, Any]
FIRST_CLASSES = 4
"""How many classes a model's identity covers if it lacks ``every_class``."""


def as_json(record: Record) -> str:
    """Numbers from numpy are written as plain ones."""
    return json.dumps(
        record, indent=1, ensure_ascii=False, allow_nan=False, default=np.generic.item
    )


def check_format(place: Path, stamp: Record, name: str, version: int) -> None:
    if (found := stamp.get("format")) != name:
        held = found if str(found).startswith("heattheory-") else "file of another kind"
        raise InputError(f"{place} holds a {held}, not a {name}. Choose another path.")
    if not str(stamp.get("format_version")).isdecimal():
        raise InputError(f"{place} states no format version. Restore it, or choose another path.")
    if int(stamp["format_version"]) > version:
        raise InputError(
            f"{place} has format version {stamp['format_version']}, and this heattheory reads up "
            f"to {version}. Upgrade heattheory."
        )


def check_same(
    place: Path,
    kind: str,
    stored: Record,
    wanted: Record,
    models: tuple[Record | None, Record | None] = (None, None),
    others: Iterable[str] = (),
) -> None:
    """Refuse, naming what differs, unless each wanted setting and the model are the stored ones.

    ``models`` are the stored and the wanted identity. ``others`` are the caller's own findings.
    """
    differences = [
        f"{name} is {value!r} here and {stored.get(name)!r} there"
        for name, value in json.loads(as_json(wanted)).items()
        if stored.get(name) != value
    ]
    # Settings such as the normalisation change the responses too, and are then the better reason.
    old, new = models
    if not differences and old and new and not same_identity(old, new):
        differences.append("the model or its weights differ")
    if differences := [*differences, *others]:
        raise other_work(place, kind, *differences)


def other_work(place: Path, kind: str, *differences: str) -> InputError:
    return InputError(
        f"{place} holds another {kind}: {'; '.join(differences)}. Repeat that {kind} exactly to "
        "resume it, or write elsewhere."
    )


def both_differ(stored: Any, wanted: Any) -> bool:
    """Whether two digests differ. One that is missing, as in an older folder, shows nothing."""
    return len({stored, wanted} - {None}) > 1


def same_identity(stored: Record, wanted: Record) -> bool:
    """The same weights, and the same responses up to rounding. Older records lack ``further``."""
    if "further" in stored and not agreeing(stored["further"], wanted["further"]).all():
        return False
    old, new = np.array(stored["responses"]), np.array(wanted["responses"])
    if not stored.get("every_class"):
        new = new[:, :FIRST_CLASSES]
    return stored["digest"] == wanted["digest"] and bool(agreeing(old, new).all())


def agreeing(first: Any, second: Any, tolerance: float = 1e-3, floor: float = 0.01) -> np.ndarray:
    """For each row of responses, whether the two are the same up to rounding.

    A lone score near its threshold is all rounding, so a row's size counts as at least ``floor``
    times the median size.
    """
    old, new = np.array(first), np.array(second)
    if old.shape != new.shape:
        return np.zeros(len(old), bool)
    sizes = np.abs(old).max(axis=1)
    return np.abs(old - new).max(axis=1) <= tolerance * sizes.clip(floor * np.median(sizes))
