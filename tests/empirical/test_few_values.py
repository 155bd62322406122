"""Intervals keep their width where few points, seeds or hits agree by luck."""

import numpy as np

import empirical
from empirical._runs.compare import _geometric_mean
from empirical._runs.comparison import by_group, points_of
from empirical._runs.summary import Estimate


def wall(place):
    return lambda x: place - x[:, 0]


def test_surveys_that_agree_at_every_point_do_not_prove_the_models_equal():
    points, options = np.zeros((100, 2)), {"sigma": 1.0, "output": "logits"}
    runs = [empirical.survey(wall(place), points, **options) for place in (1, 1 + 1e-9)]
    psi = empirical.compare(runs).table.set_index("quantity").loc["psi"]
    # One more hit in either survey would have given this ratio.
    assert psi["high"] > 1 + 1 / runs[0].curve["hits"][0]


def test_intervals_over_two_seeds_cover():
    """At 95%, 75 misses in 1,000 have a chance of 0.04%. Satterthwaite's rule misses about 120."""
    generator = np.random.default_rng(0)
    shapes = (1, 2), (30, 1), (30, 2)
    logs = (sum(generator.normal(0, 0.1, shape) for shape in shapes) for _ in range(1000))
    value, _, high = np.log([_geometric_mean(each) for each in logs]).T
    assert (abs(value) > high - value).sum() < 75
    assert (abs(value) > (high - value) / 3).sum() >= 75  # The control.


def test_a_small_ratio_keeps_its_digits():
    assert Estimate(1.6e-4, 1.2e-4, 2e-4).as_ratio() == "0.00016 (0.00012 to 0.0002)"


def test_a_class_of_one_point_gets_the_spread_of_the_others():
    points = np.array([[0.0, 0], [0, 1], [0, 2], [0, 3], [2, 0]])
    run = empirical.measure(wall(1), points, output="logits", rtol=0.2)
    run.table["tau"] *= [0.25, 0.5, 2, 4, 1]
    lone = by_group(run, "label").iloc[-1]
    spread = np.log(points_of(run)["tau_over_flat"][:4]).std()
    assert np.log(lone["high"] / lone["τ over flat"]) > 2 * spread


def test_a_normal_of_no_length_has_an_error():
    options = {"output": "logits", "normals": True, "radius": 1.5, "rtol": 0.2}
    run = empirical.measure(lambda x: x[:, 0].abs() - 1, np.zeros((6, 2)), **options)
    assert (run.table["normal_length"] == 0).any()
    assert (run.table["normal_length_se"] > 0.02).all()
