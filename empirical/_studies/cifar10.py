"""The CIFAR-10 study: residual networks, ordinary and defended."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from empirical._errors import InputError, warn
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
# The laptop preset's trainings, as the number of images and the rate. A defended network goes on
# from the ordinary one. FGSM is replaced by two steps of PGD, because PGD breaks a network that is
# trained so briefly against FGSM.
_SHORT_TRAININGS = {
    ("resnet20", "noise"): (300_000, 0.02),
    ("resnet20", "pgd"): (140_000, 0.03),
    ("wrn10-2", "ordinary"): (200_000, 0.1),
    ("wrn10-2", "noise"): (100_000, 0.05),
}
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
        chosen = [*((name, "ordinary") for name in _PRETRAINED), *_SHORT_TRAININGS]
        chosen = [pair for pair in chosen if study.preset == "laptop" or pair[0] == "resnet20"]
        chosen.sort(key=lambda pair: pair[0])
    steps = [partial(_outcome, study, *pair, train, test) for pair in chosen]
    write_image_findings(study, shared_out([*steps, *_competition_steps(study, test)]))


def _competition_steps(study: Study, test: Examples) -> Iterator[Callable[[], Outcome]]:
    """The study goes on without a network whose file, or whose runtime, is missing."""
    for family, (stem, _, _) in _COMPETITION.items():
        try:
            model = study.read(
                f"models/vnncomp2021/{stem}.onnx", lambda file: load_model(str(file))
            )
        except InputError as error:
            warn(f"{family} is left out. {error}")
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
    is_paired = architecture in {name for name, _ in _SHORT_TRAININGS}
    workload = study.choose(
        quick=Workload(2, 0, 0.3, 100, surveyed=20),
        laptop=Workload(100, 4 * is_paired, 0.12, 2000, 100 * is_paired, 20, surveyed=2000),
        paper=PAPER_WORKLOAD,
    )
    name = _name(study, architecture, regime)
    model = _network(study, architecture, regime, train)
    outcome = examined(study, name, model, test, workload, _SIGMA)
    family = architecture.replace("resnet", "ResNet-").replace("wrn", "Wide ResNet ")
    published = _PUBLISHED_ACCURACY.get(architecture, {}).get(regime)
    return outcome(family, regime, published_accuracy=published)


def _name(study: Study, architecture: str, regime: str) -> str:
    """A short training names its length, which keeps it apart from earlier releases' networks."""
    name = f"{architecture}-{regime.replace(' ', '-')}"
    if study.preset == "paper" or (architecture, regime) not in _SHORT_TRAININGS:
        return name
    return f"{name}-{_images(study, architecture, regime)}"


def _images(study: Study, architecture: str, regime: str) -> int:
    return _SHORT_TRAININGS[architecture, regime][0] if study.preset == "laptop" else 160


def _network(study: Study, architecture: str, regime: str, train: Examples) -> nn.Module:
    name, build = _name(study, architecture, regime), ARCHITECTURES[architecture]
    protocol = protocol_for(build())
    objective = protocol.objective(regime.removeprefix("light "))  # type: ignore[arg-type]
    if regime.startswith("light"):
        objective = replace(objective, strength=objective.strength / 2)
    if study.preset == "paper":
        return trained(study, name, build, train, protocol.recipe, objective)
    if (architecture, regime) not in _SHORT_TRAININGS:
        return study.read(_PRETRAINED[architecture], partial(load_model, architecture)).eval()
    if regime != "ordinary":
        build = partial(_network, study, architecture, "ordinary", train)
    epochs = _images(study, architecture, regime) / len(train.labels)
    rate = _SHORT_TRAININGS[architecture, regime][1]
    recipe = Recipe("sgd", rate, epochs, 64, protocol.recipe.weight_decay, anneal=True)
    objective = replace(objective, attack_steps=2, mixed=True)
    return trained(study, name, build, train, recipe, objective)
