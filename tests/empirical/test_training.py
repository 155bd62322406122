"""Training lowers its loss and resumes exactly; its perturbations meet their closed forms."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import special, stats
from torch import nn

import empirical
from empirical import InputError
from empirical._inputs.model.architectures import ARCHITECTURES, CNN, LeNet, PlanarMLP
from empirical._inputs.model.copies import fast_copy
from empirical._inputs.model.loading import load_model
from empirical._methods.train import perturbations
from empirical._methods.train.data import Examples, planar_set
from empirical._methods.train.published import protocol_for
from empirical._methods.train.regimes import Objective, Regime, differentiable_psi
from empirical._methods.train.robustness import accuracies
from empirical._work import fitting
from empirical._work.fitting import Recipe, fit, seeded


def loss_falls(architecture, regime, points, steps):
    with seeded(0):
        model = ARCHITECTURES[architecture]()
        inputs, labels = torch.rand(points, *model.input_shape), torch.arange(points) % 2
    protocol = protocol_for(model)
    rate = 1e-3 if isinstance(model, PlanarMLP) else protocol.recipe.rate / 30
    recipe = replace(protocol.recipe, rate=rate, epochs=steps, batch_size=points, drops=())
    objective = replace(protocol.objective(regime), attack_steps=2)

    def loss_on_fixed_noise():
        with seeded(1):
            return objective(copy.deepcopy(model).train(), inputs, labels).item()

    before = loss_on_fixed_noise()
    fit(model, inputs, labels, recipe, loss=objective)
    return loss_on_fixed_noise() < before


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_lowers_its_loss(architecture):
    points, steps = (2, 3) if architecture.startswith("wrn") else (8, 6)
    assert loss_falls(architecture, "ordinary", points, steps)


@pytest.mark.parametrize("architecture", ["mlp20", "lenet", "resnet20"])
@pytest.mark.parametrize("regime", get_args(Regime)[1:])
def test_every_regime_lowers_its_loss(architecture, regime):
    assert loss_falls(architecture, regime, 4, 8)


def small_training(checkpoint=None, epochs=3, loss=Objective("noise", 0.1)):  # noqa: B008
    with seeded(0):
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    inputs = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    recipe = Recipe("adam", 0.01, epochs, 4, anneal=True)
    losses = fit(model, inputs, (inputs[:, 0] > 1).long(), recipe, loss=loss, checkpoint=checkpoint)
    return model.state_dict(), losses


def stop_after(steps, file, monkeypatch):
    calls, call = iter(range(steps)), Objective.__call__

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return call(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_SAVE_INTERVAL", -1)
        patch.setattr(Objective, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            small_training(file)


def test_resumed_training_equals_an_unbroken_one(tmp_path, monkeypatch):
    stop_after(5, tmp_path / "state", monkeypatch)
    assert len(safetensors.torch.load_file(tmp_path / "state")["losses"]) == 5
    resumed, unbroken = small_training(tmp_path / "state"), small_training()
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    with pytest.raises(InputError, match="epochs is 4 here and 3 there"):
        small_training(tmp_path / "state", epochs=4)
    with pytest.raises(InputError, match="loss is"):
        small_training(tmp_path / "state", loss=Objective("fgsm", 0.1))


@pytest.mark.parametrize("frozen_first", [True, False])
def test_a_checkpoint_refuses_other_frozen_layers(tmp_path, frozen_first):
    def train(is_frozen):
        with seeded(0):
            model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 2))
        model[1].requires_grad_(not is_frozen)
        recipe = Recipe("adam", 0.01, 1, 2)
        fit(model, torch.eye(2), torch.arange(2), recipe, checkpoint=tmp_path / "state")

    train(frozen_first)
    train(frozen_first)
    with pytest.raises(InputError, match="other parameters are frozen"):
        train(not frozen_first)


@pytest.mark.parametrize(
    ("more", "used"),
    [({"y_test": [1, 0]}, "test"), ({}, "training"), ({"y_test": [-1, -1]}, "training")],
)
def test_the_command_tests_on_a_file_s_labelled_test_split(cli, tmp_path, more, used):
    points = np.eye(2, dtype=np.float32)
    np.savez(tmp_path / "data.npz", x_train=points, y_train=[0, 1], x_test=points, **more)
    options = ("--out", tmp_path / "net.safetensors", "--epochs", 1, "--attacked", 0)
    assert f"on the {used} data" in cli("train", "mlp20", tmp_path / "data.npz", *options)[1]


def test_lazy_layers_get_the_same_first_weights_in_each_training(cli, tmp_path):
    code = "nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2))"
    (file := tmp_path / "lazy.py").write_text(f"from torch import nn\nnet = {code}")
    options = ("--out", tmp_path / "net.safetensors", "--epochs", 1, "--attacked", 0)
    for _ in range(2):  # The second resumes, which it could not from other first weights.
        assert cli("train", f"{file}:net", "planar", *options)[0] == 0
    model = nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2))
    first, second = (empirical.train(model, *planar_set(), epochs=2).losses for _ in range(2))
    assert first.tolist() == second.tolist()
    assert first[-1] < first[0]
    assert model[0].has_uninitialized_params()
    model[0].unused = nn.LazyLinear(2)
    with pytest.raises(InputError, match="lazy layer that a call in eval mode does not reach"):
        empirical.train(model, *planar_set(), epochs=2)


def test_attacks_against_a_plane(plane):
    model, inputs = plane.module(100), torch.tensor(plane.points).float()
    towards = torch.tensor(-np.sign(plane.scores)[:, None] * plane.weight).float()
    for steps, norm, exact in (
        (1, "linf", towards.sign()),
        (5, "linf", towards.sign()),
        (5, "l2", towards),
    ):
        moved = perturbations.pgd(model, inputs, torch.tensor(plane.labels), 0.2, steps, norm)
        torch.testing.assert_close(moved - inputs, 0.2 * exact)


def test_walks_stop_where_they_are_wrong(plane):
    inputs, labels = torch.tensor(plane.points[:1]).float().repeat(2000, 1), torch.ones(2000)
    with seeded(0):
        ends = perturbations.first_wrong_step(plane.module(), inputs, labels, 0.3)
    # A path seen at all times would hit with chance 92%, and one seen only at its end with 46%.
    assert 0.7 < (ends.numpy() @ plane.weight < 0).mean() < 0.92


def test_differentiable_psi_against_reflection(plane):
    """Both comparisons allow 4 standard errors: 1e-4 false alarms each."""
    model, count = nn.Linear(12, 2), 40_000
    model.weight.data, model.bias.data = plane.module(7).weight.data, torch.zeros(2)
    inputs = torch.tensor(plane.points[:1]).float().repeat(count, 1)
    with seeded(0):
        samples = differentiable_psi(model, inputs, torch.ones(count).long(), plane.time)
    error = samples.std().item() / count**0.5
    assert abs(samples.mean().item() - plane.psi[0]) < 4 * error
    assert abs((samples == 1).float().mean() - plane.psi[0]) > 4 * error  # Endpoints alone fail.

    parts = [
        torch.autograd.grad(part.mean(), [model.bias, model.weight], retain_graph=True)
        for part in samples.chunk(20)
    ]
    by_bias = np.array([bias[1].item() for bias, _ in parts])
    exact = -2 * stats.norm.pdf(1.5) / (7 * plane.time**0.5)
    assert abs(by_bias.mean() - exact) < 4.9 * stats.sem(by_bias)  # Student's t, 19 degrees
    # Scaling the scores moves no boundary, so it must not seem to change ψ.
    assert (parts[0][1] * model.weight).sum().item() == pytest.approx(0, abs=1e-4)


def test_accuracies_against_a_plane(plane):
    """The noise comparison has a false-alarm rate of 1e-4."""
    heights = np.array([0.25, 0.75, 1.25, 1.75]).repeat(500)
    examples = Examples(
        torch.tensor(np.outer(heights, plane.weight)).float(), torch.ones(2000).long()
    )
    table = accuracies(plane.module(), examples, 2000, 1.0, 0.1).set_index("test")["accuracy"]
    assert list(table[["clean", "PGD, L2 0.5", "PGD, L2 1"]]) == [1, 0.75, 0.5]
    assert table["PGD, max 0.1"] == (heights > 0.1 * np.abs(plane.weight).sum()).mean()
    assert table["noise 1"] == pytest.approx(special.ndtr(heights).mean(), abs=0.034)


def test_fog_is_smooth_and_keeps_the_range():
    images = torch.zeros(20, 1, 28, 28)
    images[:, :, 0, 0] = 1
    with seeded(0):
        fog = perturbations.fogged(images)[:, 0, 1:]
    assert 0 <= fog.min() < fog.max() <= 2.5 / 3.5
    assert fog.diff().abs().mean() < 0.1 * fog.std()


def test_crops_are_shifted_copies():
    image = torch.arange(1.0, 65).view(1, 1, 8, 8)
    with seeded(0):
        crops = perturbations.flipped_and_cropped(image.repeat(600, 1, 1, 1), margin=1)
    padded = nn.functional.pad(image[0, 0], [1] * 4)
    shifts = [padded[i : i + 8, j : j + 8] for i in range(3) for j in range(3)]
    expected = torch.stack([*shifts, *(shift.flip(-1) for shift in shifts)])
    torch.testing.assert_close(crops[:, 0].unique(dim=0), expected.unique(dim=0))


@torch.no_grad()
def widened(narrow, full):
    """The same function in the full architecture, whose other channels are dead."""
    for small, large in zip(narrow.parameters(), full.parameters(), strict=True):
        large.zero_()[tuple(slice(size) for size in small.shape)] = small
    return full.eval()


@pytest.mark.parametrize(("narrow", "full"), [(LeNet(4, 3), LeNet), (CNN(2), CNN)])
def test_dead_channels_are_dropped_without_changing_the_scores(narrow, full):
    images, wide = torch.rand(4, 1, 28, 28), widened(narrow, full())
    fast = fast_copy(wide)
    assert [p.shape for p in fast.parameters()] == [p.shape for p in narrow.parameters()]
    for model in (wide, fast):
        torch.testing.assert_close(model(images), narrow(images))


def test_planar_set_against_the_authors_network(data_folder):
    model, points = load_model("mlp70", data_folder / "models/mlp_70hu_5l.pt"), planar_set()
    assert points.inputs.shape == (1250, 2)
    assert (fast_copy(model)(points.inputs).argmax(dim=1) == points.labels).float().mean() > 0.99


def test_trained_weights_are_measured_and_trained_further(cli, tmp_path):
    first, second, short = tmp_path / "a.safetensors", tmp_path / "b.safetensors", ("--epochs", 2)
    status, printed = cli("train", "mlp20", "planar", "--out", first, "--rate", 0.01, *short)
    assert status == 0, printed
    assert "PGD, L2 0.5" in printed
    more = ("--weights", first, "--regime", "fgsm", "--rate", 1e-9, *short)
    assert cli("train", "mlp20", tmp_path / "planar.npz", "--out", second, *more)[0] == 0
    torch.testing.assert_close(*(load_model("mlp20", file).l2.weight for file in (first, second)))
    options = ("--points", "0:2", "--predicted", "--volume", 0.1, "--rtol", 0.3)
    cli(
        "measure",
        "mlp20",
        tmp_path / "planar.npz",
        "--weights",
        second,
        "--out",
        tmp_path / "run",
        *options,
    )
    assert list(empirical.load_run(tmp_path / "run").table["status"]) == ["ok", "ok"]


def test_python_trains_a_copy_as_the_command_does(cli, tmp_path):
    options = {"regime": "noise", "epochs": 3, "rate": 0.01, "seed": 4}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    assert cli("train", "mlp20", "planar", "--out", tmp_path / "a.safetensors", *flags)[0] == 0
    with seeded(4):
        own = ARCHITECTURES["mlp20"]()
    before, (points, labels) = copy.deepcopy(own.state_dict()), planar_set()
    for model in ("mlp20", own):
        result = empirical.train(model, points.numpy(), labels.tolist(), **options)
        stored = safetensors.torch.load_file(tmp_path / "a.safetensors")
        torch.testing.assert_close(dict(result.model.state_dict()), stored, rtol=0, atol=0)
    torch.testing.assert_close(own.state_dict(), before, rtol=0, atol=0)
    assert list(result.accuracy(points, labels, attacked=9)["points"]) == [1250, 9, 9, 9, 9]
    for model, message in (("vgg", "must be one of"), (torch.relu, "needs a torch module")):
        with pytest.raises(InputError, match=message):
            empirical.train(model, points, labels)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_trains_from_inside_inference_mode():
    with seeded(0):
        model, points = torch.jit.script(nn.Linear(2, 2)), torch.eye(2)
    with torch.inference_mode():
        result = empirical.train(model, points, [0, 1], epochs=50, rate=0.1)
        assert result.accuracy(points, [0, 1], attacked=2)["accuracy"][0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lenet", "planar"), "a model and data that fit"),
        (("mlp20", "planar", "--regime", "fast"), "must be one of"),
        (("mlp20", "planar", "--epochs", 0), "epochs is 0"),
        (("mlp20", "planar", "--out", "net.pt"), "ends in .safetensors"),
        (("mlp20", "planar", "--out", "precious.safetensors"), "would be overwritten"),
        (("mlp20", "unlabelled.npy"), "need labels"),
        (("mlp20", "three.npz"), "only 2 classes"),
    ],
)
def test_bad_training_is_refused(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("precious.safetensors").write_text("mine")
    np.save("unlabelled.npy", np.ones((3, 2)))
    np.savez("three.npz", x=np.ones((3, 2)), y=np.arange(3))
    status, printed = cli("train", "--out", "net.safetensors", *arguments)
    assert (status, message in printed) == (2, True), printed
    assert Path("precious.safetensors").read_text() == "mine"


@pytest.mark.parametrize("regime", get_args(Regime))
def test_mixed_precision_gives_nearly_the_same_gradient(monkeypatch, regime):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    gradients = []
    for mixed in (False, True):
        torch.manual_seed(0)
        model, inputs = nn.Linear(8, 3), torch.randn(256, 8)
        Objective(regime, 0.1, mixed=mixed)(model, inputs, inputs[:, :3].argmax(dim=1)).backward()
        gradients.append(model.weight.grad)
    change = (gradients[1] - gradients[0]).norm() / gradients[0].norm()
    assert change == 0 if regime == "heat" else 0 < change < 0.1


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(dim=1)])
def test_probabilities_in_place_of_logits_are_warned_of(last):
    with pytest.warns(empirical.MeasurementWarning, match="ends in a sigmoid or a softmax"):
        empirical.train(nn.Sequential(nn.Linear(2, 2), last), np.eye(2), [0, 1], epochs=1)


def test_fog_is_the_same_with_the_channels_last():
    images = torch.rand(2, 3, 8, 8)
    with seeded(0):
        first = perturbations.fogged(images)
    with seeded(0):
        last = perturbations.fogged(images.movedim(1, 3))
    torch.testing.assert_close(last.movedim(3, 1), first)


def test_images_in_other_units_get_no_fog_and_bytes_after_them_get_a_warning():
    pixels, labels = torch.arange(128, dtype=torch.uint8).view(2, 1, 8, 8), [0, 1]
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    result = empirical.train(model, pixels.float(), labels, epochs=1)
    assert "fog" not in result.accuracy(pixels.float(), labels)["test"].tolist()
    with pytest.warns(empirical.MeasurementWarning, match="only bytes are scaled"):
        assert "fog" in result.accuracy(pixels, labels)["test"].tolist()


def test_a_strength_without_a_regime_gets_a_warning():
    with pytest.warns(empirical.MeasurementWarning, match="no effect on ordinary training"):
        empirical.train(nn.Linear(2, 2), torch.eye(2), [0, 1], strength=0.5, epochs=1)
