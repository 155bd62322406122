"""The CIFAR-10 study: residual networks, ordinary and defended."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from empirical._errors import InputError, MeasurementWarning
from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._inputs.model.loading import load_model
from empirical._methods.train.data import Examples
from empirical._methods.train.published import protocol_for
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
from empirical._work.fitting import Recipe
from empirical._work.options import ModelKeywords

# "light noise" is the paper's variance of 0.1, half the deviation of its usual 0.4.
_PUBLISHED_ACCURACY = {
    "resnet32": {"ordinary": 91.81, "noise": 84.36, "fgsm": 86.13},
    "resnet44": {"ordinary": 92.36, "noise": 84.09, "fgsm": 88.20},
    "resnet56": {"ordinary": 92.77, "noise": 84.09, "fgsm": 87.53},
    "wrn28-10": {
        "ordinary": 94.64,
        "light noise": 91.22,
        "noise": 86.07,
        "fgsm": 87.10,
        "pgd": 85.05,
    },
}
_PRETRAINED = {
    "resnet20": "models/resnet20-12fca82f.th",
    "resnet32": "models/resnet32-d509ac18.th",
    "resnet44": "models/resnet44-014dd654.th",
    "resnet56": "models/resnet56-4bfd9763.th",
}
# How many images the laptop preset trains on. An attacked one costs three noisy ones.
_FINE_TUNED = {"noise": 100_000, "fgsm": 60_000}
# Networks of VNN-COMP 2021, which others trained against attacks of 2/255 in the maximum norm.
# Each has its file, its normalisation and its published accuracy.
_RESNET_INPUTS = ModelKeywords(mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616))
_COMPETITION = {
    "ResNet-2B": ("resnet_2b", _RESNET_INPUTS, 69.25),
    "ResNet-4B": ("resnet_4b", _RESNET_INPUTS, 77.20),
    "OVAL base": ("cifar_base_kw", ModelKeywords(mean=(0.485, 0.456, 0.406), std=0.225), None),
}
# Near the deviation at which 1% of the ordinary ResNets' noisy images are wrong.
_SIGMA = 0.05


def run(study: Study) -> None:
    train, test = study.examples("cifar10", "train"), study.examples("cifar10", "test")
    if study.preset == "paper":
        chosen = [(name, regime) for name, row in _PUBLISHED_ACCURACY.items() for regime in row]
    else:
        chosen = [("resnet20", regime) for regime in ("ordinary", *_FINE_TUNED)]
        chosen += [(name, "ordinary") for name in _PRETRAINED if study.preset == "laptop"][1:]
    steps = [partial(_outcome, study, *pair, train, test) for pair in chosen]
    write_image_findings(study, shared_out([*steps, *_competition_steps(study, test)]))


def _competition_steps(study: Study, test: Examples) -> Iterator[Callable[[], Outcome]]:
    """The study goes on without a network whose file, or whose runtime, is missing."""
    for family, (stem, _, _) in _COMPETITION.items():
        try:
            model = load_model(str(study.data_path(f"models/vnncomp2021/{stem}.onnx")))
        except InputError as error:
            warnings.warn(f"{family} is left out. {error}", MeasurementWarning, stacklevel=1)
        else:
            yield partial(_competition_outcome, study, family, model, test)


def _competition_outcome(study: Study, family: str, model: Any, test: Examples) -> Outcome:
    workload = study.choose(
        quick=Workload(2, 0, 0.3, surveyed=100),
        laptop=Workload(100, 0, 0.12, with_roughness=20, surveyed=2000),
        paper=replace(PAPER_WORKLOAD, with_distances=0),
    )
    stem, calling, published = _COMPETITION[family]
    outcome = examined(study, stem, model, test, workload, _SIGMA, **calling)
    return outcome(family, "adversarial", published_accuracy=published)


def _outcome(
    study: Study, architecture: str, regime: str, train: Examples, test: Examples
) -> Outcome:
    small = architecture == "resnet20"
    workload = study.choose(
        quick=Workload(2, 0, 0.3, 100, surveyed=20),
        laptop=Workload(100, 4 * small, 0.12, 1000, 50 * small, with_roughness=20, surveyed=2000),
        paper=PAPER_WORKLOAD,
    )
    name = f"{architecture}-{regime.replace(' ', '-')}"
    model = _network(study, name, architecture, regime, train)
    outcome = examined(study, name, model, test, workload, _SIGMA)
    family = architecture.replace("resnet", "ResNet-").replace("wrn", "Wide ResNet ")
    published = _PUBLISHED_ACCURACY.get(architecture, {}).get(regime)
    return outcome(family, regime, published_accuracy=published)


def _network(study: Study, name: str, architecture: str, regime: str, train: Examples) -> nn.Module:
    build = ARCHITECTURES[architecture]
    protocol = protocol_for(build())
    objective = protocol.objective(regime.removeprefix("light "))  # type: ignore[arg-type]
    if regime.startswith("light"):
        objective = replace(objective, strength=objective.strength / 2)
    if study.preset == "paper":
        return trained(study, name, build, train, protocol.recipe, objective)
    pretrained = partial(load_model, architecture, study.data_path(_PRETRAINED[architecture]))
    if regime == "ordinary":
        return pretrained().eval()
    images = _FINE_TUNED[regime] if study.preset == "laptop" else 160
    recipe = Recipe("sgd", 0.01, images / len(train.labels), 32, 1e-4, anneal=True)
    return trained(study, name, pretrained, train, recipe, objective)
