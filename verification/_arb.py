"""Certain comparisons, in Arb's ball arithmetic or in exact rationals."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, TypeAlias

from verification._findings import Basis, Step

try:
    import flint
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'The checks need python-flint. In a clone of heattheory, run: pip install ".[verify]"',
        name="flint",
    ) from error

# python-flint's stubs leave out most of Arb's functions.
Ball: TypeAlias = Any
Exact: TypeAlias = Ball | Fraction | int | str
polynomial: Callable[[list[Ball]], Any] = flint.arb_poly

_BITS = 192


def working_precision() -> AbstractContextManager[None]:
    """The precision of every check; the caller's own is restored afterwards."""
    return flint.ctx.workprec(_BITS)


def ball(value: Exact) -> Ball:
    """An enclosure of an exact number. Write a decimal or a ratio as a string."""
    if isinstance(value, flint.arb):
        return value
    if isinstance(value, float):
        raise TypeError(f"The float {value} may be rounded already; write it as a string.")
    ratio = Fraction(value)
    return flint.arb(ratio.numerator) / ratio.denominator


def pi() -> Ball:
    """An enclosure of π."""
    return flint.arb.pi()


def show(value: Exact) -> str:
    """Four significant digits of a number."""
    return f"{float(ball(value)):.4g}"


def exceeds(text: str, larger: Exact, smaller: Exact) -> Step:
    """Holds only if ``larger > smaller`` is certain."""
    holds = bool(ball(larger) > ball(smaller))
    relation = ">" if holds else "is not certainly above"
    return Step(Basis.CERTIFIED, holds, f"{text}: {show(larger)} {relation} {show(smaller)}")


def certain(text: str, outcomes: Iterable[bool]) -> Step:
    """Holds if each of some exact or Arb comparisons does. They must exhaust what is claimed."""
    results = list(outcomes)
    return Step(Basis.CERTIFIED, bool(results) and all(results), text)


def throughout(test: Callable[[Ball], bool], low: Exact, high: Exact, depth: int = 16) -> bool:
    """Whether ``test`` is certain on all of [low, high], halved at most ``depth`` times."""
    low, high = ball(low), ball(high)
    if test(low.union(high)):
        return True
    middle = (low + high) / 2
    return depth > 0 and all(
        throughout(test, *half, depth - 1) for half in ((low, middle), (middle, high))
    )


def chance_of_reaching(level: Exact, law: Iterable[tuple[Ball, Ball]]) -> Ball:
    """Enclose P(X ≥ level) from pairs (probability, value); doubtful values count both ways."""
    level, total = ball(level), ball(0)
    for probability, value in law:
        if value >= level:
            total += probability
        elif not value < level:
            total += probability.union(ball(0))
    return total


def agrees(name: str, pairs: Iterable[tuple[Any, Exact]], rtol: float = 1e-9) -> Step:
    """Holds if, in each pair, the library's value matches the enclosure."""
    errors = [abs(float(value) / float(ball(truth)) - 1) for value, truth in pairs]
    holds = bool(errors) and all(error <= rtol for error in errors)
    return Step(Basis.LIBRARY, holds, f"heattheory.{name} gives these values, to {rtol:g}")
