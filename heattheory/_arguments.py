"""Checks of arguments. Every error names the argument, the allowed range and the value."""

import math
import sys
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
# A real number, an array of them, an mpmath number or a sympy expression. What a formula returns
# follows from what it is given, in a way that annotations cannot express.
Value: TypeAlias = Any


def is_symbolic(value: object) -> bool:
    """Whether ``value`` is, or is a sequence holding, a sympy object. Never imports sympy."""
    sympy = sys.modules.get("sympy")
    if sympy is None:
        return False
    if isinstance(value, tuple | list):
        return any(isinstance(item, sympy.Basic) for item in value)
    return isinstance(value, sympy.Basic)


def is_unknown(value: Value) -> bool:
    """Whether ``value`` holds a free symbol, so that its range cannot be checked."""
    if isinstance(value, tuple | list):
        return is_symbolic(value) and any(map(is_unknown, value))
    return is_symbolic(value) and bool(value.free_symbols)


@dataclass(frozen=True)
class Range:
    """An interval of allowed values; ``ends`` is written as in mathematics, such as ``"[)"``."""

    low: float
    high: float
    ends: str
    whole: bool = False

    def __str__(self) -> str:
        kind = "a whole number in" if self.whole else "in"
        return f"{kind} {self.ends[0]}{self.low:.16g}, {self.high:.16g}{self.ends[1]}"

    def _holds(self, value: Value) -> Value:
        above = value >= self.low if self.ends[0] == "[" else value > self.low
        below = value <= self.high if self.ends[1] == "]" else value < self.high
        return above & below & (not self.whole or value == np.floor(value))

    def check(self, **arguments: Value) -> None:
        """Raise unless every entry of every argument lies in the range."""
        for name, value in arguments.items():
            if is_unknown(value):
                continue
            array = self._as_floats(name, value)
            # Two reductions settle a large array faster than a mask would; NaN fails both.
            ends_suffice = array.size > 2 and not self.whole
            if not np.all(
                self._holds(np.array([array.min(), array.max()]) if ends_suffice else array)
            ):
                raise ValueError(f"{name} must be {self}; got {array[~self._holds(array)][0]:.16g}")

    def check_scalar(self, **arguments: Value) -> None:
        """As `check`, for arguments that must be single numbers."""
        self.check(**arguments)
        for name, value in arguments.items():
            if np.ndim(value) != 0:
                raise TypeError(f"{name} must be a single number; got shape {np.shape(value)}")

    def _as_floats(self, name: str, value: Value) -> Floats:
        cause = ""
        try:
            if value is not None and np.asarray(value).dtype.kind in "fiuO":
                return np.asarray(value, dtype=float)
        except (TypeError, ValueError, RuntimeError) as error:
            cause = f" ({error})"  # For a tensor on a GPU or with a gradient, it names the remedy.
        raise TypeError(f"{name} must be real, {self}; got {value!r}{cause}")


def whole_from(least: int) -> Range:
    return Range(least, math.inf, "[)", whole=True)


FINITE = Range(-math.inf, math.inf, "()")
POSITIVE = Range(0, math.inf, "()")
NON_NEGATIVE = Range(0, math.inf, "[)")
PROBABILITY = Range(0, 1, "[]")
OPEN_PROBABILITY = Range(0, 1, "()")
COUNT = whole_from(1)
_MOST_DIGITS = 100_000


def check_digits(digits: object) -> None:
    if isinstance(digits, bool) or not isinstance(digits, Integral) or int(digits) < 1:
        raise ValueError(f"digits must be {COUNT}, or None for float64; got {digits!r}")
    if int(digits) > _MOST_DIGITS:
        raise ValueError(f"digits must be at most {_MOST_DIGITS:,}; got {digits!r}")


def check_below(name: str, value: Value, limit_name: str, limit: Value, *, ends: str) -> None:
    """Raise unless ``value`` is below ``limit``, or equal to it if ``ends`` closes the range."""
    if is_unknown(value) or is_unknown(limit):
        return
    values, limits = np.broadcast_arrays(np.asarray(value, float), np.asarray(limit, float))
    beyond = values > limits if ends[1] == "]" else values >= limits
    if beyond.any():
        raise ValueError(
            f"{name} must be in {ends[0]}0, {limit_name}{ends[1]}; "
            f"got {values[beyond][0]:.16g} with {limit_name} {limits[beyond][0]:.16g}"
        )
