"""What every shape offers, and the checking and dispatch behind it."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import brentq

from heattheory import _precise
from heattheory._arguments import (
    NON_NEGATIVE,
    OPEN_PROBABILITY,
    POSITIVE,
    Floats,
    Value,
    is_unknown,
    whole_from,
)
from heattheory._caps import exact_saturation, saturation_exponent
from heattheory._errors import AccuracyError
from heattheory._forms import Namespace, elementwise, evaluate
from heattheory._numerics.special import log_difference
from heattheory._shapes.geometry import Planes, real_array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shape(ABC):
    """A closed error set in ``dim`` dimensions, seen by Brownian motion from the origin.

    The motion has variance ``time`` in each coordinate. Every quantity comes in three forms:

    - float64, broadcast over arrays; ``log=True`` gives the natural logarithm;
    - with ``digits=``, an mpmath number right to that many digits;
    - if an argument or a parameter of the shape is a sympy object, a sympy expression.

    Shapes compose with `facing`, `shifted`, ``|`` and ``&``. `CustomShape` makes one of your own.
    """

    dim: int

    _least_dim: ClassVar[int] = 1

    def __post_init__(self) -> None:
        whole_from(self._least_dim).check_scalar(dim=self.dim)
        if isinstance(self.dim, float | np.generic):
            object.__setattr__(self, "dim", int(self.dim))

    def hitting_probability(
        self, time: Value, *, log: bool = False, digits: int | None = None
    ) -> Value:
        """ψ, the probability that the path meets the set by ``time``."""
        NON_NEGATIVE.check(time=time)
        return self._evaluate(Shape._psi_from_zero, Shape._log_psi_from_zero, time, log, digits)

    def hitting_probability_bounds(self, time: Value, *, log: bool = False) -> tuple[Value, Value]:
        """Proven lower and upper bounds on ψ, in float64. Both are ψ where it has a formula."""
        POSITIVE.check(time=time)
        shape, time = self._floats(), np.asarray(time, dtype=float)
        with np.errstate(all="ignore"):
            touches = shape._touches_origin()
            bounds = np.zeros((2, *time.shape)) if touches else shape._log_psi_bounds(time)
        # A bound that float64 cannot give becomes the trivial one.
        lower, upper = np.minimum(np.fmax(bounds[0], -np.inf), 0), np.fmin(bounds[1], 0)
        return (lower, upper) if log else (np.exp(lower), np.exp(upper))

    def gaussian_measure(
        self, time: Value, *, log: bool = False, digits: int | None = None
    ) -> Value:
        """γ, the probability that the path is in the set at ``time``."""
        POSITIVE.check(time=time)
        kind = type(self)
        return self._evaluate(kind._gamma, _at_most_one(kind._log_gamma), time, log, digits)

    def relative_volume(
        self, radius: Value, *, log: bool = False, digits: int | None = None
    ) -> Value:
        """μ, the fraction of the ball of this ``radius`` about the origin that lies in the set."""
        POSITIVE.check(radius=radius)
        kind = type(self)
        return self._evaluate(kind._mu, _at_most_one(kind._log_mu), radius, log, digits)

    def saturation(self, radius: Value, *, log: bool = False, digits: int | None = None) -> Value:
        """τ = ψ^(n/(n-2))/μ at time radius²/n, or ψ/μ for n ≤ 2. Infinite where μ = 0."""
        POSITIVE.check(radius=radius)
        return self._evaluate(Shape._tau, Shape._log_tau, radius, log, digits)

    def signed_distance(self, points: Any) -> Any:
        """The Euclidean distance to the boundary: positive outside the set, negative inside.

        ``points`` has shape (..., dim) and may be a numpy array or a torch tensor. The result
        keeps its floating dtype, its device and its gradients, which are finite everywhere.
        """
        xp, points = real_array(points)
        if points.ndim == 0 or points.shape[-1] != self.dim:
            raise ValueError(f"points must have shape (..., {self.dim}); got {tuple(points.shape)}")
        return self._floats()._signed_distance(xp, points)

    def at_volume(self, volume: float, *, radius: float = 1.0) -> Self:
        """This shape with its ``distance`` changed so that μ(``radius``) equals ``volume``."""
        OPEN_PROBABILITY.check_scalar(volume=volume)
        POSITIVE.check_scalar(radius=radius)
        shape: Any = self._floats()
        if not hasattr(shape, "distance"):
            raise TypeError(f"a {type(self).__name__} has no distance to change")

        def excess(distance: float) -> float:
            moved = dataclasses.replace(shape, distance=distance)
            return max(moved.relative_volume(radius, log=True) - np.log(volume), -1e3)

        fullest, farthest = shape._fullest(radius), shape._farthest(radius)
        if excess(fullest) < 0 or excess(farthest) > 0:
            least, most = (volume * np.exp(excess(distance)) for distance in (farthest, fullest))
            raise ValueError(
                f"volume must be in [{least:.6g}, {most:.6g}] for this {type(self).__name__} at "
                f"radius {radius:g}; got {volume:g}"
            )
        distance = brentq(excess, fullest, farthest, xtol=1e-16 * radius)
        if abs(excess(distance)) > 0.01:
            raise AccuracyError(
                f"no distance in float64 gives the volume {volume:g}; ask for a larger volume"
            )
        return dataclasses.replace(shape, distance=distance)

    def facing(self, direction: Any) -> "Shape":
        """This shape, turned about the origin so that its first axis points along ``direction``.

        The turn is in the plane of the two, and changes none of ψ, γ, μ and τ.
        """
        return _composite().turned(self, direction)

    def shifted(self, offset: Any) -> "Shape":
        """This shape, moved by the vector ``offset``. The path still starts at the origin."""
        return _composite().shifted(self, offset)

    def __or__(self, other: "Shape") -> "Shape":
        if not isinstance(other, Shape):
            return NotImplemented
        return _composite().combined([self, other], every=False)

    def __and__(self, other: "Shape") -> "Shape":
        if not isinstance(other, Shape):
            return NotImplemented
        return _composite().combined([self, other], every=True)

    # A subclass gives each quantity twice: exactly, over the namespace m, and as a float64
    # logarithm. Its parameters have by then been converted to the matching kind of number.

    @abstractmethod
    def _psi(self, m: Namespace, time: Value) -> Value: ...

    @abstractmethod
    def _log_psi(self, time: Floats) -> Floats: ...

    @abstractmethod
    def _gamma(self, m: Namespace, time: Value) -> Value: ...

    @abstractmethod
    def _log_gamma(self, time: Floats) -> Floats: ...

    @abstractmethod
    def _mu(self, m: Namespace, radius: Value) -> Value: ...

    @abstractmethod
    def _log_mu(self, radius: Floats) -> Floats: ...

    @abstractmethod
    def _signed_distance(self, xp: Any, points: Any) -> Any: ...

    def _log_psi_bounds(self, time: Floats) -> tuple[Floats, Floats]:
        log_psi = self._log_psi_from_zero(time)
        return log_psi, log_psi

    def _planes(self) -> Planes | None:
        """The shape as an intersection or a union of half-spaces, if it is one."""
        return None

    def _moved(self, offset: Floats) -> "Shape | None":
        """A plain shape that is this one moved by ``offset``, up to a turn about the origin."""
        return None

    def _fullest(self, radius: float) -> float:
        """The ``distance`` at which μ is largest."""
        return 0

    def _farthest(self, radius: float) -> float:
        """The largest ``distance`` worth trying in `at_volume`."""
        return radius

    def _touches_origin(self) -> bool:
        return getattr(self, "distance", None) == 0

    def _psi_from_zero(self, m: Namespace, time: Value) -> Value:
        if self._touches_origin() or time == 0:
            return m.number(int(self._touches_origin()))
        return self._psi(m, time)

    def _log_psi_from_zero(self, time: Floats) -> Floats:
        if self._touches_origin():
            return np.zeros(np.shape(time))
        result = np.full(np.shape(time), -np.inf)
        result[time > 0] = self._log_psi(time[time > 0])
        return np.minimum(result, 0)

    def _tau(self, m: Namespace, radius: Value) -> Value:
        mu = self._mu(m, radius)
        psi = 1 if mu == 0 else self._psi_from_zero(m, radius**2 / self.dim)
        return exact_saturation(m, self.dim, psi, mu)

    def _log_tau(self, radius: Floats) -> Floats:
        log_mu = np.minimum(self._log_mu(radius), 0)
        log_psi = self._log_psi_from_zero(np.where(log_mu == -np.inf, 0, radius**2 / self.dim))
        return np.where(log_mu == -np.inf, np.inf, saturation_exponent(self.dim) * log_psi - log_mu)

    def _parameters(self) -> dict[str, Value]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _with(self, parameters: dict[str, Value]) -> Self:
        return dataclasses.replace(self, **parameters)

    def _converted(self, convert: Callable[[Value], Value]) -> Self:
        clone = copy.copy(self)
        for name, value in self._parameters().items():
            object.__setattr__(clone, name, convert(value))
        return clone

    def _floats(self) -> Self:
        if any(map(is_unknown, self._parameters().values())):
            raise TypeError(f"this needs a shape made of numbers, not symbols; got {self}")
        clone = self._converted(
            lambda v: tuple(map(float, v)) if isinstance(v, tuple) else float(v)
        )
        object.__setattr__(clone, "dim", int(self.dim))
        return clone

    def _evaluate(
        self,
        exact: Callable[..., Value],
        fast_log: Callable[..., Floats],
        argument: Value,
        log: bool,
        digits: int | None,
        for_sympy: bool = False,
    ) -> Value:
        if not for_sympy:  # It asks for spare digits, which must not be refused.
            self._check_digits(digits)

        def again(values: list[Value], digits: int | None) -> Value:
            shape = self._with(dict(zip(self._parameters(), values[1:], strict=True)))
            NON_NEGATIVE.check(**{"the time or radius": values[0]})
            return shape._evaluate(exact, fast_log, values[0], log, digits, for_sympy=True)

        fast = None if log else self._shortcut(exact)
        return evaluate(
            lambda m, x: exact(self._converted(m.number), m, x),
            (argument,),
            fast_log=lambda x: fast_log(self._floats(), x),
            fast=fast,
            log=log,
            digits=digits,
            parameters=tuple(self._parameters().values()),
            again=again,
            lost_digits=self._lost_digits,
        )

    def _check_digits(self, digits: int | None) -> None:
        """Refuse more digits than the shape's own numbers have."""
        return

    def _lost_digits(self, argument: Value) -> int:
        """Digits that may cancel so wholly that two precisions agree on a wrong value.

        The ``argument`` is a time or a radius.
        """
        return 0

    def _shortcut(self, exact: Callable[..., Value]) -> Callable[[Floats], Floats] | None:
        """A float64 form of ``exact`` that is cheaper than going through the logarithm."""
        return None

    def _subtract(
        self, log_a: Floats, log_b: Floats, exact: Callable[..., Value], argument: Floats
    ) -> Floats:
        """log(a - b). The rare entries where the two nearly cancel are redone through ``exact``."""

        def redo(x: float) -> float:
            def compute() -> Value:
                return exact(self._converted(_precise.number), _precise, _precise.number(x))

            return float(_precise.log(_precise.settle(compute, 15)))

        result = log_difference(log_a, log_b)
        cancelled = (log_a > -np.inf) & (log_a - log_b < 1e-3)
        if cancelled.any():
            result[cancelled] = elementwise(redo, argument[cancelled])
        return result


def _composite() -> Any:
    """The module of composite shapes, which cannot be imported before `Shape` exists."""
    return import_module("heattheory._shapes.composite")


def _at_most_one(log_probability: Callable[..., Floats]) -> Callable[..., Floats]:
    return lambda shape, argument: np.minimum(log_probability(shape, argument), 0)
