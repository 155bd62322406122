"""The model boundaries of Figures 5 to 9 of "Heating up decision boundaries", recomputed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import heattheory as ht
from heattheory.figures.style import BLUE, COLOURS, GREY, VERMILION, new_figure

VOLUME = 0.01
IMAGE_DIM = 3072


def sketch(panel: Axes, title: str, *parts: ht.Shape, grid: int = 261) -> None:
    """The union of planar shapes, with the start and the ball of radius r = 1 about it."""
    axis = np.linspace(-1.3, 1.3, grid)
    points = np.stack(np.meshgrid(axis, axis), axis=-1)
    distance = np.min([part.signed_distance(points) for part in parts], axis=0)
    panel.contourf(axis, axis, distance, [-9, 0], colors=VERMILION, alpha=0.3)
    panel.contour(axis, axis, distance, [0], colors=VERMILION, linewidths=1.5)
    panel.add_patch(Circle((0, 0), 1, fill=False, edgecolor=GREY, linestyle="--"))
    panel.plot(0, 0, "o", color=BLUE)
    panel.annotate("x", (0, 0), (-12, -4), textcoords="offset points")
    panel.set(title=title, aspect="equal")
    panel.set_axis_off()


def bent(curvature: float, dim: int = IMAGE_DIM) -> ht.HalfSpace | ht.Ball | ht.BallExterior:
    """A boundary of this signed r/R, at the distance that suits a sketch."""
    if curvature == 0:
        return ht.HalfSpace(dim=dim, distance=0.45)
    kind = ht.Ball if curvature > 0 else ht.BallExterior
    return kind(dim=dim, radius=1 / abs(curvature), distance=0.45)


def bending() -> Figure:
    """Figure 5: bent boundaries and a pocket, sketched, with their exact τ in high dimension."""
    figure, panels = new_figure(4, width=2.7, height=3.5)
    names = ["bent round x, R = 15r", "flat", "bent away, R = 15r"]
    for panel, name, sign in zip(panels, names, (-1, 0, 1), strict=False):
        tau = bent(sign / 15).at_volume(VOLUME).saturation(1)
        sketch(panel, f"{name}\nτ = {tau:.2f}", bent(sign / 2, dim=2))
    # The union is hit at least as often as the pocket, and holds at most the sum of the volumes.
    pocket = ht.Spike(dim=IMAGE_DIM, distance=0.01, radius=0.9, length=1e-4)
    psi = pocket.hitting_probability_bounds(1 / IMAGE_DIM)[0]
    least = psi ** (IMAGE_DIM / (IMAGE_DIM - 2)) / (VOLUME + pocket.relative_volume(1))
    drawn = ht.Spike(dim=2, distance=0.2, radius=0.6, length=0.05)
    sketch(panels[3], f"flat, and a thin pocket\nτ ≥ {np.floor(least):.0f}", bent(0, dim=2), drawn)
    figure.suptitle(f"Error sets in dimension {IMAGE_DIM} at μ = 1% (sketches not to scale)")
    return figure


def saturations() -> Figure:
    """Figure 6: both saturations as the boundary bends, at fixed μ."""
    curvatures, time = np.arange(-15, 16) / 225, 1 / IMAGE_DIM
    shapes = [bent(curvature).at_volume(VOLUME) for curvature in curvatures]
    isoperimetric = ht.isoperimetric_saturation(
        median_distance=[shape.median_distance(time) for shape in shapes],
        gaussian_measure=[shape.gaussian_measure(time) for shape in shapes],
        time=time,
    )
    figure, (left, right) = new_figure(2)
    left.semilogy(curvatures, [shape.saturation(1) for shape in shapes])
    left.set(title="Isocapacitory saturation", ylabel="τ")
    left.set_yticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    left.minorticks_off()
    right.plot(curvatures, isoperimetric)
    right.set(title="Gaussian isoperimetric saturation", ylabel="median distance / its bound")
    for panel in (left, right):
        panel.set_xlabel("curvature r/R (negative: bent round the point)")
    figure.suptitle(f"A spherical boundary in dimension {IMAGE_DIM} at μ = 1%")
    return figure


def flat() -> Figure:
    """Figure 7: τ of a half-space against its distance."""
    figure, panel = new_figure(width=6.4, height=4)
    distances = np.linspace(0, 0.995, 600)
    for dim in (3, 10, 100, 784, 3072, 150528):
        log_tau = [ht.HalfSpace(dim=dim, distance=d).saturation(1, log=True) for d in distances]
        panel.semilogy(distances, np.exp(np.minimum(log_tau, 10)), label=f"n = {dim:,}")
    panel.set(title="A flat boundary", xlabel="distance d/r", ylabel="τ", ylim=(0.1, 100))
    figure.legend(loc="outside right center")
    return figure


def cone_and_wedge() -> Figure:
    """Figure 8: τ against the opening angle, with the apex moved to keep μ fixed."""
    figure, (left, right) = new_figure(2)
    for dim, sharpest in [(10, 1.0), (100, 0.4), (784, 0.15), (3072, 0.075)]:
        angles = np.pi - np.linspace(0, sharpest, 8)
        cones = [ht.Cone(dim=dim, distance=0, angle=a).at_volume(VOLUME) for a in angles]
        left.semilogy(angles, [cone.saturation(1) for cone in cones], label=f"n = {dim:,}")
        angles = np.geomspace(0.2, np.pi, 16)
        wedges = [ht.Wedge(dim=dim, distance=0, angle=a).at_volume(VOLUME) for a in angles]
        right.semilogy(angles, [wedge.saturation(1) for wedge in wedges], label=f"n = {dim:,}")
    for panel, name in [(left, "Cone"), (right, "Wedge")]:
        panel.set(title=f"{name} at μ = 1%", xlabel="opening angle (radians)", ylabel="τ")
        panel.set_yticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        panel.minorticks_off()
    right.legend()
    left.set_ylim(right.get_ylim())
    return figure


def spike() -> Figure:
    """Figure 9: the cylindrical spike, and how its τ grows as it thins."""
    figure, (left, right) = new_figure(2)
    place = {"distance": 0.3, "length": 0.6}
    sketch(left, "A spike of length h = 0.6r at 0.3r", ht.Spike(dim=2, radius=0.08, **place))
    left.annotate("", (0.3, 0.18), (0.9, 0.18), arrowprops={"arrowstyle": "<->"})
    left.text(0.6, 0.23, "h", ha="center")
    left.text(0.6, -0.24, "radius ρ", ha="center")
    radii = np.geomspace(1e-3, 0.1, 4)
    for dim, colour, marker in zip((3, 4, 5), COLOURS, "os^", strict=False):
        taus = [ht.Spike(dim=dim, radius=radius, **place).saturation(1) for radius in radii]
        right.loglog(radii, taus, marker + "-", color=colour, label=f"n = {dim}")
        law = ht.cylinder_scaling(dim=dim, radius=radii[:3])
        (guide,) = right.loglog(radii[:3], law * taus[0] / law[0], ":", color=GREY)
    guide.set_label("limiting rate")
    right.set(title="τ grows without bound as it thins", xlabel="radius ρ/r", ylabel="τ")
    right.legend()
    return figure
