"""The models that users bring, as objects."""

import copy
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError, MeasurementWarning
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._inputs.model.architectures import LeNet, ResNet

WRAPPERS = {
    "softmax": lambda z: z.softmax(1),
    "softmax that rounds to 0 and 1": lambda z: (400 * z).softmax(1),
    "log-softmax": lambda z: z.log_softmax(1),
    "log of a softmax that rounds to 0": lambda z: (400 * z).softmax(1).log(),
    "ensemble": lambda z: (z.softmax(1) + (30 * z).softmax(1)) / 2,
    "one logit": lambda z: z[:, 1],
    "one logit in a column": lambda z: z[:, 1:],
    "squeezed logit": lambda z: z[:, 1].squeeze(),
    "sigmoid": lambda z: z[:, 1:].sigmoid(),
    "three classes": lambda z: torch.cat([z, z[:, :1] - 50], 1),
    "a thousand classes": lambda z: torch.cat([z, z[:, :1].expand(-1, 998) - 50], 1),
    "tuple": lambda z: (z, z.sum()),
    "list": lambda z: [z],
    "dict": lambda z: {"features": z.repeat(1, 3), "logits": z},
    "object": lambda z: SimpleNamespace(logits=z),
    "detached": lambda z: z.detach(),
    "zero gradients": lambda z: z.detach() + 0 * z,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_output_forms_against_reflection(plane, name):
    model = plane.module()
    table = plane.measure(lambda x: WRAPPERS[name](model(x))).table
    plane.check(table)
    assert table["steps"].isna().all()


def test_train_mode_is_measured_in_eval_and_handed_back(plane):
    model = nn.Sequential(nn.BatchNorm1d(12, eps=1e-12), nn.Dropout(0.5), plane.module()).train()
    before = copy.deepcopy(model.state_dict())
    plane.check(plane.measure(model).table)
    assert all(part.training for part in model.modules())
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_module_that_cannot_be_deep_copied(plane):
    model = nn.Sequential(nn.Dropout(0.5), plane.module())
    model.lock = threading.Lock()
    plane.check(plane.measure(model).table)
    assert model[0].training


def test_model_that_changes_its_input(plane):
    model = plane.module()
    plane.check(plane.measure(lambda x: model(x.mul_(2))).table)


def test_ambiguous_threshold_names_the_option(plane):
    model = plane.module()

    def squashed(x):
        return 0.5 + 0.2 * model(x)[:, 1].tanh()

    with pytest.raises(InputError, match="output='probabilities'"):
        plane.measure(squashed)
    plane.check(plane.measure(squashed, output="probabilities").table)


def test_unclear_outputs_are_listed(plane):
    model = plane.module()
    with pytest.raises(InputError, match=r"'0' of shape \(7, 2\), '1' of shape \(7, 12\).*scores="):
        plane.measure(lambda x: (model(x), x))


def test_double_weights(plane):
    plane.check(plane.measure(plane.module().double()).table)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_warn_of_ties(plane, dtype):
    model = plane.module().to(dtype)
    with pytest.warns(MeasurementWarning, match="ties"):
        plane.check(plane.measure(model).table)
    assert model.weight.dtype == dtype


def test_random_and_batch_dependent_models_are_refused(plane):
    model = plane.module()
    with pytest.raises(InputError, match="different scores for the same input"):
        plane.measure(lambda x: model(nn.functional.dropout(x)))
    with pytest.raises(InputError, match="rest of the batch"):
        plane.measure(lambda x: model(x - x.mean(0)))


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_non_finite_scores_fail_only_that_point(plane, poison):
    model, points = plane.module(), plane.points.copy()
    across = np.eye(12)[0] - plane.weight[0] * plane.weight
    points[1] += 50 * across
    table = plane.measure(lambda x: model(x).where(x[:, :1] < 20, poison), points).table
    plane.check(table[:1], plane.psi[0])
    assert table["status"][1] == "failed"
    assert "NaN or infinite" in table["reason"][1]
    assert table.loc[1, ["psi", "mu", "tau"]].isna().all()


def test_numpy_function(plane):
    plane.check(plane.measure(lambda x: x.astype(np.float64) @ plane.weight).table)


def test_scikit_learn_with_names_and_shuffled_columns(plane):
    frame = pd.DataFrame(plane.points, columns=list("abcdefghijkl"))
    names = np.array(["no", "yes"])[plane.labels]
    model = LogisticRegression().fit(frame, names)
    model.coef_, model.intercept_ = plane.weight[None], np.zeros(1)
    result = plane.measure(model, frame[frame.columns[::-1]], names)
    plane.check(result.table)
    assert result.manifest["classes"] == ["no", "yes"]


@pytest.mark.parametrize("kind", ["tree", "neighbour", "labels", "names"])
def test_piecewise_constant_models_use_a_stated_grid(plane, kind):
    sides = np.array([[-1.0, 0], [1.0, 0]]), [0, 1]
    model, label = {
        "tree": (DecisionTreeClassifier().fit(*sides), 1),
        "neighbour": (KNeighborsClassifier(1).fit(*sides), 1),
        "labels": (lambda x: (x[:, 0] > 0).long(), 1),
        "names": (lambda x: np.where(np.asarray(x)[:, 0] > 0, "right", "left"), "right"),
    }[kind]
    result = empirical.measure(model, np.array([[1.0, 0]]), [label], radius=2**0.5, rtol=0.15)
    row = result.table.iloc[0]
    plane.check(result.table, ht.walk_hitting_probability(distance=1, time=1, steps=row["steps"]))
    assert "piecewise constant" in row["reason"]
    assert "128 steps" in result.summary()


def test_embeddings_are_refused():
    model = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(24, 2))
    with pytest.raises(InputError, match=r"integer inputs.*Noise\.layer"):
        empirical.measure(model, torch.randint(50, (3, 6)))


@pytest.mark.parametrize("radius", [None, 1.0])
def test_constant_model_has_no_boundary(plane, radius):
    table = plane.measure(
        lambda x: torch.tensor([1.0, 0]).expand(len(x), 2), labels=None, radius=radius
    ).table
    assert (table["status"] == "no_boundary").all()
    assert table[["psi", "mu", "tau"]].isna().all(axis=None)
    assert (table["evaluations"] < 20_000).all()


def test_batch_shrinks_when_memory_runs_out(plane):
    model = plane.module()

    def hungry(x):
        if len(x) > 100:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return model(x)

    plane.check(plane.measure(hungry).table)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_caller_has_gradients_off(plane, mode):
    expected = plane.measure(plane.module()).table
    with mode():
        result = plane.measure(plane.module(), torch.tensor(plane.points).float())
    pd.testing.assert_frame_equal(result.table, expected)
    assert result.manifest["model"]["gradients"]


@pytest.mark.parametrize("kind", ["lenet", "resnet"])
def test_speed_ups_keep_the_scores(kind):
    torch.manual_seed(0)
    model = (LeNet() if kind == "lenet" else ResNet(20)).eval()
    if kind == "lenet":
        model.conv2.weight.data[:40] = model.conv2.bias.data[:40] = 1e-40
    images = torch.rand(4, *model.input_shape)
    adapted = adapt(model, images.numpy(), ModelOptions(device="cpu"))
    assert "dead channels dropped, batch norms folded" in adapted.speed_ups
    scores = adapted.classifier.raw_scores(images.flatten(1))
    torch.testing.assert_close(scores, model(images), atol=1e-4, rtol=1e-4)


def test_speed_up_that_changes_the_scores_is_dropped(plane):
    model = plane.module(1e-32)
    model.register_forward_hook(lambda _layer, _inputs, scores: scores * 1e32)
    result = plane.measure(model)
    plane.check(result.table)
    assert result.manifest["model"]["speed_ups"] == []


def test_a_numpy_function_that_accepts_tensors_gets_whole_batches():
    """It fails only on the tensors of the check for gradients."""
    sizes = []

    def margin(x):
        sizes.append(len(x))
        return np.tanh(1 - x[:, 0])

    empirical.certify(margin, np.zeros((1, 2)), sigma=0.5, samples=2000, output="logits")
    assert max(sizes) >= 256


def test_an_error_that_only_mentions_devices_gets_the_advice_about_bounds():
    def model(x):
        if (x[:, 1] < -9).any():
            raise ValueError("the count of devices must not be negative")
        return x[:, 0]

    with pytest.raises(empirical.InputError, match="bounds="):
        empirical.certify(model, np.ones((3, 2)), sigma=10, samples=200, output="logits")
