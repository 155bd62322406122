"""Models of libraries that the tests do not install, imitated by their attributes and habits.

Each has the boundary a + g = 3, so with g fixed the distance from a row is 3 − a − g.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import empirical
from empirical import InputError, MeasurementWarning
from empirical._work.problem import prepare

TABLE = pd.DataFrame({"a": [0.5, 0.25], "g": [1, 2]})
EXACT = [1.5, 0.75]


def logit(table):
    values = np.asarray(table, float)
    return values[:, 0] + np.floor(values[:, 1]) - 3


def distances(model, table=TABLE, **options):
    return empirical.boundary_distance(model, table, steps=8, **options).table["distance"].tolist()


class Estimator(BaseEstimator):
    classes_ = (0, 1)

    def fit(self, *_):
        self.is_fitted_ = True
        return self

    def decision_function(self, table):
        return logit(table)

    def predict(self, table):
        return (self.decision_function(table) > 0).astype(int)


class CatBoost(Estimator):
    feature_names_ = ("a", "g")

    def get_cat_feature_indices(self):
        return [1]

    def decision_function(self, table):
        assert table["g"].dtype.kind == "i"
        return logit(table)


class LightBooster:
    predict = staticmethod(logit)

    def feature_name(self):
        return ["a", "g"]

    def model_to_string(self, num_iteration):
        facts = ("-1:1:2" if name == "g" else "[0.25:0.5]" for name in self.feature_name())
        return f"tree\nfeature_infos={' '.join(facts)}\n"


class LightGBM(Estimator):
    booster_, feature_names_in_ = LightBooster(), ("first_a", "g")


class XGBooster:
    feature_names, feature_types, predict = ("a", "g"), ("q", "c"), None
    inplace_predict = staticmethod(logit)


class XGBoost(Estimator):
    get_booster = XGBooster


class Calibrated(Estimator):
    def __init__(self, member):
        self.calibrated_classifiers_ = [SimpleNamespace(estimator=member)]
        self.decision_function = member.decision_function


class FittedOnCategories(LightBooster):
    """Its g is the code of a category, and the values run the other way."""

    pandas_categorical = ([30, 20, 10],)

    def predict(self, table):
        if isinstance(table, pd.DataFrame):
            table = table.assign(g=table["g"].cat.set_categories([30, 20, 10]).cat.codes)
        return logit(table)


def after(step, model, table):
    return make_pipeline(step, "passthrough", model).fit(table, [0, 1])


SWAPPED = TABLE[["g", "a"]]
SWAP_BACK = make_column_transformer(("passthrough", [1, 0]))


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (CatBoost(), TABLE[["g", "a"]]),
        (CatBoost(), TABLE.to_numpy()),
        (CatBoost(), TABLE.set_axis(["column 1", "column 2"], axis=1)),
        (LightGBM(), TABLE.rename(columns={"a": "first a"})),
        (LightBooster(), TABLE[["g", "a"]]),
        (XGBoost(), TABLE.to_numpy()),
        (XGBooster(), TABLE[["g", "a"]]),
        (make_pipeline(CatBoost().fit()), SWAPPED),
        (Calibrated(CatBoost()), SWAPPED),
        (Calibrated(XGBoost()), TABLE.to_numpy()),
        (after(SWAP_BACK, XGBoost(), SWAPPED), SWAPPED),
        (FittedOnCategories(), TABLE.assign(g=[20, 10])),
        (FittedOnCategories(), TABLE.to_numpy()),
    ],
)
def test_columns_are_matched_by_name_and_declared_categories_stay_fixed(model, table):
    assert distances(model, table, output="logits") == pytest.approx(EXACT, rel=1e-3)


def test_a_column_that_a_pipeline_puts_into_bins_still_moves():
    table = pd.DataFrame({"a": [0.5, 0.25], "g": [2.0, 2.75]})
    bins = FunctionTransformer(lambda rows: rows.assign(g=np.floor(rows["g"])))
    found = distances(after(bins, XGBoost(), table), table, output="logits")
    assert found == pytest.approx([0.5, 0.25], rel=0.02)


def test_a_booster_is_not_given_values_that_it_would_take_for_codes():
    with pytest.raises(InputError, match="category"):
        distances(FittedOnCategories(), TABLE, output="logits")


def test_an_estimator_that_takes_only_single_precision():
    class Skorch(Estimator):
        def decision_function(self, table):
            assert table.dtype == np.float32
            return table[:, 0] - 2

    assert distances(Skorch(), TABLE.to_numpy()) == pytest.approx([1.5, 1.75], rel=1e-3)


def test_a_predict_that_returns_scores_is_not_read_as_abstaining():
    with pytest.raises(InputError, match=r"returns scores, not classes\. Pass model\.predict"):
        distances(SimpleNamespace(classes_=[0, 1], predict=logit))


def test_a_fitted_formula_gets_a_table_and_its_intercept_is_warned_of():
    result = SimpleNamespace(predict=lambda table: table.loc[:, "a"] - 2)
    with pytest.warns(MeasurementWarning, match="'const' looks like an intercept"):
        assert distances(result, TABLE.assign(const=1.0)) == pytest.approx([1.5, 1.75], rel=1e-3)


def test_bytes_reach_a_layer_that_rescales_them():
    class Rescaling:
        scale = 1 / 255

    def model(images):
        return images[:, 0] * Rescaling.scale - 0.4

    model.layers = [SimpleNamespace(layers=[Rescaling()])]
    found = distances(model, np.uint8([[2, 0], [52, 0]]), output="logits")
    assert found == pytest.approx([100, 50], rel=1e-3)
    model.layers.insert(0, SimpleNamespace(trainable_weights=[1]))  # It now scales the scores.
    assert (
        "were scaled"
        in empirical.boundary_distance(model, np.uint8([[0, 0]]), output="logits").notes[0]
    )


class SparseBooster:
    """As XGBoost does, it sends a gap in a sparse matrix another way than a zero."""

    feature_names = feature_types = None

    def inplace_predict(self, rows):
        return logit(rows.toarray()) + 1 if scipy.sparse.issparse(rows) else logit(rows)


def test_gaps_that_are_measured_as_zeros_are_warned_of_if_the_model_reads_them_otherwise():
    with pytest.warns(MeasurementWarning, match="gaps in a sparse matrix"):
        prepare(SparseBooster(), scipy.sparse.csr_array([[0.5, 0]]), None, {"output": "logits"})


def test_a_booster_s_objective_says_what_its_output_means():
    def booster(objective, predict):
        text = f"tree\nobjective={objective}\nfeature_infos=[0.25:0.5] -1:1:2\n"
        model = LightBooster()
        model.predict, model.model_to_string = predict, lambda num_iteration: text
        return model

    timid = booster("binary sigmoid:1", lambda table: 0.5 + np.tanh(logit(table)) / 10)
    assert distances(timid) == pytest.approx(EXACT, rel=1e-3)
    with pytest.warns(MeasurementWarning, match="fitted as a regression"):
        distances(booster("regression", logit))


def test_a_second_booster_gets_its_own_columns():
    def booster(names, place):
        model = LightBooster()
        model.feature_name, model.predict = lambda: names, lambda x: x[:, place] - 1
        return model

    first, second = booster(["an_a", "g"], 0), booster(["g", "an a"], 1)
    for inputs in (TABLE.rename(columns={"a": "an a"}), TABLE.to_numpy()):
        found = empirical.compression_eta(first, second, inputs, time=0.2, paths=50)
        assert found.mean.value == 0 < found.curve["psi"].iloc[-1]


def test_a_regression_on_zeros_and_ones_is_not_cut_at_zero_in_silence():
    points = np.random.default_rng(0).normal(size=(100, 2))
    labels = (points[:, 0] > 0).astype(int)
    predict = LinearRegression().fit(points, labels).predict
    with pytest.warns(MeasurementWarning, match="fitted as a regression"):
        prepare(predict, points, None, {})
    with pytest.warns(MeasurementWarning, match="fitted as a regression"):
        prepare(lambda x: predict(x), points, labels, {})
    with pytest.warns(MeasurementWarning, match="half precision"):
        prepare(lambda x: x[:, 0].bfloat16(), torch.tensor(points).float(), labels, {})
    assert not prepare(predict, points, labels, {"output": "logits"}).warned
    assert not prepare(lambda x: predict(x) - 0.5, points, labels, {}).warned
    assert not prepare(lambda x: 4 * predict(x) - 1.5, points, labels, {}).warned
