"""The error sets on which the estimator is held against the exact theory.

Each is made for the unit ball, so σ = 1/√n. Widths and bends are on the scale of σ, so that
they still matter in high dimension.
"""

from collections.abc import Callable, Mapping
from math import pi, sqrt

import heattheory as ht

_VOLUME = 0.01


def _height(dim: int, volume: float) -> float:
    return float(ht.cap_height(dim=dim, volume=volume))


def _two_walls(dim: int) -> ht.Shape:
    near, far = _height(dim, 0.75 * _VOLUME), _height(dim, 0.25 * _VOLUME)
    return ht.SlabExterior(dim=dim, distance=near, width=near + far)


def _spike(dim: int) -> ht.Shape:
    """Half of the paths end beyond its side, and in high dimension a few in a hundred.

    There, a side at the rim of the ball makes μ ten times as dear to estimate.
    """
    radius = sqrt(1 - 1 / dim) + (1.5 / sqrt(dim) if dim > 100 else 0)
    return ht.Spike(dim=dim, distance=0, radius=radius, length=1 / sqrt(dim))


def _movable(make: Callable[[int], ht.Shape]) -> Callable[[int], ht.Shape]:
    return lambda dim: make(dim).at_volume(_VOLUME)


SHAPES: Mapping[str, Callable[[int], ht.Shape]] = {
    "HalfSpace": _movable(lambda n: ht.HalfSpace(dim=n, distance=0)),
    "Slab": _movable(lambda n: ht.Slab(dim=n, distance=0, width=0.25 / sqrt(n))),
    "SlabExterior": _two_walls,
    "Ball": _movable(lambda n: ht.Ball(dim=n, distance=0, radius=sqrt(n) / 2)),
    "BallExterior": _movable(lambda n: ht.BallExterior(dim=n, distance=0, radius=1 + sqrt(n) / 2)),
    # These two surround the point. No direction leads to them, so they get a larger volume.
    "Shell": lambda n: ht.Shell(dim=n, distance=0.9 ** (1 / n), width=0.5 / sqrt(n)),
    "BoxExterior": lambda n: ht.BoxExterior(dim=n, half_widths=_height(n, 0.1 / (2 * n))),
    "Wedge": _movable(lambda n: ht.Wedge(dim=n, distance=0, angle=pi / 2)),
    "Cone": _movable(lambda n: ht.Cone(dim=n, distance=0, angle=pi - 2 / sqrt(n))),
    "Cylinder": _movable(lambda n: ht.Cylinder(dim=n, distance=0, radius=sqrt(n) / 2)),
    "Spike": _movable(_spike),
    # A cuboid's ψ is exact only where its bounds meet, and that takes a wide face.
    "Cuboid": _movable(
        lambda n: ht.Cuboid(dim=n, distance=0, sides=[1 / sqrt(n)] + (n - 1) * [14 / sqrt(n)])
    ),
}
