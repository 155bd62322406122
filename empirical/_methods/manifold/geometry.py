"""Manifolds as the searches see them: batches of flat float64 points.

They are on the model's device, unless it has no float64 or the autoencoder fails there.
A point of a manifold is named by its *code*: itself on an exact manifold, its latent vector on an
autoencoder's range.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import heattheory as ht
from empirical._engine.devices import with_float64
from empirical._errors import InputError, brief
from empirical._work import options as check

# A direction of the code is weak if it moves the point this many times less than the mean one.
_UNEVEN = 5


@dataclass(frozen=True)
class Frame:
    """The tangent space at each of a batch of points."""

    basis: Tensor
    """Orthonormal rows, or zero rows where the space has fewer dimensions."""
    is_tangent: bool = True
    """False when the rows span the normal space, that being the smaller."""
    lift: Tensor | None = None
    """For each row of the basis, the move of the code that makes a unit move along it."""
    stretch: Tensor | None = None
    """The root mean square of the Jacobian's singular values, as a column."""

    def __getitem__(self, rows: Any) -> "Frame":
        lift, stretch = (None if part is None else part[rows] for part in (self.lift, self.stretch))
        return Frame(self.basis[rows], self.is_tangent, lift, stretch)

    @property
    def is_uneven(self) -> np.ndarray:
        """Whether a quarter of the code's directions move the point far less than the rest."""
        assert self.lift is not None
        assert self.stretch is not None
        weakness = self.lift.norm(dim=2).quantile(0.75, dim=1) * self.stretch[:, 0]
        return (weakness > _UNEVEN).cpu().numpy()

    def coordinates(self, vectors: Tensor) -> Tensor:
        return (vectors[:, None].to(self.basis) @ self.basis.mT)[:, 0].double()

    def vectors(self, coordinates: Tensor) -> Tensor:
        return (coordinates[:, None].to(self.basis) @ self.basis)[:, 0].double()

    def code_moves(self, coordinates: Tensor) -> Tensor:
        assert self.lift is not None
        return (coordinates[:, None] @ self.lift)[:, 0]

    def tangent_part(self, vectors: Tensor) -> Tensor:
        spanned = self.vectors(self.coordinates(vectors))
        return spanned if self.is_tangent else vectors - spanned

    def normal_part(self, vectors: Tensor) -> Tensor:
        return vectors - self.tangent_part(vectors)


class Geometry(ABC):
    name: str
    dim: int
    intrinsic_dim: int
    device: torch.device
    tolerance: float
    """The relative error allowed in being on the manifold, or normal to it."""
    frame_cost: int = 1
    """How many steps of a search are worth one new frame."""

    def move_to(self, device: torch.device) -> None:
        self.device = with_float64(device)

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.float64, device=self.device)

    def flat(self, inputs: np.ndarray) -> Tensor:
        return self.tensor(inputs.reshape(len(inputs), -1))

    @abstractmethod
    def encode(self, points: Tensor) -> Tensor:
        """The codes at which data points are measured."""

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor: ...

    @abstractmethod
    def project(self, points: Tensor, near: Tensor) -> Tensor:
        """The codes of the nearest points; a search for them starts at the codes ``near``."""

    @abstractmethod
    def between(self, start: Tensor, end: Tensor, share: Tensor) -> Tensor:
        """Codes part of the way from one to another."""

    @abstractmethod
    def frame(self, codes: Tensor) -> Frame: ...

    @abstractmethod
    def reach(self, codes: Tensor) -> float:
        """The reach, or an upper bound found near these points. NaN if nothing is known."""


class ExactGeometry(Geometry):
    def __init__(self, manifold: ht.Manifold, dim: int, device: torch.device) -> None:
        self.tolerance = 1e-6
        self.manifold, self.dim, self.device = manifold, dim, device
        has_own_repr = type(manifold).__repr__ is not object.__repr__
        self.name = repr(manifold) if has_own_repr else type(manifold).__name__
        if (own := getattr(manifold, "dim", None)) != dim:
            raise InputError(
                f"The points have {dim} coordinates, but the manifold's dim is {own}. Give a "
                "manifold in the space of the data."
            )
        size = getattr(manifold, "intrinsic_dim", None)
        self.intrinsic_dim = check.whole("The manifold's intrinsic_dim", size, 1, dim - 1)

    def allow_for_rounding(self, points: Tensor) -> None:
        """Widen the tolerance if the projection near these points has only single precision."""
        size = float(points.abs().max()) or 1
        moves = np.random.default_rng(0).standard_normal(points.shape) / self.dim**0.5
        feet = self.encode(points + self.tensor(1e-4 * size * moves))
        drift = float((self.encode(feet) - feet).abs().max())
        if drift > 1e-9 * size or feet.equal(feet.float().to(feet)):
            self.tolerance = 1e-3

    def tangent_mismatch(self, points: Tensor) -> float:
        """How far the projection's derivative is from the projector on the tangent space.

        It is relative, and is the least over the points and steps, since an edge or rounding
        may spoil some of them.
        """
        feet, size = self.encode(points), float(points.abs().max()) or 1
        frame, generator = self.frame(feet), np.random.default_rng(0)
        moves = self.tensor(generator.standard_normal((4, *feet.shape)) / self.dim**0.5)
        expected = torch.stack([frame.tangent_part(move) for move in moves])

        def mismatch(step: float) -> float:
            ends = [self.encode(feet + step * m) - self.encode(feet - step * m) for m in moves]
            misses = torch.stack(ends) / (2 * step) - expected
            return float((misses.norm(dim=(0, 2)) / expected.norm(dim=(0, 2))).min())

        return min(mismatch(share * size) for share in (1e-2, 1e-4, 1e-6, 1e-9))

    def encode(self, points: Tensor) -> Tensor:
        return self._ask("project", points, ())

    def decode(self, codes: Tensor) -> Tensor:
        return codes

    def project(self, points: Tensor, near: Tensor) -> Tensor:
        return self.encode(points)

    def between(self, start: Tensor, end: Tensor, share: Tensor) -> Tensor:
        return self.encode(torch.lerp(start, end, share))

    def frame(self, codes: Tensor) -> Frame:
        is_tangent = self.intrinsic_dim <= max(2, self.dim // 2)
        method = "tangent_space" if is_tangent else "normal_space"
        rows = self.intrinsic_dim if is_tangent else self.dim - self.intrinsic_dim
        basis = self._ask(method, codes, (rows,))
        if not torch.allclose(basis @ basis.mT, torch.eye(rows).to(basis), atol=self.tolerance):
            raise InputError(f"The manifold's {method} must return orthonormal rows.")
        return Frame(basis, is_tangent)

    def reach(self, codes: Tensor) -> float:
        return float(self.manifold.reach)

    def _ask(self, method: str, points: Tensor, inner: tuple[int, ...]) -> Tensor:
        shape = (len(points), *inner, self.dim)
        wanted = f"For a numpy array of shape {tuple(points.shape)} it must return shape {shape}"
        try:
            answer = np.asarray(getattr(self.manifold, method)(points.cpu().numpy().copy()), float)
        except Exception as error:  # A user's manifold can raise anything.
            raise InputError(
                f"The manifold's {method} failed with {brief(error)}. {wanted}."
            ) from error
        if answer.shape != shape or not np.isfinite(answer).all():
            raise InputError(
                f"The manifold's {method} returned shape {answer.shape}. {wanted}, with "
                "finite values."
            )
        return self.tensor(answer)
