"""Small volumes on the LeNet: does the radius search find them, and what do rare hits cost?

    HEATTHEORY_DATA=... python -m benchmarks.rare runs/rare [--peer]

``--peer`` also sets our endpoints' estimate of γ beside OpenTURNS's subset sampling, at the radii
found. It needs ``pip install openturns``.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

import empirical
from benchmarks.nets import load_case
from empirical._engine.ambient import own_torch_state
from empirical._engine.arrays import Floats, Integers
from empirical._engine.cohort import Cohort
from empirical._engine.keys import child, children
from empirical._engine.rows import OK, Row
from empirical._methods.heat.endpoints import sample_wrong
from empirical._methods.heat.goal import Goal
from empirical._methods.heat.pilot import run_pilot
from empirical._methods.heat.sampling import favour_shifts
from empirical._work.problem import Problem, prepare
from empirical._work.run import item_at
from empirical._work.worker import CohortWorker

IMAGES = {1e-2: 30, 1e-4: 30, 1e-6: 20}
FIRST_WAVE, DRAWS, PEER_SAMPLES = 1000, 3000, 2000
"""Our draws in the first wave and in all, and the peer's samples at each level."""
PEER_IMAGES, PEER_SEEDS = 6, 32


@dataclass(frozen=True)
class EndpointsJob:
    """The whole pilot, and then endpoints alone, in two waves as `measure` draws them."""

    misclassified: ClassVar[Row] = {}

    def __call__(self, cohort: Cohort, owners: Integers, sigma: Floats) -> dict[int, Row]:
        goal = Goal(rtol=1, atol=0, with_volume=False, steps=None)
        policy = run_pilot(cohort, owners, sigma, goal, child(cohort.keys, 0)).policy
        proposal, count, totals = policy.proposal, len(cohort), np.zeros(len(cohort))
        for wave, size in enumerate((FIRST_WAVE, DRAWS - FIRST_WAVE), start=1):
            parent, keys = children(child(cohort.keys[owners], wave), size)
            owner = owners[parent]
            wrong = sample_wrong(policy.errors, proposal, owner, keys)[0]
            totals += np.bincount(owner, wrong, count)
            tilted = np.bincount(owner, wrong * proposal.is_tilted(owner, keys), count).astype(
                float
            )
            favour_shifts(proposal, tilted, totals, np.full(count, DRAWS / FIRST_WAVE))
        return {owner: OK | {"gamma": totals[owner] / DRAWS} for owner in owners.tolist()}


def ours(problem: Problem, position: int, sigma: float) -> pd.DataFrame:
    item = item_at(problem, position, sigma, {})
    worker = CohortWorker(problem.classifier, position, 10**7, EndpointsJob())
    return pd.DataFrame(worker.rows(item._replace(number=seed) for seed in range(PEER_SEEDS)))


def peer(problem: Problem, position: int, sigma: float) -> pd.DataFrame:
    """With the default proposal, and a tenth of the samples kept at each level."""
    import openturns as ot

    origin, rows = problem.classifier.points(problem.point(position)[None]), []

    # OpenTURNS takes ten times as long to set up a run on ot.Normal(n).
    law = ot.JointDistribution([ot.Normal()] * problem.dim)

    def margins(offsets: Any) -> np.ndarray:
        inputs = origin + sigma * torch.tensor(np.asarray(offsets)).to(origin)
        labels = torch.full((len(inputs),), int(problem.labels[position]), device=origin.device)
        return problem.classifier.margins(inputs, labels)[0].double().cpu().numpy()[:, None]

    for seed in range(PEER_SEEDS):
        ot.RandomGenerator.SetSeed(PEER_SEEDS * position + seed)
        function = ot.PythonFunction(problem.dim, 1, func_sample=margins)
        margin = ot.CompositeRandomVector(function, ot.RandomVector(law))
        method = ot.SubsetSampling(ot.ThresholdEvent(margin, ot.LessOrEqual(), 0.0))
        method.setBlockSize(PEER_SAMPLES // 10)
        method.setMaximumOuterSampling(10)
        try:
            method.run()
        except TypeError as error:  # Its own estimate of its variance can come out negative.
            print(f"  OpenTURNS failed on image {position}, seed {seed}: {error}", flush=True)
            continue
        gamma = method.getResult().getProbabilityEstimate()
        rows.append({"gamma": gamma, "evaluations": function.getEvaluationCallsNumber()})
    return pd.DataFrame(rows)


def against_peer(problem: Problem, found: pd.DataFrame) -> None:
    """A method's cost is its evaluations times the relative variance of γ across seeds."""
    for name, method in (("ours", ours), ("OpenTURNS", peer)):
        runs = [
            method(problem, index, time**0.5)
            for index, time in zip(found["index"][:PEER_IMAGES], found["time"], strict=False)
        ]
        costs = [
            run["evaluations"].mean() * run["gamma"].var() / run["gamma"].mean() ** 2
            for run in runs
        ]
        errors = np.array([run["gamma"].std() / run["gamma"].mean() for run in runs])
        gammas = ", ".join(f"{run['gamma'].mean():.2g}" for run in runs)
        print(
            f"  {name}: cost {np.mean(costs):.0f}, from "
            f"{pd.concat(runs)['evaluations'].mean():,.0f} evaluations a run with a relative "
            f"error of {np.mean(errors**2) ** 0.5:.0%}; γ is {gammas}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args()
    for volume, count in IMAGES.items():
        model, images, labels = load_case("lenet", count)
        out = given.folder / f"{volume:g}"
        table = empirical.measure(model, images, labels, volume=volume, rtol=0.1, out=out).table
        table = table[table["status"] != "misclassified"]
        near, spent = table["mu"].between(volume / 2, 2 * volume), table["evaluations"]
        print(
            f"volume {volume:g}: {table['status'].value_counts().to_dict()}; μ is within a factor "
            f"of 2 at {near.sum()} of {len(table)}; evaluations have median {spent.median():,.0f}, "
            f"mean {spent.mean():,.0f} and maximum {spent.max():,}; {(spent > 60_000).sum()} are "
            "above 60,000",
            flush=True,
        )
        if given.peer:
            with own_torch_state():
                against_peer(prepare(model, images, labels, {}), table)


if __name__ == "__main__":
    main()
