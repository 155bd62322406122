"""One formula in three forms: float64, any number of digits, and sympy.

A formula is written twice. Its *exact* form is the textbook expression over a namespace ``m``,
which is `_precise` (mpmath) or `_symbolic` (sympy). Its *fast* form is the logarithm in float64,
arranged so that nothing overflows or cancels.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeAlias

import mpmath
import numpy as np

from heattheory import _precise
from heattheory._arguments import Floats, Value, check_digits, is_symbolic, is_unknown
from heattheory._errors import AccuracyError

Namespace: TypeAlias = Any
_LARGEST_LOG = np.log(np.finfo(float).max)


@contextmanager
def _converging() -> Iterator[None]:
    try:
        yield
    except mpmath.mp.NoConvergence as error:
        raise AccuracyError("a series does not converge; use less extreme arguments") from error


@_converging()
def evaluate(
    exact: Callable[..., Value],
    arguments: Sequence[Value],
    *,
    fast_log: Callable[..., Value] | None = None,
    fast: Callable[..., Value] | None = None,
    log: bool = False,
    digits: int | None = None,
    parameters: Sequence[Value] = (),
    again: Callable[[list[Value], int | None], Value] | None = None,
    lost_digits: Callable[..., int] = lambda *_arguments: 0,
) -> Value:
    """Evaluate a formula in the form that the arguments and ``digits`` ask for.

    At least one of ``fast_log`` (the logarithm) and ``fast`` (the value) is needed.
    ``parameters`` are further inputs, already bound, that may be symbolic. With them comes
    ``again``, which evaluates the formula at other arguments and parameters, to some digits.
    ``lost_digits`` says how many digits the formula loses by cancellation at some arguments.
    """
    inputs = (*arguments, *parameters)

    def over(m: Namespace, *values: Value) -> Value:
        value = exact(m, *map(m.number, values))
        return m.log(value) if log else value

    def at(values: list[Value], digits: int | None) -> Value:
        return evaluate(exact, values, fast_log=fast_log, fast=fast, log=log, digits=digits)

    if digits is not None:
        check_digits(digits)
        if any(map(is_unknown, inputs)):
            raise ValueError("digits= needs numbers; substitute for the symbols, or leave it out")
        return _to_digits(over, arguments, digits, log, lost_digits)
    if any(map(is_symbolic, inputs)):
        formula = over(import_module("heattheory._symbolic"), *arguments)
        return import_module("heattheory._computable").computable(formula, inputs, again or at)

    arrays = [np.asarray(argument, dtype=float) for argument in arguments]
    # Both sides of every np.where are evaluated; a NaN that survives is caught below.
    with np.errstate(all="ignore"):
        if fast is not None and (fast_log is None or not log):
            result = np.log(fast(*arrays)) if log else fast(*arrays)
        else:
            assert fast_log is not None
            result = fast_log(*arrays) if log else _exponentiate(fast_log(*arrays))
    result = np.asarray(result, dtype=float)
    if result.size and np.isnan(result.min()):
        raise AccuracyError("these arguments are beyond the range of float64; use digits=")
    return result[()]


def _to_digits(
    over: Callable[..., Value],
    arguments: Sequence[Value],
    digits: int,
    log: bool,
    lost_digits: Callable[..., int],
) -> Value:
    def one(*values: Value) -> Value:
        needed = digits + lost_digits(*values)
        return _precise.settle(lambda: over(_precise, *values), needed, logarithm=log)

    return np.frompyfunc(one, len(arguments), 1)(*(np.asarray(a, dtype=object) for a in arguments))


def _exponentiate(logarithm: Floats) -> Floats:
    if np.any((logarithm > _LARGEST_LOG) & np.isfinite(logarithm)):
        message = "the value overflows float64 and is given as inf; use log=True or digits="
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    return np.exp(logarithm)


def elementwise(function: Callable[..., float], *arrays: Value) -> Floats:
    """Apply a function of single floats to broadcast arrays."""
    broadcast = np.broadcast(*arrays)
    return np.array(
        [function(*entry) for entry in zip(*broadcast.iters, strict=True)], dtype=float
    ).reshape(broadcast.shape)
