"""Values stay with their columns, classes and manifolds."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
MOVED = TABLE[list("cab")]


def threshold_on(column, columns, level=0.0):
    """Fitted on these columns, it predicts 1 where that one is above the level."""
    model = LogisticRegression().fit(TABLE[list(columns)], TABLE[column] > 0)
    model.classes_, model.intercept_ = np.arange(2), np.array([-level])
    model.coef_ = np.array([[float(name == column) for name in columns]])
    return model


def test_mean_and_std_follow_their_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(1, [1, 5], (200, 2)), columns=["a", "b"])
    scaled = (frame - frame.mean()) / frame.std()
    model = LogisticRegression().fit(scaled, scaled["a"] + scaled["b"] > 0)
    exact = abs(model.decision_function(scaled[:2])) / np.linalg.norm(
        model.coef_ / frame.std().values
    )

    def distances(columns, mean, std):
        found = empirical.boundary_distance(model, frame[columns][:2], mean=mean, std=std)
        return found.table["distance"].to_numpy()

    mean, std = frame.mean(), frame.std()
    for columns in (["a", "b"], ["b", "a"]):
        assert distances(columns, mean[::-1], dict(std)) == pytest.approx(exact, rel=1e-3)
    assert distances(["a", "b"], mean[::-1].rename(str.upper), std) == pytest.approx(
        exact, rel=1e-3
    )
    for unnamed in (list(mean), torch.tensor(list(mean))):
        with pytest.warns(empirical.MeasurementWarning, match="taken in the model's order"):
            assert distances(["b", "a"], unnamed, std) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        ({"std": pd.Series({"c": 4, "b": 3, "a": 2}), "mean": {"c": 0, "b": 0, "a": 0.5}}, 1.5),
        ({"noise": empirical.Noise.scaled({"c": 1, "a": 4})}, 0.5),
        ({"noise": empirical.Noise.masked(["c", "A"])}, 2),
        ({"noise": empirical.Noise.covariance(MOVED.corr() * np.diag([1, 16, 1]))}, 0.5),
        ({"bounds": {"a": (1, None)}}, np.nan),
        ({"bounds": {"c": (1, None)}}, 2),
    ],
)
def test_named_values_reach_an_array_s_columns_by_the_model_s_names(options, exact):
    found = empirical.boundary_distance(threshold_on("a", "abc"), np.full((1, 3), 2.0), **options)
    assert found.table["distance"][0] == pytest.approx(exact, rel=1e-3, nan_ok=True)


def test_the_model_s_names_do_not_get_in_the_way_of_positions():
    model, point = threshold_on("a", "abc"), np.full((1, 3), 2.0)
    with pytest.raises(InputError, match="4"):
        empirical.boundary_distance(model, np.ones((2, 4)), bounds=([-9] * 4, [9] * 4))
    model.feature_names_in_ = np.array(["2", "0", "1"], object)
    found = empirical.boundary_distance(
        model, point, noise=empirical.Noise.scaled(pd.Series([4, 1, 1]))
    )
    assert found.table["distance"][0] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_method_of_a_fitted_model_gets_that_model_s_columns():
    score = threshold_on("a", "abc").decision_function
    found = empirical.boundary_distance(score, MOVED[:3])
    assert found.table["distance"].to_numpy() == pytest.approx(TABLE["a"][:3].abs(), rel=1e-3)
    assert empirical.compression_eta(threshold_on("a", "cab"), score, MOVED, time=1).mean.value == 0


def test_a_method_is_refused_a_table_that_is_both_renamed_and_reordered():
    score = threshold_on("a", "abc").decision_function
    with pytest.raises(InputError, match="lack the column 'b'"):
        empirical.boundary_distance(score, MOVED[:3].rename(columns={"b": "x"}))


def test_a_user_s_own_method_gets_the_columns_as_they_are():
    class Wrapper:
        feature_names_in_ = ("a", "c")

        def predict(self, points):
            return points[:, 1]

    with pytest.warns(empirical.MeasurementWarning, match="Unless the method reorders them"):
        found = empirical.boundary_distance(Wrapper().predict, MOVED[:3], output="logits")
    assert found.table["distance"].to_numpy() == pytest.approx(TABLE["a"][:3].abs(), rel=1e-3)


def test_two_names_never_share_a_column():
    model = threshold_on("a", "abc")
    model.feature_names_in_ = np.array(["a b", "a_b", "c"], object)
    with pytest.raises(InputError, match="lack the column 'a b'"):
        empirical.boundary_distance(model, TABLE[:1].set_axis(["x", "a_b", "c"], axis=1))


def test_wrong_points_have_the_model_s_order_and_their_frame_the_table_s():
    found = empirical.boundary_distance(threshold_on("a", "abc"), MOVED[:3])
    assert found.points == pytest.approx(TABLE[:3].assign(a=0).to_numpy(), abs=1e-3)
    assert found.frame.to_numpy() == pytest.approx(MOVED[:3].assign(a=0).to_numpy(), abs=1e-3)


def test_stored_normals_are_not_mixed_with_those_of_another_order(tmp_path):
    model, given = threshold_on("a", "abc"), {"normals": True, "rtol": 0.5, "out": tmp_path}
    empirical.measure(model, TABLE[:1], **given)
    with pytest.raises(InputError, match="columns or their order differ"):
        empirical.measure(model, MOVED[:2], **given)


def test_a_second_model_gets_its_own_columns():
    first, labels = threshold_on("a", "abc"), (TABLE["a"] > 0).astype(int)

    def eta(second):
        found = empirical.compression_eta(first, second, TABLE, labels, time=0.01)
        return found.mean.value

    assert eta(threshold_on("a", "cab")) == eta(threshold_on("a", "ba")) == 0
    assert eta(threshold_on("c", "cab")) > 0.3
    with pytest.raises(InputError, match="fitted on the column 'c'"):
        empirical.compression_eta(threshold_on("a", "ab"), first, TABLE, labels, time=0.01)
    renamed = threshold_on("a", "abc")
    renamed.feature_names_in_ = np.array(["a", "b", "c_rounded"], object)
    assert eta(renamed) == 0
    with pytest.warns(empirical.MeasurementWarning, match="second model gets them in the model's"):
        empirical.compression_eta(first, lambda x: x[:, 0], MOVED, labels, time=0.01)


def test_a_manifold_in_another_order_is_refused_or_warned_of():
    model, flat = threshold_on("c", "abc", 0.1), MOVED[:4].assign(c=0)
    for inputs in (flat, flat[list("abc")].to_numpy()):
        with pytest.raises(InputError, match="Fit the manifold on the columns in the model's"):
            empirical.manifold_risks(model, PCA(2).fit(flat), inputs, epsilon=0.2)
    with pytest.warns(empirical.MeasurementWarning, match="in the model's order"):
        assert empirical.manifold_risks(model, Plane(2), flat, epsilon=0.2).normal == 1


class Plane(ht.Manifold):
    dim, intrinsic_dim, reach = 3, 2, np.inf

    def __init__(self, axis):
        self.axis = axis

    def project(self, points):
        return np.where(np.arange(3) == self.axis, 0.0, points)


def test_a_folder_refuses_another_manifold_through_the_same_points(tmp_path):
    def normal_risk(axis):
        points, model = np.outer([1.0, 2.0], [1, 0, 0]), lambda x: x[:, 1] - 0.1
        given = {"epsilon": 0.2, "output": "logits", "out": tmp_path}
        return empirical.manifold_risks(model, Plane(axis), points, **given).normal

    assert normal_risk(1) == normal_risk(1) == 1
    with pytest.raises(InputError, match="the manifold differs"):
        normal_risk(2)


def test_test_data_are_read_by_the_names_of_the_training_data(cli, tmp_path):
    classes = np.arange(200) % 3
    table = (0.3 * TABLE + 5 * np.eye(3)[classes]).astype(np.float32)
    labels, later = np.array(["ant", "bee", "cat"])[classes], classes > 0
    found = empirical.train(nn.Linear(3, 3), table, labels, epochs=40, rate=0.05)
    test = table[list("cab")][later]
    assert found.accuracy(test, labels[later], attacked=0)["accuracy"][0] == 1
    assert found.accuracy(table, np.char.add(labels, "s"), attacked=0)["accuracy"][0] == 1
    shouted = np.char.upper(labels[later])
    assert found.accuracy(table[later].assign(id=0), shouted, attacked=0)["accuracy"][0] == 1
    with pytest.raises(InputError, match="lack the column 'b'"):
        found.accuracy(test.rename(columns={"b": "beta"}), labels[later])

    table.assign(label=labels).to_csv(tmp_path / "train.csv", index=False)
    test.assign(label=labels[later]).to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "net.py").write_text("import torch\ndef Net(): return torch.nn.Linear(3, 3)\n")
    options = ["--epochs", 40, "--rate", 0.05, "--attacked", 0, "--test", tmp_path / "test.csv"]
    out = ["--out", tmp_path / "net.safetensors"]
    code, said = cli("train", f"{tmp_path}/net.py:Net", tmp_path / "train.csv", *options, *out)[:2]
    assert code == 0
    assert "clean 133 100.00%" in " ".join(said.split())


def test_a_checkpoint_refuses_another_manifold_or_other_bounds(tmp_path):
    points = np.outer(np.linspace(0.1, 0.9, 8), [1, 0, 0]).astype(np.float32)
    model = nn.Linear(3, 2)

    def trained(axis, **more):
        given = {"epsilon": 2, "epochs": 1, "out": tmp_path / "checkpoint"} | more
        return empirical.train_against(model, Plane(axis), points, [0, 1] * 4, **given).weight

    assert torch.equal(trained(1), trained(1))
    with pytest.raises(InputError, match="the manifold differs"):
        trained(2)
    with pytest.raises(InputError, match="bounds is"):
        trained(1, bounds=(-100, 100))


@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_a_rare_category_stays_fixed_and_a_comparison_says_so():
    table = TABLE.assign(c=(np.arange(200) == 1).astype(int))
    encoder = OneHotEncoder(drop="first", handle_unknown="ignore")
    encoded = make_column_transformer((encoder, ["c"]), remainder="passthrough")
    models = {"plain": LogisticRegression(), "coded": make_pipeline(encoded, LogisticRegression())}
    runs = {
        name: empirical.survey(model.fit(table, table["a"] > 0), table, sigma=1)
        for name, model in models.items()
    }
    assert runs["coded"].manifest["stays_fixed"] == {"a": False, "b": False, "c": True}
    assert "'c' stays fixed in some runs and moves in others" in empirical.compare(runs).summary()
    assert "stays fixed" not in empirical.compare([runs["coded"]] * 2).summary()


@pytest.mark.parametrize("values", [[9, 5, 2, 7], list("zyxw")])
def test_a_folder_knows_a_category_by_its_value_in_any_table(values, tmp_path):
    table = TABLE.assign(c=np.resize(values, 200))
    encoded = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    labels = TABLE["a"] + np.arange(200) % 4 > 1.5

    def rows(part, strength=1.0, **options):
        model = make_pipeline(encoded, LogisticRegression(C=strength)).fit(table, labels)
        return empirical.survey(model, part, sigma=1, out=tmp_path, **options).table

    first = rows(table[:2])
    pd.testing.assert_frame_equal(rows(table[:3])[:2], first)
    if values[0] == 9:  # One missing value in a later row would make floats of them.
        pd.testing.assert_frame_equal(rows(table[:2].astype({"c": float})), first)
    pd.testing.assert_frame_equal(rows(table[1:2], indices=[1]), first[1:].reset_index(drop=True))
    with pytest.raises(InputError, match="point 2 differs"):
        rows(table[:3].assign(c=[*values[:2], values[3]]))
    with pytest.raises(InputError, match="the model or its weights differ"):
        rows(table[:8], strength=0.5)
    with pytest.raises(InputError, match="lack the categories of the folder's first rows"):
        rows(table[3:4], indices=[3])


def test_some_names_cannot_test_a_network_that_was_trained_on_numbers():
    found = empirical.train(nn.Linear(3, 3), np.eye(3), [0, 1, 2], epochs=1)
    with pytest.raises(InputError, match="numbers 0 to 2, and the data has only the names"):
        found.accuracy(np.eye(3)[1:], ["bee", "cat"])
