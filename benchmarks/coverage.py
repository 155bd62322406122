"""Do the 95% intervals cover the exact values 95% of the time?

    python -m benchmarks.coverage runs/coverage --rtol 0.05 0.12 0.2

Each cell is a run folder, so the study resumes, and ``--families`` splits it between processes.
"""

import argparse
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import empirical
from benchmarks.families import build
from empirical._runs.flat import saturation_exponent

QUANTITIES = ("psi", "mu", "tau")
_WIDE = [(2, 0.1, 48), (2, 1e-5, 12), (10, 1e-3, 32), (64, 0.01, 64), (64, 1e-5, 16)]
_WIDE += [(784, 0.1, 24), (784, 1e-4, 4), (3072, 0.01, 6)]
_DISTORTED = [(2, 0.1, 48), (10, 1e-3, 16), (64, 0.01, 64), (200, 1e-4, 16)]
CELLS: dict[str, list[tuple[int, float, int]]] = {
    **{kind + end: _WIDE for kind in ("plane", "ball", "hollow") for end in ("", "-opaque")},
    "cubed": _DISTORTED,
    "steepening": _DISTORTED,
    "saturated": _DISTORTED,
    "uneven": [(2, 0.1, 48), (10, 1e-3, 6), (64, 0.01, 32)],
    "lognormal": [(10, 0.01, 12), (64, 0.01, 64), (64, 1e-3, 8)],
    "cone": [(10, 0.01, 24), (64, 0.01, 48), (64, 1e-3, 12), (784, 0.01, 12)],
    "slab": [(2, 0.1, 32), (10, 1e-3, 8), (64, 0.01, 12), (784, 0.1, 4)],
    "labels": [(2, 0.1, 48), (24, 0.03, 32)],
    "rivals-2": [(2, 0.1, 48), (64, 0.01, 64), (64, 1e-5, 12), (784, 1e-3, 12)],
    "rivals-10": [(10, 0.01, 24), (200, 0.1, 48), (200, 1e-5, 10)],
    "rivals-10-opaque": [(64, 0.01, 48), (400, 1e-3, 8)],
    "rivals-40": [(200, 1e-5, 16)],
    "leaning-40": [(200, 1e-5, 16)],
    "rivals-100": [(128, 0.1, 48), (128, 1e-3, 12), (400, 1e-5, 4)],
}
"""Each family's dimensions, volumes and repeats. The costlier cells have fewer repeats."""


def run_cell(
    family: str, dim: int, volume: float, repeats: int, salt: int = 0, **options: Any
) -> pd.DataFrame:
    """A row a repeat, with each quantity's error in its logarithm and whether its interval covers.

    ``*_covered`` is for the table's own interval, and ``*_within`` for ±1.96 standard errors.
    """
    model, psi, mu = build(family, dim, volume)
    # Cells must not share random numbers, or pooling them would overstate the evidence.
    seed = zlib.crc32(f"{family} {dim} {volume} {options.get('rtol')} {salt}".encode())
    origins, labels = np.zeros((repeats, dim), np.float32), np.zeros(repeats, int)
    table = empirical.measure(model, origins, labels, radius=dim**0.5, seed=seed, **options).table
    for name, exact in zip(
        QUANTITIES, (psi, mu, psi ** saturation_exponent(dim) / mu), strict=True
    ):
        table[f"{name}_error"] = np.log(table[name] / exact)
        table[f"{name}_within"] = (table[name] - exact).abs() <= 1.96 * table[f"{name}_se"]
        if name != "mu":
            low, high = table[f"{name}_low"], table[f"{name}_high"]
            table[f"{name}_covered"] = (low <= exact) & (exact <= high)
    return table.assign(family=family, dim=dim, volume=volume)


def binomial_p_value(covered: pd.Series) -> float:
    return float(stats.binomtest(int(covered.sum()), len(covered), 0.95).pvalue)


def report(rows: pd.DataFrame) -> None:
    """A row that is not ``ok`` counts like any other, and as a miss if it has no interval."""
    covered = ["tau_covered", "psi_covered"]
    shown = [*covered, *(f"{name}_within" for name in QUANTITIES), "tau_error", "psi_error"]
    cells, families = rows.groupby(["family", "dim", "volume"], sort=False), rows.groupby("family")
    print((100 * cells[shown].mean()).join(cells["evaluations"].median()).round(1).to_string())
    print("\nIn per cent\n" + (100 * families[shown].mean()).round(2).to_string())
    print((100 * rows[shown].agg(["mean", "sem"])).round(2).to_string())
    p_values = families[covered].agg(binomial_p_value)
    limit = 0.01 / p_values.size
    print(
        f"{len(rows):,} repeats: {rows['status'].value_counts().to_dict()}. The smallest p-value "
        f"of a family is {p_values.min().min():.2g}; {(p_values < limit).sum().sum()} of "
        f"{p_values.size} tests fail at a family-wise 1% (p < {limit:.2g}).\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--rtol", type=float, nargs="+", default=[0.05])
    parser.add_argument("--scale", type=int, default=1, help="Multiply the repeats by this.")
    parser.add_argument("--salt", type=int, default=0, help="Another number gives other seeds.")
    given = parser.parse_args()
    for rtol in given.rtol:
        print(f"rtol {rtol}")
        tables = [
            run_cell(
                family,
                dim,
                volume,
                given.scale * repeats,
                given.salt,
                rtol=rtol,
                out=given.folder / f"{family}-{dim}-{volume:g}-{rtol:g}-{given.salt}",
            )
            for family in given.families
            for dim, volume, repeats in CELLS[family]
        ]
        report(pd.concat(tables))


if __name__ == "__main__":
    main()
