"""The symbols of the papers, and steps certified by sympy.

n is the dimension, t the time, r the radius of the ball, d the distance to the error set,
ρ a radial coordinate and κ a curvature.
"""

from typing import Any, TypeAlias

import sympy as sp

from verification._findings import Basis, Step

Expr: TypeAlias = Any

n, t, r, d, a, s, rho, kappa = sp.symbols("n t r d a s rho kappa", positive=True)
x = sp.Symbol("x", real=True)
HALF = sp.Rational(1, 2)


def normal_tail(z: Expr) -> Expr:
    """Φ(−z)."""
    return (1 - sp.erf(z / sp.sqrt(2))) / 2


def gaussian(length: Expr, variance: Expr, dim: Expr = 1) -> Expr:
    """The centred Gaussian density in ``dim`` dimensions, at the given distance."""
    return (2 * sp.pi * variance) ** (-sp.S(dim) / 2) * sp.exp(-(length**2) / (2 * variance))


def sphere_area(dim: Expr) -> Expr:
    """The area of the unit sphere in ``dim`` dimensions."""
    return 2 * sp.pi ** (sp.S(dim) / 2) / sp.gamma(sp.S(dim) / 2)


def radial_integral(function: Expr, dim: Expr) -> Expr:
    """The integral over all space of a function of ρ."""
    return sphere_area(dim) * sp.integrate(function * rho ** (dim - 1), (rho, 0, sp.oo))


def laplacian(function: Expr, dim: Expr) -> Expr:
    """The Laplacian of a function of ρ."""
    return function.diff(rho, 2) + (dim - 1) / rho * function.diff(rho)


def length_power(expression: Expr) -> Expr:
    """The power of length in which a monomial in r, d, t and κ is measured."""
    unit = sp.Dummy(positive=True)
    scaled = expression.subs(
        {r: unit * r, d: unit * d, t: unit**2 * t, kappa: kappa / unit}, simultaneous=True
    )
    return sp.simplify(unit * scaled.diff(unit) / scaled)


def identity(text: str, left: Expr, right: Expr = 0) -> Step:
    """Holds if sympy reduces ``left − right`` to zero."""
    left, right = _exact(left), _exact(right)
    return Step(Basis.CERTIFIED, left == right or sp.simplify(left - right) == 0, text)


def differs(text: str, left: Expr, right: Expr) -> Step:
    """Holds if sympy shows that the two sides are unequal for all values of their symbols."""
    left, right = _exact(left), _exact(right)
    holds = sp.simplify(left - right).is_nonzero is True
    return Step(Basis.CERTIFIED, holds, f"{text}: {_show(left)} against {_show(right)}")


def nonnegative(text: str, expression: Expr) -> Step:
    """Holds if the assumptions on the symbols imply ``expression ≥ 0``."""
    return Step(Basis.CERTIFIED, sp.simplify(_exact(expression)).is_nonnegative is True, text)


def tends(text: str, expression: Expr, variable: Expr, point: Expr, value: Expr) -> Step:
    """Holds if the limit, from above at a finite point, is ``value``."""
    return identity(text, sp.limit(expression, variable, point), value)


def _show(expression: Expr) -> str:
    if expression.is_number:
        return f"{float(expression):.4g}"
    return str(expression).replace("**", "^").replace("*", " ")


def _exact(expression: Expr) -> Expr:
    expression = sp.sympify(expression)
    if expression.has(sp.Float):
        raise TypeError(f"{expression} holds a float, which proves nothing; use sympy.Rational.")
    return expression
