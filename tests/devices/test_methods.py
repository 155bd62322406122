"""Every method gives on the device what it gives on the CPU, with or without float64.

Random numbers are the same on every device, so only rounding differs. That can turn a rare
decision of a search, and the tolerance allows for a few.
"""

import copy
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import get_args
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import empirical
import heattheory as ht
from benchmarks import standin
from empirical._engine import ambient
from empirical._methods.compress import sensitivity
from empirical._methods.train.regimes import Regime
from empirical._work import remote

pytestmark = pytest.mark.filterwarnings("error:The model runs on the CPU", "ignore:ε = ")

ANGLES = np.linspace(0.3, 1.1, 3)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
IMAGES = np.random.default_rng(0).random((3, 1, 6, 6))


def seeded(build):
    torch.manual_seed(0)
    return build().eval()


NETWORK = seeded(
    lambda: nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    )
)
OTHER = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3)))
LABELS = NETWORK(torch.tensor(IMAGES).float()).argmax(dim=1).numpy()
FIRST_AXIS = nn.Linear(2, 1, bias=False)
FIRST_AXIS.weight.data = torch.tensor([[1.0, 0.0]])
BENT = empirical.Autoencoder(
    seeded(lambda: nn.Linear(2, 1)),
    seeded(lambda: nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 2))),
)
DATA = NETWORK, IMAGES, LABELS


def scores(model, inputs):
    with torch.autocast("cpu", enabled=False):
        return model.cpu()(torch.from_numpy(inputs).float()).detach().numpy()


def risks(manifold, **on):
    found = empirical.manifold_risks(
        FIRST_AXIS, manifold, CIRCLE, epsilon=0.5, steps=3, restarts=1, search="pgd", **on
    )
    return found.table[["margin", "adversarial", "normal", "in_manifold"]].to_numpy(float)


def bound(**on):
    small = empirical.compress(*DATA, keep=0.5, epochs=2, **on)
    return empirical.heat_bound(NETWORK, small, IMAGES, LABELS, time=0.1, walks=300, **on).bound


def autoencoder(**on):
    return empirical.train_autoencoder(CIRCLE, width=8, steps=5, **on).reconstruct(CIRCLE)


def eta(**on):
    found = empirical.compression_eta(NETWORK, OTHER, IMAGES, LABELS, time=1, paths=50, **on)
    return found.worst.upper


FEW = {"rtol": 0.3}
METHODS = {
    "measure": lambda **on: empirical.measure(*DATA, mean=0.1, std=0.9, **FEW, **on).table["tau"],
    "distances": lambda **on: empirical.measure(
        NETWORK, IMAGES[:1], radius=4, distances=True, bounds=(-3, 3), **FEW, **on
    ).table[["psi", "distance", "median_distance"]],
    "plain": lambda **on: empirical.measure(
        *DATA, radius=9, method="plain", steps=4, max_evaluations=2000, target=[0, 1], **on
    ).table["psi"],
    "hitting": lambda **on: empirical.hitting_probability(*DATA, time=1, **FEW, **on).table["psi"],
    "hidden": lambda **on: empirical.hidden_hitting_probability(
        NETWORK, IMAGES[:1], layer="0", time=1, **FEW, **on
    ).table["psi"],
    "confined": lambda **on: empirical.confined_hitting_probability(
        FIRST_AXIS, ht.Circle(), CIRCLE[:1], time=1, **FEW, **on
    ).table["psi"],
    "boundary": lambda **on: empirical.boundary_distance(*DATA, steps=20, **on).table["distance"],
    "normals": lambda **on: empirical.measure(
        NETWORK,
        IMAGES[:1],
        radius=4,
        noise=empirical.Noise.frequencies(3),
        normals=True,
        roughness=True,
        bounds=(np.full((1, 6, 6), -9), np.inf),
        **FEW,
        **on,
    ).table[["psi", "normal_length", "roughness"]],
    "own masks": lambda **on: empirical.boundary_distance(
        *DATA, noise=empirical.Noise.masked(IMAGES > 0.3), steps=20, **on
    ).table["distance"],
    "survey": lambda **on: empirical.survey(*DATA, sigma=[1, 9], **on).curve[
        ["sigma", "psi", "gamma"]
    ],
    "certify": lambda **on: empirical.certify(*DATA, sigma=0.01, samples=200, **on).table["radius"],
    "exact manifold": lambda **on: risks(ht.Circle(), **on),
    "learned manifold": lambda **on: risks(BENT, **on),
    "autoencoder": autoencoder,
    "train against": lambda **on: scores(
        empirical.train_against(
            FIRST_AXIS, ht.Circle(), CIRCLE, [1, 1, 1], epsilon=0.2, epochs=2, **on
        ),
        CIRCLE,
    ),
    "train": lambda **on: scores(
        empirical.train(OTHER, IMAGES, LABELS, regime="fgsm", epochs=2, **on).model, IMAGES
    ),
    "bound": bound,
    "eta": eta,
    "sensitivity": lambda **on: empirical.capacity_sensitivity(
        *DATA, time=1, draws=2, paths=32, steps=4, **on
    ).table["mean"],
}
# These hold points in float64 on a device that has it.
WITH_MANIFOLD = ["confined", "exact manifold", "learned manifold", "train against"]
TRAINS = ["autoencoder", "train against", "train", "bound"]


@cache
def on_the_cpu(name):
    return np.asarray(METHODS[name](device="cpu"), float)


def check(name, device):
    found = np.asarray(METHODS[name](device=device), float)
    assert np.isfinite(found).any()
    np.testing.assert_allclose(found, on_the_cpu(name), rtol=0.1, atol=1e-3)


@pytest.mark.parametrize("name", METHODS)
def test_method_agrees_with_the_cpu(name, device, monkeypatch):
    monkeypatch.setattr(standin.CARD, "has_float64", False)
    check(name, device)


@pytest.mark.parametrize("name", WITH_MANIFOLD)
def test_manifold_on_a_stand_in_with_float64(name, device, card):
    check(name, device)


@contextmanager
def changed(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@pytest.mark.parametrize("name", METHODS)
def test_the_callers_autocast_default_device_and_numpy_errors_change_nothing(name, device):
    expected = on_the_cpu(name)
    with torch.autocast("cpu"), device, np.errstate(all="raise"):
        found = METHODS[name](device="cpu")
        assert torch.is_autocast_enabled("cpu")
        assert torch.empty(0).device.type == device.type
    np.testing.assert_array_equal(np.asarray(found, float), expected)


@pytest.mark.parametrize("name", ["own masks", "autoencoder", "bound"])
def test_a_job_on_the_callers_default_device(name, gpu):
    on_the_cpu(name)
    with gpu:
        check(name, gpu)


class RoughProducts(TorchFunctionMode):
    """Counts the products in single precision that a GPU would be allowed to round to TF32."""

    count = 0

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "linear", "conv2d") and args[0].dtype == torch.float32:
            self.count += torch.get_float32_matmul_precision() != "highest"
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", METHODS)
def test_only_training_uses_the_callers_tf32(name):
    with changed(torch.set_float32_matmul_precision, "high", "highest"), RoughProducts() as rough:
        METHODS[name](device="cpu")
    assert (rough.count > 0) == (name in TRAINS)


@pytest.mark.parametrize("name", ["confined", "sensitivity", "learned manifold"])
def test_a_worker_that_allows_tf32_does_not_use_it(name, monkeypatch):
    rough = RoughProducts()

    def submit(function, *arguments):
        done = Future()
        with rough:
            done.set_result(function(*arguments))
        return done

    # A worker in another process is outside the guard that the job holds.
    monkeypatch.setattr(ambient, "full_precision", nullcontext())
    monkeypatch.setattr(sensitivity, "sensitivity_of", sensitivity.sensitivity_of.__wrapped__)
    executor = mock.Mock(["submit"], submit=mock.Mock(side_effect=submit))
    with changed(torch.set_float32_matmul_precision, "high", "highest"):
        METHODS[name](device="cpu", executor=executor)
    assert executor.submit.called
    assert not rough.count


@pytest.mark.parametrize("enabled", [True, False])
def test_a_model_with_its_own_autocast_learns_inside_the_callers(enabled):
    class Mixed(nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu"):
                return super().forward(x.flatten(1)).float()

    def losses():
        model = seeded(lambda: Mixed(36, 3))
        return empirical.train(model, IMAGES, LABELS, epochs=5, rate=0.05, device="cpu").losses

    expected = losses()
    assert expected[-1] < expected[0]
    with torch.autocast("cpu", enabled=enabled):
        np.testing.assert_array_equal(losses(), expected)
        assert torch.is_autocast_cache_enabled()


class NamesNoDevice(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) * torch.ones(self.in_features))


def test_a_model_that_relies_on_the_default_device(gpu):
    with gpu:
        model = seeded(lambda: nn.Sequential(NamesNoDevice(36, 8), NamesNoDevice(8, 3)))
        for noise in (None, empirical.Noise.layer("0")):
            run = empirical.measure(model, IMAGES[:1], radius=9, noise=noise, device=gpu, **FEW)
            assert run.manifest["device"] == gpu.type
        for regime in get_args(Regime):
            trained = empirical.train(model, IMAGES, LABELS, regime=regime, epochs=1, device=gpu)
            assert np.isfinite(trained.losses).all()
        assert len(trained.accuracy(IMAGES, LABELS))


class Sentences(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 2, padding_idx=0), nn.Embedding(9, 2)

    def forward(self, ids):
        return (self.words(ids) + self.places(torch.arange(ids.shape[1]))).sum(dim=1)


def test_a_model_of_text_that_relies_on_the_default_device(gpu):
    words = {"noise": empirical.Noise.layer("words"), "device": gpu}
    with gpu:
        found = empirical.boundary_distance(seeded(Sentences), [[1, 2, 3, 4]], steps=4, **words)
    assert list(found.table["status"]) == ["ok"]


def test_functions_that_rely_on_the_default_device(gpu):
    for function, device in (
        (lambda x: x.to(gpu) @ torch.ones(2), None),
        (lambda x: x @ torch.ones(2), None),
        (SimpleNamespace(predict=lambda x: x.to(gpu) @ torch.ones(2)), None),
        (lambda x: x @ torch.ones(2), "cpu"),
    ):
        with gpu:
            table = empirical.boundary_distance(function, [[1.0, 1.0]], device=device).table
        assert table["gradients"][0] > 0
        assert table["distance"][0] == pytest.approx(2**0.5, rel=1e-3)


def test_an_autoencoder_is_trained_where_the_default_dtype_is_double():
    with changed(torch.set_default_dtype, torch.float64, torch.float32):
        assert autoencoder(device="cpu").shape == CIRCLE.shape


def test_files_of_a_run(device, tmp_path):
    one = {"inputs": IMAGES[:1], "radius": 4, "out": tmp_path / "run", **FEW}
    run = empirical.measure(NETWORK, device=device, **one)
    assert run.manifest["device"] == device.type
    again = empirical.measure(NETWORK, device="cpu", **one)
    assert again.table.equals(run.table)
    assert {"nearest", "hit"} <= run.pictures.keys()
    empirical.compress_and_bound(
        *DATA,
        out=tmp_path / "small",
        keep=0.5,
        time=0.1,
        steps=2,
        walks=100,
        sweep_walks=100,
        device=device,
    )
    assert list((tmp_path / "small").glob("*.htz"))


def test_a_model_of_text_that_makes_its_positions_on_the_cpu_runs_there(gpu):
    def distances(device):
        words = {"noise": empirical.Noise.layer("words"), "device": device}
        return empirical.boundary_distance(seeded(Sentences), [[1, 2, 3, 4]], steps=4, **words)

    with pytest.warns(empirical.MeasurementWarning, match="runs on the CPU"):
        found = distances(gpu)
    assert found.table.equals(distances("cpu").table)
    assert sum("runs on the CPU" in note for note in found.notes) == 1
    with pytest.raises(empirical.InputError, match="takes integer inputs"):
        empirical.boundary_distance(seeded(Sentences), [[1, 2, 3, 4]], device=gpu)


def test_a_model_that_works_only_on_the_cpu_is_trained_there(gpu):
    def losses(device):
        model = seeded(lambda: NamesNoDevice(36, 3))
        return empirical.train(model, IMAGES, LABELS, epochs=2, device=device).losses

    with pytest.warns(empirical.MeasurementWarning, match="runs on the CPU"):
        np.testing.assert_array_equal(losses(gpu), losses("cpu"))


def test_a_data_parallel_model_runs_on_the_chosen_device(device):
    expected = empirical.boundary_distance(NETWORK, IMAGES, steps=4, device="cpu").table
    for wanted in (device, "cpu"):
        wrapped = nn.DataParallel(copy.deepcopy(NETWORK))
        found = empirical.boundary_distance(wrapped, IMAGES, steps=4, device=wanted).table
        np.testing.assert_allclose(found["distance"], expected["distance"], rtol=1e-2)


def test_a_training_on_the_device_can_be_sent_to_a_worker(gpu):
    def losses(executor):
        return empirical.train(
            OTHER, IMAGES, LABELS, epochs=2, device=gpu, executor=executor
        ).losses

    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(losses(pool), losses(None), rtol=1e-3)


@pytest.mark.parametrize("name", METHODS)
def test_work_travels_without_tensors_on_the_device(name, gpu, monkeypatch):
    """A worker that lacks the device could not unpickle them."""
    kinds, reduce = set(), remote._Pickler.reducer_override

    def noted(pickler, value):
        if torch.is_tensor(value):
            kinds.add(value.device.type)
        return reduce(pickler, value)

    monkeypatch.setattr(remote._Pickler, "reducer_override", noted)
    with ThreadPoolExecutor(1) as pool:
        METHODS[name](device=gpu, executor=pool)
    assert kinds == {"cpu"}


def test_a_function_that_calls_a_module_on_the_device_runs_there(gpu):
    module = copy.deepcopy(NETWORK).eval().to(gpu)
    found, expected = (
        empirical.boundary_distance(model, IMAGES, steps=4).table["distance"]
        for model in (lambda x: module(x), NETWORK)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-2)


def test_a_second_model_that_works_only_on_the_cpu_walks_the_same_paths(gpu):
    def gaps(device):
        second, options = seeded(lambda: NamesNoDevice(36, 3)), {"time": 1, "paths": 16, "steps": 4}
        eta = empirical.compression_eta(NETWORK, second, IMAGES, LABELS, device=device, **options)
        return eta.table.select_dtypes("number")

    with pytest.warns(empirical.MeasurementWarning, match="runs on the CPU"):
        np.testing.assert_allclose(gaps(gpu), gaps("cpu"), atol=0.02)


def test_a_model_that_mixes_devices_only_in_training_is_told_the_remedy(gpu):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward((x + torch.randn(x.shape) if self.training else x).flatten(1))

    with pytest.raises(empirical.InputError, match="pass device='cpu'"):
        empirical.train(Noisy(36, 3), IMAGES, LABELS, epochs=1, device=gpu)
