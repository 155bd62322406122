"""`Autoencoder`, and the geometry of whatever a user gives as a manifold."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

import heattheory as ht
from empirical._engine.ambient import measuring
from empirical._errors import InputError
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import are_in_place, listed, places_of
from empirical._inputs.model.fitted import fitted_columns, owner_of
from empirical._methods.manifold.geometry import ExactGeometry, Geometry
from empirical._methods.manifold.latent import LatentGeometry
from heattheory._manifolds.base import complement

_HALVES = (("encode", "decode"), ("encoder", "decoder"), ("transform", "inverse_transform"))
_BATCH = 256


@dataclass(frozen=True)
class Autoencoder:
    """The range of ``decoder`` as a manifold. Its tangent spaces are spanned by the Jacobian.

    Each half is a torch module or a function of a batch, and is left as it was. A decoder without
    gradients is differentiated by differences. The methods take a batch and run on the CPU.

    >>> line = Autoencoder(lambda x: x[:, :1], lambda z: torch.cat([z, z], dim=1))
    >>> line.reconstruct([[1.0, 0.0]]), line.project([[1.0, 0.0]]).round(4)
    (array([[1., 1.]]), array([[0.5, 0.5]]))
    """

    encoder: Any
    decoder: Any
    notes: tuple[str, ...] = field(default=(), repr=False)
    _columns: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not (callable(self.encoder) and callable(self.decoder)):
            raise InputError("An Autoencoder needs an encoder and a decoder that can be called.")

    def reconstruct(self, inputs: Any) -> np.ndarray:
        """Each input encoded and decoded. Risks are measured at these points."""
        return self._map(inputs, lambda on, points: on.decode(on.encode(points)))

    def project(self, inputs: Any) -> np.ndarray:
        """The nearest point of the range that a descent from the reconstruction finds."""
        return self._map(inputs, lambda on, x: on.decode(on.project(x, on.encode(x))))

    def tangent_space(self, inputs: Any) -> np.ndarray:
        """Orthonormal rows (points, code, dim) at the reconstructions; zero rows for lost rank."""
        return self._map(inputs, lambda on, points: on.frame(on.encode(points)).basis)

    def normal_space(self, inputs: Any) -> np.ndarray:
        """Orthonormal rows (points, dim − code, dim) at the reconstructions."""
        # Zero rows come first, and would hide the others from the factorisation.
        return complement(self.tangent_space(inputs)[:, ::-1].astype(np.float64))

    def reach_bound(self, inputs: Any) -> float:
        """An upper bound on the reach, from chords near the reconstructions."""
        bounds = self._map(inputs, lambda on, points: on.tensor([on.reach(on.encode(points))]))
        return float(bounds.min())

    def _map(self, inputs: Any, work: Any) -> np.ndarray:
        source = as_source(inputs)
        if source.count == 0:
            raise InputError("The inputs are empty. Give at least one point.")
        if not are_in_place(places_of(wanted := columns_of(self), source.columns or ())):
            raise InputError(
                f"The autoencoder was fitted on the columns {listed(wanted)}. Put the inputs' "
                "columns in that order."
            )
        points = source.points(np.arange(source.count))
        with measuring():
            geometry = geometry_of(self, points[:8], torch.device("cpu"))
            parts = np.split(points, range(_BATCH, len(points), _BATCH))
            result = torch.cat([work(geometry, geometry.flat(part)) for part in parts]).numpy()
        return result.reshape(points.shape) if result.ndim == 2 else result


def columns_of(manifold: Any) -> list[str]:
    """The names of the columns on which it was fitted, if they are known."""
    if isinstance(manifold, Autoencoder):
        return list(manifold._columns) or fitted_columns(owner_of(manifold.encoder))
    return fitted_columns(manifold)


def geometry_of(manifold: Any, sample: np.ndarray, device: torch.device) -> Geometry:
    """``sample`` holds a few data points, in their own shape."""
    if isinstance(manifold, ht.Manifold):
        return ExactGeometry(manifold, sample[0].size, device)
    for names in () if isinstance(manifold, type) else _HALVES:
        encoder, decoder = (getattr(manifold, name, None) for name in names)
        if callable(encoder) and callable(decoder):
            if columns := fitted_columns(manifold if "transform" in names else owner_of(encoder)):
                encoder = partial(_with_columns, encoder, columns)
            return LatentGeometry(encoder, decoder, sample, device)
    raise InputError(
        f"The manifold is a {type(manifold).__name__}. Pass a heattheory.Manifold, such as "
        "ht.Circle(), or Autoencoder(encoder, decoder). It comes after the model."
    )


def _with_columns(transform: Any, columns: list[str], points: Any) -> np.ndarray:
    """A transformer that was fitted on named columns warns at every call with a bare array."""
    return np.asarray(transform(pd.DataFrame(np.asarray(points), columns=columns)))
