"""Models, settings and workers that go wrong only away from the CPU."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from torch import nn

import empirical
import heattheory as ht
from empirical._engine import devices
from empirical._engine.cohort import Cohort
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._methods.manifold.autoencoder import geometry_of
from empirical._work import remote

NORMAL = torch.tensor([0.6, 0.0, -0.8, 0.0])
POINTS = np.outer([1.0, 1.5], NORMAL).astype(np.float32)
CUDNN = torch.backends.cudnn


class Plane(nn.Module):
    """Its normal is held in a way that `Module.to` does not move."""

    def __init__(self, held=NORMAL):
        super().__init__()
        self.held, self.layer = held, nn.Linear(1, 1, bias=False)
        self.layer.weight.data.fill_(1)

    def forward(self, x):
        normal = self.held[0] if isinstance(self.held, list) else self.held
        return self.layer((x * normal).sum(dim=1, keepdim=True))


def measured(model, points=POINTS, **options):
    """Checked against the reflection principle. A false alarm has a chance of about 1e-4."""
    run = empirical.measure(model, points, [1, 1], radius=2, rtol=0.2, output="logits", **options)
    exact = 2 * special.ndtr([-1, -1.5])
    assert (abs(run.table["psi"] - exact) < 4.5 * run.table["psi_se"]).all()
    assert (run.table["psi_se"] < 0.25 * exact).all()
    return run


def test_the_stand_in_refuses_and_counts_as_cuda_would(device, card):
    host, there = torch.ones(4), torch.ones(4, device=device)
    for fault in (lambda: host + there, there.numpy, lambda: host[there.long()]):
        with pytest.raises((RuntimeError, TypeError)):
            fault()
    card.memory = card.used + 1000
    with pytest.raises(torch.OutOfMemoryError):
        there.repeat(100)
    before = card.waits
    there.cpu(), there.sum().item(), host.to(device), there[np.array([0])], there[there > 0]
    assert card.waits - before == 5
    devices.upload(np.ones(2), device) * 2
    assert card.waits - before == 5


def test_plain_tensor_attribute_is_moved_in_the_copy_alone(device):
    model = Plane()
    run = measured(model, device=device)
    assert (run.manifest["device"], run.manifest["notes"]) == (device.type, [])
    assert {model.held.device.type, model.layer.weight.device.type} == {"cpu"}
    pd.testing.assert_frame_equal(measured(model, device=device).table, run.table)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "build",
    [
        lambda: Plane([NORMAL]),
        lambda: torch.jit.trace(Plane(), torch.ones(2, 4)),
        lambda: torch.export.export(Plane([NORMAL]), (torch.ones(64, 4),)),
    ],
    ids=["list", "traced", "exported"],
)
def test_constant_that_is_left_on_the_cpu(gpu, build, recwarn):
    run = measured(build(), device=gpu)
    fell_back = run.manifest["device"] == "cpu"
    assert any("runs on the CPU" in note for note in run.manifest["notes"]) == fell_back
    assert any("runs on the CPU" in str(each.message) for each in recwarn) == fell_back
    assert run.manifest["model"]["gradients"]


def test_wrong_shape_is_still_called_that(gpu):
    with pytest.raises(empirical.InputError, match=r"shape \(5,\).*size of tensor"):
        empirical.measure(Plane([NORMAL]), np.ones((2, 5)), [1, 1], device=gpu)


def test_weights_in_float64_on_a_device_without_it(device, card):
    card.has_float64 = False
    with pytest.warns(empirical.MeasurementWarning, match="runs on the CPU.*float64"):
        measured(Plane().double(), POINTS.astype(float), device=device)


def test_autoencoder_of_functions_for_the_cpu(gpu):
    line = empirical.Autoencoder(lambda x: x @ NORMAL[:, None], lambda z: z * NORMAL)
    risks = empirical.manifold_risks(Plane(), line, POINTS, [1, 1], epsilon=1.2, device=gpu)
    assert (risks.adversarial, risks.in_manifold, risks.normal) == (0.5, 1, 0)
    assert risks.manifest["device"] == gpu.type
    assert "computed on the CPU" in risks.manifest["notes"][-1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.RNN(8, 16, batch_first=True)

    def forward(self, x):
        return self.layer(x.reshape(len(x), -1, 8))[0][:, -1]


def convolutional():
    return nn.Sequential(nn.Unflatten(1, (8, 2, 2)), nn.Conv2d(8, 16, 2), nn.Flatten())


@pytest.mark.parametrize("build", [Recurrent, convolutional])
def test_scores_and_gradients_have_full_precision(device, build):
    """TF32 errs by about 3e-4 here."""
    torch.manual_seed(0)
    model, points = build(), torch.randn(64, 32)
    adapted = adapt(model, points.numpy(), ModelOptions(device=device))
    assert (adapted.classifier.device, adapted.classifier.has_gradients) == (device, True)
    classes = torch.zeros(64, dtype=torch.long, device=device)
    margins, _, slopes = adapted.classifier.rival_gradients(points.to(device), classes, classes + 1)
    codes = geometry_of(
        empirical.Autoencoder(model, nn.Linear(16, 32)), points.numpy(), device
    ).encode(points.to(device))
    exact = model.double()(inputs := points.double().requires_grad_())
    (exact[:, 0] - exact[:, 1]).sum().backward()
    pairs = (margins[:, 1], exact[:, 0] - exact[:, 1]), (slopes, inputs.grad), (codes, exact)
    for found, wanted in pairs:
        assert (found.cpu() - wanted).abs().max() < 2e-5


def attentive():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (4, 8)), layer, nn.Flatten(), nn.Linear(32, 2))


@pytest.mark.parametrize("regime", ["fgsm", "heat"])
@pytest.mark.parametrize("build", [Recurrent, attentive])
@pytest.mark.parametrize("on_cpu", [False, True])
def test_training_takes_gradients_through_fused_layers(device, build, regime, on_cpu):
    device = "cpu" if on_cpu else device
    torch.manual_seed(0)
    points, options = torch.randn(64, 32), {"strength": 0.1, "rate": 0.01, "epochs": 10}
    labels = (points[:, -1] > 0).long()
    trained = empirical.train(build(), points, labels, regime=regime, device=device, **options)
    assert trained.losses[-1] < trained.losses[0]


def test_the_stand_in_rounds_as_tf32_unless_it_is_turned_off(device, card):
    for model in (Recurrent(), convolutional()):
        exact = model(points := torch.randn(64, 32))
        assert (model.to(device)(points.to(device)).cpu() - exact).abs().max() > 2e-5


def test_gradient_that_fails_is_noted():
    class Stuck(Plane):
        def forward(self, x):
            if x.requires_grad:
                x.register_hook(lambda _gradient: 1 / 0)
            return super().forward(x)

    (note,) = measured(Stuck(), device="cpu").manifest["notes"]
    assert "without gradients" in note
    assert "ZeroDivisionError" in note


def settings():
    switches = CUDNN.conv, CUDNN.rnn, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    old = CUDNN.allow_tf32, torch.get_float32_matmul_precision()
    return *old, *(each.fp32_precision for each in switches)


def test_model_that_sets_cudnn_flags_and_a_caller_who_allows_tf32(device):
    class Flagged(Plane):
        def forward(self, x):
            assert not torch.backends.cuda.matmul.allow_tf32
            with CUDNN.flags(enabled=False):
                return super().forward(x)

    torch.set_float32_matmul_precision("medium")
    try:
        before = settings()
        assert measured(Flagged(), device=device).manifest["device"] == device.type
        assert settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")


def test_precision_holds_until_the_last_thread_leaves():
    before, inside, go_on = settings(), threading.Event(), threading.Event()

    def other():
        with devices.full_precision:
            inside.set()
            go_on.wait()
            return settings()

    with ThreadPoolExecutor(1) as pool:
        with devices.full_precision:
            seen = pool.submit(other)
            inside.wait()
        go_on.set()
    assert "tf32" in before
    assert "tf32" not in seen.result()
    assert settings() == before


def test_manifests_name_the_device_of_the_workers(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("HEATTHEORY_DEVICE", str(gpu))
    with ThreadPoolExecutor(1) as pool:
        on = {"device": "cpu", "executor": pool}
        run = measured(Plane(), out=tmp_path / "run", **on)
        assert measured(Plane([NORMAL]), **on).manifest["device"] == "cpu"
        circle = nn.Linear(2, 2), ht.Circle(), [[1.0, 0.0]]
        empirical.manifold_risks(
            *circle, epsilon=0.1, steps=2, search="pgd", out=tmp_path / "risks", **on
        )
    stored = empirical.load_run(tmp_path / "run"), empirical.load_manifold_run(tmp_path / "risks")
    assert [each.manifest["device"] for each in (run, *stored)] == [gpu.type] * 3


def test_workers_get_the_index_of_the_device(monkeypatch):
    asked = []
    monkeypatch.setattr(remote, "choose_device", lambda name: asked.append(name) or devices.CPU)
    with ThreadPoolExecutor(1) as pool:
        assert list(remote.Remote(pool, abs, torch.device("cuda:1")).results([-2])) == [2]
    assert asked == ["cuda:1"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_are_told_to_spawn(gpu):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(empirical.InputError, match="spawn"),
    ):
        measured(Plane(), device=gpu, executor=pool)


@pytest.mark.parametrize("points", [2, 16])
def test_a_round_waits_for_the_host_at_most_twice_on_average(device, card, points):
    """Besides the margins, the host reads the samples' lengths and their products with shifts."""
    torch.manual_seed(0)
    model, before = nn.Linear(64, 3), card.waits
    with mock.patch.object(Cohort, "_noted", autospec=True, side_effect=Cohort._noted) as rounds:
        empirical.measure(model, np.zeros((points, 64)), rtol=0.3, device=device)
    assert rounds.call_count < card.waits - before <= 2 * rounds.call_count
