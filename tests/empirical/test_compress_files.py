"""Compressed networks, their files, and the command."""

import copy
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

import empirical
from empirical import Sensitivity, compress, load_compressed
from empirical._inputs.model.architectures import LeNet
from empirical._inputs.model.loading import load_model
from empirical._inputs.model.packed import Quantised, narrowed, pack, unpack
from empirical._report.compression import as_text, sections

STORED = Path(__file__).parent / "stored" / "compression-1"


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(216, 30)
    return nn.Sequential(*layers, nn.Tanh(), nn.Linear(30, 3))


@pytest.fixture
def images():
    return torch.rand(64, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def weights_of(model):
    return [model[number].weight.detach() for number in (0, 4, 6)]


@given(st.lists(st.sets(st.integers(0, 1999), max_size=30), min_size=1, max_size=3))
def test_any_positions_survive_the_file(position_sets):
    values = narrowed(np.array([-1e9, 0.25, 3]))
    tensors = {"count": narrowed(np.array(7)), "tiny": narrowed(np.array([1e-12, 2e-12]))}
    expected = {"count": 7, "tiny": [1e-12, 2e-12]}
    for number, chosen in enumerate(position_sets):
        positions = np.array(sorted(chosen), int)
        tensors[str(number)] = Quantised((40, 50), positions, positions % 3, values)
        expected[str(number)] = np.zeros((40, 50))
        expected[str(number)].flat[positions] = values[positions % 3]
    state = unpack(pack(tensors, None), "it").state()
    assert list(state) == list(expected)
    for name, tensor in state.items():
        np.testing.assert_allclose(tensor, expected[name], rtol=1e-6)


def test_pruning_agrees_with_torch_and_leaves_the_model_alone(network, images, tmp_path):
    before = copy.deepcopy(network)
    small = compress(network, images, keep=0.25, levels=8)
    assert network.training
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    layers = [(before[number], "weight") for number in (0, 4, 6)]
    prune.global_unstructured(layers, prune.L1Unstructured, amount=0.75)
    for own, theirs in zip(weights_of(small.model), weights_of(before), strict=True):
        assert torch.equal(own != 0, theirs != 0)
        assert len(own.unique()) <= 9
        assert (own - theirs).norm() < 0.1 * theirs.norm()
    # A quarter of 6,624 positions has 5,374 bits of entropy, and 8 values take 3 bits each.
    # The biases, norms and tables take 182 bytes, and the architecture about 100.
    assert small.size < 1.05 * ((5374 + 3 * 1656) / 8 + 182 + 100)
    small.save(tmp_path / "small.htz")
    assert torch.equal(load_model(str(tmp_path / "small.htz"))(images), small.model(images))
    assert load_compressed(tmp_path / "small.htz").layers.kept.sum() == 1656


@pytest.mark.parametrize("method", ["prune", "sparsify"])
def test_a_size_is_met_closely(network, images, method):
    assert 980 <= compress(network, images[:2], method=method, size=1000).size <= 1000


def test_a_more_sensitive_layer_gets_a_smaller_alpha(network, images):
    def layers(last):
        table = pd.DataFrame({"layer": ["0", "4", "6"], "mean": [0.1, 0.1, last]})
        options = {"method": "sparsify", "keep": 0.1, "sensitivity": Sensitivity(table, table)}
        return compress(network, images, **options).layers

    dull, keen = layers(0.1), layers(0.4)
    assert keen.alpha[2] / keen.alpha[1] == pytest.approx(dull.alpha[2] / dull.alpha[1] / 4)
    assert keen.kept[2] > dull.kept[2]
    assert abs(keen.kept.sum() - 662) < 4 * np.sqrt(662)  # False alarm below 1e-4.
    alphas = {"0": 0, "4": 2.0, "6": 0}
    chosen = compress(network, images, method="sparsify", alpha=alphas, beta=0.5).layers
    assert chosen.kept[[0, 2]].tolist() == [54, 90]
    assert chosen.kept[1] < 15 + 4 * np.sqrt(15)


def test_fine_tuning_learns_and_keeps_the_size(network, images):
    labels = (images[:, 0, 4, 4] > 0.5).long()
    small = compress(network, images, labels, keep=0.2, levels=4, epochs=60, rate=0.02)
    assert (small.model(images).argmax(1) == labels).float().mean() > 0.95
    assert small.layers.kept.sum() == 1325
    assert all(len(weight.unique()) <= 5 for weight in weights_of(small.model))


def test_shared_weights_stay_shared_and_a_hook_is_not_lost_silently(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    compress(model, torch.rand(4, 4), keep=0.5).save(tmp_path / "shared.htz")
    loaded = load_compressed(tmp_path / "shared.htz").model
    assert torch.equal(loaded[0].weight, loaded[2].weight)
    model[1].register_forward_hook(lambda _layer, _inputs, output: -output)
    compress(model, torch.rand(4, 4), keep=0.5).save(tmp_path / "hooked.htz")
    with pytest.raises(empirical.InputError, match="no architecture"):
        load_compressed(tmp_path / "hooked.htz")
    assert load_compressed(tmp_path / "hooked.htz", model=model).layers.kept[0] == 8


def test_a_built_in_architecture_travels_in_the_file(tmp_path):
    torch.manual_seed(0)
    small = compress(LeNet(), torch.rand(2, 1, 28, 28), keep=0.01, batch_size=16)
    small.save(tmp_path / "lenet")
    loaded = load_model(str(tmp_path / "lenet"))
    assert type(loaded) is LeNet
    torch.testing.assert_close(loaded.state_dict(), small.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0.1, "size": 100}, "only one"),
        ({"keep": 0}, "keep is 0"),
        ({"alpha": 0.1}, "sparsify"),
        ({"method": "sparsify", "alpha": {"0": 1}}, "one for each"),
        ({"size": 20}, "larger size"),
        ({"levels": 1000}, "2 to 256"),
    ],
)
def test_bad_options_are_refused(network, images, options, message):
    with pytest.raises(empirical.InputError, match=message):
        compress(network, images, **options)


def test_models_without_plain_layers_are_refused(network, images):
    with pytest.raises(empirical.InputError, match="Give the module itself"):
        compress(lambda x: x.flatten(1)[:, :3], images)
    nn.utils.parametrizations.weight_norm(network[4])
    with pytest.raises(empirical.InputError, match="remove_parametrizations"):
        compress(network, images)


def test_no_file_is_a_prefix_of_another_and_damage_is_named():
    data = (STORED / "model.htz").read_bytes()
    flipped = data[:40] + bytes([data[40] ^ 1]) + data[41:]
    longer = data + zlib.crc32(data).to_bytes(4, "little")
    for damaged in [*(data[:end] for end in range(3, len(data))), flipped, longer]:
        with pytest.raises(empirical.InputError, match="truncated or damaged"):
            unpack(damaged, "it")
    with pytest.raises(empirical.InputError, match="Upgrade"):
        unpack(b"HTZ\x02" + data[4:], "it")


def test_the_command_resumes_and_measure_loads_its_file(
    plane, plane_files, cli, measure_files, tmp_path
):
    (model, two_points), out = plane_files, tmp_path / "out"
    points = np.random.default_rng(0).standard_normal((3000, 12)).astype(np.float32)
    np.savez(tmp_path / "many.npz", x=points, y=(points @ plane.weight > 0).astype(int))
    command = "compress", model, tmp_path / "many.npz", "--out", out, "--steps", 2
    status, printed = cli(*command, "--sweep-walks", 300)
    assert status == 0, printed
    assert all(word in printed for word in ("sensitivity", "Algorithm 1", "95% confidence"))
    assert (out / "sweep.png").stat().st_size > 0
    sweep = pd.read_parquet(out / "sweep.parquet")
    assert (out / "model.htz").stat().st_size == sweep.bytes[sweep.eta <= 0.02].min()

    weight = load_model(model, out / "model.htz").layer.weight.detach().double().numpy()[1]
    distances = plane.points @ weight / np.linalg.norm(weight)
    exact = type(plane)(weight / np.linalg.norm(weight), plane.points)
    assert (np.sign(distances) == np.sign(plane.scores)).all()
    exact.check(measure_files(model, two_points, "--weights", out / "model.htz"))
    assert "--weights" in measure_files(out / "model.htz", two_points, refused=True)

    first = as_text(out)
    (out / "bound.parquet").unlink()
    status, printed = cli(*command, "--sweep-walks", 300)
    assert (status, printed.count("Working on"), first in printed) == (0, 1, True)
    status, printed = cli(*command, "--sweep-walks", 0, "--keep", 0.5)
    assert (status, "keep is 0.5 here and None there; sweep_walks" in printed) == (2, True)
    assert as_text(out) == first


def test_transposed_weights_are_pruned_like_their_contiguous_copy():
    torch.manual_seed(0)
    plain, points = nn.Sequential(nn.Linear(4, 6)), torch.randn(20, 4)
    transposed = copy.deepcopy(plain)
    transposed[0].weight = nn.Parameter(plain[0].weight.T.contiguous().T)
    first, second = (compress(each, points, keep=0.5).model for each in (plain, transposed))
    torch.testing.assert_close(first(points), second(points))


def test_an_unfinished_folder_is_named(tmp_path):
    with pytest.raises(empirical.InputError, match="no finished compression"):
        sections(tmp_path)
    shutil.copytree(STORED, tmp_path / "copy")
    (tmp_path / "copy" / "bound.parquet").write_bytes(b"")
    with pytest.raises(empirical.InputError, match="damaged"):
        sections(tmp_path / "copy")


def test_a_layer_that_is_used_twice_can_be_fine_tuned():
    torch.manual_seed(0)
    shared, points = nn.Linear(8, 8), torch.randn(300, 8)
    model = nn.Sequential(shared, nn.ReLU(), shared, nn.Linear(8, 2))
    plain, tuned = (empirical.compress(model, points, keep=0.5, epochs=k).model for k in (0, 2))
    assert tuned[0] is tuned[2]
    assert not tuned[0].weight[plain[0].weight == 0].any()
    assert not torch.equal(tuned[0].weight, plain[0].weight)


def test_a_batch_norm_s_mean_is_kept_on_the_scale_of_its_deviation():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 2))
    model[0].running_mean[:], model[0].running_var[:] = 40.736, 0.02**2
    small = compress(model, torch.full((2, 1), 40.736), keep=1).model
    assert small[0].running_mean.item() == pytest.approx(40.736, abs=0.0004)


def test_a_model_that_needs_double_precision_is_not_loaded_in_single(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2)).double()
    state = {"0.weight": torch.tensor([[0, 0], [-1, 1]]), "0.bias": torch.tensor([0, -30])}
    model.load_state_dict(state)
    times = 1.7e9 + torch.tensor([[0, 20], [0, 40]], dtype=torch.float64)
    compress(model, times, keep=1).save(file := tmp_path / "small.htz")
    with pytest.raises(empirical.InputError, match="Give the original model"):
        load_compressed(file)
    assert load_compressed(file, model=model).model(times).argmax(dim=1).tolist() == [0, 1]


def test_a_data_parallel_model_is_fine_tuned_as_its_module_is():
    torch.manual_seed(0)
    layer, points = nn.Linear(8, 2), torch.randn(300, 8)
    options = {"keep": 0.5, "epochs": 1, "device": "cpu"}
    wrapped, bare = (compress(k, points, **options).model for k in (nn.DataParallel(layer), layer))
    assert torch.equal(wrapped.module.weight, bare.weight)


def test_a_mask_of_infinities_is_kept(tmp_path):
    model, mask = nn.Linear(8, 2), nn.Transformer.generate_square_subsequent_mask(3)
    model.register_buffer("mask", mask)
    compress(model, torch.rand(4, 8), keep=0.5).save(tmp_path / "masked.htz")
    model.mask = torch.zeros(3, 3)
    assert torch.equal(load_compressed(tmp_path / "masked.htz", model=model).model.mask, mask)


def test_a_layer_that_pruning_empties_gets_a_warning():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    model[0].weight.data /= 1e4
    with pytest.warns(empirical.MeasurementWarning, match="No weight is left in '0'"):
        compress(model, torch.rand(4, 8), keep=0.1)
