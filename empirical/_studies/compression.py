"""Compression on MNIST: a bound that says something, and Algorithm 1 against pruning."""

from functools import cache, partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import nn

from empirical._engine.ambient import own_torch_state
from empirical._engine.keys import point_keys
from empirical._inputs.model.copies import flush_tiny_weights
from empirical._inputs.model.loading import load_model
from empirical._methods.compress.bound import HeatBound, heat_bound
from empirical._methods.compress.compressor import CompressedModel, Compressor
from empirical._methods.compress.network import compress, load_compressed
from empirical._methods.compress.options import SENSITIVITY_KEY, CompressOptions, WalkOptions
from empirical._methods.compress.second_model import classifier_for
from empirical._methods.compress.sensitivity import Sampling, sensitivity_of
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.sweep import Sweep
from empirical._methods.compress.walks import walk_points
from empirical._methods.train.data import Examples
from empirical._report.compression import draw_accuracy, draw_eta
from empirical._runs.compression import bound_finding, bound_notes, terms_table
from empirical._studies.networks import trained
from empirical._studies.output import Findings
from empirical._studies.study import Study
from empirical._work.fitting import Recipe
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare

_LENETS = {"LeNet": "normal_LeNet.pth", "LeNet, noise-trained": "noisy_0.4_LeNet.pth"}


def run(study: Study) -> None:
    lenet = partial(load_model, "lenet")
    with own_torch_state():
        models = {name: study.read(f"models/{file}", lenet) for name, file in _LENETS.items()}
        train = _digits(study, "train").first(study.choose(quick=2000, laptop=None, paper=None))
        test = _digits(study, "test").first(study.choose(quick=200, laptop=None, paper=None))
        findings = Findings(study)
        _bound(study, findings, train, test)
        recipe = _recipe(1e-3, study.choose(quick=1, laptop=4, paper=20))
        models["MLP"] = trained(study, "mlp", _mlp, train, recipe)
        sweeps = {}
        for name, model in models.items():
            sensitivity, sweeps[name] = _compare(
                study, name, flush_tiny_weights(model), train, test
            )
            findings.table(f"Sensitivity of the {name}", sensitivity)
            findings.table(f"Sweep of the {name}", sweeps[name].drop(columns=["amount", "keep"]))
    study.save_figure("compression", _figure(sweeps))


def _digits(study: Study, split: str) -> Examples:
    inputs, labels = study.examples("mnist", split)
    return Examples(inputs.view(-1, 1, 28, 28), labels)


def _small_network() -> nn.Module:
    """1,992 weights. Its file holds the architecture, so the bound pays for choosing it."""
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )


def _mlp() -> nn.Module:
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def _recipe(rate: float, epochs: int) -> Recipe:
    return Recipe("adam", rate, epochs, 128, weight_decay=1e-4, anneal=True)


def _setting(study: Study, model: nn.Module, examples: Examples) -> Setting:
    return Setting(prepare(model, *examples, ModelKeywords(device=study.device)), study.executor)


def _small_models(study: Study, train: Examples) -> tuple[nn.Module, CompressedModel]:
    epochs = study.choose(quick=3, laptop=6, paper=30)
    original = trained(study, "small", _small_network, train, _recipe(1e-2, epochs))
    file = study.out / "small.htz"
    if not file.exists():
        small = compress(
            original, *train, keep=0.4, levels=4, epochs=epochs, rate=1e-2,
            out=study.out / "runs" / "small", **study.machines,
        )  # fmt: skip
        small.save(file)
    return original, load_compressed(file)


def _bound(study: Study, findings: Findings, train: Examples, test: Examples) -> None:
    original, small = _small_models(study, train)
    steps = study.choose(quick=4, laptop=16, paper=256)

    @cache
    def result() -> HeatBound:
        return heat_bound(original, small, *train, steps=steps, **study.machines)

    bound = study.table("bound", lambda: result().table)
    eta = study.table("eta", lambda: result().eta.table.reset_index(names="eta"))

    def on_test_set() -> pd.DataFrame:
        setting, time = _setting(study, original, test), bound["time"].iloc[0]
        both = {
            "original": setting.problem.classifier,
            "compressed": classifier_for(setting, small.model),
        }
        rows = []
        # The finer walk shows how much heat the bound's walk misses.
        for name, count in (("original", steps), ("compressed", steps), ("compressed", 8 * steps)):
            hits = walk_points(
                setting, [both[name]], setting.count, time, count, point_keys(1, [0])
            )
            psi = np.mean(hits <= count)
            error = np.sqrt(psi * (1 - psi) / hits.size)
            rows.append((name, np.mean(hits == 0), count, psi, error))
        return pd.DataFrame(rows, columns=["model", "test_error", "steps", "test_psi", "psi_se"])

    unseen = study.table("unseen", on_test_set)
    heat = bound[["psi", "psi_compressed"]]
    ratios = heat.iloc[0] / heat.iloc[-1]
    findings.say(f"A small convolutional network: {small!r}, in {study.out / 'small.htz'}")
    findings.table("Bound", terms_table(bound))
    findings.say(
        bound_finding(bound),
        *bound_notes(bound),
        f"Mean ψ is {ratios['psi']:.2f} times the training error before compression, and "
        f"{ratios['psi_compressed']:.2f} times it after.",
    )
    findings.table("Eta", eta)
    findings.table("Unseen data", unseen)


def _compare(
    study: Study, name: str, model: nn.Module, train: Examples, test: Examples
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sensitivities come from training points; η and accuracy from the test set."""
    key = name.lower().replace(", ", "-")
    points, sampling = study.choose(
        quick=(2, Sampling(0.5, 2, 16, 2)),
        laptop=(16, Sampling(0.5, 4, 128, 8)),
        paper=(100, Sampling(0.5, 16, 1024, 32)),
    )

    def measure() -> pd.DataFrame:
        setting = _setting(study, model, train.first(points))
        return sensitivity_of(setting, points, sampling, point_keys(0, [SENSITIVITY_KEY])).table

    sensitivity = study.table(f"{key}-sensitivity", measure)
    compressor = Compressor(_setting(study, model, test), CompressOptions(), sensitivity)
    walks, steps = study.choose(quick=(100, 2), laptop=(2000, 8), paper=(10_000, 64))
    keeps = (0.2, 0.05, 0.02, 0.01, 0.005) if name in _LENETS else (0.5, 0.2, 0.1, 0.05, 0.02)
    return sensitivity, Sweep(compressor, WalkOptions(None, steps), walks, len(test.labels)).table(
        keeps[2:3] if study.preset == "quick" else keeps,
        lambda step, compute: study.table(f"{key}-{step}", compute),
    )


def _figure(sweeps: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(4 * len(sweeps), 6))
    columns = figure.subplots(2, len(sweeps), sharex="col", sharey="row").T
    for (name, table), (upper, lower) in zip(sweeps.items(), columns, strict=True):
        draw_eta(upper, table)
        draw_accuracy(lower, table)
        upper.set(title=name, xlabel="", ylim=(0, 1))
    return figure
