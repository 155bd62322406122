"""The MNIST study: the authors' three LeNets, and our own LeNets and CNNs under each regime."""

import copy
from dataclasses import replace
from functools import partial

from torch import nn

from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._methods.train.data import Examples
from empirical._methods.train.published import protocol_for
from empirical._methods.train.regimes import Regime
from empirical._studies import records
from empirical._studies.findings import write_image_findings
from empirical._studies.networks import (
    PAPER_WORKLOAD,
    Outcome,
    Workload,
    examined,
    shared_out,
    trained,
)
from empirical._studies.study import Study

_PUBLISHED_ACCURACY: dict[str, dict[Regime, float | None]] = {
    "lenet": {
        "ordinary": 99.00,
        "noise": 99.02,
        "fgsm": 98.99,
        "pgd": 98.55,
        "brownian": 97.17,
        "heat": None,
    },
    "cnn": {"ordinary": 98.99, "noise": 98.93, "fgsm": 98.65},
}
_FAMILIES = {"lenet": "LeNet", "cnn": "CNN"}
# The surveys use the noise that the paper trains with.
_SIGMA = 0.4


def run(study: Study) -> None:
    train, test = study.examples("mnist", "train"), study.examples("mnist", "test")
    steps = [
        partial(_own, study, architecture, regime, seed, train, test)
        for architecture, regimes in _PUBLISHED_ACCURACY.items()
        for regime in regimes
        # No claim of the paper concerns the heat regime, so it needs no further seeds.
        for seed in range(3 if study.preset == "laptop" and regime != "heat" else 1)
    ]
    steps += [partial(_authors, study, regime, test) for regime in records.FILES]
    outcomes = shared_out(steps)
    gap = records.account_for_gap(study, test, outcomes[-len(records.FILES) :])
    write_image_findings(study, outcomes, gap)


def _authors(study: Study, regime: Regime, test: Examples) -> Outcome:
    workload = study.choose(
        quick=Workload(4, 1, 0.25, 200, 20, with_roughness=2, surveyed=100),
        laptop=Workload(300, 50, 0.12, attacked=250, with_roughness=15, surveyed=2000),
        paper=PAPER_WORKLOAD,
    )
    name, model = f"authors-{regime}", records.network(study, regime)
    radii = records.radii(study, regime, model, test.first(workload.measured))
    outcome = examined(study, name, model, test, workload, _SIGMA, radii)
    return outcome(
        "Authors' LeNet", regime, published_accuracy=_PUBLISHED_ACCURACY["lenet"][regime]
    )


def _own(
    study: Study, architecture: str, regime: Regime, seed: int, train: Examples, test: Examples
) -> Outcome:
    images = 30 if architecture == "lenet" else 20  # The CNN is slower.
    workload = study.choose(
        quick=Workload(3, 0, 0.25, 200, 20, surveyed=100),
        laptop=Workload(images, 20, 0.12, attacked=100, with_roughness=images // 5, surveyed=1000),
        paper=PAPER_WORKLOAD,
    )
    model = _network(study, architecture, regime, seed, train)
    outcome = examined(study, _name(architecture, regime, seed), model, test, workload, _SIGMA)
    published = _PUBLISHED_ACCURACY[architecture][regime]
    return outcome(_FAMILIES[architecture], regime, published_accuracy=published, seed=seed)


def _name(architecture: str, stage: str, seed: int) -> str:
    return f"{architecture}-{stage}" + (f"-seed-{seed}" if seed else "")


def _network(
    study: Study, architecture: str, regime: Regime, seed: int, train: Examples
) -> nn.Module:
    name, build = _name(architecture, regime, seed), ARCHITECTURES[architecture]
    protocol = protocol_for(build())
    if study.preset == "paper":
        return trained(study, name, build, train, protocol.recipe, protocol.objective(regime), seed)

    # Every regime goes on from the same ordinary start, for the same number of steps.
    epochs = 1 if study.preset == "laptop" else 0.02
    recipe = replace(protocol.recipe, epochs=2 * epochs, anneal=True)
    if study.preset == "quick":
        # RMSprop's first steps are ten times its rate, and so few steps cannot mend the damage.
        recipe = replace(recipe, rate=recipe.rate / 4)
    ordinary = replace(protocol.objective("ordinary"), mixed=True)
    start = trained(study, _name(architecture, "start", seed), build, train, recipe, ordinary, seed)
    recipe = replace(recipe, epochs=epochs)
    objective = replace(protocol.objective(regime), attack_steps=5, mixed=True)
    return trained(study, name, lambda: copy.deepcopy(start), train, recipe, objective, seed)
