"""A shape that the user defines by functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from heattheory._arguments import PROBABILITY, Floats
from heattheory._forms import elementwise
from heattheory._shapes.numeric import BOUNDS_MEET, Numeric

_LOG_UNDERFLOW = np.log(np.finfo(float).smallest_subnormal)


@dataclass(frozen=True, kw_only=True)
class CustomShape(Numeric):
    """The set where ``margin`` is not positive, with whatever formulas you know for it.

    ``margin`` takes points of shape (..., dim) to shape (...). Outside the set it must not exceed
    the distance to the set; the signed distance is best. To use the shape as a model, write it
    with operations that numpy and torch share. ``psi`` and ``gamma`` take one time, and ``mu`` one
    radius. Asking for a quantity that was left out raises `AccuracyError`.

    >>> from math import erfc, sqrt
    >>> plane = CustomShape(
    ...     dim=3, margin=lambda x: abs(x[..., 0] - 1), psi=lambda t: erfc(1 / sqrt(2 * t))
    ... )
    >>> print(f"{plane.facing([0, 1, 1]).hitting_probability(1.0):.4f}")
    0.3173
    """

    margin: Callable[[Any], Any]
    psi: Callable[[float], float] | None = None
    gamma: Callable[[float], float] | None = None
    mu: Callable[[float], float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("margin", "psi", "gamma", "mu"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "margin"):
                raise TypeError(f"{name} must be a function; got {function!r}")
        if not np.isfinite(self._clearance()):
            raise ValueError(f"margin must be finite at the origin; got {self._clearance()}")

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        margins = self.margin(points)
        if np.shape(margins) != points.shape[:-1]:
            raise ValueError(
                f"margin must give one number for each point, so shape {tuple(points.shape[:-1])} "
                f"for points of shape {tuple(points.shape)}; got {tuple(np.shape(margins))}"
            )
        return xp.asarray(margins) if isinstance(margins, np.ndarray) else margins

    def _log_of(self, name: str, argument: Floats) -> Floats:
        values = elementwise(getattr(self, name), argument)
        PROBABILITY.check(**{f"the value of {name}": values})
        return np.log(values)

    def _log_psi(self, time: Floats) -> Floats:
        return self._log_of("psi", time) if self.psi else super()._log_psi(time)

    def _log_gamma(self, time: Floats) -> Floats:
        return self._log_of("gamma", time) if self.gamma else super()._log_gamma(time)

    def _log_mu(self, radius: Floats) -> Floats:
        return self._log_of("mu", radius) if self.mu else super()._log_mu(radius)

    def _log_psi_bounds(self, time: Floats) -> tuple[Floats, Floats]:
        if self.psi:
            log_psi = self._log_psi(time)
            # A value of 0 may have underflowed.
            return log_psi, np.maximum(log_psi, _LOG_UNDERFLOW)
        lower, upper = super()._log_psi_bounds(time)
        lower = self._log_gamma(time) if self.gamma else lower
        if (lower > upper + BOUNDS_MEET).any():
            raise ValueError(
                "gamma exceeds the chance of going as far as the margin at the origin, so one of "
                "them is wrong; the margin must not exceed the distance to the set"
            )
        return lower, upper
