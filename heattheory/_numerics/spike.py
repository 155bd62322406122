"""The probability of hitting a finite cylinder from its axis: a heat equation in two coordinates.

Time is removed by the Laplace transform, and space is cut along the cylinder's wall ρ = a.
On either side each eigenmode in the axial coordinate x has an exact radial solution, a Bessel
function, so the dimension costs nothing; the fluxes are then matched along the cut. Only x is
discretised, by spectral elements that shrink geometrically towards the two singular rims.
Lengths are in units of √t.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Legendre
from scipy.linalg import lapack

from heattheory._arguments import Floats
from heattheory._numerics.bessel import Complexes, log_scaled_bessel, log_sphere_transform
from heattheory._numerics.laplace import euler_sum

# Paths that stray this far along the axis, and still matter, are too rare to count.
_FAR = 6.0


@dataclass(frozen=True)
class _Modes:
    """The eigenvalues and orthonormal eigenvectors of -d²/dx² on some of the nodes."""

    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, gradient: Floats) -> "_Modes":
        # Only the Jacobi SVD keeps the small eigenvalues accurate on so uneven a mesh.
        singular, _, vectors, work, _, _ = lapack.dgejsv(gradient, joba=2, jobu=3, jobv=0)
        return cls((singular * work[0] / work[1]) ** 2, vectors)


def _graded(length: float, finest: float, coarsest: float) -> Floats:
    """Element ends on [0, length], crowded at 0."""
    ends = [0.0, finest]
    while ends[-1] < length:
        ends.append(ends[-1] + min(4 * ends[-1], coarsest))
    return np.array(ends) * length / ends[-1]


def _mesh(
    distance: float, length: float, finest: float, degree: int
) -> tuple[Floats, int, int, int]:
    """The elements' widths, and which of their ends are the origin and the two faces."""
    # Across a few long elements the discrete motion would reach a thin tip too soon.
    front = np.diff(_graded(distance, finest, min(1, distance / (2 * degree))))[::-1]
    half = np.diff(_graded(length / 2, finest, 1.5))
    behind = np.diff(_graded(_FAR, min(front[0], 0.5), 3))[::-1]
    parts = [behind, front, np.concatenate([half, half[::-1]]), np.diff(_graded(_FAR, finest, 3))]
    origin, near, far = np.cumsum([part.size for part in parts[:3]])
    return np.concatenate(parts), origin, near, far


def _discretise(widths: Floats, degree: int) -> tuple[Floats, Floats]:
    """Gauss-Lobatto elements: the root of the mass at each node, and d/dx in orthonormal terms."""
    legendre = Legendre.basis(degree)
    nodes = np.concatenate([[-1], legendre.deriv().roots().real, [1]])
    weights = 2 / (degree * (degree + 1) * legendre(nodes) ** 2)
    slopes = np.outer(legendre(nodes), 1 / legendre(nodes)) / (
        nodes[:, None] - nodes + np.eye(degree + 1)
    )
    slopes -= np.diag(slopes.sum(axis=1))
    mass = np.zeros(widths.size * degree + 1)
    gradient = np.zeros((widths.size, degree + 1, mass.size))
    for element, width in enumerate(widths):
        own = slice(element * degree, (element + 1) * degree + 1)
        mass[own] += weights * width / 2
        gradient[element, :, own] = np.sqrt(2 * weights / width)[:, None] * slopes
    return np.sqrt(mass), gradient.reshape(-1, mass.size) / np.sqrt(mass)


def _wall_flux(kind: int, order: float, radius: float, w: Complexes) -> Complexes:
    """The flux of a radial solution that is 1 on the wall: inside for I, outside for K."""
    upper, lower = (log_scaled_bessel(kind, order + k, w * radius) for k in (1, 0))
    return w * np.exp(upper - lower)


def spike_psi(dim: int, distance: float, radius: float, length: float, *, degree: int) -> float:
    """ψ at time 1, with elements of this ``degree``. The error falls exponentially with it."""
    order, length = (dim - 3) / 2, min(length, 2 * _FAR)
    finest = min(radius / dim**0.5, distance, 1) * 0.2 ** (degree - 1)
    widths, *marks = _mesh(distance, length, min(finest, length / 2), degree)
    origin, near, far = (degree * mark - 1 for mark in marks)
    root_mass, gradient = _discretise(widths, degree)
    root_mass, gradient = root_mass[1:-1], gradient[:, 1:-1]
    body, free = np.arange(near, far + 1), np.r_[:near, far + 1 : root_mass.size]

    outer, inner = _Modes.of(gradient), _Modes.of(gradient[:, free])
    overlap = inner.vectors.T @ outer.vectors[free]
    on_body = outer.vectors[body].T @ root_mass[body]
    pull = -inner.vectors.T @ (gradient[:, free].T @ (gradient[:, body] @ root_mass[body]))
    at_origin = inner.vectors[origin] / root_mass[origin]

    def transform(rate: complex) -> complex:
        w_in, w_out = np.sqrt(2 * rate + inner.values), np.sqrt(2 * rate + outer.values)
        flux_in, flux_out = _wall_flux(1, order, radius, w_in), _wall_flux(-1, order, radius, w_out)
        # What the two faces alone would give if they were whole hyperplanes.
        flat = pull / w_in**2
        matrix = (overlap * flux_out.real) @ overlap.T + 1j * (
            (overlap * flux_out.imag) @ overlap.T
        )
        forcing = flux_in * flat - overlap @ (flux_out * on_body)
        on_cut = np.linalg.solve(matrix + np.diag(flux_in), forcing)
        to_axis = np.exp(log_sphere_transform(1, order, radius, radius, w_in))
        return at_origin @ (flat + to_axis * (on_cut - flat))

    # Far enough right for the alias ψ(3) to vanish; no farther, as rounding is magnified too.
    abscissa = 6.5 + distance**2 / 6
    rates = abscissa + 1j * np.pi * np.arange(
        20 + 3 * degree + int(3 * distance + min(dim**0.5, 60))
    )
    terms = np.array([(-1) ** k * (transform(rate) / rate).real for k, rate in enumerate(rates)])
    return float(np.exp(abscissa) * (euler_sum(terms) - terms[0] / 2))
