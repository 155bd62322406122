"""The studies from end to end, with tiny networks, data and workloads.

The networks are trained, tested and surveyed on the device. Two steps of training leave them no
usable boundary, so a wall is measured in their place.
"""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import empirical
from empirical._inputs.model.architectures import ARCHITECTURES, CNN, LeNet, ResNet, WideResNet
from empirical._methods.train.data import Examples
from empirical._studies import cifar10, mnist, networks, output, planar, records
from empirical._studies.study import Study

pytestmark = pytest.mark.filterwarnings(
    "error:The model runs on the CPU", "ignore:.* is left out", "ignore:The model gets"
)

SHAPES = {"mnist": (1, 28, 28), "cifar10": (3, 4, 4)}
POINTS, WALL = 2, 12


def on_small_images(model):
    model.input_shape = SHAPES["cifar10"]
    return model


SMALL = {
    "lenet": lambda: LeNet(2, 2),
    "cnn": lambda: CNN(2),
    "resnet20": lambda: on_small_images(ResNet(8)),
    "wrn28-10": lambda: on_small_images(WideResNet(10, 1)),
}


class Wall(nn.Module):
    def forward(self, inputs):
        beyond = inputs.flatten(1)[:, :1] - WALL
        return torch.cat([-beyond, beyond], dim=1)


def examples(_study, name, _split):
    images = torch.rand(POINTS, *SHAPES[name], generator=torch.Generator().manual_seed(0))
    return Examples(images, torch.arange(POINTS))


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Stands for the data folder. Each study keeps an ordinary network and a defended one."""
    for name, build in SMALL.items():
        monkeypatch.setitem(ARCHITECTURES, name, build)
    monkeypatch.setattr(Study, "examples", examples)
    wide = {"wrn28-10": {"ordinary": 94.64, "light noise": 91.22}}
    monkeypatch.setattr(cifar10, "_PUBLISHED_ACCURACY", wide)
    monkeypatch.setattr(cifar10, "_SHORT_TRAININGS", {("resnet20", "pgd"): (1, 0.01)})
    own = {"lenet": {"ordinary": 99.0}, "cnn": {"fgsm": 98.65}}
    monkeypatch.setattr(mnist, "_PUBLISHED_ACCURACY", own)
    monkeypatch.setattr(records, "FILES", {"ordinary": records.FILES["ordinary"]})
    monkeypatch.setattr(records, "their_search", lambda share, start: (start, share(start) + 0.01))

    torch.manual_seed(0)
    for folder in ("models", "published"):
        (tmp_path / folder).mkdir()
    torch.save(SMALL["lenet"]().state_dict(), tmp_path / "models/normal_LeNet.pth")
    torch.save(SMALL["resnet20"]().state_dict(), tmp_path / cifar10._PRETRAINED["resnet20"])
    rows = [(number + 1, 0.02, 0.01, 2, 140) for number in range(POINTS)]
    np.savetxt(tmp_path / "published/cap_vol_tau_normal_LeNet.txt", rows)
    return tmp_path


@pytest.fixture
def epochs(monkeypatch):
    """Shrinks each training and measurement, and collects the epochs that the preset asked for."""
    asked, train, measure = set(), networks.train_in_place, networks.measure

    def brief_training(model, examples, recipe, *rest):
        asked.add(recipe.epochs)
        return train(model, examples, replace(recipe, epochs=2), *rest)

    def rough_measurement(_model, inputs, _labels, *, indices=None, **options):
        few = inputs[:POINTS, :, :4, :4] if inputs.ndim == 4 else inputs[:POINTS]
        options |= {"rtol": 0.5, "volume": None, "radius": WALL * few[0].numel() ** 0.5}
        return measure(
            Wall(), few, indices=None if indices is None else indices[:POINTS], **options
        )

    monkeypatch.setattr(networks, "train_in_place", brief_training)
    for module in (networks, records):
        monkeypatch.setattr(module, "measure", rough_measurement)
    # These are slow, use no device, and have tests of their own.
    monkeypatch.setattr(output, "write_report", lambda *_runs, title: None)
    monkeypatch.setattr(planar.pictures, "heat_map", lambda _run, time: Figure())
    return asked


@pytest.mark.parametrize(
    ("study", "preset", "longest", "table", "rows"),
    [
        ("planar", "paper", 300_000, "peaks-of-at-0-1", 6),
        ("mnist", "paper", 50, "shape", 3),
        ("mnist", "quick", 0.04, "shape", 3),
        ("cifar10", "paper", 200, "shape", 2),
        ("cifar10", "quick", 80, "shape", 2),
    ],
)
def test_study_runs_to_its_end(device, data, epochs, study, preset, longest, table, rows):
    out = data / "out"
    empirical.reproduce(study, out=out, preset=preset, data=data, device=device)
    assert max(epochs) == longest
    assert len(pd.read_csv(out / f"tables/{table}.csv")) == rows
    manifests = [json.loads(file.read_bytes()) for file in out.glob("runs/*/manifest.json")]
    assert {manifest["device"] for manifest in manifests} == {device.type}
