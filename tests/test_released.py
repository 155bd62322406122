"""What has been released keeps working: names, parameters, columns, flags and stored formats.

`released.json` records the last release. To record a new one, run this file from its checkout.
"""

import dataclasses
import inspect
import json
import shutil
import typing
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import typer
from torch import nn

import empirical
import heattheory as ht
from empirical._methods.train.regimes import Objective
from empirical._studies.study import Study
from empirical._work.fitting import Recipe, fit
from heattheory.cli import COMMANDS

RECORD = Path(__file__).with_name("released.json")
STORED = Path(__file__).parent / "empirical" / "stored"
PACKAGES = ("heattheory", "empirical", "empirical.plots", "verification")


def parameters_of(function):
    """Such as ``["inputs", "labels=None", "*", "seed=0"]``. Typed ``**keywords`` are listed."""
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind >= parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            words += [f"{key}=None" for key in parameter.annotation.__args__[0].__annotations__]
        elif parameter.default is not parameter.empty:
            words.append(f"{name}={parameter.default!r}")
        elif name != "self":
            words.append(name)
    return words


def members_of(kind):
    """A class's fields, properties and methods. Users build shapes, but never results."""
    if issubclass(kind, BaseException):
        return {}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found = {field.name: [] for field in fields}
    for name, member in inspect.getmembers(kind):
        if inspect.isfunction(member):
            found[name] = parameters_of(member)
        elif not hasattr(str, name):
            found[name] = []
    is_built = issubclass(kind, ht.Shape | ht.Manifold | empirical.Autoencoder)
    return {
        name: words
        for name, words in found.items()
        if not name.startswith("_") or (is_built and name == "__init__")
    }


def public_names():
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value, key = getattr(package, name), f"{package.__name__}.{name}"
            found[key] = parameters_of(value) if inspect.isfunction(value) else []
            if inspect.isclass(value):
                found |= {f"{key}.{member}": words for member, words in members_of(value).items()}
    return found


def command_flags():
    """In the form of `parameters_of`: the arguments, ``"*"``, and then the flags."""
    found = {}
    for name, (module, _) in COMMANDS.items():
        app = typer.Typer(add_completion=False)
        app.command()(import_module(module).command)
        words = {"argument": [], "option": []}
        for parameter in typer.main.get_command(app).params:
            default = "" if parameter.required else f"={parameter.default}"
            flags = [*parameter.opts, *parameter.secondary_opts]
            words[parameter.param_type_name] += [flag + default for flag in flags]
        found[name] = [*words["argument"], "*", *words["option"]]
    return found


def table_columns():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    for layer in model:
        nn.init.eye_(layer.weight)
    points, circle = np.array([[1, 0], [0, 1], [0.8, 0.6]], np.float32), ht.Circle()
    given, brief = (points, [0, 1, 0]), {"time": 0.5, "rtol": 0.5}
    small = empirical.compress(model, *given, keep=1)
    eta = empirical.compression_eta(model, small.model, *given, time=0.5, steps=2)
    sensitivity = empirical.capacity_sensitivity(model, *given, time=1, draws=2, paths=64, steps=2)
    risks = empirical.manifold_risks(model, circle, *given, epsilon=0.1, steps=1, restarts=0)
    results = {
        "measure": empirical.measure(model, *given, rtol=0.5),
        "measure with distances": empirical.measure(model, *given, rtol=0.5, distances=True),
        "boundary_distance": empirical.boundary_distance(model, *given),
        "hitting_probability": empirical.hitting_probability(model, *given, **brief),
        "hidden": empirical.hidden_hitting_probability(model, *given, layer="0", **brief),
        "confined": empirical.confined_hitting_probability(model, circle, *given, **brief),
        "heat_bound": empirical.heat_bound(model, small, *given, time=0.5, steps=2),
        "compression_eta": eta,
        "capacity_sensitivity": sensitivity,
        "manifold_risks": risks,
    }
    tables = {name: result.table for name, result in results.items()} | {
        "CompressedModel.layers": small.layers,
        "Eta.curve": eta.curve,
        "Sensitivity.points": sensitivity.points,
        "ManifoldRisks.rates": risks.rates,
    }
    return {name: list(table.columns) for name, table in tables.items()}


def released(part):
    record = json.loads(RECORD.read_text(encoding="utf-8"))[part]
    return {name: words.split() for name, words in record.items()}


def breaks_calls(old, new):
    """Whether some call that suits the ``old`` parameters fails, or changes, with the ``new``."""
    positional = old[: old.index("*")] if "*" in old else old
    names = [word.partition("=")[0] for word in new]
    moved = [word.partition("=")[0] for word in positional] != names[: len(positional)]
    lost = [word for word in old if word not in (*new, *names, "*")]
    required = [word for word in new if "=" not in word and word not in (*old, "*")]
    return bool(moved or lost or required)


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("a b=1 * c=2", False),
        ("a=0 b=1 d=0 * e=0 c=2", False),
        ("a b=1 c=2", False),
        ("a * b=1 c=2", True),
        ("a d=0 b=1 * c=2", True),
        ("a b=1 * c=3", True),
        ("a b=1 *", True),
        ("a b=1 * c=2 d", True),
    ],
)
def test_additions_are_allowed_and_changes_are_not(new, breaks):
    assert breaks_calls(["a", "b=1", "*", "c=2"], new.split()) == breaks


@pytest.mark.parametrize("describe", [public_names, command_flags])
def test_released_calls_still_work(describe):
    now = {name: [word.replace(" ", "") for word in words] for name, words in describe().items()}
    broken = {
        name: (old, now.get(name))
        for name, old in released(describe.__name__).items()
        if name not in now or breaks_calls(old, now[name])
    }
    assert broken == {}


def test_released_columns_remain():
    now = table_columns()
    for name, columns in released("table_columns").items():
        assert set(columns) - set(now[name]) == set(), name


def report_on(sample, tmp_path):
    page = empirical.write_report(STORED / sample, tmp_path / "report.html")
    return page.read_text(encoding="utf-8")


def test_stored_run_exports_its_columns(tmp_path):
    empirical.load_run(STORED / "format-1").to_csv(tmp_path / "rows.csv")
    exported = pd.read_csv(tmp_path / "rows.csv")
    assert set(released("table_columns")["measure"]) <= set(exported)
    assert len(exported) == 3


def test_stored_manifold_run_opens(tmp_path):
    risks = empirical.load_manifold_run(STORED / "manifold-1")
    gaps = np.abs(risks.points[:, 0])
    assert list(risks.adversarial) == [np.mean(gaps <= epsilon) for epsilon in (0.2, 0.4)]
    assert len(risks.attacks["in_manifold"]) == risks.table["in_manifold"].sum() > 0
    assert len(risks.confined) == 2 * len(gaps)
    assert "points have an attack" in report_on("manifold-1", tmp_path)
    assert "begun with earlier, weaker searches" in risks.summary()


def test_stored_compression_opens(tmp_path):
    page = report_on("compression-1", tmp_path)
    for text in ("from 692 bytes to 318", "Size against η and accuracy", "Proposition B.3"):
        assert text in page
    assert page.count("<svg") + page.count("<img") == 2


def test_stored_htz_file_opens():
    model = empirical.load_compressed(STORED / "compression-1" / "model.htz").model
    scores, expected = model(torch.linspace(-1, 1, 6)[None]), [[-0.0867, -0.50816, -0.17993]]
    torch.testing.assert_close(scores, torch.tensor(expected), rtol=0, atol=1e-4)


def test_stored_checkpoint_resumes(tmp_path):
    file = Path(shutil.copy(STORED / "training-1.checkpoint", tmp_path))
    stored = safetensors.torch.load_file(file)["losses"].numpy().copy()
    model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    # Whole numbers, so that the checkpoint's digests hold on any machine.
    for parameter in model.parameters():
        parameter.data = (torch.arange(parameter.numel()) % 3 - 1.0).view_as(parameter)
    inputs = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    recipe, loss = Recipe("adam", 0.01, 3, 4, anneal=True), Objective("noise", 0.1)
    losses = fit(model, inputs, (inputs[:, 0] > 1).long(), recipe, loss=loss, checkpoint=file)
    assert (len(stored), len(losses)) == (5, 12)
    np.testing.assert_array_equal(losses[:5], stored)


def test_stored_study_resumes(tmp_path):
    folder = shutil.copytree(STORED / "study-1", tmp_path / "study")
    study = Study("planar", folder, "quick", None, torch.device("cpu"))
    study.open()
    table = study.table("accuracy-mlp20", lambda: pytest.fail("A finished step ran again."))
    assert table[["test", "points"]].to_numpy().tolist() == [["clean", 1250]]


if __name__ == "__main__":
    parts = {
        describe.__name__: {
            name: " ".join(word.replace(" ", "") for word in words)
            for name, words in describe().items()
        }
        for describe in (public_names, command_flags, table_columns)
    }
    RECORD.write_text(json.dumps(parts, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
