"""η and the bound for two models of a table. A very short walk finds only their errors."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import empirical

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["u", "v"])
TABLE["c"] = 10 * RANDOM.integers(0, 3, 300)
LABELS = (TABLE["u"] + TABLE["c"] / 5 > 2).astype(int)


def one_hot(table, strength=10, column="c"):
    parts = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [column]), remainder="passthrough"
    )
    return make_pipeline(parts, LogisticRegression(C=strength)).fit(table, LABELS)


def errors_of(*models):
    return [1 - model.score(TABLE[model.feature_names_in_], LABELS) for model in models]


def psi_of(first, second, table=TABLE):
    eta = empirical.compression_eta(first, second, table, LABELS, time=1e-12)
    assert "stay fixed: 'c'" in " ".join(eta.notes)
    return eta.curve[["psi", "psi_other"]].iloc[-1].tolist()


@pytest.mark.parametrize("order", [["u", "v", "c"], ["c", "v", "u"], ["c", "u"]])
@pytest.mark.parametrize("table", [TABLE, TABLE.to_numpy()], ids=["frame", "array"])
def test_categories_reach_both_models_unchanged(table, order):
    models = one_hot(TABLE), one_hot(TABLE[order], 0.02)
    assert psi_of(*models, table) == pytest.approx(errors_of(*models))


def test_a_model_s_method_has_the_model_s_categories():
    models = one_hot(TABLE), one_hot(TABLE, 0.02)
    assert psi_of(*(each.predict_proba for each in models)) == pytest.approx(errors_of(*models))


@pytest.mark.filterwarnings("error:X has feature names")
@pytest.mark.parametrize(("table", "column"), [(TABLE, "c"), (TABLE.to_numpy(), 2)])
def test_a_model_s_method_has_the_model_s_distances(table, column):
    model = one_hot(table, column=column)
    found, expected = (
        empirical.boundary_distance(each, table[:4]).table["distance"]
        for each in (model.predict_proba, model)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("order", [["u", "v", "c"], ["c", "u"]])
def test_a_column_that_only_the_second_model_reads_as_categories_stays_fixed(order):
    models = LogisticRegression().fit(TABLE, LABELS), one_hot(TABLE[order])
    assert psi_of(*models) == pytest.approx(errors_of(*models))


def test_a_second_model_that_is_a_function_gets_the_values_of_the_categories():
    first = one_hot(TABLE)
    found = psi_of(first, lambda x: x[:, 0] + x[:, 2] / 5 - 2)
    assert found == pytest.approx([*errors_of(first), 0])


def test_a_table_of_categories_alone_is_refused():
    with pytest.raises(empirical.InputError, match="nothing can move"):
        psi_of(*[one_hot(TABLE[["c"]])] * 2, TABLE[["c"]])


def test_the_bound_holds_categories_fixed():
    models = one_hot(TABLE), one_hot(TABLE, 0.02)
    table = empirical.heat_bound(*models, TABLE, LABELS, bits=10, time=1e-12).table
    assert table[["psi", "psi_compressed"]].iloc[0].tolist() == pytest.approx(errors_of(*models))


def test_a_manifold_moves_the_categories_with_a_warning():
    with pytest.warns(empirical.MeasurementWarning, match="reads 'c' as categories") as said:
        empirical.manifold_risks(one_hot(TABLE), PCA(2).fit(TABLE), TABLE[:2], epsilon=0.1, steps=2)
    assert "feature names" not in " ".join(str(each.message) for each in said)


@pytest.mark.parametrize("names", [[1, 2], [0, 10], [1.0, 2.0], [-1, 1]])
def test_a_second_model_s_labels_may_be_the_names_of_the_classes(names):
    points, labels = TABLE.to_numpy(), np.array(names)[LABELS]
    model = LogisticRegression().fit(points, labels)
    assert empirical.compression_eta(model, model.predict, points, labels, time=1).mean.value == 0


@pytest.mark.parametrize("abstains", [False, True])
@pytest.mark.parametrize("names", [[1, 2, 3], ["a", "b", "c"]])
def test_a_weak_second_model_s_positions_are_not_read_as_names(names, abstains):
    points, positions = TABLE.to_numpy(), np.resize([0] * 18 + [1, 2], 300)
    model = LogisticRegression().fit(points, np.array(names)[positions])

    def weak(x):
        x = np.asarray(x)
        return np.where(abstains & (x[:, 1] > 1), -1, x[:, 0] > -1)

    eta = empirical.compression_eta(model, weak, points, np.array(names)[positions], time=1e-12)
    assert eta.curve["psi_other"][0] == pytest.approx(np.mean(weak(points) != positions))


@pytest.mark.parametrize(
    ("names", "answers"),
    [
        ([1, 2, 3], [1, 2, 3, 99]),
        ([-1.0, 0.0, 1.0], [-1.0, 0.0, 1.0, 9.0]),
        ([-1, 0, 1], [0, 1, 2, -1]),
        (["a", "b", "c"], [0, 1, 2, -2]),
    ],
)
def test_a_rare_abstention_does_not_change_how_the_other_labels_are_read(names, answers):
    points, positions = TABLE.to_numpy(), np.digitize(TABLE["u"], [-0.5, 0.5])
    model = LogisticRegression().fit(points, labels := np.array(names)[positions])

    def abstaining(x):
        x = np.asarray(x)
        return np.array(answers)[np.where(x[:, 1] > 2, 3, np.digitize(x[:, 0], [-0.5, 0.5]))]

    eta = empirical.compression_eta(model, abstaining, points, labels, time=1e-12)
    assert eta.curve["psi_other"][0] == pytest.approx(np.mean(TABLE["v"] > 2))


def test_abstentions_that_the_probes_took_for_signs_are_errors():
    points = np.random.default_rng(1).normal(size=(4000, 3))
    model = LogisticRegression().fit(points, labels := (points[:, 0] > -0.5) * 1)

    def abstaining(x):
        return np.array([0, -1, 1])[np.digitize(np.asarray(x)[:, 0], [-2.7, -0.5])]

    eta = empirical.compression_eta(model, abstaining, points, labels, time=1e-12, paths=1)
    assert eta.curve["psi_other"][0] == pytest.approx(np.mean(abstaining(points) == -1))


def test_labels_that_could_be_names_or_positions_get_a_warning():
    points, labels = TABLE.to_numpy(), np.arange(300) % 3 + 1
    model = LogisticRegression().fit(points, labels)
    with pytest.warns(empirical.MeasurementWarning, match="names of the classes or their pos"):
        empirical.compression_eta(model, lambda x: 1 + (x[:, 0] > 0), points, labels, time=1)


def test_a_second_model_may_be_a_function_of_a_frame():
    model = LogisticRegression().fit(TABLE, LABELS)
    eta = empirical.compression_eta(
        model, lambda t: model.predict_proba(t[["u", "v", "c"]]), TABLE, LABELS, time=1
    )
    assert eta.mean.value == 0


def test_a_second_model_that_needs_other_options_gets_a_warning():
    def score(x):
        return x[:, 0] + x[:, 2] / 5 - 2

    with pytest.warns(empirical.MeasurementWarning, match="wrap it in a function"):
        empirical.compression_eta(
            score, lambda x: score(x).sigmoid(), TABLE, LABELS, time=1, output="logits"
        )
