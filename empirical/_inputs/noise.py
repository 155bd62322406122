"""`Noise`: the shape of the Brownian motion, as the user states it."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from empirical._errors import InputError
from empirical._inputs.features import real_values


@dataclass(frozen=True, eq=False)
class Noise:
    """The shape of the Brownian motion. Make one with a class method, and pass it as ``noise``.

    The model sees the input x + A·u, where x is the data point, u is the Brownian motion, and the
    class methods choose the matrix A. The dimension n, and every length, radius and distance, then
    refer to u.

    >>> import empirical
    >>> model = lambda x: 1 - x[:, 0] - x[:, 1]
    >>> noise = Noise.scaled([0.5, 0])
    >>> found = empirical.boundary_distance(model, [[0.0, 0.0]], noise=noise, output="logits")
    >>> round(float(found.table.distance[0]), 2), found.points.round(2).tolist()
    (2.0, [[1.0, 0.0]])
    """

    _kind: str
    _values: Any = field(default=None, repr=False)
    _options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def scaled(cls, scale: Any) -> "Noise":
        """Each feature has its own standard deviation for a unit of u, and 0 holds it fixed.

        ``scale`` broadcasts to a point, or has a row for each point. For a table it may be a dict
        by column, and the other columns then stay fixed.
        """
        scale = _finite(scale, "scale")
        if np.min(scale) < 0:
            raise InputError("The scale holds a negative number. Give deviations of 0 or more.")
        return cls("scaled", scale)

    @classmethod
    def standardised(cls, data: Any = None) -> "Noise":
        """Each feature is scaled by its standard deviation in ``data``, or else in the inputs."""
        return cls("standardised", data)

    @classmethod
    def masked(cls, mask: Any) -> "Noise":
        """Only the features where ``mask`` is true move.

        It broadcasts to a point, or has a row for each point. For a table it may list the names of
        the columns that move.
        """
        if isinstance(mask, list | tuple | set) and all(isinstance(name, str) for name in mask):
            mask = dict.fromkeys(mask, True)
        if not np.isin(mask := _finite(mask, "mask"), (0, 1)).all():
            raise InputError(
                "The mask holds values other than 0 and 1. Give true or false for each feature, "
                "or use Noise.scaled."
            )
        return cls("masked", mask)

    @classmethod
    def subspace(cls, rows: Any) -> "Noise":
        """The motion is round within the span of ``rows``, and lengths are those of the inputs.

        There are k rows, each like a point, or k such rows for each point. They need not be
        orthonormal.
        """
        return cls("subspace", _finite(rows, "basis"))

    @classmethod
    def covariance(cls, matrix: Any) -> "Noise":
        """The input moves with this covariance in a unit of time. n is the matrix's rank."""
        return cls("covariance", _finite(matrix, "covariance"))

    @classmethod
    def frequencies(cls, keep: int = 8, *, skip: int = 0) -> "Noise":
        """Only the lowest ``keep`` × ``keep`` coefficients of each channel's cosine transform move.

        ``skip`` holds the lowest ``skip`` × ``skip`` of them fixed, which leaves a higher band.
        """
        if not all(isinstance(each, Integral) for each in (keep, skip)) or not 0 <= skip < keep:
            raise InputError(
                f"keep is {keep!r} and skip is {skip!r}. Give whole numbers with 0 ≤ skip < keep."
            )
        return cls("frequencies", None, {"keep": int(keep), "skip": int(skip)})

    @classmethod
    def layer(cls, name: str) -> "Noise":
        """The output of a torch module's layer moves. ``name`` is as in ``named_modules``.

        Whatever bypasses the layer keeps the value that the point gave it. In a model of text the
        inputs are token ids or sentences, and the padding stays fixed.
        """
        return cls("layer", None, {"name": str(name)})


def _finite(values: Any, what: str) -> Any:
    if np.isinf(np.asarray(values := real_values(values, what))).any():
        raise InputError(f"The {what} holds infinity. Give finite numbers.")
    return values
