"""What every manifold offers, and what follows from its projection alone."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from heattheory._arguments import Floats

_STEP, _FLOAT32_STEP, _TINY_MANIFOLD_STEP = 1e-5, 3e-3, 1e-9
_GOOD_ERROR = 1e-6


class Manifold(ABC):
    """A smooth surface of ``intrinsic_dim`` dimensions in a space of ``dim``.

    Every point nearer to it than its ``reach`` has one nearest point on it. Methods take points of
    shape (..., dim) and answer in float64.

    To supply your own, set the three numbers and write `project`. The tangent and normal spaces
    then come from differences; override them if you know better.

    >>> class Diagonal(Manifold):
    ...     dim, intrinsic_dim, reach = 2, 1, math.inf
    ...     def project(self, points):
    ...         return np.mean(points, axis=-1, keepdims=True) * np.ones(2)
    >>> abs(Diagonal().tangent_space([3.0, 3.0])).round(6)
    array([[0.707107, 0.707107]])
    """

    dim: int
    intrinsic_dim: int
    reach: float = math.nan
    """NaN if it is not known."""

    @abstractmethod
    def project(self, points: ArrayLike) -> Floats:
        """The nearest point of the manifold; any one of them if there are several."""

    def distance(self, points: ArrayLike) -> Floats:
        """The Euclidean distance to the manifold."""
        points = self._checked(points)
        return np.linalg.norm(points - self.project(points), axis=-1)

    def tangent_space(self, points: ArrayLike) -> Floats:
        """Orthonormal rows, of shape (..., intrinsic_dim, dim), at each point's projection."""
        points, size = self._checked(points), self.intrinsic_dim
        feet = self.project(points.reshape(-1, self.dim))
        rows, errors = self._differences(feet, _STEP)
        for step in (_FLOAT32_STEP, _TINY_MANIFOLD_STEP):
            if len(again := np.flatnonzero(errors > _GOOD_ERROR)):
                new_rows, new_errors = self._differences(feet[again], step)
                better = new_errors < errors[again] / 2
                rows[again[better]], errors[again[better]] = new_rows[better], new_errors[better]
        return rows.reshape(*points.shape[:-1], size, self.dim)

    def _differences(self, feet: Floats, step: float) -> tuple[Floats, Floats]:
        """The tangent rows, and how far the differences are from the projector on those rows."""
        # On the manifold, the derivative of the projection is the projector on the tangent space.
        # Its values on a few more directions than that space has will span it.
        feet, size = feet[:, None], self.intrinsic_dim
        probes = np.linalg.qr(np.random.default_rng(0).standard_normal((self.dim, size + 4))).Q.T
        lengths = step * np.fmin(self.reach, 1 + np.abs(feet).max(axis=-1, keepdims=True))
        steps = lengths * probes
        ahead, behind = (self.project((feet + s).reshape(-1, self.dim)) for s in (steps, -steps))
        slopes = (ahead - behind).reshape(steps.shape) / (2 * lengths)
        rows = np.linalg.svd(slopes, full_matrices=False).Vh[:, :size]
        expected = probes @ rows.swapaxes(1, 2) @ rows
        miss, whole = np.linalg.norm([slopes - expected, expected], axis=(2, 3))
        return rows, miss / np.maximum(whole, 1e-100)

    def normal_space(self, points: ArrayLike) -> Floats:
        """Orthonormal rows, of shape (..., dim − intrinsic_dim, dim), at each projection."""
        return complement(self.tangent_space(points))

    def _checked(self, points: ArrayLike) -> Floats:
        array = np.asarray(points, dtype=float)
        if array.ndim == 0 or array.shape[-1] != self.dim:
            raise ValueError(f"points must have shape (..., {self.dim}); got {array.shape}")
        return array


def complement(rows: Floats) -> Floats:
    """Orthonormal rows that span what the given independent rows do not."""
    columns = np.linalg.qr(rows.swapaxes(-1, -2), mode="complete").Q
    return columns.swapaxes(-1, -2)[..., rows.shape[-2] :, :]
