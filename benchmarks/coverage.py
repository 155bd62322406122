"""Do ±1.96 standard errors cover the exact values 95% of the time?

    python -m benchmarks.coverage runs/coverage

Each cell is a run folder, so the study resumes, and ``--families`` splits it between processes.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

import empirical
import heattheory as ht

DIMENSIONS = (2, 64, 784, 3072)
VOLUMES = (0.1, 0.01, 1e-3, 1e-4)
QUANTITIES = ("psi", "mu", "tau")
SLAB_WIDTH = 0.05
"""In units of √t: a walk of 400 steps would often jump over it."""

# Each maps a point and its distance from a half-space, in units of √t, to a margin of that sign.
DISTORTIONS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cubed": lambda points, distance: 1e-6 * distance**3,
    "saturated": lambda points, distance: 1e3 * torch.tanh(4 * distance),
    "uneven": lambda points, distance: distance * torch.exp(1.5 * torch.sin(2 * points[:, 1])),
    # Without gradients the tilt is weak, as it is on networks, and paths are forked.
    "opaque": lambda points, distance: distance.detach(),
}
FAMILIES = ("flat", "slab", *DISTORTIONS)


class Distorted(nn.Module):
    """The same boundary, given by a badly scaled margin."""

    def __init__(self, shape: ht.Shape, distortion: str) -> None:
        super().__init__()
        self.shape, self.distortion = shape, distortion

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        margin = DISTORTIONS[self.distortion](points, self.shape.signed_distance(points))
        return torch.stack([margin, torch.zeros_like(margin)], dim=1)


def build(family: str, dim: int, volume: float) -> tuple[ht.Shape, nn.Module]:
    """A shape at time 1 and its model. A slab starts where the half-space of that μ would."""
    distance = float(ht.cap_height(dim=dim, volume=volume) * np.sqrt(dim))
    if family == "slab":
        slab = ht.Slab(dim=dim, distance=distance, width=SLAB_WIDTH)
        return slab, empirical.as_classifier(slab)
    flat = ht.HalfSpace(dim=dim, distance=distance)
    return flat, empirical.as_classifier(flat) if family == "flat" else Distorted(flat, family)


def run_cell(family: str, dim: int, volume: float, repeats: int, **options: object) -> pd.DataFrame:
    """A row a repeat, with each quantity's relative error and whether its interval covers."""
    shape, model = build(family, dim, volume)
    radius = float(np.sqrt(dim))
    # Cells must not share random numbers, or pooling them would overstate the evidence.
    seed = (FAMILIES.index(family) * 10_000 + dim) * 10 + round(-np.log10(volume))
    origins, labels = np.zeros((repeats, dim), np.float32), np.zeros(repeats, int)
    table = empirical.measure(model, origins, labels, radius=radius, seed=seed, **options).table  # type: ignore[arg-type]
    exact = shape.hitting_probability(1.0), shape.relative_volume(radius), shape.saturation(radius)
    for name, value in zip(QUANTITIES, exact, strict=True):
        table[f"{name}_error"] = table[name] / value - 1
        table[f"{name}_covered"] = (table[name] - value).abs() <= 1.96 * table[f"{name}_se"]
    return table.assign(family=family, dim=dim, volume=volume)


def cells_of(family: str) -> list[tuple[int, float, int]]:
    """Dimension, μ and repeats. The costlier families get a part of the grid."""
    if family == "flat":
        return [(n, mu, 1000 if n < 784 else 200) for n in DIMENSIONS for mu in VOLUMES]
    if family == "opaque":
        return [(200, 0.01, 400), (784, 0.01, 100)]
    return [(2, 0.1, 200), (2, 1e-3, 200), (64, 0.1, 200), (64, 0.01, 200), (784, 0.1, 40)]


def binomial_p_value(covered: pd.Series) -> float:
    return float(stats.binomtest(int(covered.sum()), len(covered), 0.95).pvalue)


def report(rows: pd.DataFrame) -> None:
    covered, errors = ([f"{q}_{kind}" for q in QUANTITIES] for kind in ("covered", "error"))
    cells = rows.groupby(["family", "dim", "volume"], sort=False)
    print(cells[[*covered, *errors, "evaluations"]].mean().round(3).to_string())
    print("\nPooled, in per cent")
    print((100 * rows.groupby("family")[covered + errors].mean()).round(2).to_string())
    print((100 * rows[covered + errors].mean()).round(2).to_string())
    p_values = cells[covered].agg(binomial_p_value)
    limit = 0.01 / p_values.size
    print(
        f"\n{len(rows):,} repeats, {(rows['status'] != 'ok').sum()} not ok. Smallest p-value "
        f"{p_values.min().min():.2g}; {(p_values < limit).sum().sum()} of {p_values.size} tests "
        f"fail at a family-wise 1% (p < {limit:.2g})."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--rtol", type=float, default=0.1)
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of repeats")
    given = parser.parse_args()
    tables = [
        run_cell(
            family,
            dim,
            volume,
            round(given.share * repeats),
            rtol=given.rtol,
            out=given.folder / f"{family}-{dim}-{volume:g}",
        )
        for family in given.families
        for dim, volume, repeats in cells_of(family)
    ]
    report(pd.concat(tables))


if __name__ == "__main__":
    main()
