"""On the command line, each label, name and scale goes to the point or column that it is for."""

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image
from sklearn.linear_model import LogisticRegression

import empirical

MODELS = """
def colour(x): return 10 * x.flatten(2).mean(2)  # red, green, blue
def first(x): return x[:, 0]
def largest(x): return x.argmax(1)
"""
COLOURS = {"red": (200, 60, 40), "green": (40, 200, 60), "blue": (60, 40, 200)}


@pytest.fixture
def certify(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)

    def run(*arguments, sigma=0.1):
        code, said = cli("certify", *arguments, "--sigma", sigma, "--samples", 500, "--out", "run")
        assert code == 0, said
        return empirical.load_run("run"), said

    return run


def save_images(folder, names):
    for name in names:
        (folder / name).mkdir(parents=True)
        Image.new("RGB", (4, 4), COLOURS[name]).save(folder / name / "0.png")


def test_a_file_of_scales_follows_the_table_s_columns(certify):
    """Only a counts. It lies 1 from the boundary, which is 2 in units of its scale."""
    model = LogisticRegression().fit(pd.DataFrame(np.eye(2), columns=["a", "b"]), [1, 0])
    model.coef_, model.intercept_ = np.array([[1.0, 0.0]]), np.zeros(1)
    joblib.dump(model, "model.joblib")
    pd.DataFrame({"b": [0.5], "a": [1.0]}).to_csv("table.csv", index=False)
    np.save("scale.npy", [10, 0.5])
    found, _ = certify(
        "model.joblib", "table.csv", "--trust", "--noise", "scale:scale.npy", sigma=1
    )
    assert 1.5 < found.table["radius"][0] < 2


def test_chosen_inputs_take_the_labels_of_their_own_split(certify):
    x = np.array([[1.0, 0], [-1, 0]])
    np.savez("data.npz", x_val=x, y_val=[1, 0], x_test=-x, y_test=[0, 1])
    found, _ = certify("models.py:first", "data.npz", "--columns", "x_val", "--output", "logits")
    assert found.table["label"].tolist() == [1, 0]


@pytest.mark.parametrize("file", ["labels.csv", "labels.parquet", "labels.npz", "labels.mat"])
def test_the_label_column_of_a_file_of_labels(certify, file):
    np.save("x.npy", [[1.0, 0], [-1, 0]])
    labels = pd.DataFrame({"label": [0, 0], "corrected": [1, 0]})
    labels.to_csv("labels.csv", index=False)
    labels.to_parquet("labels.parquet")
    np.savez("labels.npz", **labels)
    scipy.io.savemat("labels.mat", {"x": np.eye(2), "y": [0, 0], "corrected": [1, 0]})
    options = ["--labels", file, "--label-column", "corrected", "--output", "logits"]
    assert certify("models.py:first", "x.npy", *options)[0].table["label"].tolist() == [1, 0]


@pytest.mark.parametrize(("labels", "name"), [([2, 1, 0], "0"), ([0, 1, 2], "blue")])
def test_folder_names_stay_only_if_the_labels_agree_with_them(certify, tmp_path, labels, name):
    save_images(tmp_path / "images", COLOURS)
    np.save("y.npy", labels)
    found, said = certify("models.py:colour", "images", "--labels", "y.npy")
    assert found.class_name(0) == name
    assert "matched to the points by position" in said


def test_splits_that_are_read_as_classes_are_warned_of(certify, tmp_path):
    save_images(tmp_path / "images/train", COLOURS)
    save_images(tmp_path / "images/val", ["green"])
    found, said = certify("models.py:colour", "images", "--predicted")
    assert len(found.table) == 4
    assert "look like splits" in said


def test_a_class_keeps_its_number_when_the_chosen_points_lack_another(certify):
    table = pd.DataFrame(np.eye(3), columns=list("abc")).assign(label=["ant", "bee", "cat"])
    table.to_parquet("table.parquet")
    found, _ = certify("models.py:largest", "table.parquet", "--points", "0,2")
    assert found.table[["label", "status"]].to_numpy().tolist() == [[0, "ok"], [2, "ok"]]


def test_a_flag_that_has_no_effect_is_warned_of(certify):
    np.save("x.npy", [[1.0, 0], [-1, 0]])
    said = certify("models.py:first", "x.npy", "--columns", "2", "--output", "logits")[1]
    assert "--columns has no effect on x.npy" in said


@pytest.mark.parametrize("suffix", ["", "_train"])
def test_a_split_is_either_read_or_warned_of(certify, suffix):
    np.savez("x.npz", **{f"x{suffix}": np.eye(2), f"y{suffix}": [0, 1]})
    said = certify("models.py:largest", "x.npz", "--split", "train")[1]
    assert ("--split has no effect on x.npz" in said) == (not suffix)
    assert ("the file's train split" in said) == bool(suffix)


def test_a_folder_refuses_later_points_on_another_scale(cli, certify):
    np.save("x.npy", np.uint8([[200, 0, 0], [0, 200, 0]]))
    certify("models.py:largest", "x.npy", "--points", 0)
    options = ["--points", 1, "--no-scale-bytes", "--sigma", 0.1, "--samples", 500, "--out", "run"]
    code, said = cli("certify", "models.py:largest", "x.npy", *options)
    assert (code, "lengths are in the units of the inputs here" in said) == (2, True)
