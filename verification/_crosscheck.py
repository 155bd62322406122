"""Repeated runs of the estimator on shapes with exact answers, and their statistics."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from verification._cases import SHAPES
from verification._claim import Effort

if TYPE_CHECKING:
    import pandas as pd

QUANTITIES = {"psi": "ψ", "mu": "μ", "gamma": "γ", "tau": "τ"}
THOROUGH_RTOL, QUICK_RTOL = 0.03, 0.05
# The standard error wanted of a case's mean, by dimension. The 3% allowed to a case is then 3.5 or
# more standard errors, and so is the 1% allowed to a shape. The dear dimension gets the least.
_CASE_ERRORS = {2: 0.006, 3: 0.006, 10: 0.006, 100: 0.006, 3072: 0.0085}
# The runs of a batch share one random orientation of the shape.
_THOROUGH_BATCH, _QUICK_BATCH = 4, 2
# A run may stop with errors of four times its rtol in ψ and μ, since they cancel in τ.
_MOST_BATCHES = 100
# The default run meets each shape in one dimension.
_QUICK_DIMS = {
    "HalfSpace": 3072,
    "Slab": 100,
    "SlabExterior": 10,
    "Ball": 100,
    "BallExterior": 100,
    "Shell": 2,
    "BoxExterior": 3,
    "Wedge": 2,
    "Cone": 10,
    "Cylinder": 3,
    "Spike": 10,
    "Cuboid": 3072,
    "Polytope": 3072,
    "PolytopeExterior": 3072,
}


@cache
def runs(effort: Effort) -> pd.DataFrame:
    """One row for each run and quantity: shape, dim, status, quantity, estimate, error, exact."""
    import pandas as pd

    if effort.thorough:
        cases = [case for name in SHAPES for case in thorough_cases(name, effort.out)]
    else:
        cases = [_case(name, _QUICK_DIMS[name], _QUICK_BATCH, QUICK_RTOL) for name in SHAPES]
    return pd.concat(cases, ignore_index=True)


def thorough_cases(name: str, out: Path | None, looser: float = 1) -> Iterator[pd.DataFrame]:
    """The thorough runs on one shape, a dimension at a time, with the rows of `runs`.

    With ``looser``, only the first of them: enough for that many times the standard error.
    """
    for dim, error in _CASE_ERRORS.items():
        yield _case(name, dim, _THOROUGH_BATCH, THOROUGH_RTOL, looser * error, out)


def _case(
    name: str, dim: int, size: int, rtol: float, error: float = 1, out: Path | None = None
) -> pd.DataFrame:
    """Enough batches of ``size`` runs that each mean has at most this relative ``error``."""
    import pandas as pd

    shape = SHAPES[name](dim)
    psi, mu = shape.hitting_probability(1 / dim), shape.relative_volume(1.0)
    tau = psi ** (dim / (dim - 2) if dim > 2 else 1) / mu  # without sampling ψ a second time
    exact = {"psi": psi, "mu": mu, "gamma": shape.gaussian_measure(1 / dim), "tau": tau}
    first = _batch(name, dim, 0, size, rtol, out)
    # The count comes from the first batch's stated errors, never from a distance to the truth.
    variance = max(((first[f"{q}_se"] / first[q]) ** 2).mean() for q in QUANTITIES)
    count = int(min(np.ceil(np.nan_to_num(variance) / error**2 / size), _MOST_BATCHES))
    table = pd.concat([first, *(_batch(name, dim, k, size, rtol, out) for k in range(1, count))])
    return pd.concat(
        table[["status"]].assign(
            shape=name, dim=dim, quantity=q, estimate=table[q], error=table[f"{q}_se"], exact=truth
        )
        for q, truth in exact.items()
    )


def _batch(
    name: str, dim: int, number: int, size: int, rtol: float, out: Path | None
) -> pd.DataFrame:
    import pandas as pd

    import empirical

    path = out.absolute() / _version() / f"{name}-{dim}-{number}.parquet" if out else None
    if path and path.exists():
        return pd.read_parquet(path)
    seed = zlib.crc32(f"{name} {dim} {number} {rtol}".encode())
    table = empirical.measure(
        empirical.as_classifier(SHAPES[name](dim), seed=seed),
        np.zeros((size, dim), dtype=np.float32),
        np.zeros(size, dtype=int),
        radius=1.0,
        rtol=rtol,
        seed=seed,
        batch_size=max(256, 2**19 // max(dim, 128)),
    ).table
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        table.to_parquet(partial)
        partial.replace(path)
    return table


@cache
def _version() -> str:
    """A digest of the code behind a stored run, so that resuming never mixes two versions."""
    import empirical
    import heattheory

    digest = hashlib.sha256()
    sources = [Path(__file__), Path(__file__).with_name("_cases.py")]
    for package in (empirical, heattheory):
        sources += sorted(Path(package.__path__[0]).rglob("*.py"))
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def biases(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean relative ``bias`` of each quantity and its standard ``error``, in each group.

    The cases of a group weigh the same. By their runs, the noisiest case would weigh the most.
    """
    relative = table.assign(
        bias=table.estimate / table.exact - 1, variance=(table.error / table.exact) ** 2
    )
    means = _means(_means(relative, ["shape", "dim"]), by)
    return means.assign(error=np.sqrt(means.variance))[["bias", "error"]]


def _means(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Each group's mean ``bias``, and the ``variance`` of that mean."""
    groups = table.groupby([*by, "quantity"], sort=False)
    means = groups[["bias", "variance"]].mean()
    return means.assign(variance=means.variance / groups.size())
