"""Hidden ψ, sensitivity and η against the exact answers for half-spaces."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy import ndimage, special, stats
from torch import nn

import empirical
import heattheory as ht
from empirical import capacity_sensitivity, compression_eta, hidden_hitting_probability
from empirical._methods.compress import cuts, walks
from empirical._methods.compress.eta import Pairs
from empirical._methods.compress.sensitivity import _estimate


def linear(weight, bias=None):
    layer = nn.Linear(len(weight[0]), len(weight), bias=bias is not None)
    layer.weight.data = torch.tensor(weight).float()
    if bias is not None:
        layer.bias.data = torch.tensor(bias).float()
    return layer


def wall(distance):
    """On the line, class 0 ends at ``distance``."""
    return linear([[-1], [0]], [distance, 0])


def continuous(distance, time=1.0):
    return 2 * special.ndtr(-distance / np.sqrt(time))


def walk(distance, steps, time=1.0):
    """ψ of a half-space after each step, by smoothing the chance of survival on a grid."""
    cell = np.sqrt(time / steps) / 10
    grid = cell * (np.arange(int(12 * np.sqrt(time) / cell)) + 0.5)
    survival, psi = np.ones_like(grid), [0 * distance]
    for _ in range(steps):
        survival = ndimage.gaussian_filter1d(survival, 10, mode="constant", truncate=6)
        psi.append(1 - np.interp(distance, grid, survival))
    return np.array(psi)


def test_the_oracle_of_the_walks():
    exact = ht.walk_hitting_probability(distance=1, time=2, steps=4)
    assert walk(1, 4, 2)[-1] == pytest.approx(exact, rel=2e-3)


def definitions(psi, shifts, weights):
    """Definitions 4 and 5 at distance 1, for a law of shifts."""
    clean, noisy = psi(1.0), psi(1 + shifts)
    fifth = (noisy * (1 - clean) + (1 - noisy) * clean) / clean
    return weights @ abs(noisy - clean) / clean, weights @ fifth


@pytest.fixture
def two_layers():
    """The point (1, 2, 2) is 1 from the hidden half-space; noise η moves it by 3η₁."""
    hidden = linear([[1, 0, 0], [0, 1, 1]])
    return nn.Sequential(hidden, nn.LeakyReLU(0.5), linear([[5, 0], [0, 0]]))


POINT = np.array([[1, 2, 2]], np.float32)


class Shortcut(nn.Module):
    """Its margin is 3h + x for h = x/2, so x bypasses the hidden space and h is read twice."""

    def __init__(self):
        super().__init__()
        self.first, self.second = linear([[0.5]]), linear([[1]])

    def forward(self, x):
        hidden = self.first(x)
        margin = self.second(hidden) + 2 * hidden + x
        return torch.cat([margin, torch.zeros_like(margin)], dim=1)


def test_hidden_psi_against_reflection(two_layers):
    """Five two-sided tests at 4.5 standard errors: a false alarm has a chance of 3e-5."""
    cases = [
        (two_layers, POINT, "0", [1.0]),
        (two_layers, np.vstack([POINT / 5, POINT / 4]), "2", np.array([1, 1.25]) / np.sqrt(2)),
        (Shortcut(), np.array([[1.2], [1.8]], np.float32), "first", [1.0, 1.5]),
    ]
    for model, points, layer, distances in cases:
        table = hidden_hitting_probability(model, points, layer=layer, time=1, rtol=0.03).table
        distances = np.array(distances)
        assert table["index"].tolist() == list(range(len(points)))
        assert (abs(table.psi - continuous(distances)) < 4.5 * table.psi_se).all()
        assert (abs(table.psi - continuous(distances) / 2) > 4.5 * table.psi_se).all()


def test_a_shortcut_that_is_computed_before_the_next_layer_is_warned_of(recwarn):
    class Early(Shortcut):
        def forward(self, x):
            hidden = self.first(x)
            return 2 * hidden + self.second(hidden)

    options = {"layer": "first", "time": 1, "rtol": 0.3, "output": "logits"}
    hidden_hitting_probability(Shortcut(), [[1.0]], **options)
    assert not recwarn
    with pytest.warns(empirical.MeasurementWarning, match="reads the hidden values before"):
        hidden_hitting_probability(Early(), [[1.0]], **options)


class Habit(nn.Module):
    """Its hidden space has a wall at the distance 1 from the point 0, whatever its habit."""

    def __init__(self, call):
        super().__init__()
        self.first, self.last, self.call = (
            linear([[1], [0]]),
            linear([[-1, 0], [0, 0]], [1, 0]),
            call,
        )

    def forward(self, x):
        return self.call(self.last, self.first(x))


@pytest.mark.parametrize(
    ("model", "layer"),
    [
        (Habit(lambda last, hidden: last(hidden[..., None].squeeze())), "first"),
        (Habit(lambda last, hidden: last(input=hidden)), "first"),
        (Habit(lambda last, hidden: last(hidden[:, :1].expand(-1, 2))), "first"),
        (linear([[-1], [0]], [2**0.5, 0]), ""),
    ],
)
def test_a_hidden_space_is_found_however_the_layers_are_called(model, layer):
    """Eight tests at 4.5 standard errors: a false alarm has a chance of 6e-5."""
    points = np.zeros((1, 1), np.float32)
    (row,) = hidden_hitting_probability(model, points, layer=layer, time=1).table.itertuples()
    assert abs(row.psi - continuous(1)) < 4.5 * row.psi_se
    psi = capacity_sensitivity(model, points, time=1, steps=1, paths=2000).table.psi[0]
    assert abs(psi - continuous(1) / 2) < 4.5 * np.sqrt(psi / 2000)


@pytest.mark.filterwarnings("ignore:At .* pairs of a layer and a point")
def test_sensitivity_is_unbiased_at_points_that_few_walks_leave():
    """False alarm 6e-5. The control keeps a point for its own hits, and so reads low."""
    model, distances = nn.Sequential(linear([[1]]), linear([[1], [0]])), np.array([2.0, 1.4, 2.6])
    options = {"layers": "0", "noise": 0.3, "time": 1, "draws": 2, "paths": 100, "steps": 1}
    points = capacity_sensitivity(model, np.full((1500, 1), 2, np.float32), **options).points
    clean, *noisy = special.ndtr(-distances)
    exact, found = np.abs(noisy - clean).mean() / clean, points.sensitivity.dropna()
    assert abs(found.mean() - exact) < 4 * found.sem()
    ends = np.random.default_rng(0).standard_normal((1500, 1, 100))
    lucky = [hit for hit in ends > distances[:, None] if hit[0].sum() >= 5]
    control = np.mean([_estimate(hit, distances)["sensitivity"] for hit in lucky])
    assert exact - control > 4 * found.sem()


def test_sensitivity_against_the_closed_form():
    """On the line the noise is ±0.3. Four tests at 4.5 standard errors: false alarm 3e-5."""
    model = nn.Sequential(linear([[1]]), linear([[1], [0]]))
    options = {"noise": 0.3, "time": 1, "draws": 12, "paths": 3000, "steps": 128}
    (row,) = capacity_sensitivity(model, [[1.0]], layers="0", **options).table.itertuples()
    law = np.array([-0.3, 0.3]), np.array([0.5, 0.5])
    for psi in (continuous, lambda distance: walk(distance, 128)[-1]):
        fourth, fifth = definitions(psi, *law)
        assert abs(row.mean - fourth) < 4.5 * row.mean_se < 0.3 * fourth
        assert abs(row.definition5_mean - fifth) < 4.5 * row.definition5_mean_se < 0.3 * fifth
    assert row.floor == pytest.approx(row.mean)


def test_sensitivity_is_unbiased_and_its_errors_are_honest(two_layers):
    """In three dimensions a coordinate of the noise is uniform. False alarm: below 1e-3."""
    options = {"noise": 0.2, "time": 1, "draws": 8, "paths": 200, "steps": 2}
    result = capacity_sensitivity(two_layers, POINT.repeat(60, axis=0), layers="0", **options)
    (row,), points = result.table.itertuples(), result.points
    grid = (np.arange(40) + 0.5) / 20 - 1, np.full(40, 1 / 40)
    fourth, fifth = definitions(lambda distance: walk(distance, 2)[-1], 0.6 * grid[0], grid[1])
    assert abs(row.mean - fourth) < 4 * row.mean_se
    assert abs(row.definition5_mean - fifth) < 4 * row.definition5_mean_se
    # The control: noise that was not scaled by ‖x‖.
    unscaled, _ = definitions(lambda distance: walk(distance, 2)[-1], 0.2 * grid[0], grid[1])
    assert abs(row.mean - unscaled) > 4 * row.mean_se
    for name in ("sensitivity", "definition5"):
        assert 0.6 < points[name].std() / np.sqrt((points[f"{name}_se"] ** 2).mean()) < 1.4
    assert (row.maximum, row.definition5_maximum) == (
        points.sensitivity.max(),
        points.definition5.max(),
    )


def test_no_noise_gives_no_sensitivity_in_any_layer():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten(), nn.Linear(27, 3)
    )
    table = capacity_sensitivity(model, torch.rand(2, 1, 5, 5), noise=0, draws=2, steps=4).table
    assert table.layer.tolist() == ["0", "4"]
    assert table.psi.between(0.2, 0.8).all()
    assert (table[["mean", "maximum", "floor", "mean_se"]] == 0).all(axis=None)
    np.testing.assert_allclose(table.definition5_mean, 2 * (1 - table.psi))


def test_draws_share_their_batches_where_nothing_bypasses_the_layer(two_layers, monkeypatch):
    def points_and_calls():
        with mock.patch.object(walks, "margins_of", wraps=walks.margins_of) as asked:
            found = capacity_sensitivity(two_layers, POINT, time=1, layers="0")
        return found.points, asked.call_count

    together, few = points_and_calls()
    monkeypatch.setattr(cuts, "_is_sealed", lambda *_: False)
    apart, many = points_and_calls()
    assert (together.sensitivity > 0).all()
    assert together.equals(apart)
    assert few < many / 8


def test_a_layer_that_is_called_again_or_left_out_is_named():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.unused = linear([[1, 0, 0], [0, 1, 0], [0, 1, 1]]), nn.Linear(1, 1)

        def forward(self, x):
            return self.cell(self.cell(x))

    with pytest.warns(empirical.MeasurementWarning, match="calls 'cell' more than once"):
        found = capacity_sensitivity(Recurrent(), POINT, draws=2, time=9)
    assert any(note.endswith("first axis: 'unused'.") for note in found.notes)


def test_noise_too_small_to_see_still_has_an_error(two_layers):
    options = {"layers": "0", "noise": 1e-5, "time": 1, "draws": 2, "paths": 50, "steps": 1}
    (row,) = capacity_sensitivity(two_layers, POINT, **options).table.itertuples()
    assert row.mean == 0 < row.mean_se


def test_unpaired_walks_would_read_as_sensitivity_but_not_in_the_floor():
    """False alarm 1e-4."""
    rng = np.random.default_rng(0)
    rows = [_estimate(rng.random((3, 100)) < 0.3, rng.random(3)) for _ in range(500)]
    assert np.mean([row["sensitivity"] for row in rows]) > 0.1
    assert stats.ttest_1samp([row["floor"] for row in rows], 0).pvalue > 1e-4


def test_points_that_too_few_walks_leave_are_reported(two_layers):
    points = np.vstack([POINT, 100 * POINT])
    with pytest.warns(empirical.MeasurementWarning, match="1 of 2"):
        result = capacity_sensitivity(two_layers, points, layers="0", time=1, draws=2, steps=2)
    assert result.table.points.tolist() == [1]
    assert result.points.sensitivity.isna().tolist() == [False, True]


@pytest.mark.parametrize(("ratio", "largest"), [(1.1, 0.04609), (2, 0.32267)])
def test_eta_against_the_closed_forms(ratio, largest):
    """A false alarm has a chance of about 1e-3, as the walk's steps take up to 6% off η."""
    options = {"time": 2.5, "steps": 256, "paths": 10_000, "confidence": 1 - 1e-5}
    eta = compression_eta(wall(1), wall(ratio), np.zeros((1, 1), np.float32), [0], **options)
    exact = (walk(ratio, 256, 2.5) - walk(1, 256, 2.5))[64::32]
    curve = eta.curve.iloc[64::32]
    assert (abs(curve.difference - exact) < 4.5 * curve.difference_se).all()
    assert 0.94 * largest < abs(exact).max() < largest
    assert (eta.mean, eta.mean_lag) == (eta.worst, eta.worst_lag)
    # The controls are 0 and the closed forms for the square of the ratio.
    z = np.sqrt(4 * np.log(ratio) / (ratio**4 - 1))
    wrong = 2 * (special.ndtr(ratio**2 * z) - special.ndtr(z))
    assert 0 < eta.mean.lower < largest < eta.mean.upper < wrong
    lag, wrong_lag = 2.5 * (1 - ratio**-2), 2.5 * (1 - ratio**-4)
    assert 0 < eta.mean_lag.lower < lag < eta.mean_lag.upper < wrong_lag


def test_one_disagreement_makes_the_worst_case_one_and_leaves_the_mean_small():
    points = np.append(np.full(99, -5), 1.05).astype(np.float32)[:, None]
    eta = compression_eta(wall(1.1), wall(1), points, time=0.5, steps=8, paths=50)
    assert eta.worst == (1, 1, 1)
    assert eta.mean.value == pytest.approx(0.01)
    assert eta.mean.upper < 0.02
    later = compression_eta(wall(1.1), wall(1), points, time=(0.25, 0.5), steps=8, paths=50)
    assert later.curve.time.tolist() == [0.25, 0.3125, 0.375, 0.4375, 0.5]
    assert later.worst.value < 0.7
    assert eta.worst_lag.value == np.inf


def test_the_upper_limit_of_eta_keeps_its_confidence():
    """False alarm 1e-4. The estimate itself, as the control, is below the truth half the time."""
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([1, 1, 1], 200)  # Only one hits, only the other, or neither.
    chances[:, 1] /= 4
    truth = (chances[:, 0] - chances[:, 1]).mean()
    failures = np.zeros(2, int)
    for _ in range(200):
        draw = rng.random(200)
        hit = np.array([draw < chances[:, 0], draw > 1 - chances[:, 1]])
        pairs = Pairs(2 - hit[:, None].astype(int), 1, 0, 0.2)
        failures += np.array([pairs._excess(0, 1), pairs._excess(0, 0)]) < truth
    limit, control = (stats.binomtest(n, 200, 0.2, "greater").pvalue for n in failures)
    assert limit > 1e-4 > control


def test_eta_takes_any_models_but_only_of_the_same_classes():
    points = np.zeros((4, 1))
    eta = compression_eta(wall(1), lambda x: (x[:, 0] >= 1).long(), points, time=1, paths=50)
    assert eta.mean.value == 0 < eta.curve.psi.iloc[-1]
    with pytest.raises(empirical.InputError, match="different classes"):
        compression_eta(wall(1), nn.Linear(1, 3), points, time=1)
    with pytest.raises(empirical.InputError, match=r"\(first, last\)"):
        compression_eta(wall(1), wall(2), points, time=(2, 1))


def test_eta_refuses_walks_that_rounding_would_hold_still():
    points = np.full((1, 1), 2.0**20, np.float32)
    with pytest.raises(empirical.InputError, match="too near the precision of float32"):
        compression_eta(wall(2**20 + 1), wall(2**20 + 2), points, [0], time=1e-4)


def test_a_second_model_must_have_every_label_of_a_first_that_returns_labels():
    def three_labels(x):
        return (x[:, 0] > 0).long() + (x[:, 0] > 1).long()

    with pytest.raises(empirical.InputError, match="different classes"):
        compression_eta(three_labels, wall(0), [[-1.0], [0.5], [2.0]], time=1)


def test_an_unknown_layer_is_refused_with_the_choices(two_layers):
    with pytest.raises(empirical.InputError, match="Choose from: '0', '2'"):
        hidden_hitting_probability(two_layers, POINT, layer="1", time=1)


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_a_layer_that_reads_a_constant_has_no_hidden_space(rows):
    class Placed(nn.Module):
        def __init__(self):
            super().__init__()
            self.places, self.last = linear([[1]]), wall(1)

        def forward(self, x):
            return self.last(x) + self.places(torch.ones(rows, 1)).sum()

    with pytest.raises(empirical.InputError, match=r"Choose from: 'last'\."):
        hidden_hitting_probability(Placed(), [[0.0]], layer="places", time=1)
