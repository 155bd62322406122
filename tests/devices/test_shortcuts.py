"""A shortcut must give the module's own scores. The clock is scripted, so no test is timed."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import torch
from torch import nn

import empirical
from empirical._inputs.model import shortcuts
from empirical._inputs.model.adapter import ModelOptions, adapt

FOLDED = "batch norms folded by tracing"
IMAGES = torch.rand(4, 2, 6, 6, generator=torch.Generator().manual_seed(0))
MULTIPLICATIONS = 64 * 18 + 8 * 64 + 3 * 8  # Of `Network`, for one input.


class Network(nn.Module):
    def __init__(self, middle=lambda self, x: self.norm(x)):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm, self.middle = (
            nn.Conv2d(2, 4, 3, bias=False),
            nn.BatchNorm2d(4),
            middle,
        )
        self.rest = nn.Sequential(
            nn.Linear(64, 8), nn.BatchNorm1d(8, affine=False), nn.Linear(8, 3)
        )
        for values in (*self.norm.parameters(), self.norm.running_var, self.rest[1].running_mean):
            nn.init.uniform_(values, 0.5, 1.5)
        self.eval()

    def forward(self, x):
        features = self.middle(self, self.first(x))
        return {"features": features, "logits": self.rest(features.tanh().reshape(len(x), -1))}


@pytest.fixture
def prefer(monkeypatch):
    """Make every run long, and the shortcuts that pass the test twice as fast as the rest."""
    monkeypatch.setattr(shortcuts, "LONG_RUN", {"other": 1})

    def script(is_fast):
        def seconds(classifier, _probes):
            return 1.0 if classifier.shortcut and is_fast(classifier.shortcut) else 2.0

        monkeypatch.setattr(shortcuts, "_seconds", seconds)

    return script


def taken(model, device, evaluations=1e4):
    """The shortcut's name, after a check of the scores at other points than its own probes."""
    classifier = adapt(model, IMAGES.numpy(), ModelOptions(device=device, batch_size=32)).classifier
    name = shortcuts.take_shortcut(classifier, classifier.points(IMAGES.numpy()), evaluations)
    points = torch.randn(37, 2, 6, 6) * torch.logspace(-1, 2, 37).view(-1, 1, 1, 1)
    scores = classifier.raw_scores(points.flatten(1).to(device)).cpu()
    torch.testing.assert_close(scores, model(points)["logits"], atol=1e-4, rtol=0, equal_nan=True)
    assert (classifier.shortcut is None) == (name is None)
    return name, classifier


def norms_in(classifier):
    return sum("BatchNorm" in type(part).__name__ for part in classifier.shortcut.model.modules())


def test_batch_norms_are_folded(device, prefer):
    prefer(lambda forward: not forward.takes_numpy)
    name, classifier = taken(Network(), device)
    assert (name, norms_in(classifier)) == (FOLDED, 0)
    assert classifier.moved_to(device).shortcut is None


@pytest.mark.parametrize(
    "middle",
    [lambda self, x: self.norm(x.relu_()), lambda self, x: self.norm(self.norm(x))],
    ids=["changed in place", "used twice"],
)
def test_a_norm_that_cannot_be_folded_stays(device, prefer, middle):
    prefer(lambda forward: not forward.takes_numpy)
    name, classifier = taken(Network(middle), device)
    assert (name, norms_in(classifier)) == (FOLDED, 1)


def test_folding_that_changes_the_scores_is_dropped(device, prefer):
    prefer(lambda forward: not forward.takes_numpy)
    assert taken(Network(lambda self, x: self.norm(x) + x), device)[0] is None


@pytest.mark.parametrize(
    "middle",
    [
        lambda self, x: self.norm(x) if x.abs().max() < 50 else self.norm(x) + (x > 50),
        lambda self, x: (self.norm(x) + 4).sqrt().relu(),
    ],
    ids=["a branch beyond the probes", "NaN at wide probes"],
)
def test_modules_that_one_call_cannot_stand_for(device, prefer, middle):
    prefer(lambda forward: True)
    assert taken(Network(middle), device)[0] is None


class FarBranch(nn.Module):
    def forward(self, x):
        return x if x.abs().max() < 50 else x + (x > 50)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_branch_in_a_scripted_layer_rules_out_shortcuts(prefer):
    prefer(lambda forward: True)
    model = Network(lambda self, x: self.branch(self.norm(x)))
    model.branch = torch.jit.script(FarBranch())
    assert taken(model, "cpu")[0] is None


def test_no_shortcut_that_is_no_faster_or_for_a_short_run(device, prefer, monkeypatch):
    prefer(lambda forward: False)
    assert taken(Network(), device)[0] is None
    prefer(lambda forward: True)
    monkeypatch.setattr(shortcuts, "LONG_RUN", {"other": 100 * MULTIPLICATIONS})
    assert [taken(Network(), device, count)[0] for count in (99, 100)] == [None, FOLDED]
    traces = []
    monkeypatch.setattr(shortcuts, "_trace", lambda *arguments: traces.append(arguments))
    taken(Network(), device, 99)
    assert not traces


def test_a_model_that_relies_on_the_default_device_gets_a_shortcut(gpu, prefer):
    prefer(lambda forward: True)
    with gpu:
        model = Network(lambda self, x: self.norm(x) * torch.ones(4))
        run = empirical.measure(model, IMAGES[:1], radius=15, rtol=0.5, device=gpu)
    assert run.manifest["shortcut"] == FOLDED


class WithoutGradients(Network):
    def forward(self, x):
        return super().forward(x)["logits"].detach()


def test_a_search_by_gradients_is_not_long_enough_for_a_shortcut(device, monkeypatch):
    monkeypatch.setattr(shortcuts, "LONG_RUN", {"other": 1000 * MULTIPLICATIONS})
    traces = []
    monkeypatch.setattr(shortcuts, "_trace", lambda *arguments: traces.append(arguments))
    for model, expected in ((Network(), 0), (WithoutGradients(), 1)):
        empirical.boundary_distance(model, IMAGES[:1], steps=4, device=device)
        assert len(traces) == expected


def test_onnx_runtime_in_a_run_and_on_workers(prefer, tmp_path):
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    prefer(lambda forward: False)
    options = {"radius": 15, "rtol": 0.3, "device": "cpu"}
    expected = empirical.measure(Network(), IMAGES[:2], **options).table
    prefer(lambda forward: forward.takes_numpy)
    assert taken(Network(), "cpu")[0] == "ONNX Runtime"
    with ThreadPoolExecutor(2) as pool:
        for out, executor in ((tmp_path / "here", None), (tmp_path / "there", pool)) * 2:
            run = empirical.measure(Network(), IMAGES[:2], out=out, executor=executor, **options)
            assert empirical.load_run(out).manifest["shortcut"] == "ONNX Runtime"
            assert run.manifest["model"]["gradients"]
            pd.testing.assert_series_equal(run.table["psi"], expected["psi"], rtol=0.05)


@pytest.fixture
def compilable(device):
    return device if device.type == "cuda" else torch.device("cpu")


@pytest.fixture
def compiler(compilable, prefer, monkeypatch):
    """Prefer the compiled module. Only CUDA builds real kernels, since that takes a minute."""
    prefer(lambda forward: hasattr(forward.model, "_orig_mod"))
    monkeypatch.setattr(shortcuts, "COMPILED_RUN", {compilable.type: 1e4 * MULTIPLICATIONS})
    torch.compiler.reset()

    def build_with(backend):
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))

    return build_with


def test_a_very_long_run_is_compiled(compilable, compiler):
    compiler("inductor" if compilable.type == "cuda" else "eager")
    names = [taken(Network(), compilable, count)[0] for count in (9_999, 10_000)]
    assert names == [None, "compiled"]


@pytest.mark.parametrize("graph", [lambda *inputs: 1 / 0, lambda *inputs: inputs])
def test_a_compiler_that_fails_is_not_used(compilable, compiler, graph):
    compiler(lambda *_: graph)
    assert taken(Network(), compilable)[0] is None


def test_a_shortcut_that_fails_later_gives_way_to_the_module(device, prefer):
    prefer(lambda forward: not forward.takes_numpy)
    classifier = taken(Network(), device)[1]
    classifier.shortcut = replace(classifier.shortcut, model=lambda batch: 1 / 0)
    scores = classifier.raw_scores(classifier.points(IMAGES.numpy())).cpu()
    torch.testing.assert_close(scores, Network()(IMAGES)["logits"])
    assert (classifier.shortcut, classifier.batch_size) == (None, 32)


def test_a_failed_export_prints_nothing(prefer, capfd):
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    prefer(lambda forward: forward.takes_numpy)
    uneven = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.ZeroPad2d((0, 1, 0, 1)))
    assert taken(Network(lambda self, x: uneven(x)), "cpu")[0] is None
    assert not capfd.readouterr().out


def test_without_onnx_runtime(prefer, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    prefer(lambda forward: True)
    assert taken(Network(), "cpu")[0] == FOLDED
