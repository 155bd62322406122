"""Pieces of signed distances, for any array library. ``xp`` is an array-API namespace."""

from typing import Any


def root(xp: Any, square: Any) -> Any:
    """The square root, with gradient 0 in place of infinity at 0."""
    zero = square == 0
    return xp.where(
        zero, xp.zeros_like(square), xp.sqrt(xp.where(zero, xp.ones_like(square), square))
    )


def off_axis_squared(xp: Any, points: Any) -> Any:
    """The squared distance from the first axis."""
    return xp.sum(points[..., 1:] ** 2, axis=-1)


def box_distance(xp: Any, excess: Any) -> Any:
    """The signed distance to a product of sets, from the signed distances to its factors."""
    largest = xp.max(excess, axis=-1)
    outside = xp.where(excess > 0, excess, xp.zeros_like(excess))
    return xp.where(largest > 0, root(xp, xp.sum(outside**2, axis=-1)), largest)
