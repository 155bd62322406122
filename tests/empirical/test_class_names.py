"""The names of a data set's classes are matched to those of the model's outputs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from empirical import InputError, MeasurementWarning
from empirical._inputs.data.images import Framing, read_images
from empirical._inputs.data.labels import places_among
from empirical._work.problem import prepare

SYNONYMS = ["spiny lobster, crayfish", "crayfish, crawdad", "Cardigan, corgi", "cardigan", "crane"]


def named_model():
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = torch.eye(2)
    model.config = SimpleNamespace(id2label={0: "palace", 1: "daisy"})
    return model


def test_a_first_name_counts_more_than_another_class_s_synonym():
    names = ["crayfish", "Crayfish", "crawdad", "Cardigan", "cardigan", "lobster"]
    assert places_among(names, SYNONYMS) == [1, 1, 1, 2, 3, None]
    with pytest.raises(InputError, match=r"'crane' could mean any of the classes \[4, 5\]"):
        places_among(["crane"], [*SYNONYMS, "crane"])


def test_a_parallel_wrapper_keeps_the_model_s_names():
    problem = prepare(nn.DataParallel(named_model()), torch.eye(2), ["palace", "daisy"], {})
    assert problem.correct.all()


def test_a_data_set_that_orders_the_classes_otherwise_is_warned_of():
    data = TensorDataset(torch.eye(2), torch.tensor([1, 0]))
    data.classes = ["daisy", "palace"]
    with pytest.warns(MeasurementWarning, match="lists its classes as 'daisy', 'palace'"):
        prepare(named_model(), data, None, {})
    data.tensors = torch.eye(2), torch.tensor([0, 1])  # Renumbered to suit the model.
    assert prepare(named_model(), data, None, {}).correct.all()


def test_a_data_set_may_name_a_class_by_several_synonyms():
    data = TensorDataset(torch.eye(2), torch.tensor([0, 1]))
    data.classes = [("palace", "castle"), ("daisy",)]
    assert prepare(named_model(), data, None, {}).correct.all()
    assert prepare(nn.Linear(2, 2), data, None, {}).classes == ["palace, castle", "daisy"]


def test_imagenet_s_folders_are_read_in_the_order_of_their_ids(tmp_path):
    for number in range(1000):
        (folder := tmp_path / f"n{7 * number:08}").mkdir()
        Image.new("L", (2, 2)).save(folder / "image.png")
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1000))
    model.config = SimpleNamespace(id2label={k: f"thing {k}" for k in range(1000)})
    source = read_images(tmp_path, Framing()).only(np.array([3, 998]))
    assert prepare(model, source, None, {}).labels.tolist() == [3, 998]
    assert prepare(model, source, ["thing 5", "thing 1"], {}).labels.tolist() == [5, 1]
    model.config.id2label = dict(enumerate(source.classes[::-1]))
    assert prepare(model, source, None, {}).labels.tolist() == [996, 1]


@pytest.mark.parametrize("classes", [{"a": 0, "b": 1}, np.array(["a", "b"]), 2, ["1,2-x", "1,3-y"]])
def test_numbers_as_labels_stand_whatever_a_data_set_calls_its_classes(classes):
    data = TensorDataset(torch.eye(2), torch.tensor([0, 1]))
    data.classes = classes
    for model in (named_model(), nn.Linear(2, 2)):
        assert prepare(model, data, None, {}).labels.tolist() == [0, 1]


def test_a_pipeline_that_scales_its_own_pixels_gets_bytes():
    def pipeline(images):
        return images.reshape(len(images), -1)[:, :2] / 255

    pipeline.image_processor = SimpleNamespace(do_rescale=True)
    problem = prepare(pipeline, np.uint8([[255, 0, 0], [0, 51, 0]]), None, {"output": "logits"})
    scores = problem.classifier.raw_scores(problem.classifier.points(problem.point(1)[None]))
    np.testing.assert_allclose(scores, [[0, 0.2]])
