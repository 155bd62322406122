"""Convex polygons: their edges, their measure, and the probability of hitting one.

The Laplace transform of the hitting time solves ½Δu = λu outside the polygon, with u = 1 on it.
With w² = 2λ it is the potential of a charge on the edges, with the kernel K₀(wρ). The charge is
found by collocation on Gauss-Legendre panels that shrink towards the corners, where it is
singular. It does not depend on the start, so ψ keeps its relative accuracy in the tails.
Points of the plane are complex numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree
from scipy.special import iv, kve, logsumexp

from heattheory._arguments import Floats
from heattheory._errors import AccuracyError
from heattheory._numerics.bessel import Complexes
from heattheory._numerics.quadrature import log_integral

_ORDER = 8
_NODES, _WEIGHTS = leggauss(_ORDER)
_TO_LEGENDRE = np.linalg.inv(legvander(_NODES, _ORDER - 1))
_MOST_NODES = 4000
# The smallest panel at a corner, over the least length of the problem.
_FINEST = 2e-5
_SAME_NORMAL = 1e-10
# Bromwich's integral runs up the line w = a + iv, where it decays like exp(-v²/2).
_STEP = 0.7
_HEIGHTS = _STEP * (np.arange(9) + 0.5)
_LEAST_ABSCISSA = 2.1


@dataclass(frozen=True)
class Edge:
    """The points (``distance`` + is)·``normal`` for s from ``start`` to ``stop``."""

    normal: complex
    distance: float
    start: float
    stop: float


def edges(normals: Floats, distances: Floats) -> list[Edge]:
    """The edges of the set of y with ``normals @ y >= distances``. No two normals are the same."""
    directions, found = normals @ [1, 1j], []
    for own, (normal, distance) in enumerate(zip(directions, distances, strict=True)):
        turned = np.delete(directions, own) / normal
        needed, slope = np.delete(distances, own) - distance * turned.real, turned.imag
        parallel = np.abs(slope) < 1e-14
        limits = needed / np.where(parallel, 1, slope)
        start = limits[~parallel & (slope > 0)].max(initial=-np.inf)
        stop = limits[~parallel & (slope < 0)].min(initial=np.inf)
        if start < stop and np.all(needed[parallel] <= 0):
            found.append(Edge(normal, distance, start, stop))
    return found


def log_shadows(
    sides: list[Edge], log_tail: Callable[[Floats], Floats], reach: float, *, towards: int
) -> float:
    """The log measure behind the edges, seen from the origin, under a law with this radial tail.

    The tail vanishes beyond ``reach``. An edge adds if its distance has the sign ``towards``, and
    takes away if not.
    """

    def log_shadow(edge: Edge) -> float:
        height = abs(edge.distance)
        if max(edge.start, -edge.stop) > height:
            # Seen nearly end-on, its angles from the normal would all round to a right angle.
            least = np.arcsin(min(height / reach, 1))
            low, high = np.sort(np.arctan2(height, np.abs([edge.start, edge.stop]))).clip(least)
            return log_integral(lambda v: log_tail(height / np.sin(v)), low, high)
        widest = np.arccos(min(height / reach, 1))
        low, high = np.clip(np.arctan2([edge.start, edge.stop], height), -widest, widest)
        return log_integral(lambda v: log_tail(height / np.cos(v)), low, high)

    terms = [log_shadow(edge) for edge in sides]
    if max(terms) == -np.inf:
        return -np.inf
    signs = [towards * np.sign(edge.distance) for edge in sides]
    total = logsumexp(terms, b=signs)
    if not total > max(terms) - 20:
        raise AccuracyError("this polygon is too small or too thin for float64 to measure")
    return float(total - np.log(2 * np.pi))


def _breaks(length: float, finest: tuple[float, float], coarsest: float) -> Floats:
    """The ends of the panels on [0, length], from the ``finest`` at each of its two ends."""
    halves = []
    for first in finest:
        ends = [0.0, min(first, length / 2)]
        while ends[-1] < length / 2:
            ends.append(ends[-1] + min(3 * ends[-1], coarsest))
        halves.append(np.array(ends) * length / (2 * ends[-1]))
    return np.concatenate([halves[0], length - halves[1][-2::-1]])


def _panels(normals: Floats, distances: Floats, nearest: Floats, rate: float) -> Complexes:
    """The two ends of each panel, on the part of the polygon that a path can reach."""
    gap = float(np.linalg.norm(nearest))
    # A path that strays out of this frame, and still hits, is too rare to count.
    reach, along = np.sqrt(gap**2 + 40), nearest / gap
    across = np.array([-along[1], along[0]])
    frame, limits = np.array([-along, across, -across]), np.array([-reach, -6.5, -6.5])
    normals, distances = without_repeats(np.vstack([normals, frame]), np.r_[distances, limits])
    sides = edges(normals, distances)
    size = min(max(edge.stop - edge.start for edge in sides), 1 / rate, 100 * gap)
    panels: list[tuple[complex, complex]] = []
    inside_frame = reach - 1e-3 * (reach - gap)
    for edge in sides:
        first, last = (edge.normal * (edge.distance + 1j * s) for s in (edge.start, edge.stop))
        finest = [_FINEST * size if abs(end) < inside_frame else 1 / rate for end in (first, last)]
        ends = _breaks(edge.stop - edge.start, (finest[0], finest[1]), 5 / rate)
        panels += pairwise(first + 1j * edge.normal * ends)
    return np.array(panels)


def without_repeats(normals: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """Of the planes with one normal, keep only that with the greatest distance."""
    order = np.argsort(-distances, kind="stable")
    # Equal normals are close along any direction, and few others are close along a random one.
    rows, direction = normals[order], np.random.default_rng(0).standard_normal(normals.shape[1])
    along = KDTree((rows @ direction / np.linalg.norm(direction))[:, None])
    close = along.query_pairs(_SAME_NORMAL)
    later = [j for i, j in close if np.linalg.norm(rows[i] - rows[j]) <= _SAME_NORMAL]
    kept = np.sort(np.delete(order, later))
    return normals[kept], distances[kept]


def _log_weights(z: Complexes) -> Floats:
    """Weights at the nodes for the integral of f(s) log|z - s| over [-1, 1], for z near by."""
    plus, minus = np.log(z + 1), np.log(z - 1)
    legendre_q = [(plus - minus) / 2, z * (plus - minus) / 2 - 1]
    for k in range(1, _ORDER):
        legendre_q.append(((2 * k + 1) * z * legendre_q[k] - k * legendre_q[k - 1]) / (k + 1))
    moments = [(z + 1) * plus - (z - 1) * minus - 2]
    moments += [2 * (legendre_q[k + 1] - legendre_q[k - 1]) / (2 * k + 1) for k in range(1, _ORDER)]
    return np.real(moments).T @ _TO_LEGENDRE


def log_polygon_psi(normals: Floats, distances: Floats, nearest: Floats) -> float:
    """log ψ at time 1 of the set of y with ``normals @ y >= distances``, to 1e-6."""
    gap = float(np.linalg.norm(nearest))
    abscissa = max(gap, _LEAST_ABSCISSA)
    panels = _panels(normals, distances, nearest, np.hypot(abscissa, 4))
    if len(panels) * _ORDER > _MOST_NODES:
        raise AccuracyError(
            "this polygon has too many corners, or is too far away, for the solver; "
            "use hitting_probability_interval"
        )
    centres, halves = panels.mean(axis=1), (panels[:, 1] - panels[:, 0]) / 2
    nodes = (centres[:, None] + halves[:, None] * _NODES).ravel()
    targets = np.r_[nodes, 0]
    lengths = np.abs(targets[:, None] - nodes)

    # Near a panel K₀(wρ) is -I₀(wρ) log ρ plus a smooth part, and the logarithm has its own rule.
    local = (targets[:, None] - centres) / halves
    rows, near = np.nonzero(np.abs(local - 1) + np.abs(local + 1) < 4)
    columns = near[:, None] * _ORDER + np.arange(_ORDER)
    # Any tiny length will do on the diagonal, since its logarithm cancels.
    np.fill_diagonal(lengths, 1e-6 * np.abs(halves).min())
    close = lengths[rows[:, None], columns]
    exact = _log_weights(local[rows, near] + 0j) / _WEIGHTS
    corrections = np.log(close / np.abs(halves[near, None])) - exact

    logs = np.log(lengths)
    table = np.linspace(logs.min(), logs.max(), 4000)
    total = 0.0
    for w in abscissa + 1j * _HEIGHTS:
        # The start's row is scaled by exp(w·gap), so that it cannot underflow.
        kernel = CubicSpline(table, kve(0, w * np.exp(table)))(logs)
        kernel[:-1] *= np.exp(-w * lengths[:-1])
        kernel[-1] *= np.exp(-w * (lengths[-1] - gap))
        scale = np.exp(w * gap * (rows == nodes.size))[:, None]
        kernel[rows[:, None], columns] += scale * iv(0, w * close) * corrections
        transform = kernel[-1] @ np.linalg.solve(kernel[:-1], np.ones(nodes.size))
        total += (np.exp((w - gap) ** 2 / 2) * transform / w).real
    return float(np.log(2 * _STEP / np.pi * total) - gap**2 / 2)
