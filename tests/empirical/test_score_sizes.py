"""Scores of any size, and scores that vary by orders of magnitude, against their exact planes."""

import numpy as np
import pytest
import torch
from scipy import special

import empirical
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._inputs.model.outputs import Convention

# Two rivals win beyond planes across different axes, at the distances 1.5 and 2.
PSI = 1 - (1 - 2 * special.ndtr(-1.5)) * (1 - 2 * special.ndtr(-2.0))
# Past this, a search that has lost its way ends as `budget_spent`.
BUDGET = {"max_evaluations": 40_000}


def planes(x):
    return torch.stack([0 * x[:, 0], x[:, 0] - 1.5, x[:, 1] - 2], dim=1)


def kernels(centres, height=1.0):
    """The boundaries are the planes midway between the centres."""
    centres = torch.as_tensor(centres)
    return lambda x: height * torch.exp(-(x[:, None] - centres.to(x)).square().sum(dim=2) / 2)


def with_those_planes(dim, height=1.0):
    centres = np.zeros((3, dim))
    centres[1, 0], centres[2, 1] = 3, 4
    return kernels(centres, height)


def check(model, origin):
    """Two tests at 4.5 standard errors: a false alarm has a chance of about 1e-4."""
    found = empirical.boundary_distance(model, origin)
    assert found.table["distance"][0] == pytest.approx(1.5, rel=1e-3)
    (row,) = empirical.hitting_probability(
        model, origin, time=1, rtol=0.05, **BUDGET
    ).table.itertuples()
    assert row.status == "ok"
    assert abs(row.psi - PSI) < 4.5 * row.psi_se < abs(row.psi - PSI / 2)
    survey = empirical.survey(model, origin.repeat(1000, axis=0), sigma=[1.0], max_evaluations=2000)
    assert survey.table["evaluations"].mean() < 20
    assert abs(survey.curve["psi"][0] - PSI) < 4.5 * np.sqrt(PSI / 1000)
    return " ".join(found.notes)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e-36), ("float32", 1e34), ("float64", 1e-250), ("float64", 1e250)],
)
def test_the_size_of_the_scores_changes_nothing(dtype, size):
    assert "likelihoods" not in check(lambda x: size * planes(x), np.zeros((1, 20), dtype))


@pytest.mark.parametrize(("dim", "height"), [(2, 1.0), (10, 1e-4), (10, 1e4), (200, 1e-80)])
def test_likelihoods_are_as_good_as_their_logarithms(dim, height):
    assert "likelihoods" in check(with_those_planes(dim, height), np.zeros((1, dim)))


@pytest.mark.parametrize("change", [lambda s: s + 30, lambda s: (s + 3).relu()])
def test_logits_that_are_not_negative_are_not_taken_for_likelihoods(change):
    assert "likelihoods" not in check(lambda x: change(planes(x)), np.zeros((1, 20)))


@pytest.mark.parametrize("power", [1, 3])
def test_kernels_that_reach_zero_are_not_taken_for_likelihoods(power):
    """Their logarithms would hide the edge of the support, where the classes tie."""

    def compact(x):
        squares = (x[:, None] - 5 * torch.eye(2, 3).to(x)).square().sum(dim=2)
        return (1 - squares / 9).relu() ** power

    found = empirical.boundary_distance(compact, [[5.0, 0, 0]])
    assert "likelihoods" not in " ".join(found.notes)
    assert found.table["distance"][0] == pytest.approx(3, rel=0.01)


def test_a_threshold_between_sigmoid_heads_keeps_its_scores():
    def decides(x):
        scores = (8 * planes(x)[:, :2]).sigmoid()
        return scores, (scores[:, 1] - scores[:, 0] > 0.2).long()

    found = empirical.boundary_distance(decides, [[0.0, 0], [3.0, 0]])
    assert (found.table["gradients"] > 0).all()
    edge = 1.5 + special.logit(0.7) / 8
    assert list(found.table["distance"]) == pytest.approx([edge, 3 - edge], rel=1e-3)


def test_likelihoods_that_nearly_underflow_get_a_warning():
    with pytest.warns(empirical.MeasurementWarning, match="return their logarithms"):
        empirical.boundary_distance(with_those_planes(60, 1e-24), np.zeros((1, 60), np.float32))


@pytest.mark.filterwarnings("error:The scores are so small")
def test_scores_that_are_undefined_at_some_probes_do_not_count_as_underflow():
    model = with_those_planes(2)
    found = empirical.boundary_distance(
        lambda x: model(x).where(x[:, :1] > -0.5, torch.nan), np.zeros((1, 2))
    )
    assert "likelihoods" in " ".join(found.notes)


def test_logarithms_keep_the_order_of_all_scores():
    rising = torch.tensor([[-2, -1, 0, 1e-44, 1e-41, 1e-20, 1 - 1e-7, 1, 1e30]])
    logits = Convention("logits", rising.shape[1], are_likelihoods=True).for_margins(rising)
    assert (logits.diff() > 0).all()


def test_a_descent_that_follows_fading_scores_far_away_is_caught():
    """Read as logits, the scores lead some descents to their underflow, about 38 away."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(3, 5))
    model = kernels(centres)
    for point in centres[0] + random.normal(size=(12, 5)) / 4:
        found = empirical.boundary_distance(model, point[None], output="logits").table
        # Another class wins at its own centre.
        assert found["distance"][0] < np.linalg.norm(centres - point, axis=1).max()


def test_a_sigmoid_that_rounds_to_1_is_as_good_as_its_logit():
    """Twenty tests at 4.5 standard errors: a false alarm has a chance of 1e-4."""
    points = np.zeros((20, 30), np.float32)
    table = empirical.measure(lambda x: torch.sigmoid(30 * (1 - x[:, :1])), points, rtol=0.1).table
    assert (table.status == "ok").all()
    assert (abs(table.psi - 2 * special.ndtr(-(table.time**-0.5))) < 4.5 * table.psi_se).all()


def outside_a_ball(steepness):
    """Logits [m, 0] for the ball of radius 3, which probes from outside it miss."""

    def model(x):
        margin = torch.tanh(steepness * (x.norm(dim=1) - 3))
        return torch.stack([margin, 0 * margin], dim=1)

    return model, 3.7 * np.eye(1, 50, dtype=np.float32)


def test_a_margin_beside_a_column_of_zeros_is_no_probability():
    assert adapt(*outside_a_ball(4), ModelOptions()).classifier.convention.output == "logits"


def test_likelihoods_are_recognised_although_a_far_class_underflows():
    centres = torch.tensor([[0.0] * 5, [12.0] + [0.0] * 4])
    model = adapt(
        lambda x: (-torch.cdist(x, centres).square()).exp(),
        0.2 * np.eye(4, 5, dtype="f4"),
        ModelOptions(),
    )
    assert model.classifier.convention.are_likelihoods


def test_a_descent_that_leaps_over_an_enclosed_class_turns_back():
    model, point = outside_a_ball(4)
    table = empirical.boundary_distance(model, point, [0], output="logits").table
    assert table["distance"][0] == pytest.approx(0.7, rel=1e-3)


def test_a_distance_that_rests_on_another_row_alone_says_so():
    model, point = outside_a_ball(40)
    points = np.vstack([point, -3.01 * np.eye(1, 50, dtype=np.float32)])
    table = empirical.boundary_distance(model, points, [0, 0], output="logits").table
    assert table["reason"].str.contains("another row").tolist() == [True, False]


def fading_round_a_ball(radius, fade):
    """Logits [m, 0] for a ball about the origin. The margin m also falls towards 0 far from it."""

    def model(x):
        margin = (x.norm(dim=1) - radius) * fade(x).exp()
        return torch.stack([margin, 0 * margin], dim=1)

    return model


@pytest.mark.parametrize("fade", [lambda x: x[:, 1], lambda x: -x.square().sum(dim=1) / 16])
def test_logits_that_are_negative_only_in_a_ball_are_no_likelihoods(fade):
    point = 3.7 * np.eye(1, 50, dtype=np.float32)
    model = adapt(fading_round_a_ball(3, fade), point, ModelOptions())
    assert not model.classifier.convention.are_likelihoods


def test_a_descent_that_ends_in_faded_scores_retraces_its_first_step():
    """Without gradients, these scores are taken for likelihoods, and the first step is long."""
    model, point = fading_round_a_ball(3, lambda x: x[:, 1]), 3.7 * np.eye(1, 50, dtype=np.float32)
    table = empirical.boundary_distance(lambda x: model(x).detach(), point, [0]).table
    assert table["distance"][0] == pytest.approx(0.7, rel=1e-3)
    assert table["reason"][0] == ""


def test_a_distance_to_faded_scores_says_so():
    """The slope at the point leads past the ball, which is too small for random rays to meet."""
    model, point = fading_round_a_ball(1, lambda x: x[:, 1]), 3 * np.eye(1, 50, dtype=np.float32)
    table = empirical.boundary_distance(model, point, [0], output="logits").table
    assert "scores fade to 0" in table["reason"][0]
