"""Noise of any shape. The input is x + A·u, and methods see only the coordinates u.

Every A here is diag(outer)·Q·diag(inner), where the columns of Q are orthonormal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import Integers, take

Bounds: TypeAlias = tuple[Any, Any]
"""The lowest and the highest value: two numbers, or two vectors with one for each coordinate."""


@dataclass(frozen=True)
class Axes:
    """Some of the input's own coordinates."""

    moving: Any
    width: int

    @property
    def dim(self) -> int:
        return len(self.moving)

    def expand(self, u: Tensor) -> Tensor:
        return u.new_zeros(len(u), self.width).index_copy_(1, self.moving, u)

    def project(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.moving)

    def sizes(self, x: Tensor) -> Tensor:
        return self.project(x).abs()


@dataclass(frozen=True)
class Span:
    """The span of some orthonormal rows."""

    rows: Any

    @property
    def dim(self) -> int:
        return len(self.rows)

    def expand(self, u: Tensor) -> Tensor:
        return u @ self.rows

    def project(self, x: Tensor) -> Tensor:
        return x @ self.rows.T

    def sizes(self, x: Tensor) -> Tensor:
        return (x.square() @ self.rows.square().T).sqrt()


@dataclass(frozen=True)
class Complement:
    """All directions normal to some orthonormal rows.

    u has the input's own coordinates and is projected. That gives the right paths, and so the
    right ψ, but not the right dimension for a ball.
    """

    rows: Any

    @property
    def dim(self) -> int:
        return int(self.rows.shape[1])

    def project(self, x: Tensor) -> Tensor:
        return x - (x @ self.rows.T) @ self.rows

    expand = project

    def sizes(self, x: Tensor) -> Tensor:
        return x.abs()


@dataclass(frozen=True)
class Cosines:
    """Some coefficients of the cosine transform of each channel of an image."""

    down: Any
    across: Any
    """The lowest cosines along the height and along the width, as rows."""
    kept: Axes
    """Among the coefficients, whose axes are `before`, `down`, `across` and `after`."""
    before: int
    after: int
    """The numbers of channels on either side of the image's own two axes."""

    @property
    def dim(self) -> int:
        return self.kept.dim

    def expand(self, u: Tensor) -> Tensor:
        return self._transformed(self.kept.expand(u), self.down.T, self.across.T)

    def project(self, x: Tensor) -> Tensor:
        return self.kept.project(self._transformed(x, self.down, self.across))

    def sizes(self, x: Tensor) -> Tensor:
        return x.square().mean(dim=1, keepdim=True).sqrt().expand(-1, self.dim)

    def _transformed(self, rows: Tensor, down: Tensor, across: Tensor) -> Tensor:
        images = rows.reshape(len(rows), self.before, down.shape[1], across.shape[1], self.after)
        return (down @ images.movedim(4, 2) @ across.T).movedim(2, 4).flatten(1)


@dataclass(frozen=True)
class Basis:
    """The matrix A of one point, or of many. It holds numpy arrays until `like` is called."""

    directions: Axes | Span | Complement | Cosines
    outer: Any = None
    inner: Any = None

    @property
    def dim(self) -> int:
        return self.directions.dim

    def like(self, points: Tensor) -> "Basis":
        return _as_tensors(self, points)

    def lift(self, u: Tensor) -> Tensor:
        """A·u."""
        return _times(self.directions.expand(_times(u, self.inner)), self.outer)

    def pull(self, slopes: Tensor) -> Tensor:
        """The gradient in u, from that in the input."""
        return _times(self.directions.project(_times(slopes, self.outer)), self.inner)

    def embed(self, u: Tensor) -> Tensor:
        """Q·u, which has the input's coordinates and the length of u."""
        return self.directions.expand(u)

    def coordinates(self, x: Tensor) -> Tensor:
        return _over(self.directions.project(_over(x, self.outer)), self.inner)

    def sizes(self, x: Tensor) -> Tensor:
        """For each coordinate of u, a number whose floats are as coarse as those of the input."""
        return _over(self.directions.sizes(_over(x, self.outer)), self.inner)


def _times(rows: Tensor, factors: Tensor | None) -> Tensor:
    return rows if factors is None else rows * factors


def _over(rows: Tensor, factors: Tensor | None) -> Tensor:
    return rows if factors is None else rows / factors


def _as_tensors(value: Any, like: Tensor) -> Any:
    if isinstance(value, np.ndarray):
        dtype = like.dtype if value.dtype.kind == "f" else torch.long
        return torch.tensor(value, dtype=dtype).to(like.device)
    if is_dataclass(value):
        return type(value)(*(_as_tensors(part, like) for part in vars(value).values()))  # type: ignore[misc]
    return value


class Placement:
    """Points with their bases, which all have one dimension. A missing value stays NaN."""

    def __init__(self, points: Tensor, bases: Sequence[Basis]) -> None:
        distinct = {id(basis): basis for basis in bases}
        self.points, self._bases = points, [basis.like(points) for basis in distinct.values()]
        self._which = np.array([list(distinct).index(id(basis)) for basis in bases])
        every, known = np.arange(len(points)), points.nan_to_num()
        self.origins = self._each(Basis.coordinates, every, known)
        self.sizes = self._each(Basis.sizes, every, known)

    def inputs(self, owner: Integers, coordinates: Tensor) -> Tensor:
        """At its origin, an owner's input is exactly its point."""
        moves = self._each(Basis.lift, owner, coordinates - take(self.origins, owner))
        return moves.add_(take(self.points, owner))

    def gradients(self, owner: Integers, slopes: Tensor) -> Tensor:
        return self._each(Basis.pull, owner, slopes)

    def embedded(self, owner: Integers, vectors: Tensor) -> Tensor:
        return self._each(Basis.embed, owner, vectors)

    def bounds(self, given: Bounds | None) -> Bounds | None:
        """The input's bounds in u, where they make one box for all the points."""
        bases = self._bases
        if not given or not all(isinstance(basis.directions, Axes) for basis in bases):
            return None
        if not torch.is_tensor(given[0]) and all(basis.outer is None for basis in bases):
            return given
        zeros = torch.zeros_like(self.points[:1])
        low, high = (bases[0].coordinates(zeros + limit)[0] for limit in given)
        return (low, high) if len(bases) == 1 else None

    def _each(
        self, apply: Callable[[Basis, Tensor], Tensor], owner: Integers, rows: Tensor
    ) -> Tensor:
        if len(self._bases) == 1 or not len(owner):
            return apply(self._bases[0], rows)
        which = self._which[owner]
        groups = {k: np.flatnonzero(which == k) for k in np.unique(which)}
        parts = [apply(self._bases[k], take(rows, group)) for k, group in groups.items()]
        return take(torch.cat(parts), np.concatenate(list(groups.values())).argsort())
