"""The risks on exact manifolds, against closed forms and exact distances."""

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from torch import nn

import heattheory as ht
from empirical import InputError, MeasurementWarning, manifold_risks, synthetic_set
from empirical._work.fitting import seeded

TERMS = ["standard", "normal", "in_manifold", "nearby_normal"]
CIRCLE = ht.Circle()
QUICK = {"steps": 8, "restarts": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The model gets")


def on_circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def evenly(count):
    return on_circle(2 * np.pi * (np.arange(count) + 0.37) / count)


def discs(centres, radii):
    """Class 0 everywhere but in some balls, each of a class of its own."""
    centres, radii = torch.tensor(np.array(centres)), torch.tensor(np.array(radii))
    return lambda x: nn.functional.pad(radii - (x[:, None] - centres).norm(dim=2), (1, 0))


def sector_gap(points, centres, radii, half_angle, depth):
    """From the balls to {t·u: u within half_angle of the point, |t − 1| ≤ depth}; ≤ 0 if met."""
    lengths = np.linalg.norm(centres, axis=1)
    turn = np.maximum(np.arccos(np.clip(points @ centres.T / lengths, -1, 1)) - half_angle, 0)
    t = np.clip(lengths * np.cos(turn), 1 - depth, 1 + depth)
    return (np.hypot(lengths * np.cos(turn) - t, lengths * np.sin(turn)) - radii).min(axis=1)


def check_attacks(risks, model, manifold):
    """Each attack, against the definition of its set."""
    order = 2 if risks.manifest["settings"]["norm"] == "l2" else np.inf
    for kind, attacks in risks.attacks.items():
        rows = risks.table[risks.table[kind]]
        assert len(attacks) == len(rows)
        if len(rows) == 0:
            continue
        centres, budgets = risks.points[rows["index"]], rows["epsilon"].to_numpy() + 1e-6
        scores = model(torch.tensor(attacks)).detach().numpy().copy()
        own = scores[np.arange(len(rows)), rows["label"]]
        scores[np.arange(len(rows)), rows["label"]] = -np.inf
        assert (scores.max(axis=1) >= own - 1e-6).all()
        feet = {"in_manifold": attacks, "nearby_normal": risks.feet}.get(kind, centres)
        assert (np.linalg.norm(attacks - feet, order, axis=1) <= budgets).all()
        assert (np.linalg.norm(feet - centres, order, axis=1) <= 2 * budgets).all()
        assert manifold.distance(feet).max() < 1e-6
        if kind != "adversarial":
            assert np.abs(manifold.tangent_space(feet) @ (attacks - feet)[..., None]).max() < 1e-6


@pytest.mark.parametrize(
    ("name", "copies", "effort"),
    [
        ("2d-single", 1, QUICK | {"search": "grid"}),
        ("2d-single", 1, QUICK | {"search": "pgd"}),
        ("2d-double", 2, {}),
    ],
)
def test_ideal_classifiers_on_the_circle_against_closed_forms(name, copies, effort):
    data, points, epsilon = synthetic_set(name), evenly(500), np.array([0.3, 0.05, 0.45])
    risks = manifold_risks(data.ideal, CIRCLE, points, epsilon=epsilon, **effort)
    # Evenly spaced points miscount each of the 2·copies arcs by less than one.
    exact, miscount = copies * 2 / np.pi * np.arcsin(epsilon), 2 * copies / 500
    assert risks.adversarial == pytest.approx(exact, abs=miscount)
    assert risks.in_manifold == pytest.approx(np.minimum(2 * exact, 1), abs=miscount)
    assert not risks.table[["standard", "normal", "nearby_normal", "unaccounted"]].any(axis=None)
    gaps = np.abs(points[:, :copies]).min(axis=1)[:, None]
    sines = np.sin(np.minimum(2 * np.arcsin(np.sort(epsilon)), np.pi / 2))
    assert (risks.table["adversarial"] == (gaps <= np.sort(epsilon)).ravel()).all()
    assert (risks.table["in_manifold"] == (gaps <= sines).ravel()).all()
    check_attacks(risks, data.ideal, CIRCLE)


def test_ideal_classifier_in_the_maximum_norm():
    """Both the line x₁ = 0 and the nearer of (0, ±1) are |x₁| away, since 1 − |x₂| ≤ |x₁|."""
    data = synthetic_set("2d-single", count=300)
    risks = manifold_risks(
        data.ideal, CIRCLE, data.inputs, data.labels, epsilon=0.2, norm=np.inf, **QUICK
    )
    assert (risks.table["adversarial"] == (np.abs(data.inputs[:, 0]) <= 0.2)).all()
    assert (risks.table["in_manifold"] == (np.abs(data.inputs[:, 0]) <= 0.4)).all()
    assert isinstance(risks.normal, float)
    check_attacks(risks, data.ideal, CIRCLE)


def test_intervals_hold_the_closed_form_for_a_random_sample():
    """A false alarm has a chance of at most 1e-4. The wrong sampler shuns the boundary."""
    data, exact = synthetic_set("2d-single", count=2000), 2 / np.pi * np.arcsin(0.3)

    def chance(points):
        risks = manifold_risks(data.ideal, CIRCLE, points, epsilon=0.3, search="pgd", **QUICK)
        count, (low, high) = risks.table["adversarial"].sum(), risks.intervals["adversarial"]
        assert stats.binom.sf(count - 1, 2000, low) == pytest.approx(0.025)
        assert stats.binom.cdf(count, 2000, high) == pytest.approx(0.025)
        return stats.binomtest(count, 2000, exact).pvalue

    assert chance(data.inputs) > 1e-4
    assert chance(CIRCLE.project(data.inputs * [2, 1])) < 1e-4


@pytest.mark.parametrize("dim", [2, 3])
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32), epsilon=st.floats(0.02, 0.9), count=st.integers(1, 3))
def test_each_event_of_theorem_1_against_exact_distances(dim, seed, epsilon, count):
    rng, sphere = np.random.default_rng(seed), ht.Sphere(dim=dim)
    centres = sphere.sample(count, rng=rng) * (1 + epsilon * rng.uniform(-1, 1.3, (count, 1)))
    radii = epsilon * rng.uniform(0.1, 0.7, count)
    points = sphere.project(centres[0] + 1.5 * epsilon * rng.standard_normal((30, dim)))
    model = discs(centres, radii)
    risks = manifold_risks(model, sphere, points, np.zeros(30, int), epsilon=epsilon, steps=15)
    table, arc = risks.table, 2 * np.arcsin(epsilon)

    def gap(half_angle, depth):
        return sector_gap(points, centres, radii, half_angle, depth)

    gaps = {
        "standard": gap(0, 0),
        "adversarial": gap(0, 0) - epsilon,
        "normal": gap(0, epsilon),
        "in_manifold": gap(arc, 0),
        "nearby_normal": np.max([gap(arc, epsilon), -gap(0, epsilon), -gap(arc, 0)], axis=0),
    }
    for risk, values in gaps.items():
        clear = np.abs(values) > 0.01 * epsilon
        if risk == "nearby_normal" and count > 1:
            # Descents over so large a set can settle at the wrong ball, and miss an attack.
            clear &= table[risk]
        assert (table[risk] == (values <= 0))[clear].all(), risk
    assert (table["adversarial"] <= table[TERMS].sum(axis=1)).all()
    check_attacks(risks, model, sphere)


@pytest.mark.parametrize("manifold", [CIRCLE, ht.Sphere(), ht.Torus()], ids=repr)
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32), epsilon=st.floats(0.02, 0.9), classes=st.integers(2, 4))
def test_theorem_1_holds_at_every_point_for_random_networks(manifold, seed, epsilon, classes):
    with seeded(seed):
        model = nn.Sequential(nn.Linear(manifold.dim, 24), nn.Tanh(), nn.Linear(24, classes))
    model[0].weight.data *= 8
    # A search this weak misses much, and the theorem must hold for what it does find.
    weak = {"steps": 4, "restarts": 0, "search": "pgd"}
    points = manifold.sample(100, rng=seed).astype(np.float32)
    risks = manifold_risks(model, manifold, points, epsilon=[epsilon / 3, epsilon], **weak)
    assert (risks.table["adversarial"] <= risks.table[TERMS].sum(axis=1)).all()
    assert not risks.unaccounted.any()
    assert risks.adversarial[0] <= risks.adversarial[1]
    check_attacks(risks, model, manifold)


def test_risk_carried_wholly_by_the_nearby_normal_term():
    points, model = on_circle(np.linspace(-0.02, 0.02, 50)), discs([[1.05, 0.06]], [0.02])
    risks = manifold_risks(model, CIRCLE, points, np.zeros(50, int), epsilon=0.1)
    assert (risks.standard, risks.normal, risks.in_manifold) == (0, 0, 0)
    assert (risks.adversarial, risks.nearby_normal) == (1, 1)
    assert set(risks.table["cause"]) == {"nearby_normal"}
    check_attacks(risks, model, CIRCLE)


def test_an_attack_past_the_edge_of_a_patch_is_unaccounted():
    points = [[0.99, 0, 0], [0, 0, 0]]
    risks = manifold_risks(
        lambda x: 1.05 - x[:, 0], ht.FlatPatch(), points, [1, 1], epsilon=0.1, **QUICK
    )
    assert (risks.unaccounted, list(risks.table["cause"])) == (1, ["unaccounted", ""])
    assert "Unaccounted points" in risks.summary()


@pytest.mark.parametrize("returns", ["scores", "labels"])
def test_models_without_gradients(returns):
    def model(x):
        scores = np.asarray(x)[:, 0] + 0.0
        return scores if returns == "scores" else (scores > 0).astype(int)

    points = evenly(100)
    risks = manifold_risks(
        model, CIRCLE, points, epsilon=0.3, **{} if returns == "labels" else QUICK
    )
    assert "no gradients" in risks.summary()
    for risk, reach in (("adversarial", 0.3), ("in_manifold", np.sin(2 * np.arcsin(0.3)))):
        gaps = np.abs(points[:, 0]) - reach
        assert (risks.table[risk] == (gaps <= 0))[np.abs(gaps) > 0.003].all()


@pytest.mark.parametrize("returns", [lambda scores: scores, lambda scores: scores.argmax(dim=1)])
def test_attacks_depend_on_the_seed_and_the_index_alone(returns):
    scores, points = discs([[1.1, 0.3], [0.9, -0.3]], [0.15, 0.2]), on_circle(np.arange(-3, 4) / 5)

    def attacks(rows, indices):
        options = {"epsilon": [0.1, 0.3], "steps": 4, "search": "pgd", "indices": indices}
        risks = manifold_risks(
            lambda x: returns(scores(x)), CIRCLE, points[rows], [0] * len(rows), **options
        )
        attacked = risks.table[risks.table["adversarial"]]
        return risks.attacks["adversarial"][attacked["index"] >= 5], risks.table["evaluations"][-4:]

    among_all, alone = attacks(range(7), range(7)), attacks([5, 6], [5, 6])
    assert len(alone[0]) > 0
    for first, second in zip(among_all, alone, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)
    assert not np.array_equal(attacks([5, 6], [7, 8])[0], alone[0])


class Subspace(ht.Manifold):
    """A user's own manifold, given by its projection alone."""

    dim, intrinsic_dim, reach = 40, 6, np.inf
    rows = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 6))).Q.T

    def project(self, points):
        return points @ self.rows.T @ self.rows


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_half_space_and_a_subspace_against_linear_programming(norm):
    manifold, weight = Subspace(), np.random.default_rng(1).standard_normal(40)
    along = manifold.project(weight)

    def most(equations):
        found = optimize.linprog(-weight, A_eq=equations, b_eq=0 * equations[:, 0], bounds=(-1, 1))
        return -found.fun

    if norm == "l2":
        gains = [np.linalg.norm(vector) for vector in (weight, weight - along, 2 * along)]
    else:
        normals = manifold.normal_space(np.zeros(40))
        gains = [np.abs(weight).sum(), most(manifold.rows), 2 * most(normals)]
    # Each risk is to turn on between two points whose margins straddle what it can gain.
    shortfalls = [0.999] * 3 if norm == "l2" else [0.999, 0.98, 0.98]
    margins = np.column_stack([shortfalls, [1.001] * 3]) * np.array(gains)[:, None]
    points = -margins.reshape(-1, 1) * along / (along @ along)

    def model(x):
        return nn.functional.pad(x @ torch.tensor(weight)[:, None], (1, 0))

    risks = manifold_risks(
        model, manifold, points, np.zeros(6, int), epsilon=1, norm=norm, restarts=0
    )
    for number, risk in enumerate(["adversarial", "normal", "in_manifold"]):
        assert list(risks.table[risk][2 * number : 2 * number + 2]) == [True, False], risk
    check_attacks(risks, model, manifold)


def test_bounds_clip_the_model_and_waste_no_budget():
    """From (1, 0, 0) only x₂ and x₃ can rise, so the margin 0.3 needs a move of 0.3/√2."""

    def model(x):
        return 0.3 + 5 * (1 - x[:, 0]) - x[:, 1] - x[:, 2]

    options = {"epsilon": [0.21, 0.213], "bounds": (0, 1), "restarts": 0}
    risks = manifold_risks(model, ht.Sphere(), [[1.0, 0, 0]], [1], **options)
    assert list(risks.adversarial) == [0, 1]


def test_evaluations_are_counted_and_the_model_is_left_alone():
    model = nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 3))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with torch.inference_mode():
        manifold_risks(model, CIRCLE, evenly(5), epsilon=0.1, steps=3)
    assert model.training
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())

    def seen_by_the_model(**options):
        costs = []

        def counting(x):
            costs.append(len(x) * (2 if x.requires_grad else 1))
            return x[:, 0]

        risks = manifold_risks(counting, CIRCLE, evenly(20), **QUICK | options)
        return sum(costs) - risks.table["evaluations"].sum()

    # What the table leaves out is the check before the run, whatever the search.
    assert seen_by_the_model(epsilon=0.1, steps=2) == seen_by_the_model(epsilon=[0.1, 0.3])


def test_a_budget_at_the_reach_gets_a_warning():
    with pytest.warns(MeasurementWarning, match=r"ε = 1 is at or past the manifold's reach \(1\)"):
        risks = manifold_risks(lambda x: x[:, 0], CIRCLE, evenly(4), epsilon=[0.1, 1], **QUICK)
    assert "reach" in risks.summary()


def test_scores_that_are_not_finite_are_no_attack():
    with pytest.warns(MeasurementWarning, match="NaN"):
        risks = manifold_risks(
            lambda x: 2 + (x[:, 0] - 0.95).sqrt(), CIRCLE, [[1, 0]], [1], epsilon=0.1, **QUICK
        )
    assert risks.adversarial == 0


def test_points_off_the_manifold_are_refused_with_their_distance():
    points = [[1, 0], [0, 1.25], [1.1, 0]]
    with pytest.raises(InputError, match=r"2 of 3 points lie off Circle.* row 1, .* distance 0.25"):
        manifold_risks(lambda x: x[:, 0], CIRCLE, points, epsilon=0.1)
    risks = manifold_risks(lambda x: x[:, 0], CIRCLE, points, epsilon=0.1, project=True, **QUICK)
    assert list(risks.table["error_l2"]) == pytest.approx([0, 0.25, 0.1])


@pytest.mark.parametrize("declared", [5, 6, 7])
def test_a_wrong_intrinsic_dim_is_warned_of(declared, recwarn):
    (manifold := Subspace()).intrinsic_dim = declared
    manifold_risks(lambda x: x[:, 0] - 1, manifold, Subspace.rows[:2], epsilon=0.1)
    assert any("Check intrinsic_dim" in str(w.message) for w in recwarn) == (declared != 6)


class Skewed(ht.Manifold):
    dim, intrinsic_dim = 2, 1
    project = CIRCLE.project

    def tangent_space(self, points):
        return 2 * CIRCLE.tangent_space(points)


@pytest.mark.parametrize(
    ("manifold", "options", "message"),
    [
        (CIRCLE, {"epsilon": 0}, "give positive"),
        (CIRCLE, {"norm": 1}, "it must be 'l2'"),
        (CIRCLE, {"search": "latent"}, "needs an autoencoder"),
        (CIRCLE, {"steps": 0}, "steps is 0"),
        (ht.Sphere(), {}, "the manifold's dim is 3"),
        (ht.Circle, {}, "Pass a heattheory.Manifold"),
        (Skewed(), {}, "orthonormal rows"),
    ],
)
def test_bad_input_is_explained(manifold, options, message):
    with pytest.raises(InputError, match=message):
        manifold_risks(lambda x: x[:, 0], manifold, evenly(4), **{"epsilon": 0.1} | options)


def test_a_projection_in_single_precision_gives_the_same_risks():
    """The classifier reads one tangent direction, so no normal attack can succeed."""
    generator = np.random.default_rng(0)
    basis, centre = np.linalg.qr(generator.standard_normal((784, 10))).Q, generator.random(784)

    class Plane(ht.Manifold):
        dim, intrinsic_dim, reach = 784, 10, np.inf

        def project(self, points):
            rows, middle = np.float32(basis), np.float32(centre)
            return ((np.float32(points) - middle) @ rows @ rows.T + middle).astype(float)

    codes = 3 * generator.standard_normal((20, 10))
    codes[:, 0] = np.linspace(-0.95, 0.95, 20)
    axis, points = torch.tensor(basis[:, 0]), centre + codes @ basis.T
    found = manifold_risks(
        lambda x: x @ axis - centre @ basis[:, 0], Plane(), points, codes[:, 0] > 0, epsilon=0.5
    )
    assert (found.adversarial, found.normal, found.in_manifold) == (0.5, 0, 1)


@pytest.mark.parametrize("has_gradients", [True, False])
def test_a_steep_class_with_the_lowest_score_is_attacked(has_gradients):
    """It is 0.5 away, 0.63 along the normals and 0.83 along the patch. The others are 2 away."""
    weight = 0.6 * torch.eye(10, 20) + 0.8 * torch.eye(10, 20).roll(10, 1)
    weight[0], weight[9] = 0, 10 * weight[9]
    bias = torch.tensor([0, *[-2] * 8, -5])

    def model(x):
        scores = x @ weight.T.to(x) + bias
        return scores if has_gradients else scores.detach()

    points = np.outer(np.linspace(-1, 1, 6), np.eye(20)[0])
    patch = ht.FlatPatch(dim=20, half_widths=[9] * 10)
    for epsilon, expected in ((0.7, (1, 1, 1)), (0.55, (1, 0, 1)), (0.4, (0, 0, 0))):
        risks = manifold_risks(model, patch, points, [0] * 6, epsilon=epsilon)
        assert (risks.adversarial, risks.normal, risks.in_manifold) == expected
