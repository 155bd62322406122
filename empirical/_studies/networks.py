"""Train, test and measure the networks of a study, each step once."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, Unpack

import numpy as np
import pandas as pd
from torch import nn

from empirical._inputs.model.weights import load_weights
from empirical._jobs.measure import measure
from empirical._jobs.survey import survey
from empirical._methods.train.data import Examples
from empirical._methods.train.published import protocol_for
from empirical._methods.train.robustness import accuracies, accuracy_table
from empirical._methods.train.training import train_in_place
from empirical._runs.result import Measurement
from empirical._runs.status import Status
from empirical._runs.survey import Survey
from empirical._store.files import BusyError
from empirical._studies.study import Study
from empirical._work.fitting import Loss, Recipe, cross_entropy, seeded
from empirical._work.options import ModelKeywords

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    """All that a study learns of one network."""

    family: str
    regime: str
    run: Measurement
    accuracy: pd.DataFrame
    published_accuracy: float | None = None
    roughness: Measurement | None = None
    survey: Survey | None = None
    seed: int = 0
    """Of the training."""

    @property
    def recipe(self) -> str:
        return f"{self.family}, {self.regime}"

    @property
    def name(self) -> str:
        return f"{self.recipe}, seed {self.seed}" if self.seed else self.recipe


@dataclass(frozen=True)
class Workload:
    """How many test points get each treatment."""

    measured: int
    with_distances: int
    rtol: float
    tested: int | None = None
    """For the clean accuracy; by default all."""
    attacked: int = 0
    with_roughness: int = 0
    surveyed: int = 0


PAPER_WORKLOAD = Workload(1000, 1000, 0.12, attacked=10_000, with_roughness=1000, surveyed=10_000)


def shared_out(steps: Iterable[Callable[[], T]]) -> list[T]:
    """Take each step, leaving for later any that another process is on."""
    pending, results = dict(enumerate(steps)), {}
    while pending:
        for number, step in list(pending.items()):
            try:
                results[number] = step()
            except BusyError:
                continue
            del pending[number]
        if pending:
            print("Waiting for another process.", flush=True)
            time.sleep(20)
    return [results[number] for number in sorted(results)]


def trained(
    study: Study,
    name: str,
    build: Callable[[], nn.Module],
    examples: Examples,
    recipe: Recipe,
    loss: Loss = cross_entropy,
    seed: int = 0,
) -> nn.Module:
    """The network that ``build`` gives, once trained. Its weights are kept in ``networks``."""
    with seeded(seed):
        model = build().to(study.device)
    file = study.out / "networks" / f"{name}.safetensors"
    if file.exists():
        load_weights(model, file)
    else:
        study.say(f"Training {name}")
        files = file, study.checkpoint(name)
        train_in_place(model, examples, recipe, loss, files, seed, study.executor, study.progress)
    return model.eval()


def examined(
    study: Study,
    name: str,
    model: Any,
    examples: Examples,
    workload: Workload,
    sigma: float,
    radii: np.ndarray | None = None,
    **calling: Unpack[ModelKeywords],
) -> partial[Outcome]:
    """Test, survey and measure an image network. Call the result with its family and regime."""
    study.say(f"Surveying {name}")
    runs = study.out / "runs"
    options: dict[str, Any] = {**calling, **study.machines}
    some = examples.first(workload.surveyed)
    surveyed = survey(model, *some, sigma=sigma, out=runs / f"{name}-survey", **options)
    if isinstance(model, nn.Module):
        accuracy = tested(study, name, model, examples, workload)
    else:  # The attacks need gradients.
        accuracy = accuracy_table({"clean": surveyed.table["status"] != Status.MISCLASSIFIED})
    result = measured(study, name, model, examples, workload, radii, **calling)
    roughness = None
    if workload.with_roughness:
        study.say(f"Measuring {name}-roughness")
        some, out = examples.first(workload.with_roughness), runs / f"{name}-roughness"
        roughness = measure(model, *some, rtol=workload.rtol, roughness=True, out=out, **options)
    return partial(Outcome, run=result, accuracy=accuracy, roughness=roughness, survey=surveyed)


def tested(
    study: Study, name: str, model: nn.Module, examples: Examples, workload: Workload
) -> pd.DataFrame:
    def compute() -> pd.DataFrame:
        protocol, chosen = protocol_for(model), examples.first(workload.tested)
        return accuracies(
            model.to(study.device), chosen, workload.attacked, protocol.noise, protocol.attack
        )

    return study.table(f"accuracy-{name}", compute)


def measured(
    study: Study,
    name: str,
    model: Any,
    examples: Examples,
    workload: Workload,
    radii: np.ndarray | None = None,
    volume: float | None = None,
    steps: int | None = None,
    **calling: Unpack[ModelKeywords],
) -> Measurement:
    """The first points, with distances, get their own run folder. The result joins the two."""
    options: dict[str, Any] = {**calling, **study.machines}
    every, parts = np.arange(min(workload.measured, len(examples.labels))), []
    for folder, rows, distances in (
        (name, every[workload.with_distances :], False),
        (f"{name}-distances", every[: workload.with_distances], True),
    ):
        if len(rows):
            study.say(f"Measuring {folder}")
            part = measure(
                model,
                examples.inputs[rows],
                examples.labels[rows],
                indices=rows,
                radius=None if radii is None else radii[rows],
                volume=volume,
                steps=steps,
                rtol=workload.rtol,
                distances=distances,
                out=study.out / "runs" / folder,
                **options,
            )
            parts.append(part)
    table = pd.concat([part.table for part in parts]).sort_values("index", ignore_index=True)
    return replace(parts[0], table=table, manifest=parts[0].manifest | {"point_count": len(table)})
