"""Exact shapes as models, to hold any estimator against a known answer."""

import numpy as np
import torch
from torch import nn

from empirical._errors import InputError
from heattheory import Shape


class _ShapeClassifier(nn.Module):
    mirrors: torch.Tensor

    def __init__(self, shape: Shape, mirrors: np.ndarray) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mirrors", torch.from_numpy(mirrors))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        points = inputs.flatten(1)
        for mirror in self.mirrors.to(points.dtype):
            points = torch.addr(points, points @ mirror, mirror, alpha=-2)
        distance = self.shape.signed_distance(points)
        return torch.stack([distance, torch.zeros_like(distance)], dim=1)


def as_classifier(shape: Shape, *, seed: int | None = None) -> nn.Module:
    """Turn a shape into a two-class model whose error set, for the label 0, is that shape.

    The model's margin is the signed distance to the shape. The shape's exact values apply to a data
    point at the origin. With a ``seed``, random reflections about the origin turn the shape away
    from the axes.

    >>> import heattheory as ht
    >>> as_classifier(ht.HalfSpace(dim=2, distance=0.5))(torch.zeros(1, 2))
    tensor([[0.5000, 0.0000]])
    """
    if not isinstance(shape, Shape):
        raise InputError(f"as_classifier needs a heattheory.Shape, not a {type(shape).__name__}.")
    mirrors = np.empty((0, shape.dim))
    if seed is not None:
        mirrors = np.random.default_rng(seed).standard_normal((2, shape.dim))
        mirrors /= np.linalg.norm(mirrors, axis=1, keepdims=True)
        # A random mirror barely moves a given axis in high dimension. This one moves the first.
        mirrors[1, 0] += np.copysign(1, mirrors[1, 0])
        mirrors[1] /= np.linalg.norm(mirrors[1])
    return _ShapeClassifier(shape, mirrors).eval()
