"""Exact mathematics of Brownian hitting probabilities."""

from heattheory._caps import cap_height, cap_volume, flat_saturation
from heattheory._curvature import equivalent_curvature
from heattheory._errors import AccuracyError
from heattheory._shapes.base import Shape
from heattheory._shapes.flat import HalfSpace, Slab, SlabExterior
from heattheory._shapes.sphere import Ball, BallExterior, Shell

__all__ = [
    "AccuracyError",
    "Ball",
    "BallExterior",
    "HalfSpace",
    "Shape",
    "Shell",
    "Slab",
    "SlabExterior",
    "cap_height",
    "cap_volume",
    "equivalent_curvature",
    "flat_saturation",
]
