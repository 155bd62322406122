"""Which columns of a table are the features, and which holds the labels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from empirical._errors import InputError
from empirical._inputs.data.source import find_key, label_key, listed

_ROW_NUMBER_NAMES = ("", "unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class TableOptions:
    label_column: str | None = None
    decimal: str | None = None
    features: Sequence[str] = ()
    """The columns that the model was fitted on, if it knows them."""
    columns: Sequence[str] = ()
    """The features that the user chose: names, positions or ranges."""
    header: bool | None = None
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By column, how the model spells each text that it knows as a category."""


class Roles(NamedTuple):
    features: list[int]
    label: int | None
    notes: list[str]


def choose_roles(
    path: Path,
    names: list[str],
    texts: set[int],
    options: TableOptions,
    *,
    others: Set[int] = frozenset(),
    places: Sequence[int] = (),
) -> Roles:
    """``texts`` are the columns that hold no numbers, and ``others`` those that hold no names.

    ``places`` are the columns' positions from 1, if the file has empty ones between them.
    """
    places = places or range(1, len(names) + 1)
    index = {name: k for k, name in enumerate(names)}
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename one.")

    def named(wanted: str, remedy: str) -> int:
        name = wanted if wanted in index else find_key(names, [wanted.strip().lower()])
        if name is None:
            raise InputError(f"{path} has no column {wanted!r}, only {listed(names, 12)}. {remedy}")
        return index[name]

    def chosen(wanted: str, option: str) -> list[int]:
        span = re.fullmatch(r"(-?\d+)(?:-(\d+))?", wanted.strip())
        if span and wanted not in names:
            first, last = int(span[1]), int(span[2] or span[1])
            inside = [k for k, place in enumerate(places) if first <= place <= last]
            if inside and first >= 1 and last <= places[-1]:
                return inside
            if -len(names) <= first == last < 0:
                return [len(names) + first]
        return [named(wanted, f"Give {option} a name, or a position from 1 to {places[-1]}.")]

    features = [k for wanted in options.columns for k in chosen(wanted, "--columns")]
    # In the file's order, which is that of any values that the user gives for each column.
    features = features or sorted(named(k, "The model was fitted on it.") for k in options.features)
    rest = [k for k, name in enumerate(names) if name.lower() not in _ROW_NUMBER_NAMES]
    rest = sorted(set(rest) - set(features))
    label: int | None
    if options.label_column is not None:
        label = chosen(options.label_column, "--label-column")[0]
    else:
        key = label_key(_without_coordinate([names[k] for k in rest]))
        loose = rest if features and not options.columns else [k for k in rest if k in texts]
        loose = [k for k in loose if k not in others]
        label = index[key] if key else loose[0] if len(loose) == 1 else None
    if label in features:
        raise InputError(f"Column {names[label]!r} of {path} is both a feature and the label.")

    notes = []
    if label is not None:
        notes.append(f"Labels come from column {names[label]!r}; --label-column chooses another.")
    if not features:
        unused = others if label is None else texts - {label}
        remarks = [names[k] for k in rest if k in unused]
        features = [k for k in rest if k != label and k not in unused]
        if remarks:
            notes.append(
                f"These columns hold no plain numbers, and are left out: {listed(remarks)}."
            )
    # A model that was fitted on named columns may take text.
    if (wrong := [names[k] for k in features if k in texts]) and not options.features:
        raise InputError(
            f"{path} has no plain numbers in {listed(wrong)}. Name the column of labels "
            "with --label-column, or the features with --columns."
        )
    if not features:
        raise InputError(f"{path} has no column of numbers beside its labels.")
    return Roles(features, label, notes)


def _without_coordinate(names: list[str]) -> list[str]:
    """In a table of coordinates x, y, z, the y is no label. In X, U, V, Y, the capital Y is."""
    return [
        name
        for before, name in pairwise(["", *names])
        if not (name == "y" and "x" in names) and (before.lower(), name.lower()) != ("x", "y")
    ]
