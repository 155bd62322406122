"""Two things that change the numbers: the variance convention, and the number of steps."""

import numpy as np
from matplotlib.figure import Figure

import heattheory as ht
from heattheory.figures.style import GREY, new_figure


def isocapacity_constant() -> Figure:
    """cₙ for standard Brownian motion, and for motion of twice the variance."""
    figure, panel = new_figure(width=6.4, height=4)
    dims = np.unique(np.geomspace(3, 1e5, 120).round())
    for factor, label in [
        (1, "variance t: tends to 2"),
        (2, "variance 2t, as printed: tends to 1"),
    ]:
        panel.loglog(dims, ht.isocapacity_constant(dim=dims, time_factor=factor), label=label)
    panel.set(title=r"The best constant in $\mu \leq c_n\,\psi^{n/(n-2)}$")
    panel.set(xlabel="dimension n", ylabel="$c_n$")
    panel.set_yticks([1, 2, 10, 100, 1000], ["1", "2", "10", "100", "1000"])
    panel.legend()
    return figure


def step_bias() -> Figure:
    """How much of ψ a path sees when it is looked at only after each step."""
    figure, panel = new_figure(width=6.4, height=4)
    steps = np.unique(np.geomspace(1, 1000, 13).round())
    for gamma in (0.1, 0.01, 0.001):
        distance = ht.isoperimetric_bound(gaussian_measure=gamma, time=1)
        seen = ht.walk_hitting_probability(distance=distance, time=1, steps=steps)
        panel.semilogx(steps, seen / (2 * gamma), label=f"γ = {100 * gamma:g}%")
    panel.axhline(1, color=GREY, linewidth=1)
    panel.axvline(400, color=GREY, linewidth=1, linestyle=":")
    panel.text(370, 0.51, "400 steps", color=GREY, ha="right")
    panel.set(title="A discrete walk misses crossings of a flat boundary")
    panel.set(xlabel="steps", ylabel="ψ of the walk / ψ of the continuous path")
    panel.legend(loc="upper left", bbox_to_anchor=(0, 0.93))
    return figure
