"""A copy of a model, for compression, training or a worker, is the model that the user meant."""

import importlib
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import empirical
from empirical import InputError, MeasurementWarning
from empirical._work.remote import Remote

POINTS = np.random.default_rng(0).standard_normal((200, 4)).astype(np.float32)
LABELS = (POINTS[:, 0] > 0).astype(int)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(4, 2)

    def forward(self, x):
        return self.layer(x)


class BehindLambda(Plain):
    """Its function reaches the layer through a list that no copy can know of."""

    def __init__(self):
        super().__init__()
        owners = [self]
        self.step = lambda x: owners[0].layer(x)

    def forward(self, x):
        return self.step(x)


class Cached(Plain):
    transposed = None

    def forward(self, x):
        if self.transposed is None:
            self.transposed = self.layer.weight.detach().T.clone()
        return x @ self.transposed


def test_a_layer_that_our_copy_cannot_change_is_refused(tmp_path):
    refusal = pytest.raises(InputError, match=r"does not use its own layer\.weight")
    with refusal:
        empirical.compress(BehindLambda(), POINTS)
    with refusal:
        empirical.train(BehindLambda(), POINTS, LABELS, epochs=1)
    empirical.compress(Plain(), POINTS).save(tmp_path / "small.htz")
    small = empirical.load_compressed(tmp_path / "small.htz", model=BehindLambda())
    with refusal:
        empirical.heat_bound(Plain(), small, POINTS, time=0.1)


def test_a_norm_behind_a_lambda_is_refused_too():
    (model := BehindLambda()).layer = nn.LayerNorm(4)
    with pytest.raises(InputError, match="does not use its own"):
        empirical.train(model, POINTS, LABELS, epochs=1)


class Tapped(Plain):
    """Its scores are a feature that a hook has stored."""

    def __init__(self, hook_for):
        super().__init__()
        self.features = {}
        self.layer.register_forward_hook(hook_for(self))

    def store(self, *arguments):
        self.features = {"scores": arguments[-1]}

    def forward(self, x):
        self.layer(x)
        return self.features["scores"]


@pytest.mark.parametrize("earlier_call", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize(
    "hook_for",
    [
        lambda model: model.store,
        lambda model: partial(Tapped.store, model),
        lambda model: lambda *arguments: model.store(*arguments),
        lambda model: lambda _layer, _inputs, output, own=model: own.store(output),
    ],
    ids=["method", "partial", "closure", "default"],
)
def test_a_hook_serves_our_copy(hook_for, earlier_call):
    model = Tapped(hook_for)
    with earlier_call():
        scores = model(torch.tensor(POINTS[:2]))
    normal = model.layer.weight[0] - model.layer.weight[1]
    exact = (scores[:, 0] - scores[:, 1]).abs() / normal.norm()
    found = empirical.boundary_distance(model, POINTS[:2], steps=8).table["distance"]
    np.testing.assert_allclose(found, exact.detach(), rtol=1e-3)
    assert model.features["scores"] is scores


@pytest.mark.filterwarnings("ignore:The weights are")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hook_that_reaches_the_original_through_a_global_is_refused(dtype):
    model = Tapped(lambda own: eval("lambda *arguments: own.store(*arguments)", {"own": own}))
    model.forward = lambda x: model.layer(x) + model.features["scores"]
    model.to(dtype)(torch.ones(1, 4, dtype=dtype))
    with pytest.raises(InputError, match="reaches the module through a global"):
        empirical.boundary_distance(model, POINTS[:1])
    model.forward = model.layer.forward  # The hook now only keeps a record.
    model.register_forward_hook(*model.layer._forward_hooks.values())
    assert empirical.boundary_distance(model, POINTS[:1]).table["status"][0] == "ok"


def test_a_hook_that_appends_to_the_original_s_list_is_refused():
    model = Plain()
    model.log = {"outputs": [torch.ones(1, 2)]}
    hook = "lambda *arguments: own.log['outputs'].append(arguments[-1])"
    model.layer.register_forward_hook(eval(hook, {"own": model}))
    model.forward = lambda x: model.layer(x) + model.log["outputs"][-1]
    with pytest.raises(InputError, match="reaches the module through a global"):
        empirical.boundary_distance(model, POINTS[:1])


@pytest.mark.parametrize("reads", [True, False])
def test_a_hook_that_reads_the_original_through_a_global_is_refused(reads):
    class Keeping(Plain):
        def forward(self, x):
            self.kept = x[:, :2]
            return self.layer(x)

    model = Keeping()
    hook = f"lambda *arguments: arguments[-1] + {reads} * own.kept"
    model.layer.register_forward_hook(eval(hook, {"own": model}))
    model(torch.ones(1, 4))
    kept = model.kept
    with pytest.raises(InputError, match="through a global") if reads else nullcontext():
        empirical.boundary_distance(model, POINTS[:1])
    assert model.kept is kept


def test_a_layer_behind_a_patched_forward_is_compressed():
    model = Plain()
    old = model.forward
    model.forward = lambda x: old(2 * x)
    points = torch.tensor(POINTS)
    plain, patched = (empirical.compress(each, POINTS, keep=0.5).model for each in (Plain(), model))
    torch.testing.assert_close(patched(points), plain(2 * points))


def test_sparse_weights_are_refused():
    (model := Plain()).layer.weight = nn.Parameter(torch.eye(2, 4).to_sparse())
    with pytest.raises(InputError, match="sparse weights"):
        empirical.boundary_distance(model, POINTS[:1])


def test_a_module_that_casts_its_inputs_stays_in_half_precision():
    (model := Plain().half()).register_forward_pre_hook(lambda _model, inputs: inputs[0].half())
    with pytest.warns(MeasurementWarning, match="computes in half precision"):
        half = empirical.boundary_distance(model, POINTS[:1], steps=8).table["distance"]
    single = empirical.boundary_distance(Plain(), POINTS[:1], steps=8).table["distance"]
    np.testing.assert_allclose(half, single, rtol=0.02)


def test_an_unused_head_beside_a_frozen_backbone_can_be_trained():
    class Headed(Plain):
        backbone = (nn.Linear(4, 4).requires_grad_(False),)

        def forward(self, x):
            return self.layer(self.backbone[0](x))

    (model := Headed()).spare = nn.Linear(4, 2)
    trained = empirical.train(model, POINTS, LABELS, epochs=1).model
    assert not trained.layer.weight.equal(model.layer.weight)


def test_weights_that_are_read_from_a_cache_are_warned_of():
    with pytest.warns(MeasurementWarning, match="does not read the weights of 'layer'"):
        empirical.compress(Cached(), POINTS)


def test_a_file_claims_no_architecture_if_the_model_has_a_hook(tmp_path):
    model = nn.Sequential(nn.Linear(4, 2))
    model.register_forward_pre_hook(lambda _model, inputs: inputs[0].clamp(-9, 9))
    empirical.compress(model, POINTS).save(tmp_path / "small.htz")
    with pytest.raises(InputError, match="no architecture"):
        empirical.load_compressed(tmp_path / "small.htz")


def one_output(slope, level):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    model[0].weight.data, model[0].bias.data = torch.eye(4)[[0] * 8], torch.zeros(8)
    model[2].weight.data.fill_(slope / 8), model[2].bias.data.fill_(level)
    return model


def test_a_pruned_copy_keeps_the_meaning_of_a_single_output(tmp_path):
    """The smallest copies return the constant 0.3, which could be a logit or a probability."""
    options = {"out": tmp_path, "time": 0.1, "sweep_walks": 100, "method": "prune"}
    found = empirical.compress_and_bound(one_output(5, 0.3), POINTS, LABELS, **options)
    assert found.sweep["kept"].min() == 1


def test_single_outputs_that_are_read_differently_are_warned_of():
    with pytest.warns(MeasurementWarning, match="as logits, and the second's as probabilities"):
        empirical.heat_bound(one_output(5, 0), one_output(0.48, 0.5), POINTS, bits=64, time=0.1)


def test_the_original_size_counts_a_shared_weight_once(tmp_path):
    layer = nn.Linear(4, 4)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    found = empirical.compress_and_bound(model, POINTS, out=tmp_path, keep=1, sweep_walks=0, time=1)
    assert f"from {4 * (16 + 4)} bytes" in found.summary()


WALLS = """import os, time
PLACE = 140.0
def logit(x): return x[:, 0] - PLACE
def label(x): return (x[:, 0] > PLACE).astype(int)
def chance(x): return 0.5 + 0.5 * (logit(x) / 4).clip(-1, 1)
def steep(x): return 0.5 + 0.5 * (50 * logit(x)).clip(-1, 1)
SEEN = {}
def through_a_global(x):
    SEEN["scores"] = logit(x)
    time.sleep(0.001)
    return SEEN["scores"]
def configured(x): return x[:, 0] - float(os.environ["WALL"])
"""


FORKED_POOL = """
import multiprocessing, torch, empirical
from concurrent.futures import ProcessPoolExecutor
torch.set_num_threads(2)
model, points = torch.nn.Linear(512, 2), torch.randn(512, 512)
points.exp()
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(empirical.measure(model, points[:1], rtol=0.3, executor=pool).table.status[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default.")
def test_a_forked_worker_does_not_wait_for_its_parent_s_threads():
    command = ["timeout", "120", sys.executable, "-c", FORKED_POOL]  # It also ends the worker.
    assert subprocess.run(command, capture_output=True, text=True, check=False).stdout == "ok\n"


def test_a_model_that_threads_would_disturb_is_refused(tmp_path, monkeypatch):
    (tmp_path / "shared_walls.py").write_text(WALLS)
    monkeypatch.syspath_prepend(tmp_path)
    walls, point = importlib.import_module("shared_walls"), np.array([[120.0, 80, 60, 30]])

    def distance(model, threads):
        with ThreadPoolExecutor(threads) as pool:
            return empirical.boundary_distance(model, point, executor=pool).table["distance"][0]

    found = [distance(walls.logit, 2), distance(walls.through_a_global, 1)]
    assert found == pytest.approx([20, 20], rel=1e-3)
    with pytest.raises(InputError, match="when two threads call it at once"):
        distance(walls.through_a_global, 2)


def test_a_worker_that_lacks_a_run_time_setting_is_refused(tmp_path, monkeypatch):
    (tmp_path / "walls.py").write_text(WALLS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        monkeypatch.syspath_prepend(tmp_path)
        walls, point = importlib.import_module("walls"), np.array([[120.0, 80, 60, 30]])
        distance = partial(empirical.boundary_distance, inputs=point, executor=pool)
        assert distance(walls.logit).table["distance"][0] == pytest.approx(20, rel=1e-3)
        walls.PLACE = 141.0
        for model in (walls.label, walls.steep):
            with pytest.raises(InputError, match="other scores on a worker"):
                distance(model)
        walls.PLACE = 160.0
        for model in (walls.logit, walls.label, walls.chance):
            with pytest.raises(InputError, match="other scores on a worker"):
                distance(model)
        with pytest.raises(InputError, match="other scores on a worker"):
            distance(walls.label, inputs=np.array([[120.0, 5e6]]))
        monkeypatch.setenv("WALL", "140")
        with pytest.raises(InputError, match="On a worker, the model raised KeyError"):
            distance(walls.configured)

        (tmp_path / "late").mkdir()
        (tmp_path / "late" / "late_walls.py").write_text(WALLS)
        monkeypatch.syspath_prepend(tmp_path / "late")
        with pytest.raises(InputError, match=r"A worker cannot load the model.*late_walls"):
            distance(importlib.import_module("late_walls").logit)
        with pytest.raises(InputError, match="A worker process died"):
            list(Remote(pool, os._exit, torch.device("cpu")).results([1]))


def test_trainings_in_two_threads_keep_their_own_random_numbers():
    model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 2))

    def weights(seed):
        return empirical.train(model, POINTS, LABELS, epochs=30, seed=seed).model.state_dict()

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(weights, (0, 1)))
    torch.testing.assert_close(together, [weights(0), weights(1)], rtol=0, atol=0)
