"""The boundary that is measured is that of the model's own decision."""

import copy
import pickle
from collections import namedtuple

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import empirical
from empirical import InputError, MeasurementWarning
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.loading import load_model
from empirical._work.problem import prepare

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def notes_of(model, points, expected, labels=None, rtol=0.01, **options):
    """Hold the distances against the expected ones, and return the notes as one text."""
    result = empirical.boundary_distance(model, points, labels, steps=20, **options)
    assert list(result.table["status"]) == ["ok"] * len(expected)
    np.testing.assert_allclose(result.table["distance"], np.abs(expected), rtol=rtol)
    return " ".join(result.notes)


@pytest.fixture(scope="module")
def rows():
    """Three features, and a rare class that depends on two of them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return x, (x[:, 0] + x[:, 1] + rng.normal(size=300) > 1.5).astype(int)


def distances_to(fitted, points, logit=0.0):
    return (fitted.decision_function(points) - logit) / np.linalg.norm(fitted.coef_)


@pytest.mark.parametrize("kind", ["fixed", "of the first class", "of the logit", "tuned"])
def test_moved_threshold_is_measured_where_predict_changes(rows, kind):
    x, names = rows[0], np.array(["no", "yes"])[rows[1]]
    plain = LogisticRegression()
    model = {
        "fixed": FixedThresholdClassifier(plain, threshold=0.8),
        "of the first class": FixedThresholdClassifier(plain, threshold=0.2, pos_label="no"),
        "of the logit": FixedThresholdClassifier(
            plain, threshold=np.log(4), response_method="decision_function"
        ),
        "tuned": TunedThresholdClassifierCV(plain, cv=2, thresholds=20),
    }[kind].fit(x, names)
    odds = 1 / (1 / model.best_threshold_ - 1) if kind == "tuned" else 4
    expected = distances_to(model.estimator_, x[:3], np.log(odds))
    assert "moved threshold" in notes_of(model, x[:3], expected, model.predict(x[:3]))


class Cautious(LogisticRegression):
    """Its scores know nothing of the rule that overrides them."""

    def predict(self, x):
        return np.where(x[:, 2] > 3, 1, super().predict(x))


def test_decision_is_measured_if_no_reading_of_the_scores_gives_it(rows):
    model, point = Cautious().fit(*rows), np.array([[-4.0, -4, 2.5]])
    data = np.vstack([point, rows[0][:40] * [1, 1, 3]])
    result = empirical.boundary_distance(model, data[:12], steps=20)
    assert result.table["distance"][0] == pytest.approx(0.5, rel=0.02)
    assert "the decision is measured" in " ".join(result.notes)
    notes = notes_of(model, point, distances_to(model, point), scores="decision_function")
    assert "do not give the model's own decision" in notes


class Votes:
    """Three classes, whose scores miss a pocket that holds 1% of the space near the data."""

    classes_ = np.arange(3)

    def decision_function(self, x):
        return x

    def predict(self, x):
        return np.where(np.ptp(x, axis=1) < 0.25, 0, x.argmax(axis=1))


@pytest.mark.parametrize("kind", ["pocket", "votes", "ties"])
def test_margins_give_the_decision_where_no_chosen_point_is(rows, kind):
    x, classes = rows[0], (rows[0] + np.sin(9 * rows[0][::-1])).argmax(axis=1)
    model = {
        "pocket": Votes,
        "votes": lambda: SVC().fit(x, classes),
        "ties": lambda: BaggingClassifier(SVC(), 3, random_state=0).fit(x, classes),
    }[kind]()
    problem = prepare(model, np.eye(3), None, {})
    assert ("Ties go" if kind == "ties" else "decision is measured") in " ".join(problem.notes)
    others = np.random.default_rng(1).normal(size=(2000, 3))
    margins, _ = problem.classifier.margins(*map(torch.tensor, (others, model.predict(others))))
    assert (margins > 0).all()


@pytest.mark.parametrize("kind", ["batches", "one at a time", "ends in training mode"])
def test_module_with_a_predict_of_its_own(plane, kind):
    class Net(nn.Sequential):
        def predict(self, x):
            labels = (self.eval()(x)[:, 1] > 0.1).long()
            self.train(kind == "ends in training mode")
            return labels.item() if kind == "one at a time" else labels

    model = Net(nn.Dropout(), plane.module())
    assert "moved threshold" in notes_of(model, plane.points, plane.scores - 0.1, plane.labels)


@pytest.mark.parametrize("wrapped", [lambda layer: layer, nn.utils.parametrizations.weight_norm])
def test_a_predict_that_prepares_its_inputs_is_measured_only_on_request(plane, wrapped):
    class Net(nn.Sequential):
        def predict(self, x):
            return self(x - 0.05).argmax(dim=1)

    model = Net(plane.module())
    for layer in [each for each in model.modules() if isinstance(each, nn.Linear)]:
        layer.weight.data += 1e-12  # A row of zeros has no direction.
        wrapped(layer)
    with pytest.warns(MeasurementWarning, match="forward is measured"):
        notes_of(model, plane.points, plane.scores)
    moved = plane.scores - 0.05 * plane.weight.sum()
    notes_of(model, plane.points, moved, output="labels", rtol=0.1)


def test_the_best_classes_and_their_sorted_scores_are_not_taken_for_scores():
    points = np.float32([[0, 1, 3, 2], [4, 1, 0, 2]])
    for model in (
        lambda x: x.softmax(1).topk(3),
        lambda x: (x.topk(3).values, x.topk(3).indices.int()),
        lambda x: (*x.topk(3), x.roll(1, 1)),  # The last stands for an embedding.
    ):
        with pytest.raises(InputError, match="only its best classes"):
            prepare(model, points, None, {})
    with pytest.warns(MeasurementWarning, match="list of the best classes"):
        prepare(lambda x: x.topk(3).indices, points, None, {})
    notes_of(lambda x: (*x.topk(2), x), points, np.array([1, 2]) / 2**0.5)
    beside_a_router = lambda x: {"output": x, "experts": (-x).topk(2)}  # noqa: E731
    with pytest.warns(MeasurementWarning, match="'output' does not agree"):
        found = empirical.boundary_distance(beside_a_router, points)
    assert found.table["distance"].tolist() == pytest.approx([0.5**0.5, 2**0.5], rel=1e-3)
    prepare(beside_a_router, points, None, {"scores": "output"})
    in_order = np.float32([[3, 2, 1]])
    notes_of(lambda x: (x, x.argsort(descending=True)), in_order, [0.5**0.5])


def test_a_module_s_own_rule_is_measured_with_a_warning():
    class Net(nn.Linear):
        def predict(self, x):
            return (self(x).sum(1) * 0 + x[:, 0].abs() > 1).long()

    torch.manual_seed(0)
    with pytest.warns(MeasurementWarning, match="the decision is measured"):
        notes_of(Net(2, 2), np.float32([[0.5, 2], [-1.25, -2]]), [0.5, 0.25], rtol=0.03)


@pytest.mark.parametrize("extra", [lambda x: x.norm(dim=1), lambda x: (x, x)])
@pytest.mark.parametrize("classes", [2, 3])
def test_labels_show_that_the_one_wide_output_holds_the_scores(rows, extra, classes):
    points = rows[0][:12]
    ranked = np.sort(points[:, :classes])
    expected, labels = (ranked[:, -1] - ranked[:, -2]) / 2**0.5, points[:, :classes].argmax(1)
    with pytest.warns(MeasurementWarning, match="'0' is measured"):
        notes_of(lambda x: (x[:, :classes], extra(x)), points, expected, labels)


@pytest.mark.parametrize("edges", [None, [0], [-1, 1]])
def test_features_beside_one_score_are_not_taken_for_scores(rows, edges):
    points = rows[0][:40]
    labels = edges and np.digitize(points.sum(1), edges)
    with pytest.raises(InputError, match="More than one could be its scores"):
        empirical.boundary_distance(lambda x: (x, x.sum(1)), points, labels)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: (s, (s > 0.1).float()),
        lambda s: {"score": s, "is_fraud": (s > 0.1).float()},
        lambda s: {"score": s, "length": torch.full(s.shape, 12), "flag": s > 0.1},
        lambda s: {
            "logit": s,
            "class_ids": (s > 0.1).long(),
            "classes": np.where(s > 0.1, "b", "a"),
        },
        lambda s: pd.DataFrame({"p": s.sigmoid().numpy(), "label": (s > 0.1).long().numpy()}),
    ],
)
def test_decision_is_found_among_the_outputs(plane, wrap):
    layer = plane.module()
    notes_of(
        lambda x: wrap(layer(x)[:, 1].detach()), plane.points, plane.scores - 0.1, plane.labels
    )


def test_columns_that_differ_only_in_case_are_told_apart(rows):
    frame = pd.DataFrame(rows[0], columns=["t", "T", "z"])
    model = LogisticRegression().fit(frame, rows[1])
    notes_of(model, frame[["z", "T", "t"]][:2], distances_to(model, frame[:2]))


def onnx_model(nodes, shape, outputs, kind=TensorProto.FLOAT, **constants):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=sets, ir_version=8)


def session(*arguments, **constants):
    return onnxruntime.InferenceSession(onnx_model(*arguments, **constants).SerializeToString())


def weights_of(plane):
    return plane.module().weight.data.numpy().T.copy()


PRODUCT = helper.make_node("MatMul", ["x", "w"], ["z"])


def test_onnx_label_output_outranks_its_scores(plane):
    nodes = [PRODUCT, helper.make_node("ArgMin", ["z"], ["label"], axis=1, keepdims=0)]
    model = session(nodes, [None, 12], ["label", "z"], w=weights_of(plane))
    assert "lowest score" in notes_of(model, plane.points, plane.scores, 1 - plane.labels)


@pytest.mark.parametrize("outputs", [["label", "map"], ["map"]])
@pytest.mark.parametrize("ids", [[1, 2], [1, 0], [7, 3], ["yes", "no"]])
def test_onnx_class_ids_are_the_files_own(plane, ids, outputs):
    are_names = isinstance(ids[0], str)
    keys = {"classlabels_strings" if are_names else "classlabels_int64s": ids}
    nodes = [
        PRODUCT,
        helper.make_node("Softmax", ["z"], ["p"]),
        helper.make_node("ZipMap", ["p"], ["map"], domain="ai.onnx.ml", **keys),
        helper.make_node("ArgMax", ["z"], ["best"], axis=1, keepdims=0),
        helper.make_node("Gather", ["ids", "best"], ["label"]),
    ]
    table = np.array(ids, object if are_names else np.int64)
    model = session(nodes, [None, 12], outputs, w=weights_of(plane), ids=table)
    notes_of(model, plane.points, plane.scores, np.array(ids)[plane.labels])
    if "label" in outputs:
        own = np.array(ids)[plane.labels]
        assert prepare(model, plane.points, own, {"scores": "label"}).accuracy == 1


@pytest.mark.parametrize(
    ("declared", "order", "note"),
    [
        ([None, 2, 2, 3], (0, 2, 3, 1), "channels moved last"),
        ([1, 12, 1], (0, 1, 2, 3), "same order"),
        ([None, 1, 1, 12], (0, 1, 2, 3), "same order"),
        ([3, 2, 2], (0, 1, 2, 3), "one input at a time"),
    ],
)
def test_onnx_declared_shape_is_matched(plane, declared, order, note):
    weights = weights_of(plane).T.reshape(2, 3, 2, 2).transpose(order).reshape(2, 12).T
    nodes = [
        helper.make_node("Reshape", ["x", "flat"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["z"]),
    ]
    model = session(nodes, declared, ["z"], w=weights, flat=np.int64([-1, 12]))
    assert note in notes_of(model, plane.points.reshape(2, 3, 2, 2), plane.scores, plane.labels)


def test_onnx_with_integer_inputs_is_refused(plane):
    nodes = [helper.make_node("Cast", ["x"], ["z"], to=TensorProto.FLOAT)]
    with pytest.raises(InputError, match="integer inputs"):
        empirical.measure(session(nodes, [None, 2], ["z"], TensorProto.INT64), np.ones((1, 2)))


@pytest.mark.parametrize("external", [False, True])
def test_onnx_travels_whole_and_not_as_a_path(plane, tmp_path, external):
    graph = onnx_model([PRODUCT], [None, 12], ["z"], w=weights_of(plane))
    onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=0)
    assert len(list(tmp_path.iterdir())) == 1 + external
    parcel = pickle.dumps(load_model(str(tmp_path / "m.onnx")))
    for file in tmp_path.iterdir():
        file.unlink()
    notes_of(pickle.loads(pickle.dumps(pickle.loads(parcel))), plane.points, plane.scores)


Pair = namedtuple("Pair", ["features", "logits"])


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda x, z: {"features": x, "logits": z}, "logits"),
        (lambda x, z: {"embedding": x[:, :2], "probs": z.softmax(1)}, "probs"),
        (lambda x, z: {"head": {"aux": -z, "out": z}}, "head.out"),
        (lambda x, z: Pair(x, z), "logits"),
        (lambda x, z: (x, z, z.argmax(1)), "1"),
    ],
)
def test_conventional_output_is_taken_and_named(plane, wrap, name):
    layer = plane.module()
    notes = notes_of(lambda x: wrap(x, layer(x)), plane.points, plane.scores, plane.labels)
    assert f"output {name!r}" in notes


@pytest.mark.parametrize(
    ("wrap", "choice"), [(lambda x, z: (x, z), 1), (lambda x, z: {"a": z, "b": x[:, :2]}, "a")]
)
def test_unconventional_outputs_are_listed_and_one_can_be_chosen(plane, wrap, choice):
    layer = plane.module()

    def model(x):
        return wrap(x, layer(x))

    with pytest.raises(InputError, match=r"of shape \(7, 2\).*scores="):
        empirical.boundary_distance(model, plane.points)
    with pytest.raises(InputError, match="None is called 'other'"):
        empirical.boundary_distance(model, plane.points, scores="other")
    notes_of(model, plane.points, plane.scores, plane.labels, scores=choice)


def test_independent_sigmoid_heads_get_a_note(plane):
    layer = plane.module()
    assert "sigmoid heads" in notes_of(lambda x: layer(x).sigmoid(), plane.points, plane.scores)
    assert "sigmoid" not in notes_of(lambda x: layer(x).softmax(1), plane.points, plane.scores)


@pytest.mark.parametrize("reach", ["closure", "method", "script", "module", "failing"])
def test_module_in_train_mode_behind_a_function_is_not_damaged(plane, reach):
    net = nn.Sequential(nn.BatchNorm1d(12, eps=1e-12), plane.module()).train()
    net = torch.jit.script(net) if reach == "script" else net
    before = copy.deepcopy(net.state_dict())

    class Holder(nn.Module):
        def forward(self, x):
            return net(x)

    others = {"method": net.forward, "module": Holder(), "failing": lambda x: net(x)[99]}
    model = others.get(reach, lambda x: net(x))
    with pytest.raises(InputError, match=r"\.eval\(\)"):
        empirical.boundary_distance(model, plane.points)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    notes_of(lambda x: net.eval()(x), plane.points, plane.scores)


def test_forward_called_directly_does_no_damage(plane):
    norm = nn.BatchNorm1d(12)
    for model in (norm.forward, lambda x: norm.forward(x)[:, :2]):
        with pytest.raises(InputError, match=r"\.eval\(\)"):
            empirical.boundary_distance(model, plane.points)
        torch.testing.assert_close(norm.state_dict(), nn.BatchNorm1d(12).state_dict())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.LazyLinear(2), "no weights yet"),
        (lambda x: x[:, :3] > 0, "3 labels for an input"),
        (lambda x: x[:, 0].exp(), "threshold is unclear"),
    ],
)
def test_models_with_no_one_decision_are_refused(plane, model, message):
    with pytest.raises(InputError, match=message):
        empirical.boundary_distance(model, plane.points)


BYTES = np.stack([np.arange(256), np.zeros(256)], axis=1).astype(np.uint8)
LINE = empirical.Autoencoder(lambda x: x[:, :1], lambda z: torch.cat([z, 0 * z], dim=1))


@pytest.mark.parametrize("form", [np.int64, np.float32, pd.DataFrame])
def test_bytes_in_another_type_are_scaled_on_request(form):
    model, options = lambda x: x[:, 0] - 0.5, {"output": "logits", "scale_bytes": True}
    assert "scaled from bytes" in notes_of(model, form(BYTES[200:201]), [72.5 / 255], **options)
    assert "no effect" in notes_of(model, BYTES[200:201] / 255, [72.5 / 255], **options)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"bounds": (0, 255)}, 1),
        ({"mean": 127.5, "std": 127.5}, 1),
        ({"scale_bytes": False}, 1),
        ({}, 255),
        ({"bounds": (0, 1)}, 255),
        ({"bounds": (0, 255), "scale_bytes": True}, 255),
    ],
)
def test_bytes_are_scaled_only_for_a_model_of_the_unit_range(options, scale):
    edge = 0 if "mean" in options else 127.5 / scale
    notes = notes_of(
        lambda x: x[:, 0] - edge, BYTES[200:201], [72.5 / scale], [1], output="logits", **options
    )
    assert ("not scaled" if scale == 1 else "scaled to [0, 1]") in notes


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, LogisticRegression])
def test_bytes_are_scaled_as_a_scikit_learn_model_was_fitted(kind):
    classes = BYTES[:, 0] > 127
    notes_of(kind().fit(BYTES, classes), BYTES[200:201], [72.5], [True], rtol=0.03)
    with pytest.warns(MeasurementWarning, match="scale_bytes=False"):
        notes_of(kind().fit(BYTES / 255, classes), BYTES[200:201], [72.5 / 255], [True], rtol=0.03)


@pytest.mark.filterwarnings("ignore::empirical.MeasurementWarning")
@pytest.mark.parametrize("kind", [AdaBoostClassifier, DecisionTreeClassifier])
def test_bytes_are_not_scaled_for_trees_that_split_between_0_and_1(kind):
    classes = np.digitize(points := np.tile(np.uint8([[0], [100], [255]]), (5, 1)), [1, 200])
    points[1] = 1
    model = kind(random_state=0).fit(points, classes.ravel())
    assert prepare(model, points, classes.ravel(), {}).accuracy == 1


def test_bytes_are_scaled_for_a_model_whose_probabilities_are_always_close():
    classes = BYTES[:, 0] // 26
    model = AdaBoostClassifier(random_state=0).fit(BYTES / 255, classes)
    with pytest.warns(MeasurementWarning, match="scale_bytes=False"):
        problem = prepare(model, BYTES, model.predict(BYTES / 255), {})
    assert problem.accuracy == 1


@pytest.mark.parametrize("strength", [0.01, 0.001])
def test_bytes_for_a_model_that_leaves_their_scale_in_doubt(strength):
    model = LogisticRegression(C=strength).fit(BYTES / 255, BYTES[:, 0] > 127)
    with pytest.warns(MeasurementWarning, match="scale_bytes=True"):
        empirical.boundary_distance(model, BYTES[200:201], steps=2)
    notes_of(model, BYTES[200:201], [72.5 / 255], [True], scale_bytes=True)


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: empirical.measure(m, x, max_evaluations=2),
        lambda m, x: empirical.hitting_probability(m, x, time=1, max_evaluations=2),
        lambda m, x: empirical.boundary_distance(m, x, steps=2),
        lambda m, x: empirical.compress(m, x, keep=0.5),
        lambda m, x: empirical.manifold_risks(m, LINE, x, epsilon=0.1),
        lambda m, x: empirical.train(m, x, [0, 1], epochs=1),
        lambda m, x: empirical.train_against(m, LINE, x, [0, 1], epsilon=0.1, epochs=1),
        lambda m, x: empirical.train_autoencoder(x, steps=1),
    ],
)
def test_every_function_says_what_it_did_with_bytes(run):
    torch.manual_seed(0)
    assert "scaled to [0, 1]" in " ".join(run(nn.Sequential(nn.Linear(2, 2)), BYTES[:2]).notes)


def test_range_check_names_the_input_and_the_remedy(plane):
    layer, limit = plane.module(), 1.1 * np.abs(plane.points).max()

    def model(x):
        assert x.abs().max() <= limit, "out of range"
        return layer(x)

    with pytest.raises(InputError, match=r"out of range.* at the input \[.*bounds=") as caught:
        plane.measure(model)
    assert isinstance(caught.value.__cause__, AssertionError)
    assert np.abs(caught.value.input).max() > limit
    assert (plane.measure(model, bounds=(-limit, limit)).table["status"] == "ok").all()


def test_training_reports_an_exception_of_the_model():
    class Net(nn.Linear):
        def forward(self, x):
            assert x.max() <= 1, "out of range"
            return super().forward(x)

    with pytest.raises(InputError, match=r"out of range.*step 0, on the rows \[.*clipping"):
        empirical.train(Net(2, 2), np.ones((8, 2)), [0, 1] * 4, regime="noise", strength=3)
    with pytest.raises(InputError, match="out of range"):
        empirical.train(Net(2, 2), np.full((2, 2), 5.0), [0, 1])


def test_training_follows_scores_that_a_rule_overrides():
    class Net(nn.Linear):
        def predict(self, x):
            return (x[:, 0].sin() > x[:, 1]).long()

    points = np.float32([[-1, 0], [1, 0]])
    trained = empirical.train_against(Net(2, 2), LINE, points, [1, 0], epsilon=0.1, rate=0.2)
    assert trained(torch.tensor(points)).argmax(dim=1).tolist() == [1, 0]


def test_range_check_far_from_the_paths_is_no_obstacle(plane, tmp_path):
    layer = plane.module()

    def model(x):
        assert x.abs().max() < 5
        return layer(x).softmax(1)

    plane.check(plane.measure(model, out=tmp_path).table)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("categories", "unknown categories.*the type 'category'"),
        ("logarithm", "NaN.*bounds="),
        ("integers", "IndexError.*whole numbers"),
        ("labels", "several labels"),
    ],
)
def test_models_that_raise_near_the_data_get_the_cause_and_the_remedy(rows, kind, message):
    x, y = np.abs(3 * rows[0]).round() + 1, rows[1]
    table = torch.arange(2.0 * x.max() + 2).view(-1, 2).sin()
    encoding = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(x, y)
    model = {
        # Behind a function, the encoder is not found, and its columns move.
        "categories": lambda: lambda batch: encoding.predict_proba(batch),
        "logarithm": lambda: make_pipeline(FunctionTransformer(np.log), LogisticRegression()).fit(
            x, y
        ),
        "integers": lambda: lambda batch: table[batch.long()].sum(1),
        "labels": lambda: MultiOutputClassifier(LogisticRegression()).fit(x, np.c_[y, 1 - y]),
    }[kind]()
    with pytest.raises(InputError, match=message):
        empirical.measure(model, x[:2], radius=20)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer, x: layer(x.view(1, 12)),
        lambda layer, x: torch.mv(layer.weight, x),
        lambda layer, x: float(layer(x.view(12))[1].detach()),
        lambda layer, x: layer(x).squeeze().softmax(1),
        lambda layer, x: layer(x).squeeze()[:, 1],
        lambda layer, x: layer(x) + (len(x) == 1) * torch.tensor([9.0, 0]),
    ],
)
def test_models_that_need_a_batch_of_one_or_mishandle_it(plane, wrap):
    layer = plane.module()
    notes_of(lambda x: wrap(layer, x), plane.points[:1], plane.scores[:1], plane.labels[:1])


@pytest.mark.parametrize("squash", [lambda z: z.softmax(1), lambda z: z[:, 1].sigmoid()])
def test_probabilities_that_round_to_0_and_1(plane, squash):
    layer = plane.module(500)
    assert set(squash(layer(torch.tensor(plane.points).float())).flatten().tolist()) == {0, 1}
    notes_of(lambda x: squash(layer(x)), plane.points, plane.scores, plane.labels, rtol=0.05)


@pytest.mark.parametrize("batch", ["at most 8", "fixed"])
def test_exported_program_with_limits_on_its_batch(plane, tmp_path, batch):
    class Net(nn.Sequential):
        def forward(self, x):
            return {"features": x, "logits": super().forward(x)}

    shapes = None if batch == "fixed" else ({0: torch.export.Dim("batch", max=8)},)
    program = torch.export.export(Net(plane.module()), (torch.zeros(4, 12),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    for model in (program, load_model(str(tmp_path / "m.pt2"), trust=True)):
        plane.check(plane.measure(model).table)


@pytest.mark.parametrize(("fewest", "most"), [(1, 1), (4, 4), (2, 3), (5, None)])
@pytest.mark.parametrize("count", [1, 4, 7])
def test_groups_of_a_limited_size_keep_their_scores_and_gradients(fewest, most, count):
    def model(batch):
        assert fewest <= len(batch) <= (most or len(batch))
        return batch.mul_(3).square()

    points = torch.arange(2.0 * count).view(count, 2).requires_grad_()
    forward = Forward(model, (2,), (2,), torch.float32, fewest_rows=fewest, most_rows=most)
    scores = forward(points)
    assert torch.equal(scores, 9 * points**2)
    assert torch.equal(torch.autograd.grad(scores.sum(), points)[0], 18 * points)


def test_an_abstention_that_no_probe_meets_is_no_class():
    def model(x):
        return torch.where((x[:, 0] - 0.5).abs() < 1e-9, -1, (x[:, 0] > 0.5).long())

    points = np.array([[0.0, 0], [1, 0]])
    classifier = prepare(model, points, [0, 1], {}).classifier
    margins, _ = classifier.margins(
        torch.tensor([[0.5, 0], [0.4, 0]]).double(), torch.tensor([0, 0])
    )
    assert margins.tolist() == [-1, 1]


@pytest.mark.filterwarnings("error::empirical.MeasurementWarning")
def test_a_score_in_whole_numbers_is_told_from_many_labels(rows):
    points, weights = rows[0][:8], torch.tensor(np.random.default_rng(0).normal(size=(3, 99)))
    with pytest.warns(MeasurementWarning, match="score in whole numbers"):
        prepare(lambda x: (100 * x[:, 0].sigmoid()).round(), points, None, {})
    prepare(lambda x: (x @ weights).argmax(1), points, None, {})


def test_sigmoid_heads_that_round_to_1_are_warned_of(rows):
    with pytest.warns(MeasurementWarning, match="round to 1 at once"):
        prepare(lambda x: (30 * x).float().sigmoid(), rows[0][:8], None, {})


def test_a_confidence_is_not_taken_for_the_scores(rows):
    with pytest.raises(InputError, match="More than one could be its scores"):
        prepare(lambda x: {"class_logits": x, "score": x.amax(1)}, rows[0][:8], None, {})


def test_the_data_show_that_minus_one_is_no_sign():
    """The probes stay near the first points, and see only 1 and -1."""

    def model(x):
        return torch.where(x[:, 0] > 0, 1, torch.where((x[:, 0] + 1000).abs() < 1, 0, -1))

    points = np.array([[0.5, 0]] * 8 + [[-1000.5, 0]])
    result = empirical.measure(model, points, radius=1, max_evaluations=2000, classes=["a", "b"])
    assert result.table["psi"].iloc[-1] > 0.3
    assert result.class_name(result.table["rival"].iloc[-1]) == "-1"


def test_the_sign_of_a_row_on_the_boundary_is_class_0():
    points = np.array([[1.0, 0], [-1, 0]] * 4 + [[0, 0]])
    with pytest.warns(MeasurementWarning, match="both -1 and 0"):
        assert prepare(lambda x: x[:, 0].sign(), points, [1, 0] * 4 + [0], {}).accuracy == 1


def test_three_right_answers_show_which_output_holds_the_scores():
    with pytest.warns(MeasurementWarning, match="'0' is measured"):
        notes_of(lambda x: (x, x.norm(dim=1)), np.eye(3), [0.5**0.5] * 3, [0, 1, 2])
