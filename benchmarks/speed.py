"""The adaptive estimator against the published protocol, side by side.

    HEATTHEORY_DATA=... python -m benchmarks.speed [lenet] [resnet20] [binomial] [--out FOLDER]

A method's cost is its evaluations times the variance of log τ. Ours is taken across seeds, not
from its own error bars. The published protocol's is binomial, which ``binomial`` confirms.
The savings at the images are summed up by their median and by their harmonic mean.
With ``--out``, each seed's rows are kept, so the study resumes and can be given more seeds. Use a
new folder after a change to the estimator.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from scipy import stats

import empirical
import heattheory as ht
from benchmarks.nets import load_case
from empirical._engine.keys import point_keys
from empirical._inputs.model.classifier import Usage
from empirical._methods.heat import jobs
from empirical._methods.heat.plain import PUBLISHED_STEPS, PUBLISHED_WALKS
from empirical._runs.flat import saturation_exponent
from empirical._store.folder import Folder
from empirical._work.worker import CohortWorker

SIZES = {"lenet": (40, 10), "resnet20": (10, 36)}
"""Images, and seeds an image."""
PUBLISHED_EVALUATIONS = PUBLISHED_WALKS * (PUBLISHED_STEPS + 1)


def binomial_variance(psi: Any, mu: Any, dim: int, walks: int = PUBLISHED_WALKS) -> Any:
    return (saturation_exponent(dim) ** 2 * (1 - psi) / psi + (1 - mu) / mu) / walks


def at_radii(model: Any, images: Any, labels: Any, radii: Any, repeat: int) -> pd.DataFrame:
    """One more row for each image. ``sent`` is an equal share of the inputs, padding included."""
    usage, groups = Usage(), CohortWorker.groups

    def counted_groups(worker: CohortWorker, items: Any) -> Iterator[Any]:
        worker.classifier.usage = usage
        return groups(worker, items)

    # Each repeat of an image has its own index, and so its own random numbers.
    count = len(images)
    indices = repeat * count + np.arange(count)
    with mock.patch.object(CohortWorker, "groups", counted_groups):
        table = empirical.measure(
            model, images, labels, radius=radii, indices=indices, seed=1
        ).table
    return table.assign(sent=usage.rows / count)


def with_search(model: Any, images: Any, labels: Any) -> pd.DataFrame:
    """A default run. ``search`` counts all that came before the pilot at the final radius."""
    before, estimate = dict[int, int](), jobs.estimate_heat

    def noting(cohort: Any, owners: Any, *rest: Any) -> Any:
        before.update(zip(cohort.keys[owners], cohort.evaluations[owners], strict=True))
        return estimate(cohort, owners, *rest)

    with mock.patch.object(jobs, "estimate_heat", noting):
        table = empirical.measure(model, images, labels).table
    return table.assign(search=[before.get(k, 0) for k in point_keys(0, list(table["index"]))])


def median_saving(savings: Any, stated: Any, seeds: int) -> np.ndarray:
    """The median of the images' savings, corrected for their noise, and its 95% interval.

    Noisy variances raise that median by several per cent. To find by how much, the same noise is
    put on the ``stated`` savings, which come from the error bars and have little of their own.
    """
    noise = np.random.default_rng(0).chisquare(seeds - 1, (10_000, len(stated))) / (seeds - 1)
    excess = np.median(np.asarray(stated) / noise, axis=1) / np.median(stated)
    return np.median(savings) / np.quantile(excess, [0.5, 0.975, 0.025])


def compare(name: str, count: int, seeds: int, folder: Folder) -> None:
    """On the first ``count`` test images that the network gets right."""
    model, images, labels = load_case(name, 2 * count)
    with torch.no_grad():
        right = np.flatnonzero(model(torch.as_tensor(images)).argmax(dim=1).numpy() == labels)
    images, labels = images[right[:count]], labels[right[:count]]
    searched = folder.step(f"{name}-{count}-search", partial(with_search, model, images, labels))
    repeat = partial(at_radii, model, images, labels, searched["radius"].to_numpy())
    parts = [folder.step(f"{name}-{count}-{k}", partial(repeat, k)) for k in range(seeds)]
    table = pd.concat(parts, ignore_index=True)

    # The padding of ragged batches is charged to our side.
    padding = table["sent"].sum() / table["evaluations"].sum()
    table = table.assign(log_tau=np.log(table["tau"]), stated=(table["tau_se"] / table["tau"]) ** 2)
    each = table.groupby(table["index"] % count)
    means, variances = each[["psi", "mu", "evaluations", "stated"]].mean(), each["log_tau"].var()
    published = binomial_variance(means["psi"], means["mu"], images[0].size) * PUBLISHED_EVALUATIONS
    price = padding * means["evaluations"] / published
    savings = 1 / (price * variances)
    # The mean of the relative costs is unbiased, which the mean of the savings is not.
    saving, freedom = stats.hmean(savings), count * (seeds - 1)
    # A few costly images can make up most of that mean, so its freedom is Satterthwaite's.
    stated_costs = price * means["stated"]
    effective = (seeds - 1) * stated_costs.sum() ** 2 / (stated_costs**2).sum()
    low, high = saving * np.array(stats.chi2.interval(0.95, effective)) / effective
    median = median_saving(savings, 1 / stated_costs, seeds)
    search = searched["search"].sum() / means["evaluations"].sum()
    print(
        f"{name}: {count} images × {seeds} seeds; "
        f"{table['status'].value_counts().to_dict()}\n"
        f"  evaluations a point, median  {table['evaluations'].median():,.0f}\n"
        f"  saving, harmonic mean        {saving:,.0f}× ({low:,.0f} to {high:,.0f})\n"
        f"  saving, median               {median[0]:,.0f}× ({median[1]:,.0f} to {median[2]:,.0f})\n"
        f"  saving, at each image        {savings.round().tolist()}\n"
        f"  mean, by its own errors      {1 / stated_costs.mean():,.0f}×\n"
        f"  spread over stated error     {(variances / means['stated']).mean() ** 0.5:.3f} "
        f"± {(2 * freedom) ** -0.5:.3f}\n"
        f"  radius search adds           {search:.1%}",
        flush=True,
    )


def confirm_binomial(repeats: int = 400, walks: int = 2000, steps: int = 20) -> None:
    flat = ht.HalfSpace(dim=8, distance=1.5)
    table = empirical.measure(
        empirical.as_classifier(flat),
        np.zeros((repeats, 8), np.float32),
        np.zeros(repeats, int),
        radius=8**0.5,
        method="plain",
        steps=steps,
        max_evaluations=walks * (steps + 1) + 2,
    ).table
    expected = binomial_variance(table["psi"].mean(), table["mu"].mean(), 8, walks)
    print(
        f"plain method: variance of log τ over {repeats} repeats is "
        f"{np.log(table['tau']).var() / expected:.2f} ± {(2 / repeats) ** 0.5:.2f} times binomial"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="lenet, resnet20 or binomial; by default all")
    parser.add_argument("--points", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--out", type=Path, help="Keep the rows here, and reuse any it holds.")
    given = parser.parse_args()
    for case in given.cases or ["binomial", *SIZES]:
        if case == "binomial":
            confirm_binomial()
        else:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Folder(given.out or Path(scratch), "heattheory-benchmark", 1)
                compare(case, given.points or SIZES[case][0], given.seeds or SIZES[case][1], folder)


if __name__ == "__main__":
    main()
