"""On the command line, each label, name and scale goes to the point or column that it is for."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import empirical
from empirical._commands.inputs import InputFlags
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.data.sentences import read_sentences
from empirical._inputs.model.fitted import fitted_spellings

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
    assert ("the train split" in said) == bool(suffix)


@pytest.mark.parametrize(
    "kinds",
    [(" Private", " State"), ("None", "Brick"), ("2", "3+"), ("1st", "2nd"), ("01234", "56789")],
)
@pytest.mark.parametrize("columns", [["kind"], [1], slice("kind", "kind")])
def test_categories_reach_the_model_as_they_were_fitted(certify, kinds, columns):
    """The category alone decides the label. One that the encoder did not know would tie."""
    table = pd.DataFrame({"size": np.repeat([0.5, 1.5], 10), "kind": kinds * 10})
    encoder = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    parts = make_column_transformer((encoder, columns), remainder="passthrough")
    model = GridSearchCV(make_pipeline(parts, LogisticRegression()), {}, cv=2)
    joblib.dump(model.fit(table, [0, 1] * 10), "model.joblib")
    table.assign(label=[0, 1] * 10).to_csv("table.csv", index=False)
    found, _ = certify("model.joblib", "table.csv", "--trust", "--points", "0:2")
    assert found.table["status"].tolist() == ["ok", "ok"]
    flags = InputFlags(model="model.joblib", data=Path("table.csv"), trust=True)
    assert flags.read(model).categories["kind"].tolist() == list(kinds)


class Opaque(FunctionTransformer):
    def get_feature_names_out(self):
        raise NotImplementedError


def encoding(columns):
    return make_column_transformer((OneHotEncoder(handle_unknown="ignore"), columns))


@pytest.mark.parametrize(
    "steps",
    [
        [encoding(pd.Series([False, True], ["size", "kind"])), LogisticRegression()],
        [make_union(encoding(["kind"])), LogisticRegression()],
        [FunctionTransformer(), encoding(["kind"]), LogisticRegression()],
        [Opaque(), encoding([1]), Opaque(accept_sparse=True), LogisticRegression()],
        [HistGradientBoostingClassifier(categorical_features=["kind"], max_iter=1)],
    ],
)
def test_spellings_are_found_wherever_the_encoder_is(steps):
    table = pd.DataFrame({"size": np.arange(6.0), "kind": [" a", "b", "b "] * 2})
    model = make_pipeline(*steps).fit(table, [0, 1] * 3)
    assert fitted_spellings(model) == {"kind": {"a": " a", "b": "b"}}


def test_a_step_may_use_the_encoders_attributes_for_something_else():
    table = pd.DataFrame({"size": np.arange(6.0)})
    model = make_pipeline(FunctionTransformer(), LogisticRegression()).fit(table, [0, 1] * 3)
    model[0].transformers_ = {"size": None}
    assert fitted_spellings(model) == {}


def test_known_codes_stay_text_beside_unseen_ones(tmp_path):
    (file := tmp_path / "t.csv").write_text("zip\n01\n01\n01\n02\n03\n")
    options = TableOptions(features=["zip"], spellings={"zip": {"01": "01"}})
    source = read_data(file, ReadOptions(table=options))
    assert source.categories["zip"].tolist() == ["01", "02", "03"]


def test_numbers_that_a_step_sorts_into_categories_stay_numbers(tmp_path):
    (file := tmp_path / "t.csv").write_text("age\n1\n25\n37\n")
    options = TableOptions(features=["age"], spellings={"age": {"1": "1", "2": "2"}})
    source = read_data(file, ReadOptions(table=options))
    assert source.points(np.arange(3)).ravel().tolist() == [1, 25, 37]


@pytest.mark.parametrize("file", ["table.csv", "table.parquet"])
def test_a_column_of_true_false_and_blanks(certify, file):
    table = pd.DataFrame({"size": np.repeat([0.5, 1.5], 9), "vip": [True, False, np.nan] * 6})
    parts = make_column_transformer((OneHotEncoder(), ["vip"]), remainder="passthrough")
    model = make_pipeline(parts, LogisticRegression()).fit(table, labels := [0, 1, 2] * 6)
    joblib.dump(model, "model.joblib")
    table.assign(label=labels).to_csv("table.csv", index=False)
    table.assign(label=labels).to_parquet("table.parquet")
    found, said = certify("model.joblib", file, "--trust", "--points", "0:3")
    assert found.table["status"].tolist() == ["ok"] * 3
    assert "stay fixed: 'vip'" in said


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",Outcome\n0,1\n1,0\n", []),
        (",0\n0,1\n1,0\n", []),
        ("0\n1\n0\n", ["--header"]),
        ("id,Outcome\n7,1\n8,0\n", ["--label-column", "Outcome"]),
        ("id|label\n7|1\n8|0\n", []),
        ("id,label\n7,1\n8,0\n", ["--label-column", "b"]),
        ("y.parquet", []),
        ("y.npz", []),
    ],
)
def test_labels_as_pandas_saves_them_beside_a_table(certify, text, options):
    """The model gets both points wrong, so its predictions cannot pass for the labels."""
    Path("x.csv").write_text("a,b\n-1.5,0\n1.5,0\n")
    Path("y.csv").write_text(text)
    pd.DataFrame({"label": [1, 0]}).to_parquet("y.parquet")
    np.savez("y.npz", y=[1, 0])
    file = text if text.startswith("y.") else "y.csv"
    found, _ = certify("models.py:first", "x.csv", "--labels", file, "--output", "logits", *options)
    assert found.table["label"].tolist() == [1, 0]


@pytest.mark.parametrize("file", ["y.npz", "y.parquet", "y.csv"])
def test_a_label_column_that_neither_file_has_is_refused(certify, cli, file):
    Path("x.csv").write_text("a,b\n-1.5,0\n1.5,0\n")
    frame = pd.DataFrame({"label": [1, 0], "coarse": [0, 0]})
    frame.to_parquet("y.parquet")
    frame.to_csv("y.csv")
    np.savez("y.npz", **frame)
    options = ("--labels", file, "--label-column", "fine", "--sigma", 1, "--out", "run")
    status, said = cli("certify", "models.py:largest", "x.csv", *options)
    assert (status, file in said) == (2, True), said


@pytest.fixture
def numbered_images(certify):
    Path("images").mkdir()
    for number, colour in zip((1, 2, 10), COLOURS.values(), strict=True):
        Image.new("RGB", (4, 4), colour).save(f"images/{number}.png")


@pytest.mark.parametrize("file", ["y.csv", "y.parquet"])
def test_the_images_names_may_be_the_index(certify, numbered_images, file):
    table = pd.DataFrame({"label": range(3), "thumb": "small.png"}, ["1.png", "2.png", "10.png"])
    table.to_csv("y.csv")
    table.to_parquet("y.parquet")
    found, _ = certify("models.py:colour", "images", "--labels", file)
    assert found.table["label"].tolist() == [0, 2, 1]


def test_labels_that_miss_an_image_s_name_are_refused(numbered_images, cli):
    Path("y.csv").write_text("file,label\n1.png,0\n2.png,1\n11.png,2\n")
    options = ("--labels", "y.csv", "--sigma", 1, "--out", "run")
    status, said = cli("certify", "models.py:colour", "images", *options)
    assert (status, "but not '10.png'" in said) == (2, True), said


@pytest.mark.parametrize("file", ["y.csv", "y.parquet"])
@pytest.mark.parametrize("form", ["{}.png", "{}", "images\\{}.png"])
def test_labels_follow_the_names_of_the_images(certify, numbered_images, form, file):
    table = pd.DataFrame({"file": map(form.format, (1, 2, 10)), "label": range(3)}, [10, 1, 2])
    table.to_csv("y.csv")
    table.to_parquet("y.parquet")
    found, said = certify("models.py:colour", "images", "--labels", file)
    assert found.table[["label", "status"]].to_numpy().tolist() == [[0, "ok"], [2, "ok"], [1, "ok"]]
    assert "by their names" in said


@pytest.mark.parametrize("names", [("Train", "Test"), ("training", "testing")])
def test_the_folders_of_splits_in_other_spellings(certify, tmp_path, names):
    save_images(tmp_path / "images" / names[0], ["red"])
    save_images(tmp_path / "images" / names[1], COLOURS)
    save_images(tmp_path / "images" / f"{names[1]}ing", ["blue"])
    (tmp_path / "images" / names[1] / "notes.txt").symlink_to("lost.txt")
    found, _ = certify("models.py:colour", "images", "--classes", "red,green,blue")
    assert found.table["status"].tolist() == ["ok"] * 3


def test_what_a_folder_loses_or_leaves_in_doubt_is_said(tmp_path):
    for number in range(40):
        (folder := tmp_path / f"{number // 3}").mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(folder / f"{number}.png")
    Image.new("RGB", (4, 4), COLOURS["red"]).save(tmp_path / "0/1.png")
    Image.new("RGB", (4, 4)).save(tmp_path / "0/9.jfif")
    source = read_data(tmp_path, ReadOptions())
    for words in ("'.jfif'", "one grey channel", "ImageFolder"):
        assert words in " ".join(source.notes)
    with pytest.warns(empirical.MeasurementWarning, match="lose their colour"):
        source.read(np.array([1]))


def test_sentences_with_tabs_are_a_table(tmp_path):
    (file := tmp_path / "reviews.txt").write_text("good food\t1\nbad food\t0\n")
    with pytest.raises(empirical.InputError, match="is a table, and has no column headed"):
        read_sentences(file, TableOptions())
    file.write_text("sentence\tlabel\n" + file.read_text())
    source, rows = read_sentences(file, TableOptions()), np.arange(2)
    assert source.read(rows).tolist() == ["good food", "bad food"]
    assert source.read_labels(rows).tolist() == ["1", "0"]
    with pytest.raises(empirical.InputError, match="not a number"):
        read_sentences(file, TableOptions(columns=["1"]))


def test_a_folder_refuses_later_points_on_another_scale(cli, certify):
    np.save("x.npy", np.uint8([[200, 0, 0], [0, 200, 0]]))
    certify("models.py:largest", "x.npy", "--points", 0)
    options = ["--points", 1, "--no-scale-bytes", "--sigma", 0.1, "--samples", 500, "--out", "run"]
    code, said = cli("certify", "models.py:largest", "x.npy", *options)
    assert (code, "lengths are in the units of the inputs here" in said) == (2, True)
