"""The authors' records of their three LeNets, and why ours differ from them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import heattheory as ht
from empirical._engine.keys import advance, children, normals, point_keys
from empirical._inputs.data.damage import reading
from empirical._inputs.model.loading import load_model
from empirical._jobs.measure import measure
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.train.data import Examples
from empirical._methods.train.regimes import Regime
from empirical._runs.summary import Estimate, mean_of
from empirical._runs.summary import measured as rows_with_tau
from empirical._studies.networks import Outcome, Workload, measured, shared_out
from empirical._studies.study import Study
from empirical._work.fitting import as_floats
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from empirical._work.worker import cohort_of

FILES: dict[Regime, tuple[str, str]] = {
    "ordinary": ("normal", "normal"),
    "noise": ("noisy_0.4", "noisy_04"),
    "fgsm": ("adversarial_fgsm", "adversarial"),
}
"""The stems of each regime's weights and records."""

# The search in the authors' code. It began at 5, as the radius of −94.9 in its failures shows.
_SAMPLES, _STRIDE, _LOWEST, _HIGHEST, _MOST_STRIDES = 1800, 0.1, 0.009, 0.011, 1000
_FAILED_BELOW = 0.5
# Their search cannot stop this far below the radius that it reports, so a rerun starts there.
_HEAD_START = 0.85


def network(study: Study, regime: Regime) -> nn.Module:
    return study.read(f"models/{FILES[regime][0]}_LeNet.pth", partial(load_model, "lenet")).eval()


def read_records(study: Study, regime: Regime) -> pd.DataFrame:
    """By index from 0, without the failed searches."""
    return study.read(f"published/cap_vol_tau_{FILES[regime][1]}_LeNet.txt", _records_in)


def _records_in(file: Path) -> pd.DataFrame:
    with reading(file):
        table = pd.DataFrame(np.loadtxt(file)[:, 1:], columns=["psi", "mu", "ratio", "radius"])
    return table[table["radius"] >= _FAILED_BELOW]


def radii(study: Study, regime: Regime, model: nn.Module, examples: Examples) -> np.ndarray:
    """The authors' radii, and our own where their search failed."""
    theirs = read_records(study, regime)["radius"].reindex(range(len(examples.labels)))
    if len(failed := np.flatnonzero(theirs.isna())):
        images, labels = examples.inputs[failed], examples.labels[failed]
        find = partial(measure, model, images, labels, indices=failed, rtol=0.3, **study.machines)
        ours = study.table(f"radii-{regime}", lambda: find().table)
        theirs = theirs.fillna(ours.set_index("index")["radius"])
    return theirs.fillna(1.0).to_numpy()  # A misclassified point has no radius, and needs none.


def their_search(wrong_share: Callable[[float], float], start: float) -> tuple[float, float]:
    """Step the radius until a sample's μ lies in the band. That same sample is reported."""
    radius, share = start, 0.0
    for _ in range(_MOST_STRIDES):
        radius += _STRIDE if share < _LOWEST else -_STRIDE
        if _LOWEST <= (share := wrong_share(radius)) <= _HIGHEST:
            return radius, share
    return np.nan, np.nan


def flat_overstatement(radius: np.ndarray, dim: int, seed: int = 0) -> pd.Series:
    """True over reported μ where their search stops, on half-spaces with 1% at these radii."""
    generator, ratios = np.random.default_rng(seed), []
    for wanted in radius:
        distance = wanted * float(ht.cap_height(dim=dim, volume=0.01))
        true_share = partial(_flat_share, dim, distance)
        found, share = their_search(
            lambda r, share=true_share: generator.binomial(_SAMPLES, share(r)) / _SAMPLES,  # type: ignore[misc]
            _HEAD_START * wanted - _STRIDE * generator.random(),
        )
        ratios.append(true_share(found) / share)
    return pd.Series(ratios)


def _flat_share(dim: int, distance: float, radius: float) -> float:
    return float(ht.cap_volume(dim=dim, height=min(distance / radius, 1)))


def account_for_gap(study: Study, test: Examples, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """A row for each comparison and a column for each network. Each cell is a ratio of means."""
    columns = shared_out(partial(_gap, study, test, outcome) for outcome in outcomes)
    return pd.DataFrame(dict(zip(FILES, columns, strict=True)))


def _gap(study: Study, test: Examples, outcome: Outcome) -> dict[str, Estimate]:
    regime: Regime = outcome.regime  # type: ignore[assignment]
    model, theirs = network(study, regime), read_records(study, regime)
    workload = Workload(study.choose(quick=4, laptop=50, paper=1000), 0, 0.12)
    radius = radii(study, regime, model, test.first(len(outcome.run.table)))
    walks = measured(study, f"authors-{regime}-200-steps", model, test, workload, radius, steps=200)
    count = study.choose(quick=2, laptop=15, paper=200)
    rerun = study.table(
        f"search-{regime}", partial(_rerun_search, study, model, test, theirs.head(count))
    )
    ours, walk = (rows_with_tau(run.table).set_index("index") for run in (outcome.run, walks))
    flat = flat_overstatement(theirs["radius"].to_numpy(), outcome.run.manifest["dim"])
    return {
        "ψ: ours in continuous time, over theirs": _ratio(ours["psi"], theirs["psi"]),
        "ψ: ours at 200 steps, over theirs": _ratio(walk["psi"], theirs["psi"]),
        "μ: ours at their radii, over theirs": _ratio(ours["mu"], theirs["mu"]),
        "μ: true over reported, when their search is rerun": _ratio(rerun["mu"], rerun["reported"]),
        "μ: the same, simulated on half-spaces": mean_of(flat.dropna()),
        "r: the rerun search's, over theirs": _ratio(rerun["radius"], theirs["radius"]),
        "ψ/μ: ours over theirs": _ratio(ours["ratio"], theirs["ratio"]),
    }


@torch.no_grad()
def _rerun_search(
    study: Study, model: nn.Module, test: Examples, theirs: pd.DataFrame
) -> pd.DataFrame:
    """Their search on the network itself, and then μ afresh where it stopped."""
    classifier = prepare(model, *test.first(1), ModelKeywords(device=study.device)).classifier

    def search(index: int, recorded: float) -> tuple[float, float]:
        image, owner = (
            classifier.points(as_floats(test.inputs[[index]]).numpy()),
            np.zeros(_SAMPLES, int),
        )
        cohort = cohort_of(classifier, image, test.labels[[index]].numpy(), point_keys(0, [index]))

        def wrong_share(radius: float) -> float:
            noise = normals(children(advance(cohort.keys, owner[:1]), _SAMPLES)[1], image)
            return ErrorSets.of_balls(cohort, np.array([radius])).is_wrong(owner, noise).mean()

        return their_search(wrong_share, round(_HEAD_START * recorded, 1))

    stops = [search(*record) for record in theirs["radius"].items()]
    found = pd.DataFrame(stops, theirs.index, ["radius", "reported"]).dropna()
    rows = found.index.to_numpy(copy=True)
    given, radius = (model, test.inputs[rows], test.labels[rows]), found["radius"]
    fresh = measure(*given, radius=radius, indices=rows, rtol=0.12, seed=1, **study.machines)
    return found.assign(mu=fresh.table["mu"].to_numpy())


def _ratio(top: pd.Series, bottom: pd.Series) -> Estimate:
    """Of the means over the points that both have, by the delta method."""
    pairs = pd.concat([top, bottom], axis=1, keys=["top", "bottom"]).dropna()
    ratio = pairs["top"].mean() / pairs["bottom"].mean()
    return mean_of(ratio + (pairs["top"] - ratio * pairs["bottom"]) / pairs["bottom"].mean())
