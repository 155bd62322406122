"""The generalisation bound and Algorithm 1 fail no more often than they promise."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import nn
from torch.nn import functional

import empirical
from empirical import compress, heat_bound
from empirical._engine.keys import point_keys
from empirical._inputs.data.source import from_array
from empirical._inputs.model.held import needed_arrays
from empirical._methods.compress.bound import Terms, bound_columns
from empirical._methods.compress.eta import heat_curve
from empirical._methods.compress.second_model import classifier_for
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.thinning import sparsified
from empirical._methods.compress.walks import walk_points
from empirical._work.problem import prepare
from heattheory._generalisation import mean_upper_bound

RESAMPLES = 1000


def exceeds(failures, rate, trials=RESAMPLES):
    """A one-sided test whose false alarms have a chance of 1e-4."""
    return stats.binomtest(int(failures), trials, rate, "greater").pvalue < 1e-4


def true_psi(separation, time):
    """For a margin that is N(separation, 1), seen at times 0 and ``time``; by Owen's T."""
    spread = np.sqrt(1 + time)
    later = separation / spread
    both_right = (special.ndtr(separation) + special.ndtr(later)) / 2
    return 1 - both_right + special.owens_t(later, np.sqrt(time))


def test_the_oracle_of_the_resamples():
    law = stats.multivariate_normal([0.3, 0.3], [[1, 1], [1, 1.5]])
    assert true_psi(0.3, 0.5) == pytest.approx(1 - law.cdf([np.inf] * 2, lower_limit=[0, 0]), 1e-4)


def test_the_bound_holds_over_resamples_of_a_problem_that_is_overfitted():
    """x = y·μ + N(0, I). The original is the mean of y·x; the compressed keeps its 100 signs."""
    dim, samples, time = 100, 200, 0.04
    rng, centre = np.random.default_rng(0), np.full(dim, 0.02)
    setting = Setting(prepare(nn.Linear(dim, 1), np.zeros((samples, dim), np.float32), None, {}))
    pair = [setting.problem.classifier, classifier_for(setting, nn.Linear(dim, 1))]
    terms, rows = Terms(samples, dim, 0, 0.05), []
    for number in range(RESAMPLES):
        signs = rng.choice([-1, 1], samples)
        points = (signs[:, None] * centre + rng.standard_normal((samples, dim))).astype(np.float32)
        weight = signs @ points
        for classifier, values in zip(pair, (weight, np.sign(weight)), strict=True):
            classifier.forward.model.weight[0] = torch.tensor(values)
            classifier.forward.model.bias[0] = 0
        problem = replace(setting.problem, source=from_array(points), labels=(signs + 1) // 2)
        resampled = replace(setting, problem=problem)
        hits = walk_points(resampled, pair, samples, time, 1, point_keys(number, [0]))
        curve, separation = heat_curve(hits, time, 1), np.sign(weight) @ centre / np.sqrt(dim)
        table = bound_columns(curve, samples, terms)
        rows.append(
            [table["bound"], table["sharper"], true_psi(separation, np.array(table["time"]))]
        )
    bound, sharper, truth = np.swapaxes(rows, 0, 1)
    # The control does not pay for the signs, as if they had been chosen before the data.
    unpaid = bound - terms.size_term + Terms(samples, 0, 0, 0.05).size_term
    failures = [(limit < truth).any(axis=1).sum() for limit in (bound, sharper, unpaid)]
    assert np.median(bound[:, 0]) < 1
    assert [exceeds(count, 0.05) for count in failures] == [False, False, True]


@pytest.mark.parametrize("samples", [10, 1000])
def test_the_relative_entropy_bound_against_exact_binomial_tails(samples):
    counts = np.arange(samples)
    upper = mean_upper_bound(mean=counts / samples, samples=samples, failure_probability=0.05)
    tails = stats.binom.cdf(counts, samples, upper)
    assert tails[0] == pytest.approx(0.05)
    assert (tails <= 0.05 + 1e-12).all()
    assert (tails > 0.002).all()
    paid = mean_upper_bound(mean=counts / samples, samples=samples, failure_probability=0.4, bits=3)
    np.testing.assert_allclose(paid, upper)


@pytest.mark.parametrize(("inflation", "trials"), [(1, RESAMPLES), (4, 50)])
def test_algorithm_1_keeps_to_beta_in_a_linear_and_a_convolutional_layer(inflation, trials):
    """The control inflates α by √(h/2), as the printed probabilities do."""
    alpha, beta, rng = 0.5, 0.2, np.random.default_rng(0)
    kernel = torch.tensor(rng.choice([-1.0, 1.0], (32, 8, 3, 3)))
    patch = torch.tensor(rng.standard_normal((1, 8, 3, 3)))
    matrices = {"convolution": kernel.flatten(1).numpy(), "linear": np.ones((32, 72))}
    alphas = dict.fromkeys(matrices, inflation * alpha)
    failures = np.zeros(2)
    for number in range(trials):
        thin = sparsified(matrices, alphas, beta, number)
        change = torch.tensor(thin["convolution"]).view_as(kernel) - kernel
        errors = functional.conv2d(patch, change), (thin["linear"] - 1) @ patch.ravel().numpy()
        failures += [np.linalg.norm(error) > alpha * 48 * patch.norm().item() for error in errors]
    assert [exceeds(count, beta, trials) for count in failures] == [inflation > 1] * 2


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=20_000)
    points = rng.standard_normal((20_000, 20)).astype(np.float32)
    points[:, 0] += 4 * labels - 2
    model = nn.Linear(20, 2, bias=False)
    model.weight.data = torch.tensor(0.05 * rng.standard_normal((2, 20))).float()
    model.weight.data[:, 0] = torch.tensor([-1, 1])
    return model, compress(model, points[:8], keep=0.05), points, labels


def test_every_term_of_the_bound(blobs):
    model, small, points, labels = blobs
    result = heat_bound(model, small, points, labels, steps=1, confidence=0.9, extra_bits=7)
    heat, lagged, cold = result.table.itertuples()
    bits = 8 * len(small.data) + 104 + 7
    assert heat.size == pytest.approx(np.sqrt((bits * np.log(2) + np.log(20)) / 40_000))
    assert result.bound == pytest.approx(heat.psi + heat.eta + heat.monte_carlo + heat.size)
    assert 0 < heat.monte_carlo < np.sqrt(np.log(40) / 40_000)
    assert cold.psi == np.mean(model(torch.tensor(points)).argmax(1).numpy() != labels)
    assert cold.psi_compressed == np.mean((points[:, 0] > 0) != labels)
    assert cold.monte_carlo == 0
    assert heat.psi > 2 * cold.psi
    assert true_psi(2, heat.time) < heat.sharper < heat.bound < 0.3
    assert lagged.psi_compressed <= heat.psi
    assert not result.vacuous
    assert "90% confidence" in result.summary()
    assert "does not hold the architecture" in result.summary()


def test_eta_and_the_lag_pay_for_a_worse_model(blobs):
    model, _, points, labels = blobs
    worse = nn.Linear(20, 2)
    worse.load_state_dict({"weight": model.weight.data, "bias": torch.tensor([0, 1.0])})
    table = heat_bound(model, worse, points, labels, time=1, steps=8, bits=0, walks=5000).table
    heat, lagged, cold = table.itertuples()
    assert heat.psi + heat.eta == pytest.approx(heat.psi_compressed)
    assert heat.eta > 0 < lagged.lag == 1 - lagged.time
    assert lagged.psi_compressed <= lagged.psi
    assert cold.monte_carlo > 0
    assert (heat.walks, heat.samples) == (5000, 20_000)


def test_the_bound_is_for_the_file_and_pays_for_preprocessing(blobs):
    model, small, points, labels = blobs
    options = {"time": 0.5, "steps": 1, "walks": 500}
    before = heat_bound(model, small, points[:2000], labels[:2000], **options).table
    changed = replace(small, model=nn.Linear(20, 2, bias=False))
    after = heat_bound(model, changed, points[:2000], labels[:2000], mean=0, **options).table
    assert before.psi_compressed.equals(after.psi_compressed)
    assert after.choice_bits[0] == before.choice_bits[0] + 64


def as_buffers_in_a_closure(layer):
    memory = nn.Module()
    for name, values in layer.state_dict().items():
        memory.register_buffer(name, values)
    return lambda x: x @ memory.weight.T + memory.bias


@pytest.mark.parametrize(
    "hold", [lambda layer: layer, lambda layer: layer.forward, partial, as_buffers_in_a_closure]
)
def test_the_bound_pays_for_layers_that_are_not_registered(hold):
    class Holder(nn.Linear):
        def forward(self, x):
            return super().forward(self.hidden[0](x))

    torch.manual_seed(0)
    points, model = torch.randn(50, 20), Holder(50, 2)
    model.hidden = [hold(nn.Linear(20, 50))]
    labels = model(points).argmax(dim=1)
    small = empirical.compress(model, points, labels, keep=1, epochs=0)
    found = heat_bound(model, small, points, labels, time=1, steps=1)
    # A random float is compressed to between 24 and 32 bits.
    assert 24 < (found.table.model_bits[0] - 8 * len(small.data)) / (21 * 50) < 33


@pytest.mark.parametrize("is_buffer", [True, False])
def test_the_bound_pays_for_numbers_that_the_file_leaves_out(is_buffer):
    class Memory(nn.Linear):
        def forward(self, x):
            weights = torch.softmax(-50 * torch.cdist(x, self.seen[:, :-1]), dim=1)
            self.last_weights = weights
            return super().forward(weights @ self.seen[:, -1:])

    torch.manual_seed(0)
    points, labels, model = torch.randn(1000, 10), torch.randint(2, (1000,)), Memory(1, 2)
    model.load_state_dict({"weight": torch.tensor([[-1.0], [1]]), "bias": torch.zeros(2)})
    seen = torch.cat([points, 2.0 * labels[:, None] - 1], dim=1)
    if is_buffer:
        model.register_buffer("seen", seen, persistent=False)
    else:
        model.seen = seen
    with torch.no_grad():
        model(points[:50])
    result = heat_bound(model, compress(model, points, keep=1), points, labels, time=1e-4, steps=1)
    assert result.table.psi[0] == 0
    assert result.bound > 0.5  # The labels are coin tosses, so that is the error on unseen data.
    assert "not in its file, in 'seen'." in result.notes[-1]


def test_a_memory_that_each_call_copies_is_no_mere_record():
    model = nn.Linear(1, 2)
    model.memory = [torch.ones(3)]

    def call():
        model.memory = [each.clone() for each in model.memory]
        return torch.eye(2)

    assert needed_arrays(model, call) is None


def test_a_bound_of_one_is_called_vacuous(blobs):
    model, small, points, _ = blobs
    result = heat_bound(model, small, points[:50], time=1, steps=2)
    assert result.vacuous
    assert "The bound is vacuous" in result.summary()
    assert "disagreement" in result.summary()
    with pytest.raises(empirical.InputError, match="bits="):
        heat_bound(model, small.model, points[:50])
