"""Table S1 and Figure S2, with a classifier and an autoencoder trained here for each data set."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import nn

from empirical._errors import MeasurementWarning
from empirical._methods.manifold.autoencoder import Autoencoder
from empirical._methods.manifold.learning import train_autoencoder
from empirical._methods.manifold.risks import manifold_risks
from empirical._methods.train.data import Examples
from empirical._runs.manifold import NORM_TITLES, RISKS, ManifoldRisks
from empirical._studies.manifold_restricted import restricted_risks
from empirical._studies.networks import trained
from empirical._studies.study import Study
from empirical._work.fitting import Recipe, as_floats
from heattheory.figures.style import GREY, new_figure

_DEBIAN_DATA = Path("/usr/share/datasets")


@dataclass(frozen=True)
class _ImageSet:
    folder: str
    training_file: str
    budgets: dict[str, list[float]]
    """Of these, the supplement states only 1.5."""
    code_depth: int
    """How many values the code has for each patch of 4×4 pixels."""
    training_steps: int
    """Of the autoencoder, in the laptop preset."""


_GREY_BUDGETS = {"l2": [1.5], "linf": [0.1, 0.3]}
_SETS = {
    "MNIST": _ImageSet("mnist", "train-images*", _GREY_BUDGETS, 3, 4000),
    "Fashion-MNIST": _ImageSet("fashion-mnist", "train-images*", _GREY_BUDGETS, 8, 10_000),
    "SVHN": _ImageSet("svhn", "train_32x32.mat", {"l2": [0.5], "linf": [8 / 255]}, 8, 10_000),
}


class Subject(NamedTuple):
    """A data set, with the networks that are trained on it."""

    model: nn.Module
    autoencoder: Autoencoder
    train: Examples
    test: Examples


def subject_of(study: Study, name: str) -> Subject | None:
    """None if the data set is missing. The networks are trained once, and kept in the study."""
    images = _SETS[name]
    if (path := _find(study, images)) is None:
        return None
    train, test = (study.examples(images.folder, split, path) for split in ("train", "test"))
    model = _classifier(study, images.folder, train)
    depth, channels, steps = study.choose(
        quick=(1, 4, 40),
        laptop=(images.code_depth, 32, images.training_steps),
        paper=(images.code_depth, 64, 100_000),
    )
    autoencoder = train_autoencoder(
        train.inputs,
        architecture="convolutional",
        latent=depth * (train.inputs.shape[-1] // 4) ** 2,
        channels=channels,
        steps=steps,
        out=study.checkpoint(f"{images.folder}-convolutional"),
        **study.machines,
    )
    return Subject(model, autoencoder, train, test)


def measure(study: Study) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Table S1, each test image's distance from its reconstruction, and the restricted searches."""
    rows, errors, restricted = list[dict[str, Any]](), [], []
    for name, images in _SETS.items():
        if (subject := subject_of(study, name)) is None:
            lacking = f"{images.folder}/{images.training_file}"
            rows.append({"data": name, "status": f"not run: the data folder lacks {lacking}"})
            continue
        inputs = subject.test.inputs
        misses = as_floats(inputs).numpy() - subject.autoencoder.reconstruct(inputs)
        misses = misses.reshape(len(misses), -1)
        distances = {"l2": np.linalg.norm(misses, axis=1), "linf": np.abs(misses).max(axis=1)}
        errors.append(pd.DataFrame({"data": name} | distances))
        for norm in images.budgets:
            found = risk_rows(_risks(study, images, norm, subject))
            rows += [{"data": name, "status": "run", "norm": norm} | row for row in found]
        compute = partial(restricted_risks, study, name, *subject, images.budgets["linf"])
        restricted.append(study.table(f"restricted-{images.folder}", compute))
    if not errors:
        return pd.DataFrame(rows), pd.DataFrame(), pd.DataFrame()
    return pd.DataFrame(rows), pd.concat(errors), pd.concat(restricted)


def _risks(study: Study, images: _ImageSet, norm: str, subject: Subject) -> ManifoldRisks:
    count, steps, restarts = study.choose(
        quick=(8, 3, 0), laptop=(300, 30, 2), paper=(None, 100, 9)
    )
    with warnings.catch_warnings():  # The table has a column for it.
        warnings.filterwarnings("ignore", ".* past the manifold's reach", MeasurementWarning)
        return manifold_risks(
            subject.model,
            subject.autoencoder,
            *subject.test.first(count),
            epsilon=images.budgets[norm],
            norm=norm,
            steps=steps,
            restarts=restarts,
            bounds=(0, 1),
            out=study.out / "runs" / f"{images.folder}-convolutional-{norm}",
            **study.machines,
        )


def risk_rows(risks: ManifoldRisks) -> list[dict[str, Any]]:
    """For each ε, the rates with their intervals, and what a reader needs beside them."""
    rows = []
    for epsilon, group in risks.rates.groupby("epsilon"):
        rates = group.set_index("risk")
        row = {"epsilon": epsilon, "points": len(risks.points)}
        for risk in RISKS:
            row |= {risk: rates["rate"][risk]}
            row |= {f"{risk}_{end}": rates[end][risk] for end in ("low", "high")}
        row["sum_of_three"] = row["standard"] + row["normal"] + row["in_manifold"]
        row["unaccounted"] = rates["count"]["unaccounted"]
        row["reach_at_most"] = float(risks.manifest["manifold"]["reach"])
        row["evaluations"] = risks.table["evaluations"][risks.table["epsilon"] == epsilon].mean()
        rows.append(row)
    return rows


def _find(study: Study, images: _ImageSet) -> Path | None:
    # The quick preset is for trying the command, and reads only what it is given.
    roots = [study.data, None if study.preset == "quick" else _DEBIAN_DATA]
    folders = (root / images.folder for root in roots if root)
    return next((folder for folder in folders if any(folder.rglob(images.training_file))), None)


def _classifier(study: Study, name: str, train: Examples) -> nn.Module:
    channels, side, _ = train.inputs.shape[1:]
    width, epochs = study.choose(quick=(4, 0.2), laptop=(16, 3.0), paper=(64, 30.0))

    def build() -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(channels, width, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(width, 2 * width, 3, stride=2, padding=1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(2 * width * (side // 4) ** 2, 8 * width), nn.ReLU()),
            nn.Linear(8 * width, 10),
        )

    recipe = Recipe("adam", 4e-3, epochs, 128, anneal=True)
    return trained(study, f"{name}-classifier", build, train, recipe)


def error_summary(errors: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {"data": name, "norm": norm, "images": len(group), "median": group[norm].median()}
        | {"epsilon": epsilon, "share_within_epsilon": (group[norm] <= epsilon).mean()}
        for name, group in errors.groupby("data", sort=False)
        for norm, budgets in _SETS[str(name)].budgets.items()
        for epsilon in budgets
    ]
    return pd.DataFrame(rows)


def error_figure(errors: pd.DataFrame) -> Figure:
    figure, panels = new_figure(2)
    for axes, (norm, title) in zip(panels, NORM_TITLES.items(), strict=True):
        edges = np.linspace(0, errors[norm].max(), 50)
        for name, group in errors.groupby("data", sort=False):
            axes.hist(group[norm], edges, histtype="step", linewidth=1.6, label=name)
        budgets = {e for name in errors["data"].unique() for e in _SETS[name].budgets[norm]}
        for number, epsilon in enumerate(sorted(budgets)):
            axes.axvline(epsilon, color=GREY, linestyle=":", label="_" * number + "budget ε")
        axes.set(xlabel=f"distance to the reconstruction, {title} norm", ylabel="test images")
    panels[0].legend()
    return figure
