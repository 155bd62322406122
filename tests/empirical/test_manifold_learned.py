"""Autoencoders' ranges, confined ψ and the trainings."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special
from sklearn.decomposition import PCA
from torch import nn

import empirical
import heattheory as ht
from empirical import (
    Autoencoder,
    InputError,
    MeasurementWarning,
    confined_hitting_probability,
    manifold_risks,
    synthetic_set,
    train_against,
    train_autoencoder,
)
from empirical._engine.descent import Ball
from empirical._engine.keys import point_keys
from empirical._methods.manifold.placed import place
from empirical._methods.manifold.regions import NearCodes
from empirical._methods.manifold.search import RegionSearch, attacked_cohort
from empirical._work.fitting import seeded
from empirical._work.problem import prepare

QUICK = {"steps": 12, "restarts": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The model gets", "ignore:.*past the manifold")


def polar(library):
    """The unit circle as an autoencoder; with numpy it has no gradients."""
    cast = np.asarray if library is np else torch.as_tensor
    return Autoencoder(
        lambda x: library.atan2(*cast(x).T[[1, 0]]),
        lambda z: library.hstack([library.cos(cast(z)), library.sin(cast(z))]),
    )


class Network(nn.Module):
    """For 1×3×3 images, with a code of 2×1 and dropout that must be turned off."""

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(1, 2, 3)
        self.up = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 9))

    def encode(self, images):
        return self.down(images)[:, :, 0], "a variance"

    def decode(self, codes):
        return self.up(codes[:, :, 0]).view(-1, 1, 3, 3)


@pytest.mark.parametrize("library", [torch, np])
def test_the_circle_as_an_autoencoder_against_the_exact_circle(library):
    circle, points = ht.Circle(), 1.2 * ht.Circle().sample(20, rng=0)
    learned = polar(library)
    assert np.allclose(learned.reconstruct(points), circle.project(points))
    for space in ("tangent_space", "normal_space"):
        products = getattr(learned, space)(points) * getattr(circle, space)(points)
        assert np.allclose(np.abs(products.sum(axis=-1)), 1)
    assert learned.reach_bound(points) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(("library", "search"), [(torch, "latent"), (np, "auto"), (torch, "grid")])
def test_risks_on_that_autoencoder_against_closed_forms(library, search):
    points = ht.Circle().sample(100, rng=0)
    risks = manifold_risks(
        lambda x: x[:, 0], polar(library), 1.2 * points, epsilon=0.3, search=search, **QUICK
    )
    assert (risks.table["adversarial"] == (np.abs(points[:, 0]) <= 0.3)).all()
    assert (
        risks.table["in_manifold"] == (np.abs(points[:, 0]) <= np.sin(2 * np.arcsin(0.3)))
    ).all()
    assert (risks.normal, risks.nearby_normal, risks.unaccounted) == (0, 0, 0)
    assert np.allclose(risks.table["error_l2"], 0.2)
    assert "measured at its reconstruction, a median 0.2 away" in risks.summary()


@pytest.mark.parametrize(("norm", "order", "epsilon"), [("l2", 2, 0.04), ("linf", np.inf, 0.02)])
def test_attacks_on_a_network_lie_in_their_sets_by_autograd_and_least_squares(norm, order, epsilon):
    with seeded(0):
        network, images = Network(), torch.randn(60, 1, 3, 3)
        model = nn.Sequential(nn.Flatten(), nn.Linear(9, 16), nn.Tanh(), nn.Linear(16, 3))
    reconstructed = Autoencoder(network.encode, network.decode).reconstruct(images)
    scores = model(torch.tensor(reconstructed).float()).detach()
    model[-1].bias.data -= scores.mean(dim=0)  # So that boundaries pass among the points.
    labels = (scores - scores.mean(dim=0)).argmax(1)
    risks = manifold_risks(model, network, images, labels, epsilon=epsilon, norm=norm, **QUICK)
    assert network.training
    network.eval().double()

    def decode(code):
        return network.decode(torch.as_tensor(code).view(1, 2, 1)).flatten()

    starts = network.encode(images.double())[0].detach().numpy()[:, :, 0]
    for kind in ("normal", "in_manifold", "nearby_normal"):
        rows, attacks = np.flatnonzero(risks.table[kind]), risks.attacks[kind]
        assert 0 < len(rows) < 60, kind
        assert (model(torch.tensor(attacks)).argmax(1) != labels[rows]).all()
        feet = {"normal": risks.points[rows], "in_manifold": attacks}.get(kind, risks.feet)
        for row, attack, foot in list(zip(rows, attacks, feet, strict=True))[:5]:
            foot, offset = foot.ravel(), (attack - foot).ravel()
            fitted = optimize.least_squares(
                lambda code, foot=foot: decode(code).detach().numpy() - foot, starts[row]
            )
            jacobian = torch.autograd.functional.jacobian(decode, torch.tensor(fitted.x)).numpy()
            assert np.abs(fitted.fun).max() < 1e-5
            assert np.abs(offset @ jacobian).max() < 1e-5
            assert np.linalg.norm(offset, order) <= epsilon + 1e-6
            assert np.linalg.norm(foot - risks.points[row].ravel(), order) <= 2 * epsilon + 1e-6


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.3 * 8**0.5), ("linf", 0.3)])
def test_the_latent_search_nears_the_edge_through_a_saturating_decoder(norm, epsilon):
    """Eight pixels, some deep in a sigmoid's tail, can each rise by 0.6: their sum by 4.8."""
    pixels = Autoencoder(
        lambda x: x[:, :8].logit(), lambda z: nn.functional.pad(z.sigmoid(), (0, 1))
    )
    point = np.append(np.geomspace(0.003, 0.3, 8), 0)[None]
    for share, expected in ((0.98, 1), (1.001, 0)):
        top = point.sum() + share * 4.8
        risks = manifold_risks(
            lambda x, top=top: top - x[:, :8].sum(1),
            pixels,
            point,
            [1],
            epsilon=epsilon,
            norm=norm,
            restarts=0,
        )
        assert risks.in_manifold == expected


def test_principal_components_are_a_flat_manifold():
    points = np.random.default_rng(0).standard_normal((40, 5))
    components = PCA(2).fit(points)
    flat = Autoencoder(components.transform, components.inverse_transform)
    tangent = flat.tangent_space(points[:1])[0]
    assert np.allclose(tangent.T @ tangent, components.components_.T @ components.components_)
    assert flat.reach_bound(points) == np.inf


def test_images_with_their_channels_last_come_back_that_way():
    with seeded(0):
        encoder, decoder = nn.Conv2d(3, 2, 4), nn.ConvTranspose2d(2, 3, 4)
        images = torch.rand(2, 3, 4, 4)
    found = Autoencoder(encoder, decoder).reconstruct(images.movedim(1, -1))
    assert np.allclose(found, decoder(encoder(images)).movedim(1, -1).detach(), atol=1e-6)


def test_a_code_that_the_decoder_ignores_adds_no_tangent_direction():
    line = Autoencoder(lambda x: x[:, :2], lambda z: z[:, :1] * torch.ones(3))
    tangent = line.tangent_space(np.ones((1, 3)))[0]
    assert np.allclose(tangent.T @ tangent, 1 / 3)


def test_a_budget_past_the_bound_on_the_reach_gets_a_warning():
    with pytest.warns(MeasurementWarning, match=r"reach \(at most 1\)"):
        manifold_risks(lambda x: x[:, 0], polar(torch), [[1.0, 0.0]], epsilon=1.1, **QUICK)


@pytest.mark.parametrize(
    ("encoder", "decoder", "message"),
    [
        (lambda x: x, lambda z: z, "narrower code"),
        (lambda x: x[:, :1], lambda z: z, "decoder returns shape"),
        (nn.Linear(7, 1), nn.Linear(1, 2), "The encoder fails"),
        (lambda x: x[:, :1] + torch.randn(len(x), 1), nn.Linear(1, 2), "encoder is random"),
    ],
)
def test_an_unfit_autoencoder_is_explained(encoder, decoder, message):
    with pytest.raises(InputError, match=message):
        Autoencoder(encoder, decoder).reconstruct(np.eye(2))


def test_a_trained_autoencoder_finds_a_plane():
    points = ht.FlatPatch(dim=4).sample(256, rng=0) + 5
    learned = train_autoencoder(points, latent=2, width=16, steps=200)
    assert np.median(np.linalg.norm(learned.reconstruct(points) - points, axis=1)) < 0.1
    assert np.abs(learned.tangent_space(points[:20])[..., 2:]).max() < 0.1


@pytest.mark.parametrize("shape", [(7, 6), (2, 7, 6), (7, 6, 3)])
def test_a_convolutional_autoencoder_learns_images_of_any_layout(shape):
    """Two regions have a brightness each, so the best constant image is far from most."""
    levels = np.random.default_rng(0).uniform(0.1, 0.9, (200, 2))
    rows = np.indices(shape)[shape.index(7)]
    images = levels[:, (rows >= 4).astype(int)].astype(np.float32)
    learned = train_autoencoder(images, architecture="convolutional", channels=8, steps=120)
    assert np.std(learned.reconstruct(images) - images) < 0.25 * np.std(images - images.mean(0))
    assert learned.tangent_space(images[:1]).shape == (1, 3 * 4, images[0].size)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((64,), {}, "needs images"),
        ((8, 8), {"latent": 6}, "Use a multiple of 4"),
        ((8, 8), {"channels": 2}, "channels is 2"),
        ((8, 8), {"architecture": "deep"}, "architecture is 'deep'"),
    ],
)
def test_an_unfit_architecture_is_explained(shape, options, message):
    with pytest.raises(InputError, match=message):
        train_autoencoder(np.zeros((4, *shape)), **{"architecture": "convolutional"} | options)


@pytest.mark.parametrize(("code_radius", "fall"), [(0.1, 0.1 * 10**0.5), (5, 2**0.5)])
def test_codes_kept_near_their_own_against_cauchy_schwarz(code_radius, fall):
    """The score x₁ + x₂ is z₁ + 3z₂, and the nearer of the two balls limits how far it falls."""
    stretch, rows = torch.tensor([[1.0, 0, 0], [0, 3, 0]]).double(), np.arange(1)
    plane = Autoencoder(lambda x: x @ stretch.pinverse(), lambda z: z @ stretch)
    problem = prepare(lambda x: x[:, 0] + x[:, 1], [[2.0, 2, 0]], [1], {})
    placed = place(problem, plane, False)
    geometry, origins = placed.geometry, placed.at(rows)[1]
    region = NearCodes(
        geometry, Ball("l2", 1), origins, geometry.frame(origins.codes), code_radius=code_radius
    )
    cohort = attacked_cohort(problem.classifier, origins, problem.labels, point_keys(0, [0]))
    search = RegionSearch(cohort, rows, region, 20)
    search.from_origins()
    assert 0.97 * fall < 4 - search.lowest[0] < 1.0001 * fall


@pytest.mark.parametrize(("dim", "flat", "degrees"), [(3, 2, 30), (12, 2, 60), (12, 9, 40)])
def test_confined_psi_against_reflection_for_a_tilted_half_space(dim, flat, degrees):
    """Along a space that sees a share c of the half-space's normal, the distance is d/c.

    A false alarm has a chance of about 1e-4. The wrong sampler is the unconfined motion.
    """
    shares = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    normal = torch.tensor(np.repeat(shares / np.sqrt([flat, dim - flat]), [flat, dim - flat]))
    patch, times = ht.FlatPatch(dim=dim, half_widths=[9] * flat), np.array([0.6, 1.5])
    table = confined_hitting_probability(
        lambda x: 1 - x @ normal, patch, np.zeros((1, dim)), [1], time=times, rtol=0.03
    ).table
    assert list(table["space"]) == ["tangent", "tangent", "normal", "normal"]
    assert (table["status"] == "ok").all()
    assert (table["evaluations"] > 1000).all()

    def scores(seen):
        return np.abs(table["psi"] - 2 * special.ndtr(-1 / np.outer(seen, times**0.5)).ravel())

    assert (scores(shares) < 4.5 * table["psi_se"]).all()
    assert (scores(np.ones(2)) > 4.5 * table["psi_se"]).any()


@pytest.mark.parametrize("second", [1e-7, 0])
def test_a_weak_direction_is_tangent_and_a_dead_one_is_noted(second):
    """False alarm 1e-5."""
    rows = torch.tensor([[1, 0, 0], [0, second, 0]], dtype=torch.float64)
    plane = Autoencoder(lambda x: x @ rows.pinverse(), lambda codes: codes @ rows)
    found = confined_hitting_probability(
        lambda x: 1 - 0.6 * x[:, 0] - 0.8 * x[:, 1], plane, np.zeros((1, 3)), [1], time=1
    )
    tangent, exact = found.table.iloc[0], 2 * special.ndtr(-1 if second else -1 / 0.6)
    assert abs(tangent.psi - exact) < 4.5 * tangent.psi_se
    assert any("only 1 of 2 dimensions" in note for note in found.notes) == (not second)


def test_the_weak_direction_of_a_whitened_code_is_searched():
    rows = torch.tensor([[300, 0, 0], [0, 1, 0]], dtype=torch.float64)
    plane = Autoencoder(lambda x: x @ rows.pinverse(), lambda codes: codes @ rows)
    points = np.outer(np.linspace(-0.9, 0.9, 10), [0, 1, 0])
    found = manifold_risks(lambda x: 1 - x[:, 1], plane, points, [1] * 10, epsilon=0.5)
    assert found.table.in_manifold.tolist() == (points[:, 1] > 0).tolist()


def test_a_wrong_point_has_wrong_neighbours_even_if_the_first_rounds_to_it():
    angles, model = np.linspace(0.1, 1.4, 20), nn.Linear(2, 2, bias=False)
    model.weight.data = torch.tensor([[0.0, 0], [1, 1]])
    points = 1000 * np.column_stack([np.cos(angles), np.sin(angles)])
    found = manifold_risks(model, ht.Circle(radius=1000), points, [0] * 20, epsilon=0.01)
    assert found.normal == found.in_manifold == 1


def test_a_manifold_that_loses_the_class_is_warned_of():
    rows = torch.eye(1, 2, dtype=torch.float64)
    line = Autoencoder(lambda x: x @ rows.T, lambda codes: codes @ rows)
    with pytest.warns(MeasurementWarning, match="At 4 of the first 4 inputs the model is right"):
        manifold_risks(lambda x: x[:, 1] - 1, line, np.full((4, 2), 2.0), [1] * 4, epsilon=0.1)


def test_rounding_in_a_decoder_that_returns_float64_is_no_direction():
    rows = torch.tensor([[1, 0.3, 0.2, 0], [0.1, 1, 0.7, 0.9]])
    mixing = torch.tensor([[1, 0.1], [0.3, 1], [0.7, 0.9]])
    plane = Autoencoder(lambda x: x[:, :3], lambda codes: (codes.float() @ mixing @ rows).double())
    assert plane.tangent_space(np.ones((1, 4)))[0].any(axis=1).sum() == 2


def test_confined_psi_where_a_space_is_parallel_to_the_boundary_or_the_point_is_wrong():
    points, options = [[0.0, 0, 0], [2, 0, 0]], {"time": 1, "rtol": 0.2, "atol": 0.01}
    patch = ht.FlatPatch(half_widths=(3, 3))
    table = confined_hitting_probability(
        lambda x: 1 - x[:, 0], patch, points, [1, 1], **options
    ).table
    assert list(table["status"]) == ["ok", "no_boundary", "misclassified", "misclassified"]
    assert (
        list(table["psi_upper"].notna()) == list(table["psi"].isna()) == [False, True, False, False]
    )


def test_confined_points_share_their_batches_and_keep_their_own_spaces():
    angles, calls = np.linspace(0.5, 1.2, 8), []
    points = np.c_[np.cos(angles), np.sin(angles)]

    def wall(x):
        calls.append(len(x))
        return 1.5 - x[:, 0]

    def psi(rows):
        options = {"time": [1, 2], "rtol": 0.2, "output": "logits", "indices": rows}
        return confined_hitting_probability(wall, ht.Circle(), points[rows], **options).table

    together, shared_calls = psi(np.arange(8)), len(calls)
    alone = pd.concat([psi([k]) for k in range(8)], ignore_index=True)
    pd.testing.assert_frame_equal(together, alone)
    assert shared_calls < (len(calls) - shared_calls) / 3


def test_the_synthetic_sets_have_their_labels():
    rules = {
        "2d-single": lambda a, b: a >= 0,
        "2d-double": lambda a, b: np.sign(a) == np.sign(b),
        "3d-single": lambda a, b: a >= np.sin(b),
        "3d-double": lambda a, b: (a >= np.sin(b)) == (b >= 0),
    }
    for name, rule in rules.items():
        data = synthetic_set(name)
        assert (data.labels == rule(*data.inputs.T[:2])).all()
        assert (data.ideal(data.inputs).argmax(1).numpy() == data.labels).all()
        assert data.manifold.distance(data.inputs).max() < 1e-15
        assert np.abs(data.inputs).max() == pytest.approx(1 if "2d" in name else np.pi, rel=0.01)


@pytest.mark.parametrize(("attack", "column"), [("normal", 2), ("in_manifold", 1)])
def test_training_against_an_attack_removes_the_weight_that_it_uses(attack, column):
    """The label is the sign of x₁, and the data have x₂ = x₃ = 0, so plain training is blind."""
    patch, points = ht.FlatPatch(half_widths=(3, 3)), np.array([[2.0, 0, 0], [-2, 0, 0]] * 4)
    model = nn.Linear(3, 1, bias=False)
    model.weight.data = torch.tensor([[1.0, 4, 4]])
    options = {"epsilon": 0.5, "epochs": 30, "rate": 0.3, "steps": 2}
    trained = train_against(model, patch, points, [1, 0] * 4, attacks=attack, **options)
    assert model.weight.tolist() == [[1, 4, 4]]
    assert trained.weight[0, 3 - column] == 4
    before, after = (
        getattr(manifold_risks(m, patch, points, [1, 0] * 4, epsilon=0.6, **QUICK), attack)
        for m in (model, trained)
    )
    assert (before, after) == (1, 0)


def test_training_explains_bad_input():
    data = synthetic_set("2d-single", count=4)
    for model, labels, attack, message in [
        (data.ideal, data.labels, "normal", "needs a torch module"),
        (nn.Linear(2, 2), None, "normal", "needs labels"),
        (nn.Linear(2, 2), data.labels, "tangent", "An attack is 'tangent'"),
    ]:
        with pytest.raises(InputError, match=message):
            train_against(model, data.manifold, data.inputs, labels, epsilon=0.1, attacks=attack)


@pytest.mark.parametrize("job", ["manifold_risks", "confined_hitting_probability", "train_against"])
def test_a_decoder_in_other_units_gets_a_warning_although_the_labels_stay(job):
    points = np.float32(np.linspace(-1, 1, 8)[:, None] * [1, 1])
    line = empirical.Autoencoder(lambda x: x[:, :1], lambda z: 9 * torch.cat([z, z], dim=1))
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight.data[:] = 1
    options = {"time": 1, "rtol": 1} if "confined" in job else {"epsilon": 0.1, "steps": 1}
    with pytest.warns(empirical.MeasurementWarning, match="may work in other units"):
        getattr(empirical, job)(model, line, points, points[:, 0] > 0, **options)


def test_dim_images_are_learnt_as_well_as_bright_ones():
    images = np.random.default_rng(0).random((200, 4, 1), np.float32).repeat(4, axis=2)

    def error(scale):
        learnt = empirical.train_autoencoder(scale * images, latent=4, width=16, steps=200)
        return np.std(learnt.reconstruct(scale * images) / scale - images)

    assert error(1e-4) == pytest.approx(error(1), rel=0.1)


def test_an_autoencoder_refuses_its_columns_in_another_order():
    table = pd.DataFrame(np.random.default_rng(0).random((8, 3)), columns=list("abc"))
    learnt = empirical.train_autoencoder(table, width=4, steps=1)
    assert learnt.reconstruct(table).shape == (8, 3)
    with pytest.raises(empirical.InputError, match="fitted on the columns 'a', 'b', 'c'"):
        learnt.reconstruct(table[list("cba")])
    with pytest.raises(empirical.InputError, match="fitted on the columns 'a', 'b', 'c'"):
        empirical.manifold_risks(lambda x: x[:, 0] - 0.5, learnt, table[list("cba")], epsilon=0.1)
