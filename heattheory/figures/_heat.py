"""Heat spreading from a decision boundary in the plane."""

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.linalg import splu

from heattheory._arguments import Floats
from heattheory.figures.style import SKY, new_figure


def solve_heat(
    error: np.ndarray, spacing: float, times: list[float], steps: int = 24
) -> list[Floats]:
    """ψ on a square grid: ∂ₜψ = ½Δψ, with ψ = 1 where ``error`` holds and insulated outer edges.

    Each time is reached from 0 by its own backward differences of second order.
    """
    size = error.shape[0]
    difference = (sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size)) / spacing
    line, free = difference.T @ difference / 2, ~error.ravel()
    operator = sparse.kronsum(line, line, format="csr")[free][:, free]
    identity, fields = sparse.eye(operator.shape[0]), []
    for time in times:
        # Started from a constant history, the scheme lags by half a step.
        solve = splu((1.5 * identity + time / (steps - 0.5) * operator).tocsc()).solve
        before = survival = np.ones(operator.shape[0])
        for _ in range(steps):
            before, survival = survival, solve(2 * survival - before / 2)
        field = np.ones(error.shape)
        field[~error] = 1 - survival
        fields.append(field)
    return fields


def heat() -> Figure:
    """The error set of a boundary with a smooth stretch, a rough stretch, a spike and an island."""
    axis = np.linspace(-1.4, 1.4, 281)
    x, y = np.meshgrid(axis, axis)
    rough = 0.09 * np.sin(30 * x) * np.exp(-(((x - 0.55) / 0.3) ** 4))
    spike = 0.75 * np.exp(-(((x + 0.45) / 0.035) ** 2))
    margin = np.minimum(
        y + 0.4 - 0.15 * np.sin(3 * x) - rough - spike, np.hypot(x - 0.4, y - 0.5) - 0.06
    )
    times = [0.001, 0.01, 0.05, 0.2]
    figure, panels = new_figure(len(times), width=2.7, height=2.9)
    fields = solve_heat(margin <= 0, axis[1] - axis[0], times)
    for panel, time, field in zip(panels, times, fields, strict=True):
        image = panel.imshow(field, origin="lower", extent=2 * [-1.4, 1.4], vmin=0, vmax=1)
        panel.contour(x, y, margin, [0], colors=SKY, linewidths=1)
        panel.set(title=f"t = {time:g}", xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="hitting probability ψ", shrink=0.85)
    figure.suptitle("Heat spreading from a decision boundary (each square has side 2)")
    return figure
