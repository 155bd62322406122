"""The models that users bring, as files."""

import importlib.util
import json
import sys
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.linear_model import LogisticRegression
from torch import nn

import empirical
from empirical._commands.inputs import InputFlags, framing_for
from empirical._inputs.data.images import read_images
from empirical._inputs.model.hub import HubClassifier
from empirical._inputs.model.loading import load_model, load_with_notes
from empirical._inputs.model.weights import load_weights
from empirical._work.problem import prepare

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(
    "save",
    [
        lambda w, path: torch.save({"layer.weight": w}, path),
        lambda w, path: torch.save({"state_dict": {"module.layer.weight": w}, "epoch": 3}, path),
        lambda w, path: torch.save({"model_state_dict": {"_orig_mod.layer.weight": w}}, path),
        lambda w, path: torch.save({"state_dict": {"model.layer.weight": w}, "epoch": 3}, path),
        lambda w, path: torch.save({"a.b.layer.weight": w, "loss.weight": w[0]}, path),
        None,
    ],
)
def test_weights_load_from_any_wrapping(plane, plane_files, measure_files, tmp_path, save):
    swapped = plane.module().weight.data.flip(0)
    path = tmp_path / ("w.pt" if save else "w.safetensors")
    save(swapped, path) if save else safetensors.torch.save_file({"layer.weight": swapped}, path)
    table = measure_files(*plane_files, "--weights", path, "--predicted")
    plane.check(table)
    assert list(table["label"]) == list(1 - plane.labels)


def test_tied_weights_saved_once(tmp_path):
    def tied():
        first, second = nn.Linear(2, 2), nn.Linear(2, 2)
        second.weight = first.weight
        return nn.Sequential(first, second)

    safetensors.torch.save_model(saved := tied(), tmp_path / "w.safetensors")
    load_weights(loaded := tied(), tmp_path / "w.safetensors")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_pickle_protocol_4_loads_with_trust(tmp_path):
    torch.save(state := nn.Linear(2, 2).state_dict(), tmp_path / "w.pt", pickle_protocol=4)
    with pytest.raises(empirical.InputError, match="--trust"):
        load_weights(loaded := nn.Linear(2, 2), tmp_path / "w.pt")
    load_weights(loaded, tmp_path / "w.pt", trust=True)
    torch.testing.assert_close(loaded.state_dict(), state)


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda plain, mean: {"state_dict_ema": mean, "state_dict": plain}, "state_dict_ema"),
        (lambda plain, mean: {"ema": mean} | plain, "ema"),
        (lambda plain, mean: {"state_dict": {"ema_model": mean, "model": plain}}, "ema_model"),
    ],
)
def test_averaged_weights_beside_the_plain_ones_are_named(plane_files, tmp_path, wrap, key):
    sets = [{"layer.weight": torch.full((2, 12), value)} for value in (1.0, 2.0)]
    torch.save(wrap(*sets), tmp_path / "w.pt")
    model, notes = load_with_notes(plane_files[0], tmp_path / "w.pt", False)
    assert model.layer.weight.mean() == 1
    assert notes[0].endswith(f"{key}.")
    model, _ = load_with_notes(plane_files[0], tmp_path / f"w.pt:{key}", False)
    assert model.layer.weight.mean() == 2


def test_weights_left_out_get_a_note(plane_files, cli, tmp_path):
    _, printed = cli("measure", *plane_files, "--max-evaluations", 2, "--out", tmp_path / "run")
    assert "No weights were given" in printed
    assert "No weights were given" in empirical.load_run(tmp_path / "run").notes[0]


def test_missing_and_extra_keys_are_named(plane_files, measure_files, tmp_path):
    torch.save({"head.weight": torch.zeros(2, 12)}, tmp_path / "w.pt")
    message = measure_files(*plane_files, "--weights", tmp_path / "w.pt", refused=True)
    assert "Missing: layer.weight. Extra: head.weight." in message


@pytest.mark.parametrize(
    ("name", "weights", "data"),
    [("lenet", "normal_LeNet.pth", "mnist"), ("resnet20", "resnet20-12fca82f.th", "cifar10")],
)
def test_published_weights_saved_on_cuda(data_folder, cli, tmp_path, name, weights, data):
    options = ("--weights", data_folder / "models" / weights, "--points", "0:10")
    status, printed = cli(
        "measure", name, data_folder / data, *options, "--max-evaluations", 2, "--out", tmp_path
    )
    assert status == 0
    assert "accuracy 100.0%" in printed


RESNET_INPUTS = {"mean": "0.4914,0.4822,0.4465", "std": "0.2471,0.2435,0.2616"}


@pytest.mark.parametrize(
    ("name", "options", "accuracy"),
    [
        ("resnet_2b", RESNET_INPUTS, 0.703),
        ("resnet_4b", RESNET_INPUTS, 0.771),
        ("cifar_base_kw", {"mean": "0.485,0.456,0.406", "std": "0.225"}, 0.611),
        ("cifar10_medium", {}, 0.706),
    ],
)
def test_competition_networks_have_their_accuracy(data_folder, name, options, accuracy):
    model = data_folder / "models" / "vnncomp2021" / f"{name}.onnx"
    flags = InputFlags(str(model), data_folder / "cifar10", points="0:1000", **options)
    network, source, _ = flags.load()
    assert prepare(network, source, None, flags.calling()).accuracy == pytest.approx(accuracy)


def save_model(plane, path):
    model, example = nn.Sequential(plane.module()).eval(), (torch.zeros(4, 12),)
    match path.name:
        case "whole.pt":
            torch.save(model, path)
        case "script.pt":
            torch.jit.script(model).save(path)
        case "fixed.pt2":
            torch.export.save(torch.export.export(model, (torch.zeros(64, 12),)), path)
        case "free.pt2":
            shapes = ({0: torch.export.Dim("batch")},)
            torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), path)
        case "model.joblib":
            fitted = LogisticRegression().fit(plane.points, plane.labels)
            fitted.coef_, fitted.intercept_ = plane.weight[None], np.zeros(1)
            joblib.dump(fitted, path)


@pytest.mark.parametrize("name", ["whole.pt", "script.pt", "fixed.pt2", "free.pt2", "model.joblib"])
def test_files_that_can_run_code_need_trust(plane, plane_files, measure_files, tmp_path, name):
    save_model(plane, tmp_path / name)
    message = measure_files(tmp_path / name, plane_files[1], refused=True)
    assert "can run any code" in message
    assert "--trust" in message
    plane.check(measure_files(tmp_path / name, plane_files[1], "--trust"))


@pytest.mark.parametrize("name", ["script.pt", "free.pt2"])
def test_compiled_models_reach_workers(plane, tmp_path, name):
    from concurrent.futures import ThreadPoolExecutor

    save_model(plane, tmp_path / name)
    with ThreadPoolExecutor(1) as executor:
        plane.check(
            plane.measure(load_model(str(tmp_path / name), trust=True), executor=executor).table
        )


def test_loaded_exported_program_as_an_object(plane, tmp_path):
    save_model(plane, tmp_path / "free.pt2")
    plane.check(plane.measure(torch.export.load(tmp_path / "free.pt2").module()).table)


@pytest.mark.parametrize("batch", ["rows", 5])
def test_onnx_file(plane, plane_files, measure_files, tmp_path, batch):
    from onnx import TensorProto, helper, numpy_helper, save

    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"])],
        "plane",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 12])],
        [helper.make_tensor_value_info("z", TensorProto.FLOAT, [batch, 2])],
        [numpy_helper.from_array(plane.module().weight.data.numpy().T.copy(), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    save(model, tmp_path / "plane.onnx")
    plane.check(measure_files(tmp_path / "plane.onnx", plane_files[1]))


def test_missing_extra_is_named(plane_files, measure_files, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "m.onnx").touch()
    message = measure_files(tmp_path / "m.onnx", plane_files[1], refused=True)
    assert 'pip install ".[onnx]"' in message


def test_model_from_an_importable_module(plane, plane_files, measure_files, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "net.py").rename(tmp_path / "users_plane.py")
    plane.check(measure_files("users_plane:Net", plane_files[1]))
    assert "Choose one of: torch, Net" in measure_files(
        "users_plane:net", plane_files[1], refused=True
    )


def test_hugging_face_normalisation_is_inside_the_model(cli, tmp_path):
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "cat, moggy", 1: "dog"}
    )
    network = transformers.ResNetForImageClassification(config).eval()
    network.save_pretrained(tmp_path / "hub")
    settings = {
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.1, 0.2, 0.3],
        "size": 8,
        "crop_pct": 0.875,
    }
    (tmp_path / "hub" / "preprocessor_config.json").write_text(json.dumps(settings))
    images = torch.rand(2, 3, 8, 8)
    mean, std = (torch.tensor(settings[k]).view(3, 1, 1) for k in ("image_mean", "image_std"))
    name = f"hf:{tmp_path / 'hub'}"
    torch.testing.assert_close(load_model(name)(images), network((images - mean) / std).logits)

    (tmp_path / "photos" / "moggy").mkdir(parents=True)
    Image.new("RGB", (30, 20), "red").save(tmp_path / "photos" / "moggy" / "a.jpg")
    options = ("--out", tmp_path / "run", "--max-evaluations", 10)
    status, printed = cli("measure", name, tmp_path / "photos", *options)
    assert status == 0, printed
    run = empirical.load_run(tmp_path / "run")
    assert (run.manifest["point_shape"], run.table["label"][0]) == ([3, 8, 8], 0)
    assert "its own processor would make" not in printed
    with pytest.warns(empirical.MeasurementWarning, match="5×6 pixels, which its own .* 8×8"):
        empirical.boundary_distance(load_model(name), torch.rand(1, 3, 5, 6), steps=2)


class Echo(nn.Module):
    config = SimpleNamespace(num_channels=3)

    def forward(self, pixel_values):
        return SimpleNamespace(logits=pixel_values)


@pytest.mark.parametrize(
    "family",
    [
        *["ConvNext", "ViT", "MobileNetV2", "Bit", "MobileViT"],
        *["EfficientNet", "DeiT", "Levit", "PoolFormer"],
    ],
)  # fmt: skip
def test_network_gets_what_its_own_processor_makes(tmp_path, family):
    import transformers

    processor = getattr(transformers, f"{family}ImageProcessorPil")()
    (photo := Image.fromarray(load_sample_image("flower.jpg"))).save(tmp_path / "a.bmp")
    model = HubClassifier(Echo(), processor)
    points = read_images(tmp_path, framing_for(model)).points(np.array([0]))
    expected = processor(photo, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(model(torch.tensor(points)), expected, atol=1e-5, rtol=1e-5)


def test_processor_that_does_more_than_frame_and_normalise_is_refused():
    def processor(picture, return_tensors):
        return {"pixel_values": torch.tensor(np.array(picture)).permute(2, 0, 1)[None] ** 0.5}

    with pytest.raises(empirical.InputError, match="does more than frame"):
        HubClassifier(Echo(), processor).framed(Image.fromarray(load_sample_image("flower.jpg")))


def test_timm_model_names_the_missing_package(tmp_path):
    if importlib.util.find_spec("timm"):
        pytest.skip("timm is installed")
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(empirical.InputError, match=r"Run: pip install timm$"):
        load_model(f"hf:{tmp_path}")


def test_timm_model_uses_its_own_transform(tmp_path):
    timm = pytest.importorskip("timm")
    network = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    model = load_model(f"hf:{tmp_path}").eval()
    ours = model(torch.tensor(model.framed(photo))[None] / 255)
    torch.testing.assert_close(ours, network(transform(photo)[None]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mean", [None, "0.5"])
def test_a_normaliser_beside_several_sets_of_weights_is_warned_of(
    plane_files, tmp_path, recwarn, mean
):
    code, data = f"{tmp_path}/net.py:Net", next(tmp_path.glob("*.npz"))
    state = load_with_notes(code, None, False)[0].state_dict()
    torch.save({"model": state, "ema": state, "mean": torch.ones(1)}, tmp_path / "w.pt")
    notes = InputFlags(code, data, tmp_path / "w.pt", mean=mean).load().source.notes
    assert "w.pt holds mean." in notes[-1]
    assert [str(each.message) for each in recwarn] == notes[-1:] * (mean is None)


def test_the_weights_of_an_averaged_model_load(tmp_path):
    averaged, fresh = torch.optim.swa_utils.AveragedModel(nn.Linear(2, 2)), nn.Linear(2, 2)
    torch.save(averaged.state_dict(), tmp_path / "w.pt")
    load_weights(fresh, tmp_path / "w.pt")
    assert fresh.weight.equal(averaged.module.weight)
