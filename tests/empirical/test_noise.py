"""Under any linear noise, a linear model is a half-space in u, at the distance margin/|Aᵀw|.

Comparisons are at 4.5 standard errors, so each has a false alarm chance of about 1e-4.
"""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import fft
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError, MeasurementWarning, Noise
from empirical._engine import keys

RNG = np.random.default_rng(0)
SHAPE, SIZE = (1, 4, 6), 24
WEIGHT = RNG.standard_normal(SIZE)
POINTS = RNG.standard_normal((2, *SHAPE)).astype(np.float32)
MARGINS = np.abs(POINTS.reshape(2, -1) @ WEIGHT)
SCALE = np.where(np.arange(SIZE) % 4, RNG.uniform(0.1, 10, SIZE), 0)
MASKS = np.arange(SIZE) < np.array([[5], [9]])
ROWS = RNG.standard_normal((2, 5, SIZE))
DATA = RNG.standard_normal((50, SIZE)) * (SCALE + 0.5)
COSINES = fft.idctn(np.eye(SIZE).reshape(-1, 4, 6), axes=(1, 2), norm="ortho").reshape(4, 6, SIZE)


def linear(weight=WEIGHT):
    layer = nn.Linear(len(weight), 2, bias=False)
    layer.weight.data = torch.tensor(np.stack([0 * weight, weight])).float()
    return nn.Sequential(nn.Flatten(), layer)


def orthonormal(rows):
    return np.linalg.qr(rows.T)[0].T


# Each noise, and the rows of Aᵀ at the two points.
KINDS = {
    "scaled": (Noise.scaled(SCALE), 2 * [np.diag(SCALE)[SCALE > 0]]),
    "standardised": (Noise.standardised(DATA), 2 * [np.diag(DATA.std(axis=0))]),
    "masked": (Noise.masked(MASKS[0].reshape(4, 6)), 2 * [np.eye(SIZE)[MASKS[0]]]),
    "a mask a point": (Noise.masked(MASKS), [np.eye(SIZE)[mask] for mask in MASKS]),
    "subspace": (Noise.subspace([*ROWS[0], ROWS[0].sum(axis=0)]), 2 * [orthonormal(ROWS[0])]),
    "a subspace a point": (Noise.subspace(ROWS), [orthonormal(rows) for rows in ROWS]),
    "covariance": (
        Noise.covariance((ROWS[0] * SCALE).T @ (ROWS[0] * SCALE)),
        2 * [ROWS[0] * SCALE],
    ),
    "low": (Noise.frequencies(2), 2 * [COSINES[:2, :2].reshape(-1, SIZE)]),
    "band": (Noise.frequencies(3, skip=1), 2 * [COSINES[:3, :3].reshape(-1, SIZE)[1:]]),
    "layer": (Noise.layer("0"), 2 * [np.eye(SIZE)]),
}


def check_flat(table, dims, distances):
    assert list(table.status) == ["ok"] * len(table)
    for row, dim, distance in zip(table.itertuples(), dims, distances, strict=True):
        flat = ht.HalfSpace(dim=int(dim), distance=float(distance))
        assert row.radius**2 / row.time == pytest.approx(dim)
        assert abs(row.psi - flat.hitting_probability(row.time)) < 4.5 * row.psi_se
        assert abs(row.mu - flat.relative_volume(row.radius)) < 4.5 * row.mu_se
        assert abs(row.tau - flat.saturation(row.radius)) < 4.5 * row.tau_se
        # The negative control: the endpoint's chance is not ψ.
        assert abs(row.psi - flat.gaussian_measure(row.time)) > 2 * row.psi_se


@pytest.mark.parametrize("kind", KINDS)
def test_a_linear_model_has_the_closed_forms(kind):
    noise, rows = KINDS[kind]
    distances = MARGINS / [np.linalg.norm(each @ WEIGHT) for each in rows]
    run = empirical.measure(linear(), POINTS, noise=noise, volume=0.1, rtol=0.1)
    check_flat(run.table, map(len, rows), distances)
    assert "times the flat value" in run.summary()

    found = empirical.boundary_distance(linear(), POINTS, noise=noise, steps=20)
    assert found.table.distance.to_numpy() == pytest.approx(distances, rel=2e-3)
    for moved, point, each, margin in zip(found.points, POINTS, rows, MARGINS, strict=True):
        move = each.T @ each @ WEIGHT * margin / np.linalg.norm(each @ WEIGHT) ** 2
        assert np.abs(moved.ravel() - point.ravel()) == pytest.approx(np.abs(move), abs=5e-3)


def test_psi_alone_without_gradients():
    def model(x):
        return np.asarray(x).reshape(len(x), -1) @ WEIGHT

    distance = MARGINS[0] / np.linalg.norm(SCALE * WEIGHT)
    options = {"time": distance**2, "noise": Noise.scaled(SCALE), "output": "logits"}
    row = empirical.hitting_probability(model, POINTS[:1], **options).table.iloc[0]
    assert abs(row.psi - 0.31731) < 4.5 * row.psi_se < 0.1


def test_units_do_not_change_standardised_results():
    def table(units):
        model = lambda x: (x / torch.tensor(units)) @ torch.tensor(WEIGHT)  # noqa: E731
        options = {"noise": Noise.standardised(DATA * units), "volume": 0.1, "rtol": 0.2}
        return empirical.measure(model, DATA[:2] * units, output="logits", **options).table

    plain, decimal = table(np.ones(SIZE)), table(np.geomspace(1e-4, 1e4, SIZE))
    pd.testing.assert_frame_equal(plain, table(2.0 ** np.arange(-12, 12)), check_exact=True)
    # Other units round differently, which can turn one decision of the search.
    assert (abs(decimal.tau - plain.tau) < plain.tau_se / 4).all()


def test_random_numbers_are_drawn_in_the_noise_s_own_dimension(monkeypatch):
    widths, empty = set(), torch.empty

    def noting(*shape, **options):
        widths.update(shape[2:] if shape[1:2] == (2,) else ())
        return empty(*shape, **options)

    monkeypatch.setattr(keys.torch, "empty", noting)
    empirical.measure(linear(), POINTS[:1], noise=Noise.frequencies(2), volume=0.1, rtol=0.5)
    assert widths == {2}  # Pairs of normal numbers.


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Noise.masked(np.ones(23)), r"mask has shape \(23,\).*\(1, 4, 6\)"),
        (lambda: Noise.masked(np.ones((3, SIZE))), "mask has shape"),
        (lambda: Noise.masked(np.zeros(SIZE)), "rank 0"),
        (lambda: Noise.masked(MASKS & [[True], [False]]), "rank 0 at row 1"),
        (lambda: Noise.masked([0, 3, 7]), "other than 0 and 1"),
        (lambda: Noise.masked(["age"]), "the data have none"),
        (lambda: Noise.scaled(-SCALE), "negative"),
        (lambda: Noise.scaled([np.nan]), "NaN"),
        (lambda: Noise.subspace(ROWS[0].T), r"basis has shape \(24, 5\)"),
        (lambda: Noise.subspace(0 * ROWS[0]), "rank 0"),
        (lambda: Noise.covariance(np.eye(5)), "covariance has shape"),
        (lambda: Noise.covariance(np.zeros((SIZE, SIZE))), "rank 0"),
        (lambda: Noise.covariance(-np.eye(SIZE)), "not positive semidefinite"),
        (lambda: Noise.covariance(1.5 * np.eye(SIZE) - 0.5), "not positive semidefinite"),
        (lambda: Noise.covariance(np.tri(SIZE)), "not symmetric"),
        (lambda: Noise.frequencies(7), "4 × 6"),
        (lambda: Noise.frequencies(2, skip=2), "skip < keep"),
        (lambda: Noise.standardised(DATA[:1]), "at least two points"),
        (lambda: Noise.layer("layer3"), "no layer named 'layer3'.*'0', '1'"),
        (lambda: "standardised", "Give an empirical.Noise"),
    ],
)
def test_a_noise_that_cannot_be_is_refused_with_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        empirical.boundary_distance(linear(), POINTS, noise=make())


def test_the_noise_is_stored_and_checked_on_resuming(tmp_path):
    def run(noise, points=POINTS):
        return empirical.measure(linear(), points, noise=noise, radius=3, rtol=0.5, out=tmp_path)

    run(Noise.scaled(SCALE), POINTS[:1])
    assert len(run(Noise.scaled(SCALE)).table) == 2
    assert np.load(tmp_path / "noise.npz")["values"] == pytest.approx(SCALE)
    assert json.loads((tmp_path / "manifest.json").read_text())["dim"] == 18
    for other in (None, Noise.scaled(2 * SCALE)):
        with pytest.raises(InputError, match="another run: noise is"):
            run(other)


def test_bounds_by_feature():
    """The first feature can go only half of the way, so the second must do the rest."""
    model, bounds = (lambda x: 2 - x[:, 0] - x[:, 1]), ([-np.inf, 0], [0.5, np.inf])
    for noise, distance in (
        (None, np.hypot(0.5, 1.5)),
        (Noise.scaled([2, 1]), np.hypot(0.25, 1.5)),
    ):
        options = {"bounds": bounds, "noise": noise, "output": "logits"}
        found = empirical.boundary_distance(model, [[0.0, 0.0]], **options)
        assert found.points[0] == pytest.approx([0.5, 1.5], abs=0.02)
        assert found.points[0, 0] <= 0.5
        # At a corner the search is good to 1%.
        assert found.table.distance[0] == pytest.approx(distance, rel=0.01)
    for wrong in ((1, 0), ([0, 0, 0], 1), (0, 1, 2), {"age": (0, 1)}, (np.nan, 1)):
        with pytest.raises(InputError, match="bounds"):
            empirical.boundary_distance(model, [[0.0, 0.0]], bounds=wrong, output="logits")


def test_uneven_spreads_are_warned_of_unless_the_noise_has_a_shape(recwarn):
    data = DATA[:6] * np.geomspace(1, 1000, SIZE)
    empirical.boundary_distance(linear(), data, noise=Noise.standardised(), steps=2)
    empirical.boundary_distance(linear(), DATA[:6] * (SCALE > 0), steps=2)
    assert not recwarn
    with pytest.warns(MeasurementWarning, match="spreads run from.*--noise standardised"):
        empirical.boundary_distance(linear(), data, steps=2)


@pytest.fixture(scope="module")
def loans():
    """A table, a pipeline that is linear in its two numbers, and those two weights."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"town": rng.choice(["a", "b, c", "d"], 200), "age": rng.normal(0, 1, 200)}
    )
    table["income"] = np.where(np.arange(200) % 5 == 1, np.nan, rng.normal(0, 3, 200))
    labels = np.where(table.age + table.income.fillna(0) > 2 * (table.town == "a"), "yes", "no")
    steps = (OneHotEncoder(), ["town"]), (SimpleImputer(), ["age", "income"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(table, labels)
    return table, model, model[-1].coef_[0, -2:]


def loan_distances(table, model, weights):
    lengths = np.where(table.income.isna(), abs(weights[0]), np.linalg.norm(weights))
    return np.abs(model.decision_function(table)) / lengths


@pytest.mark.parametrize("kind", ["str", "category", "function"])
def test_text_and_missing_values_stay_fixed(loans, kind):
    table, model, _ = loans
    given = table[:3][["income", "town", "age"]].astype({"town": kind.replace("function", "str")})
    wrapped = (lambda frame: model.predict_proba(frame)) if kind == "function" else model
    found = empirical.boundary_distance(wrapped, given, steps=8)
    assert found.table.distance.to_numpy() == pytest.approx(loan_distances(given, *loans[1:]), 5e-3)
    assert list(found.frame.columns) == list(given.columns)
    assert found.frame.town.tolist() == given.town.tolist()
    assert found.frame.income.isna().tolist() == [False, True, False]
    assert (model.predict(found.frame) != model.predict(given)).all()


def test_values_by_feature_follow_the_user_s_columns(loans):
    table, model, weights = loans
    given = table[:1][["income", "town", "age"]]
    distance = abs(model.decision_function(given)[0] / weights[0])
    for noise in (Noise.masked([0, 0, 1]), Noise.masked(["age"]), Noise.scaled({"age": 1})):
        found = empirical.boundary_distance(model, given, noise=noise, steps=8)
        assert found.table.distance[0] == pytest.approx(distance, rel=2e-3)
    run = empirical.measure(model, given, noise=noise, normals=True, volume=0.3, rtol=0.3)
    assert np.abs(run.normals[0]) == pytest.approx([0, 0, 1], abs=0.1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_from_the_command_line(loans, cli, tmp_path, suffix):
    table, model, weights = loans
    joblib.dump(model, tmp_path / "model.joblib")
    getattr(table, f"to_{suffix}")(data := tmp_path / f"data.{suffix}", index=False)
    options = ["--trust", "--noise", "standardised", "--volume", 0.2, "--rtol", 0.2]
    options += ["--bounds", "age=-50:inf", "--out", tmp_path / "run"]
    for points in (
        "0",
        "0:2",
    ):  # The deviations are those of the whole file, so it can be extended.
        status, printed = cli(
            "measure", tmp_path / "model.joblib", data, *options, "--points", points
        )
        assert status == 0, printed
    weights = weights * table[["age", "income"]].std(ddof=0).to_numpy()
    rows = empirical.load_run(tmp_path / "run").table
    for row, distance in zip(
        rows.itertuples(), loan_distances(table, model, weights), strict=False
    ):
        exact = ht.HalfSpace(dim=1, distance=distance).hitting_probability(row.time)
        assert abs(row.psi - exact) < 4.5 * row.psi_se
    assert (rows.radius**2 / rows.time).tolist() == pytest.approx([2, 1])


def test_a_missing_value_that_the_model_cannot_take_is_refused():
    points = np.where(np.arange(SIZE) == 3, np.nan, DATA[:2])
    for model in (linear(), lambda x: linear()(x.float()).argmax(dim=1)):
        with pytest.raises(InputError, match="Row 0 of the inputs holds NaN"):
            empirical.measure(model, points)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
@pytest.mark.parametrize("is_named", [True, False])
def test_whole_numbers_that_are_one_hot_encoded_stay_fixed(unknown, is_named):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"code": rng.integers(3, size=99), "age": rng.integers(5, size=99)})
    table["smoker"] = rng.random(99) < 0.5
    table = table if is_named else table.to_numpy(float)
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown=unknown), [0, 2]), remainder="passthrough"
    )
    labels = np.asarray(table, float) @ [1, 1, 2] > 4
    model = make_pipeline(steps, LogisticRegression()).fit(table, labels)
    found = empirical.boundary_distance(model, table[:4], steps=4)
    exact = np.abs(model.decision_function(table[:4]) / model[-1].coef_[0, -1])
    assert found.table.distance.to_numpy() == pytest.approx(exact, rel=2e-3)


def test_axes_of_length_one_do_not_make_values_shared():
    model, options = (lambda x: 1 - x.flatten(1).sum(dim=1)), {"output": "logits", "steps": 4}
    own = Noise.subspace(np.eye(4)[:3, None])
    found = empirical.boundary_distance(model, np.zeros((3, 4)), noise=own, **options)
    assert found.table.distance.tolist() == pytest.approx([1, 1, 1], rel=1e-3)
    own = Noise.masked(np.tri(3, 16).reshape(3, 1, 4, 4))
    found = empirical.boundary_distance(model, np.zeros((3, 3, 4, 4)), noise=own, **options)
    assert found.table.distance.tolist() == pytest.approx(np.array([3, 6, 9]) ** -0.5, rel=1e-3)


def test_other_ways_to_give_values_by_feature():
    def distance(model, inputs, noise=None):
        return empirical.boundary_distance(
            model, inputs, noise=noise, output="logits"
        ).table.distance[0]

    by_position = Noise.scaled({1: 1.0, 0: 10.0})
    assert distance(lambda x: 1 - x[:, 0], [[0.0, 0.0]], by_position) == pytest.approx(0.1, 1e-3)
    pixels = np.array([[0, 0], [102, 102]], np.uint8)
    for data in (pixels, pixels / 255, pixels / 1):
        noise = Noise.standardised(data)
        assert distance(lambda x: 1 - x[:, 0], pixels, noise) == pytest.approx(5, 1e-3)
    frame = pd.DataFrame({"age": [48.0], "ward": [3]})
    assert distance(lambda table: 50 - table["age"], frame) == pytest.approx(2, 1e-3)
    frame = frame.astype({"ward": "category"})
    assert distance(lambda array: 53 - array[:, 0] - array[:, 1], frame) == pytest.approx(2, 1e-3)


def test_points_whose_noise_has_the_same_dimension_share_their_batches():
    def calls(masks):
        sizes = []

        def margin(x):
            sizes.append(len(x))
            return 1 - x.sum(1)

        options = {"noise": Noise.masked(masks), "output": "logits", "time": 1, "rtol": 0.5}
        empirical.hitting_probability(margin, np.zeros(masks.shape), **options)
        return len(sizes)

    mixed = np.tile(np.tri(8, dtype=bool), (16, 1))
    assert calls(mixed) < 1.2 * calls(mixed[np.argsort(mixed.sum(axis=1))])


@pytest.mark.parametrize(("gap", "rank"), [(1e-8, 2), (1e-11, 1), (0, 1)])
def test_a_covariance_in_double_precision_keeps_its_weak_directions(gap, rank, recwarn):
    noise = Noise.covariance(np.array([[1, 1 - gap], [1 - gap, 1]]) / 3)
    found = empirical.boundary_distance(
        lambda x: 1e-4 - x[:, 0] + x[:, 1], np.zeros((1, 2)), noise=noise, output="logits"
    )
    assert f"The noise has {rank} dimension" in " ".join(found.notes)
    assert any("tiny variance in 1" in str(each.message) for each in recwarn) == (rank == 2)
    if rank == 2:
        assert found.table.distance[0] == pytest.approx(1e-4 / (2 * gap / 3) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("shape", [(5, 8, 8), (8, 8, 5)])
def test_frequencies_of_images_with_five_channels(shape):
    def model(x):  # Only the mean of a channel moves, and 8 units of that move each pixel by 1.
        return 1 - x.flatten(1)[:, 0]

    options = {"noise": Noise.frequencies(1), "output": "logits"}
    found = empirical.boundary_distance(model, np.zeros((1, *shape)), **options)
    assert found.table.distance[0] == pytest.approx(8, rel=1e-3)
    assert "has 5 dimensions" in found.notes[-1]


def test_a_training_table_is_matched_to_an_array_by_the_models_names():
    values = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 100]
    table = pd.DataFrame(values, columns=["a", "b", "c"])
    model = LogisticRegression().fit(table, values @ [1, 0.1, 0.01] > 0)
    noise = Noise.standardised(table[["c", "a", "b"]])
    found = empirical.boundary_distance(model, values[:2], noise=noise)
    slope = np.linalg.norm(model.coef_ * values.std(axis=0))
    expected = np.abs(model.decision_function(table[:2])) / slope
    np.testing.assert_allclose(found.table["distance"], expected, rtol=0.01)


@pytest.mark.parametrize(
    ("largest", "kind", "unit"),
    [(1, np.uint8, 1), (1, float, 1), (255, float, 1), (255, float, 255), (255, np.uint8, 255)],
)
def test_training_bytes_are_brought_to_the_scale_of_the_inputs(largest, kind, unit):
    """``unit`` is the byte that the model sees as 1."""
    data = np.random.default_rng(1).integers(largest + 1, size=(50, SIZE), dtype=np.uint8)
    points = data[:2] if kind is np.uint8 else data[:2] / unit * (1 + 2e-7)
    options = {"scale_bytes": unit > 1} if kind is np.uint8 else {}
    found = empirical.boundary_distance(linear(), points, noise=Noise.standardised(data), **options)
    expected = np.abs(data[:2] @ WEIGHT) / np.linalg.norm(WEIGHT * data.std(axis=0))
    np.testing.assert_allclose(found.table["distance"], expected, rtol=0.01)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (Noise.standardised(DATA.reshape(-1, 6, 4)), "axes in the same order"),
        (Noise.standardised(np.uint8(9 * np.abs(DATA))), "normalised as the inputs are"),
        (Noise.masked([1]), "does not fit the data"),
    ],
)
def test_noise_that_was_made_for_other_points_is_refused(noise, message):
    with pytest.raises(InputError, match=message):
        empirical.boundary_distance(linear(), POINTS, noise=noise)


@pytest.mark.filterwarnings("error::empirical.MeasurementWarning")
def test_scales_that_fit_both_the_channels_and_the_points_are_warned_of():
    points, scales = POINTS.reshape(2, 2, 3, 4), np.array([1.0, 3]).reshape(2, 1, 1)
    with pytest.warns(MeasurementWarning, match=r"\(2, 1, 1, 1\).*\(1, 2, 1, 1\)"):
        empirical.boundary_distance(linear(), points, noise=Noise.scaled(scales))
    norms = np.linalg.norm(WEIGHT.reshape(2, -1), axis=1)
    readings = {
        (2, 1, 1, 1): np.hypot(*norms) * np.array([1, 3]),
        (1, 2, 1, 1): np.hypot(*norms * [1, 3]),
    }
    for shape, slope in readings.items():
        found = empirical.boundary_distance(
            linear(), points, noise=Noise.scaled(scales.reshape(shape))
        )
        np.testing.assert_allclose(found.table["distance"], MARGINS / slope, rtol=0.01)


@pytest.mark.parametrize("make", [Noise.scaled, lambda each: Noise.covariance(np.diag(each**2))])
def test_a_constant_feature_s_rounding_error_is_warned_of(make):
    with pytest.warns(MeasurementWarning, match="Feature 0 seems constant"):
        empirical.boundary_distance(
            linear(), POINTS[:1], noise=make(np.r_[1e-15, np.ones(SIZE - 1)])
        )
