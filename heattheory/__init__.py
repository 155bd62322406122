"""Exact mathematics of Brownian hitting probabilities."""

from heattheory._caps import cap_height, cap_volume, flat_saturation
from heattheory._errors import AccuracyError
from heattheory._shapes.base import Shape
from heattheory._shapes.flat import HalfSpace, Slab, SlabExterior

__all__ = [
    "AccuracyError",
    "HalfSpace",
    "Shape",
    "Slab",
    "SlabExterior",
    "cap_height",
    "cap_volume",
    "flat_saturation",
]
