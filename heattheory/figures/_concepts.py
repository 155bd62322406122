"""The pictures that introduce the quantities in docs/concepts.md."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

import heattheory as ht
from heattheory.figures._models import IMAGE_DIM, VOLUME, bent, sketch
from heattheory.figures.style import BLUE, GREY, VERMILION, new_figure

_PATH_SEED = 0
# These outlines are smooth, and a coarse grid keeps the files small.
_sketch = partial(sketch, grid=66)


def quantities() -> Figure:
    """What ψ, γ and μ count, for a flat boundary in the plane."""
    figure, (hit, end, ball) = new_figure(3, width=3.3, height=4.1)
    flat, time = bent(0, dim=2), 1 / 2
    edge = float(flat.distance)
    psi, gamma = flat.hitting_probability(time), flat.gaussian_measure(time)
    _sketch(hit, f"ψ = {psi:.2f}\nthe path touches the error set", flat)
    _sketch(end, f"γ = {gamma:.2f}\nthe path ends in the error set", flat)
    _sketch(ball, f"μ = {flat.relative_volume(1):.2f}\nthe share of the ball that is wrong", flat)

    rng, steps = np.random.default_rng(_PATH_SEED), 200
    paths = rng.normal(0, np.sqrt(time / steps), (200, steps, 2)).cumsum(axis=1)
    paths = np.pad(paths, ((0, 0), (1, 0), (0, 0)))
    shown = paths[np.abs(paths).max(axis=(1, 2)) < 1.25]
    reach, last = shown[:, :, 0].max(axis=1), shown[:, -1]
    # One path that crosses and comes back, and one that stays away, on opposite sides of x.
    returns = shown[(reach > edge + 0.2) & (last[:, 0] < edge - 0.15) & (last[:, 1] > 0.4)][0]
    misses = shown[(reach < edge - 0.15) & (last < -0.5).all(axis=1)][0]
    for path, colour in ((misses, GREY), (returns, VERMILION)):
        hit.plot(*path.T, "-", color=colour, linewidth=0.7, zorder=1.5)
        hit.plot(*path[-1], "s", color=colour, markersize=5)

    ends = paths[:, -1][np.abs(paths[:, -1]).max(axis=1) < 1.27]
    for wrong, marker, colour in ((False, ".", GREY), (True, "x", VERMILION)):
        chosen = ends[(ends[:, 0] >= edge) == wrong]
        end.plot(*chosen.T, marker, color=colour, markersize=4, zorder=1.5)

    angles = np.linspace(-1, 1, 60) * np.arccos(edge)
    ball.fill(np.cos(angles), np.sin(angles), color=VERMILION, alpha=0.8, linewidth=0)
    ball.plot([0, -0.6], [0, 0.8], "-", color=BLUE, linewidth=1)
    ball.text(-0.25, 0.45, "r")
    for panel in (hit, end, ball):
        panel.text(1.25, -1.24, "error set", ha="right")
    return figure


def bending_and_roughness() -> Figure:
    """The two factors of ψ/2γ for five error sets, the last of which has them cancel."""
    figure, panels = new_figure(5, width=2.05, height=3.5)
    time = 1 / IMAGE_DIM
    times = time * np.linspace(0, 1, 25)[1:] ** 2
    sheet = ht.Slab(dim=IMAGE_DIM, distance=0, width=0.2 * np.sqrt(time))
    side = ht.isoperimetric_bound(gaussian_measure=VOLUME / (2 * IMAGE_DIM), time=time)
    cases: dict[str, tuple[ht.Shape, ht.Shape]] = {
        "flat": (bent(0).at_volume(VOLUME), bent(0, dim=2)),
        "closes round x": (bent(-1 / 15).at_volume(VOLUME), bent(-1 / 1.2, dim=2)),
        "bends away": (bent(1 / 15).at_volume(VOLUME), bent(1 / 1.2, dim=2)),
        "a thin sheet": (sheet.at_volume(VOLUME), ht.Slab(dim=2, distance=0.45, width=0.12)),
        "outside a cube": (
            ht.BoxExterior(dim=IMAGE_DIM, half_widths=side),
            ht.BoxExterior(dim=2, half_widths=0.8),
        ),
    }
    for panel, (name, (shape, drawn)) in zip(panels, cases.items(), strict=True):
        gammas, psi = shape.gaussian_measure(times), shape.hitting_probability(time)
        floor, twice = ht.endpoint_floor(times, gammas), 2 * gammas[-1]
        _sketch(panel, name, drawn)
        values = f"bending {floor / twice:.2f}\nroughness {psi / floor:.2f}\nψ/2γ {psi / twice:.2f}"
        panel.text(0.85, -0.04, values, transform=panel.transAxes, ha="right", va="top", size=11)
    figure.suptitle(f"Error sets in dimension {IMAGE_DIM} at γ ≈ 1% (sketches not to scale)")
    return figure
