"""Flat arrays of samples.

Long vectors stay on the model's device. The few numbers a sample that steer the work are numpy
arrays, because the host needs them to decide what to ask next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from empirical._engine.devices import upload

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]


@dataclass
class Columns:
    """A table whose fields are arrays, tensors or other such tables, with one row a sample."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Integers | Flags) -> Self:
        which = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        return type(self)(*(_select(values, which) for values in vars(self).values()))

    def __setitem__(self, rows: Integers, new: Self) -> None:
        for name, values in vars(self).items():
            values[rows] = getattr(new, name)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(_join, zip(*(vars(part).values() for part in parts), strict=True)))


def _select(values: Any, which: Integers) -> Any:
    if isinstance(values, np.ndarray):
        return values.take(which, axis=0)  # Indexing is several times slower on short rows.
    return take(values, which) if torch.is_tensor(values) else values[which]


def _join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Columns):
        return parts[0].joined(parts)
    return torch.cat(list(parts)) if torch.is_tensor(parts[0]) else np.concatenate(parts)


def take(rows: torch.Tensor, which: Integers, out: torch.Tensor | None = None) -> torch.Tensor:
    return torch.index_select(rows, 0, upload(which, rows.device), out=out)


def column(values: Floats, like: torch.Tensor) -> torch.Tensor:
    """One factor for each row, with the dtype and device of ``like``."""
    # numpy narrows a short array faster than torch.
    narrow = values.astype(np.float32) if like.dtype == torch.float32 else values
    return upload(narrow[:, None], like.device).to(like.dtype)


def to_host(values: torch.Tensor) -> Floats:
    return values.cpu().numpy().astype(np.float64)


def lengths(rows: torch.Tensor) -> Floats:
    return to_host(torch.linalg.vector_norm(rows, dim=-1))


def row_minima(values: Floats) -> Floats:
    """The same as ``values.min(axis=1)``, which is four times slower on short rows."""
    return values[np.arange(len(values)), values.argmin(axis=1)]


def unit_rows(rows: torch.Tensor) -> torch.Tensor:
    """Rows of zeros stay zero. Dividing by the largest entry first avoids underflow."""
    scaled = (rows / rows.abs().amax(dim=-1, keepdim=True)).nan_to_num_(0, 0, 0)
    return torch.nn.functional.normalize(scaled, dim=-1)


def runs(counts: Integers) -> tuple[Integers, Integers]:
    """For runs of the given lengths laid end to end: each row's run, and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def improving_rows(owner: Integers, values: Floats, best: Floats) -> Integers:
    """Each owner's first row with its least value, if that is below the owner's ``best``."""
    rows = np.flatnonzero(values < best[owner])
    if (owner[1:] > owner[:-1]).all():  # No owner has two rows.
        return rows
    rows = rows[np.lexsort((values[rows], owner[rows]))]
    return rows[np.diff(owner[rows], prepend=-1) != 0]


def blocks(count: int, size: int) -> list[Integers]:
    """The numbers below ``count``, at most ``size`` at a time."""
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def evenly_spaced(count: int, most: int) -> Integers:
    """The numbers below ``count``, or ``most`` of them at equal gaps."""
    return np.arange(size := min(count, most)) * count // max(size, 1)
