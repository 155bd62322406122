"""How the in-manifold risk falls when the search is weaker, or keeps near the data's codes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from empirical._engine.arrays import Flags, blocks
from empirical._engine.cohort import Cohort
from empirical._engine.descent import Ball
from empirical._engine.keys import advance, normals, point_keys
from empirical._methods.manifold.autoencoder import Autoencoder
from empirical._methods.manifold.geometry import Geometry
from empirical._methods.manifold.placed import place
from empirical._methods.manifold.regions import START, Ambient, Latent, NearCodes, Region, Spots
from empirical._methods.manifold.search import RegionSearch, attacked_cohort
from empirical._methods.train.data import Examples
from empirical._runs.summary import exact_interval
from empirical._studies.study import Study
from empirical._work.fitting import as_floats
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare

_SHARES = (0.05, 0.1, 0.25, 0.5)
"""How far a code may move, as shares of the spacing of the data's codes."""
_ENCODED_AT_ONCE = 256


@torch.no_grad()
def restricted_risks(
    study: Study,
    name: str,
    model: nn.Module,
    autoencoder: Autoencoder,
    train: Examples,
    test: Examples,
    budgets: list[float],
) -> pd.DataFrame:
    """A row for each search and each budget in the maximum norm. A wrong point always counts."""
    count, steps, draws = study.choose(
        quick=(4, 1, 2), laptop=(100, 20, 100), paper=(None, 100, 400)
    )
    problem = prepare(model, *test.first(count), ModelKeywords(device=study.device, bounds=(0, 1)))
    placed, total = place(problem, autoencoder, False), problem.source.count
    geometry, batches = placed.geometry, list(blocks(total, placed.batch))
    spacing = _spacing(geometry, train, [placed.at(rows)[1].codes for rows in batches])
    counts = dict[tuple[float, str], int]()
    for rows in batches:
        origins, keys = placed.at(rows)[1], point_keys(0, rows.tolist())
        cohort = attacked_cohort(problem.classifier, origins, problem.labels[rows], keys)
        frame = geometry.frame(origins.codes)
        for epsilon in budgets:
            whole = Latent(geometry, Ball("linf", epsilon).doubled(), origins, frame)
            for search, wrong in _Searches(cohort, whole, steps).run(draws, spacing):
                counts[epsilon, search] = counts.get((epsilon, search), 0) + int(wrong.sum())
    return pd.DataFrame(
        {"data": name, "epsilon": epsilon, "search": search, "points": total, "risk": found / total}
        | dict(zip(("risk_low", "risk_high"), exact_interval(found, total), strict=True))
        | {"code_spacing": spacing}
        for (epsilon, search), found in counts.items()
    )


def _spacing(geometry: Geometry, train: Examples, tested: list[Tensor]) -> float:
    """The median distance from a test image's code to the nearest code of a training image."""
    parts = train.inputs.split(_ENCODED_AT_ONCE)
    known = torch.cat([geometry.encode(geometry.flat(as_floats(part).numpy())) for part in parts])
    return float(torch.cat([torch.cdist(codes, known).amin(dim=1) for codes in tested]).median())


@dataclass(frozen=True)
class _Searches:
    """Each looks in the set ``whole``, or in a part of it, and says which points it breaks."""

    cohort: Cohort
    whole: Latent
    steps: int

    def run(self, draws: int, spacing: float) -> Iterator[tuple[str, Flags]]:
        whole, wrong = self.whole, self.cohort.at_origins.least <= 0
        yield "none", wrong
        yield "random codes", wrong | self._at_random(draws)
        for title, radius in (("ε", whole.ball.radius / 2), ("2ε", whole.ball.radius)):
            yield f"PGD within {title}, then the autoencoder", wrong | self._reconstructing(radius)
        # Each of these sets holds the one before, and so keeps its attacks.
        for share in _SHARES:
            near = NearCodes(**vars(whole), code_radius=share * spacing)
            yield f"codes within {share:g} spacings", (wrong := self._descending(near, wrong))
        yield "any code", self._descending(whole, wrong)

    def _is_wrong(self, spots: Spots) -> Flags:
        return self.cohort.ask_at(np.arange(len(spots)), spots.points).least <= 0

    def _at_random(self, draws: int) -> Flags:
        """Points towards the edge of the ball, which stand in for a grid in many dimensions."""
        origins, rows = self.whole.origins, np.arange(len(self.cohort))
        ways = (normals(advance(self.cohort.keys, rows), origins.feet) for _ in range(draws))
        found = [self._is_wrong(self.whole.step(origins, way, 1.0, START)) for way in ways]
        return np.any(found, axis=0)

    def _reconstructing(self, radius: float) -> Flags:
        geometry, origins = self.whole.geometry, self.whole.origins
        ball = Ambient(geometry, Ball("linf", radius), origins, bounds=self.cohort.bounds)
        rows = np.arange(len(origins))
        search = RegionSearch(self.cohort, rows, ball, self.steps, stop_when_wrong=False)
        search.from_origins()
        return self._is_wrong(self.whole.pulled_in(geometry.encode(search.best.points)))

    def _descending(self, region: Region, wrong: Flags) -> Flags:
        found = wrong.copy()
        if len(rows := np.flatnonzero(~wrong)):
            search = RegionSearch(self.cohort, rows, region[rows], self.steps)
            search.from_origins()
            found[rows] = search.lowest <= 0
        return found
