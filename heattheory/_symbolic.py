"""The sympy namespace of the exact formulas. `_precise` has the same names for mpmath.

Imported only when a sympy argument arrives, since sympy takes long to load.
"""

from collections.abc import Callable
from typing import Any

import sympy
from mpmath import mp
from sympy.codegen import cfunctions

from heattheory import _precise
from heattheory._arguments import Value

asin, asinh, cos, cosh = sympy.asin, sympy.asinh, sympy.cos, sympy.cosh
sin, tan, ceiling, floor = sympy.sin, sympy.tan, sympy.ceiling, sympy.floor
Abs, Max, Min, cot, hyper = sympy.Abs, sympy.Max, sympy.Min, sympy.cot, sympy.hyper
erf, erfc, e1, gamma = sympy.erf, sympy.erfc, sympy.E1, sympy.gamma
acos, exp, log, sqrt, pi, oo = sympy.acos, sympy.exp, sympy.log, sympy.sqrt, sympy.pi, sympy.oo


def number(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(number, value))
    result = sympy.sympify(value)
    if not isinstance(result, sympy.Expr):
        raise TypeError(f"beside a sympy argument the others must be single numbers; got {value!r}")
    return result


def cases(*branches: tuple[Any, Callable[[], Value]]) -> Value:
    pieces = []
    for condition, value in branches:
        decided = sympy.sympify(condition)
        if decided is not sympy.false:
            pieces.append((value(), decided))
        if decided is sympy.true:
            break
    return sympy.Piecewise(*pieces)


def reciprocal(x: Value) -> Value:
    """1/x for an x that is not negative, so that a branch of 0 gives +∞."""
    return (1 / x).xreplace({sympy.zoo: oo})


def _at_once_for_floats(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Evaluate a float by the function of this name in `_precise`, as the formula would cancel."""

    def function(x: Value) -> Value:
        if not isinstance(x, sympy.Float):
            return formula(x)
        with mp.workprec(x._prec + 20):
            return sympy.Float(getattr(_precise, formula.__name__)(mp.mpf(x)), precision=x._prec)

    return function


@_at_once_for_floats
def expm1(x: Value) -> Value:
    return exp(x) - 1


@_at_once_for_floats
def log1p(x: Value) -> Value:
    return log(1 + x)


def normal_cdf(z: Value) -> Value:
    return erfc(-z / sqrt(2)) / 2


@_at_once_for_floats
def normal_quantile(p: Value) -> Value:
    return sqrt(2) * sympy.erfinv(2 * p - 1)


def lower_gamma(a: Value, x: Value) -> Value:
    return sympy.lowergamma(a, x, evaluate=False) / gamma(a)


def upper_gamma(a: Value, x: Value) -> Value:
    return sympy.uppergamma(a, x, evaluate=False) / gamma(a)


def section_ratio(n: Value) -> Value:
    return gamma(n / 2 + 1) / (sqrt(pi) * gamma((n + 1) / 2))


def cap(n: Value, h: Value) -> Value:
    a = (n + 1) / 2
    return cases(
        (h >= 1, lambda: 0),
        (h <= -1, lambda: 1),
        # Not betainc_regularized: lambdify to mpmath silently drops its normalisation.
        (True, lambda: sympy.betainc(a, a, 0, (1 - h) / 2) / sympy.beta(a, a)),
    )


class cap_inverse(sympy.Function):
    """The inverse of the cap in its second argument, which sympy has no name for."""

    def fdiff(self, argindex: int = 2) -> Value:
        if argindex != 2:
            raise sympy.core.function.ArgumentIndexError(self, argindex)
        n = self.args[0]
        return -((1 - self**2) ** ((1 - n) / 2)) / section_ratio(n)

    def _eval_evalf(self, prec: int) -> Value:
        if self.free_symbols:
            return None
        with mp.workprec(prec + 20):
            return sympy.Float(_precise.cap_inverse(*_precise.number(self.args)), precision=prec)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        n, volume = map(printer._print, self.args)
        body = rf"\operatorname{{cap}}_{{{n}}}^{{-1}}\left({volume}\right)"
        return body if exp is None else rf"\left({body}\right)^{{{exp}}}"


def total(term: Callable[[Value], Value], count: Value) -> Value:
    k = sympy.Dummy("k", integer=True, nonnegative=True)
    if count.is_Integer:
        return sympy.Add(*(term(sympy.Integer(i)) for i in range(count)))
    return sympy.Sum(term(k), (k, 0, count - 1))


def integral(integrand: Callable[[Value], Value], low: Value, high: Value) -> Value:
    s = sympy.Dummy("s", positive=True)
    return sympy.Integral(integrand(s), (s, low, high))


def bessel(kind: int, order: Value, z: Value) -> Value:
    return (sympy.besseli if kind > 0 else sympy.besselk)(order, z)


def hitting_law(transform: Callable[[Value], Value], time: Value, reach: Value) -> Value:
    """Bromwich's integral along the parabola λt = (1 + iy)², on which it decays like a Gaussian."""
    y = sympy.Dummy("y", real=True)
    z = 1 + sympy.I * y
    return sympy.Integral(exp(z**2) * transform(z * sqrt(2 / time)) / (pi * z), (y, -oo, oo))


def contour_integral(
    integrand: Callable[[Value], Value], crossing: Value, clearance: Value, bend: Value
) -> Value:
    y = sympy.Dummy("y", real=True)
    path = crossing + sqrt(bend**2 + y**2) - bend + sympy.I * y
    return sympy.Integral(integrand(path) * path.diff(y) / sympy.I, (y, -oo, oo))


def gaussian_reach(centre: Value) -> Value:
    return oo


def any_of(events: list[tuple[Value, Value]]) -> Value:
    if all(isinstance(chance, sympy.Float) and chance < 1 for chance, _ in events):
        return -cfunctions.expm1(sum(count * log1p(-chance) for chance, count in events))
    return 1 - sympy.Mul(*((1 - chance) ** count for chance, count in events))
