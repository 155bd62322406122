"""Data that can be read a few points at a time."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from empirical._errors import InputError, brief, warn

Reader: TypeAlias = Callable[[np.ndarray], np.ndarray]

LARGEST_DIMENSION = 2**20
SPLIT_NOTE = "The points are those of the {} split, which --split chooses."
_EXACT = 2**24
"""Single precision holds every whole number below this."""
_LABEL_KEYS = ("label", "labels", "target", "targets", "class", "y")
_NUMERIC_KINDS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_INPUT_KEYS = ("pixel_values", "image", "images", "input", "inputs", "features", "data", "x")


@dataclass(frozen=True)
class Provenance:
    """Where the command line found the data, and the model that goes with them."""

    model: str | None = None
    data: str | None = None
    model_digest: str | None = None
    data_digest: str | None = None
    own_digest: str | None = None
    """The data's digest is of the columns in the model's order, and this one in the file's."""
    labels: str | None = None
    """The name of a separate file of labels."""


@dataclass(frozen=True)
class Source:
    """``read`` and ``read_labels`` take positions, and touch only those points if they can."""

    count: int
    read: Reader
    read_labels: Reader | None = None
    classes: Sequence[str] | None = None
    """Names for the labels 0, 1, …"""
    columns: Sequence[str] | None = None
    """Names for the coordinates of a table's points."""
    notes: Sequence[str] = field(default_factory=tuple)
    provenance: Provenance = field(default_factory=Provenance)
    flaw: Callable[[int], str] | None = None
    """Says what in the file makes a point hold NaN or infinity."""
    divisor: int | None = None
    """What `points` divides by, if not by `full_scale`."""
    has_deep_pixels: bool = False
    files: Sequence[Path] = ()
    """If each point is a file in a folder, those files."""
    categories: Mapping[str, Any] = field(default_factory=dict)
    """For each column of text, its values. A point holds the position of its own among them."""
    given_columns: Sequence[str] | None = None
    order: Sequence[int] | None = None
    """If the columns were rearranged: the user's own, and the position there of each of ours."""
    whole: "Source | None" = None
    positions: np.ndarray | None = None
    """If these points were chosen from a file: all of it, and their positions there."""
    labels_are_positions: bool = False
    """Whether a label that is a number counts along `classes`, although their names are numbers."""

    @property
    def is_category(self) -> np.ndarray:
        """For each column, or for all at once."""
        return np.array([name in self.categories for name in self.columns or [""]])

    @property
    def category_keys(self) -> dict[int, np.ndarray]:
        """By a column's position, a number for each code that depends on its value alone.

        A code depends on the other rows too, so it cannot identify a point in a larger table.
        """
        return {
            k: np.array(list(map(_key_of, values.tolist())))
            for k, name in enumerate(self.columns or ())
            if (values := self.categories.get(name)) is not None
        }

    @property
    def is_reordered(self) -> bool:
        """Whether the columns that are kept stand in another order than the user's."""
        return self.order is not None and list(self.order) != sorted(self.order)

    def is_split(self, split: str) -> bool:
        """Whether the points were chosen as this split from a file or a folder of images."""
        return SPLIT_NOTE.format(split) in self.notes

    def or_named(self, names: Sequence[str]) -> "Source":
        """With these names if the columns have none, unless they could be taken for positions."""
        like_positions = all(name.isdecimal() and int(name) <= len(names) for name in names)
        return self if self.columns or like_positions else replace(self, columns=names)

    def as_frame(self, points: np.ndarray) -> pd.DataFrame:
        return decoded(points, self.columns or (), self.categories)

    @property
    def full_scale(self) -> int:
        """The value of white, if the values are pixels in whole numbers; else 1."""
        return self._white(self.read(np.array([0])))

    def only(self, positions: np.ndarray) -> "Source":
        labels, flaw = self.read_labels, self.flaw
        return replace(
            self,
            count=len(positions),
            read=lambda rows: self.read(positions[rows]),
            read_labels=labels and (lambda rows: labels(positions[rows])),
            flaw=flaw and (lambda row: flaw(positions[row])),
            files=self.files and [self.files[k] for k in positions],
            whole=self,
            positions=positions,
        )

    def with_labels(self, labels: Any) -> "Source":
        values = np.atleast_1d(as_array(labels, "labels"))
        if len(values) != self.count:
            raise InputError(
                f"There are {len(values)} labels for {self.count} points. Give one label a point."
            )
        return replace(self, read_labels=values.__getitem__)

    def without_labels(self) -> "Source":
        notes = [note for note in self.notes if not note.startswith(("Labels", "The data also"))]
        return replace(self, read_labels=None, classes=None, notes=notes)

    def noting(self, notes: Sequence[str]) -> "Source":
        return replace(self, notes=[*self.notes, *notes])

    def points(self, positions: np.ndarray) -> np.ndarray:
        """Real-valued points; by default, bytes are scaled to [0, 1]."""
        values = self.read(positions)
        if values.dtype == object and pd.api.types.infer_dtype(values.ravel()) != "string":
            with suppress(TypeError, ValueError):  # As from a frame with a column of booleans.
                values = values.astype(np.float64)
        if values.dtype.kind not in "biuf":
            raise InputError(f"The inputs hold {values.dtype} values. They must be real numbers.")
        if values.ndim == 1:
            values = values[:, None]
        is_double = values.dtype.kind == "f" and values.dtype.itemsize >= 8
        points: np.ndarray = values.astype(np.float64 if is_double else np.float32)
        divisor = self.divisor or self._white(values)
        return points if divisor == 1 else points / divisor

    def _white(self, values: np.ndarray) -> int:
        return 65535 if self.has_deep_pixels else 255 if values.dtype == np.uint8 else 1


def _key_of(category: Any) -> int:
    """One missing value turns a column's whole numbers into floats, so 3 and 3.0 are the same."""
    is_whole = isinstance(category, float) and category.is_integer()
    return zlib.crc32(repr(int(category) if is_whole else category).encode()) % _EXACT


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to_dense()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if scipy.sparse.issparse(values):
        return values.toarray()
    if np.ma.is_masked(values):
        return values.astype(float).filled(np.nan)
    if isinstance(values, list | tuple) and any(torch.is_tensor(item) for item in values):
        values = [as_array(item, what) for item in values]
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(
            f"The {what} differ in shape ({brief(error)}). Make them alike."
        ) from error


def from_array(values: Any, labels: Any = None) -> Source:
    """``values`` is an array or a tensor, which may be sparse or mapped from a file."""
    if values.ndim == 0:
        raise InputError("The inputs are a single number. Give an array with one point a row.")
    if scipy.sparse.issparse(values):
        values = values.tocsr() if values.ndim == 2 else values.toarray()
    elif torch.is_tensor(values) and values.layout != torch.strided:
        values = values.detach().cpu().to_sparse_coo()

    def read(rows: np.ndarray) -> np.ndarray:
        is_sparse = getattr(values, "is_sparse", False)
        chosen = values.index_select(0, torch.as_tensor(rows)) if is_sparse else values[rows]
        return as_array(chosen, "inputs")

    source = Source(values.shape[0], read)
    return source if labels is None else source.with_labels(labels)


def from_frame(frame: pd.DataFrame) -> Source:
    values, categories = np.empty(frame.shape), {}
    for place, (name, column) in enumerate(frame.items()):
        if pd.api.types.infer_dtype(column) in _NUMERIC_KINDS:
            values[:, place] = column.to_numpy(np.float64, na_value=np.nan)
        else:
            values[:, place], categories[str(name)] = encoded(column)
    return replace(from_array(values), columns=list(map(str, frame.columns)), categories=categories)


def encoded(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """A code for each cell, and the value for each code, in the column's own type."""
    codes = pd.factorize(column.map(repr).astype(str))[0]
    return codes, column.iloc[np.unique(codes, return_index=True)[1]]


def decoded(
    points: np.ndarray, columns: Sequence[str], categories: Mapping[str, Any]
) -> pd.DataFrame:
    """Any real number is read as some category, because probes move every coordinate."""
    frame = pd.DataFrame(points, columns=list(columns))
    for name, values in categories.items():
        codes = frame[name].fillna(0).round().clip(0, len(values) - 1).to_numpy(np.int64)
        frame[name] = values.iloc[codes].set_axis(frame.index)
    return frame


def refuse_text(source: Source) -> Source:
    if source.categories:
        raise InputError(
            f"Column {next(iter(source.categories))!r} is not numeric. Pass only the features as "
            "inputs, and the labels apart. If it is a feature, encode it as numbers."
        )
    return source


def places_of(wanted: Sequence[str], names: Sequence[str]) -> list[Any]:
    """Each wanted name's position, or None. Without an exact match, case and spacing may differ."""
    exact = {name: k for k, name in enumerate(names)}
    lower = {name.strip().lower(): k for k, name in enumerate(names)}
    # LightGBM stores a name with underscores for its spaces.
    loose = {name.replace(" ", "_"): k for name, k in lower.items()} | lower
    keys = ((name, name.strip().lower()) for name in wanted)
    found = [exact.get(name, loose.get(k, loose.get(k.replace(" ", "_")))) for name, k in keys]
    claims = Counter(found)
    return [
        place if name in exact or claims[place] == 1 else None
        for name, place in zip(wanted, found, strict=True)
    ]


def are_in_place(places: Sequence[int | None]) -> bool:
    """Whether each name that `places_of` found is where it is wanted, so that positions will do."""
    return all(place in (None, k) for k, place in enumerate(places))


def warn_if_reordered(source: Source, receiver: str) -> None:
    """For something that gets the model's columns and has no names by which to check them."""
    if source.is_reordered:
        warn(
            f"The table's columns are not in the order that the model was fitted on. {receiver} "
            f"gets them in the model's order, which is {listed(source.columns or ())}."
        )


def in_order_of(source: Source, wanted: Sequence[str] | None) -> Source:
    """A table's columns in the order of the names that a model was fitted on."""
    if not wanted or source.columns is None or list(source.columns) == list(wanted):
        return source
    order = places_of(wanted, source.columns)
    if None in order:
        raise InputError(
            f"The inputs lack the column {wanted[order.index(None)]!r}, on which the model was "
            "fitted."
        )
    names = zip(wanted, (source.columns[k] for k in order), strict=True)
    return replace(
        source,
        read=lambda rows: source.read(rows)[:, order],
        columns=list(wanted),
        categories={new: source.categories[old] for new, old in names if old in source.categories},
        given_columns=source.columns,
        order=order,
    )


def find_key(names: Sequence[Any], wanted: Sequence[str]) -> Any:
    """The name that matches the earliest wanted one, whatever its case; else None."""
    lowered = {str(name).strip().lower(): name for name in names}
    return next((lowered[name] for name in wanted if name in lowered), None)


def input_key(names: Sequence[Any], suffix: str = "") -> Any:
    return find_key(names, [key + suffix for key in _INPUT_KEYS])


def label_key(names: Sequence[Any], suffix: str = "") -> Any:
    return find_key(names, [key + suffix for key in _LABEL_KEYS])


def listed(names: Sequence[Any], most: int = 6) -> str:
    """The first names, quoted, for a message."""
    return ", ".join([repr(str(name)) for name in names[:most]] + ["…"] * (len(names) > most))


def unused_keys(names: Sequence[Any]) -> list[str]:
    """A note for data that have no labels under a usual key, but have these other keys."""
    note = (
        f"The data also hold {listed(names)}. If one of these is the labels, name it 'label', or "
        "pass it as labels= (--label-column)."
    )
    return [note] if names else []
