"""Factors that move standard normal offsets along their rays, to sample the ball of radius √n.

docs/estimator.md defines an offset's partner and its mirror image.
"""

import numpy as np
import torch
from scipy import special

from empirical._engine.arrays import Floats, lengths

_SHORTEST = 1e-30


def radii(offsets: torch.Tensor) -> Floats:
    """Lengths that can be divided by."""
    return np.maximum(lengths(offsets), _SHORTEST)


def to_ball(dim: int, length: Floats) -> Floats:
    """Factors to uniform points of the ball, with longer offsets further out."""
    return _ball_radius(dim, _chi_quantile(dim, length)) / length


def to_partner(dim: int, length: Floats) -> Floats:
    return _ball_radius(dim, np.abs(2 * _chi_quantile(dim, length) - 1)) / length


def to_mirror(dim: int, length: Floats) -> Floats:
    quantile = np.maximum(_chi_quantile(dim, length), np.finfo(float).tiny)
    return np.sqrt(2 * special.gammainccinv(dim / 2, quantile)) / length


def rough_factors(dim: int, length: Floats) -> tuple[Floats, Floats]:
    """Fast guesses at `to_partner` and `to_mirror`, from a normal law with the χ law's median.

    From n = 17 on, the moves that they imply are within about a tenth of the exact ones.
    """
    excess = length - np.sqrt(dim - 2 / 3)
    return _ball_radius(dim, special.erf(np.abs(excess))) / length, 1 - 2 * excess / length


def _chi_quantile(dim: int, length: Floats) -> Floats:
    """The chance that a standard normal vector is shorter than this."""
    return special.gammainc(dim / 2, length**2 / 2)


def _ball_radius(dim: int, quantile: Floats) -> Floats:
    """The radius within which this share of the ball lies."""
    return np.sqrt(dim) * quantile ** (1 / dim)
