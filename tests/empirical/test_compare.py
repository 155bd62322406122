"""Ratios between runs."""

import io
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import empirical
import heattheory as ht
from empirical import InputError, plots
from empirical._runs.compare import _geometric_mean
from empirical._runs.summary import against_flat, shape_of

POINTS = np.outer(np.linspace(0.5, 1.5, 4), -np.eye(8)[0]).astype(np.float32)


def plane(shift=0.0):
    return lambda x: shift - x[:, 0]


@pytest.fixture(scope="module")
def run():
    return empirical.measure(plane(), POINTS, volume=0.1, rtol=0.3, output="logits")


def scaled(run, factors):
    table = run.table
    return replace(
        run, table=table.assign(radius=table.radius * factors, time=table.time * factors**2)
    )


def test_two_runs_have_student_s_paired_interval(run):
    factors = np.array([1.1, 1.3, 1.2, 1.6])
    found = empirical.compare({"a": run, "b": scaled(run, factors)})
    row = found.table.set_index("quantity").loc["radius"]
    exact = np.exp(stats.ttest_1samp(np.log(factors), 0).confidence_interval())
    assert [row.ratio, row.low, row.high] == pytest.approx([stats.gmean(factors), *exact])
    assert found.at == "equal volume"
    assert "luck of training" in found.summary()


@pytest.mark.parametrize(
    ("first", "second", "units", "is_ranked"),
    [
        ({}, {}, None, True),
        ({}, {}, "inches", False),
        ({}, {"noise": {"kind": "scaled"}}, None, False),
        ({}, {"target": [1]}, None, False),
        ({"noise": {"kind": "layer"}}, {"noise": {"kind": "layer"}}, None, False),
    ],
)
def test_which_runs_are_called_more_robust(run, first, second, units, is_ranked):
    def changed(run, settings, **rest):
        settings = run.manifest["settings"] | settings
        return replace(run, manifest=run.manifest | {"settings": settings} | rest)

    twice = changed(scaled(run, 2), second, units=units or run.manifest["units"])
    text = empirical.compare({"a": changed(run, first), "b": twice}).summary()
    assert ("that of a, so it is more robust" in text) == is_ranked
    assert ("and in inches" in text) == bool(units)
    assert ("that layer's own units" in text) == (second.get("noise") == {"kind": "layer"})


def test_groups_that_differ_only_by_seed_have_welch_s_interval(run):
    first, second = np.array([1, 1.2, 0.9]), np.array([1.5, 2.0, 1.1])
    groups = {name: [scaled(run, k) for k in each] for name, each in (("a", first), ("b", second))}
    row = empirical.compare(groups).table.set_index("quantity").loc["radius"]
    welch = stats.ttest_ind(np.log(second), np.log(first), equal_var=False)
    assert [row.low, row.high] == pytest.approx(np.exp(welch.confidence_interval()))


@pytest.mark.parametrize(
    ("seeds", "of_seed", "of_recipe"), [(3, 0.1, 0.1), (5, 0.1, 0), (3, 0.02, 0.5)]
)
def test_seed_groups_reject_a_true_null_about_one_time_in_twenty(seeds, of_seed, of_recipe):
    """Over 2,000 repeats a rate of 5% is uncertain by 0.5 points, and Welch's test is cautious."""
    rng, rejected = np.random.default_rng(0), np.zeros(2)
    for _ in range(2000):
        logs = rng.normal(0, 1, (40, 1)) + rng.normal(0, of_recipe, (2, 40, 1))
        logs = logs + rng.normal(0, of_seed, (2, 1, seeds)) + rng.normal(0, 0.1, (2, 40, seeds))
        # The negative control pools each group, and so forgets the luck of training.
        for k, groups in enumerate((logs, logs.mean(axis=2, keepdims=True))):
            _, low, high = _geometric_mean(groups[1], -groups[0])
            rejected[k] += not low < 1 < high
    assert 0.025 < rejected[0] / 2000 < 0.068
    assert rejected[1] / 2000 > 0.3 or of_seed < 0.1


def test_equal_radius_compares_the_chances(run):
    options = {"radius": run.table.radius, "rtol": 0.1, "output": "logits"}
    found = empirical.compare([run, empirical.measure(plane(0.2), POINTS, **options)])
    sigma, distances = np.sqrt(run.table.time), -POINTS[:, 0]
    exact = stats.gmean(special.ndtr(-(distances + 0.2) / sigma) / special.ndtr(-distances / sigma))
    row = found.table.set_index("quantity").loc["psi"]
    assert found.at == "equal radius"
    assert row.ratio == pytest.approx(exact, rel=0.3)


def test_runs_of_different_dimension_are_compared_by_their_deviation(run):
    noise = empirical.Noise.masked(np.arange(8) < 2)
    masked = empirical.measure(plane(), POINTS, volume=0.1, rtol=0.3, output="logits", noise=noise)
    ratios = empirical.compare([run, masked]).table.set_index("quantity").ratio
    assert "radius" not in ratios
    assert ratios["deviation"] == pytest.approx(
        stats.gmean(masked.table.time / run.table.time) ** 0.5
    )


def test_surveys_over_epochs():
    points = np.tile(POINTS, (2000, 1))
    options = {"sigma": [0.01, 1], "output": "logits"}
    runs = {k: empirical.survey(plane(k / 10), points, seed=k, **options) for k in (0, 2, 5)}
    found = empirical.compare(runs)
    assert found.table.query("sigma < 1").ratio.isna().all()
    table = found.table.query("sigma == 1 and run == '5'").set_index("quantity")
    exact = special.ndtr(POINTS[:, 0] - 0.5).sum() / special.ndtr(POINTS[:, 0]).sum()
    for name, value in (("psi", exact), ("gamma", exact), ("psi_over_2gamma", 1)):
        assert abs(table.ratio[name] - value) < table.high[name] - table.low[name] < 0.2
    axes = Figure().subplots()
    assert plots.trend(found, "psi", ax=axes) is axes.figure
    assert list(axes.containers[-1].lines[0].get_xdata()) == [0, 2, 5]


def test_names_stay_text(run):
    found = empirical.compare({"a_1 & 50%": run, r"[\input{x}] | <b>*": scaled(run, 2.0)})
    assert (
        r"{[}\textbackslash{}input\{x\}] \textbar{} \textless{}b\textgreater{}{*}"
        in found.to_latex()
    )
    assert r"a\_1 \& 50\%" in found.to_latex()
    assert found.to_latex().isascii()
    assert r"| \[\\input{x}\] \| \<b\>\* | 2.000" in found.to_markdown()


def test_signs_in_names_become_latex_commands(run):
    text = empirical.compare({"plain": run, "ℓ∞ ε≤10⁻³ λ--Δ": run}).to_latex()
    assert r"$\ell$$\infty$ $\epsilon$$\leq$10$^-$$^3$ $\lambda$-{}-$\Delta$" in text


def test_a_model_that_comes_twice_in_a_group_is_noted(run):
    one, other = (
        replace(run, manifest=run.manifest | {"model": run.manifest["model"] | {"digest": digest}})
        for digest in "12"
    )
    notes = empirical.compare({"a": [one, other], "b": [other, other], "c": [run, run]}).notes
    assert [note[:13] for note in notes if "same model" in note] == ["Two runs of b"]


def test_a_difference_within_the_estimator_s_bias_is_not_called_real(run):
    def interval(factor):
        lower = replace(run, table=run.table.assign(tau=factor * run.table.tau))
        table = empirical.compare({"a": run, "b": lower}).table
        return table.set_index("quantity").loc["tau_over_flat"]

    assert interval(0.97).high < 1 < interval(0.994).high


def test_what_cannot_be_compared(run):
    survey = empirical.survey(plane(), POINTS, sigma=1, output="logits")
    other = replace(run, table=run.table.assign(index=run.table["index"] + 10))
    for runs, cause in (
        ([run], "at least two"),
        ([run, survey], "both results of measure"),
        ([run, other], "does not share its points"),
        ([survey, empirical.survey(plane(), POINTS, sigma=2, output="logits")], "share no σ"),
    ):
        with pytest.raises(InputError, match=cause):
            empirical.compare(runs)


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [3, 0, 1, 2]])
@pytest.mark.parametrize("target", [None, "c"])
def test_classes_are_matched_by_name_between_runs(order, target):
    names, labels = np.array(list("abcC")), np.repeat(np.arange(4), 2)

    def run_of(bias, order):
        def model(x):
            return (x + x.new_tensor(bias))[:, order]

        given = {"classes": names[order], "target": target, "volume": 0.1, "rtol": 0.5}
        return empirical.measure(model, np.eye(4)[labels], names[labels], output="logits", **given)

    bias = [0, 0, -0.5, -0.7]
    first, second = run_of([0] * 4, [0, 1, 2, 3]), run_of(bias, order)
    ratios = (second.table.radius / first.table.radius)[first.table.status == "ok"]
    found = empirical.compare([first, second])
    row = found.table.set_index("quantity").loc["radius"]
    assert (row.points, row.ratio) == (len(ratios), pytest.approx(stats.gmean(ratios)))
    assert "setting of target" not in found.summary()
    drawn = plots.paired_differences([first, second], "radius").axes[0].collections[0]
    assert len(drawn.get_offsets()) == len(ratios)


@pytest.mark.parametrize(
    ("names", "target", "is_same"),
    [
        (["nein", "ja", "Kran", "Kranich", "TV"], 3, True),
        (["no", "yes", "crane", "crane", "TV set"], 3, True),
        (["no", "yes", "crane", "crane", "TV set"], 2, False),
        (["no", "yes", "TV", "Crane", "Crane"], 4, True),
        (["no", "yes", "TV", "Crane", "Crane"], 3, False),
    ],
)
def test_a_target_is_matched_among_renamed_and_repeated_names(run, names, target, is_same):
    def named(names, target):
        settings = run.manifest["settings"] | {"target": [target]}
        return replace(run, manifest=run.manifest | {"classes": names, "settings": settings})

    found = empirical.compare(
        [named(["no", "yes", "crane", "crane", "tv"], 3), named(names, target)]
    )
    assert found.table.points.max() == len(POINTS)
    assert ("Only a change to the target, class crane," in found.summary()) == is_same
    assert ("setting of target" in found.summary()) != is_same
    assert ("taken to be one" in found.summary()) == (is_same and names[target] != "crane")


def test_noise_at_each_point_is_judged_over_all_of_a_folder_s_calls(tmp_path):
    scales = np.linspace(1, 2, POINTS.size).reshape(POINTS.shape)

    def run_at(rows, scales, shift=0.0, out=None):
        given = {"volume": 0.1, "rtol": 0.3, "output": "logits", "indices": rows, "out": out}
        noise = empirical.Noise.scaled(scales[rows])
        return empirical.measure(plane(shift), POINTS[rows], noise=noise, **given)

    for name, own in (("a", scales), ("b", scales * [[0.5], [0.5], [1], [1]])):
        for rows in ([0, 1], [2, 3]):
            run_at(rows, own, out=tmp_path / name)
    folders = [tmp_path / "a", tmp_path / "b"]
    assert "different arrays of noise" in empirical.compare(folders).summary()
    at_once = run_at([3, 1, 0], scales, shift=5)
    assert "so it is more robust" in empirical.compare([folders[0], at_once]).summary()
    del at_once.manifest["noise_digests"]
    unchecked = empirical.compare([folders[0], at_once]).summary()
    assert ("so it is" in unchecked, "does not record its noise" in unchecked) == (False, True)


def test_models_that_order_a_file_s_columns_differently_are_compared(cli, tmp_path):
    table, labels = load_iris(return_X_y=True, as_frame=True)
    for name, rows in (("same", table), ("other", table + 0.01)):
        rows.assign(label=labels).to_csv(tmp_path / f"{name}.csv", index=False)
    for name, columns, data in (("a", list(table), "same"), ("b", sorted(table), "same"),
                                ("c", sorted(table), "other")):  # fmt: skip
        joblib.dump(
            LogisticRegression(max_iter=999).fit(table[columns], labels), tmp_path / "m.pkl"
        )
        flags = "--trust", "--rtol", "0.5", "--points", "0:3", "--out", tmp_path / name
        assert cli("measure", tmp_path / "m.pkl", tmp_path / f"{data}.csv", *flags)[0] == 0
    assert cli("compare", tmp_path / "a", tmp_path / "b")[0] == 0
    assert "does not share its points" in cli("compare", tmp_path / "a", tmp_path / "c")[1]


def test_surveys_share_a_sigma_that_differs_only_by_rounding():
    runs = [
        empirical.survey(plane(), np.tile(POINTS, (20, 1)), sigma=sigma, output="logits")
        for sigma in (1.1 * np.array([1, 3]), [1.1, 3.3])
    ]
    assert set(empirical.compare(runs).table.sigma) == {1.1, 3.3}


def test_groups_from_the_command_line(cli, tmp_path):
    for k in range(4):
        options = {"sigma": 2, "output": "logits", "out": tmp_path / str(k)}
        empirical.survey(plane(k / 10), np.tile(POINTS, (20, 1)), **options)
    groups = [f"{name}={tmp_path / a},{tmp_path / b}" for name, a, b in ("x01", "y23")]
    status, printed = cli("compare", *groups, "--markdown")
    assert (status, "| y | 2 |" in printed) == (0, True)
    assert "luck of training" in cli("compare", tmp_path / "0", tmp_path / "1", "--latex")[1]
    assert isinstance(empirical.load_run(tmp_path / "0").curve, pd.DataFrame)


def test_plots_embed_truetype_fonts(run):
    plots.distribution(run).savefig(file := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in file.getvalue()
    assert b"/Type3" not in file.getvalue()


@pytest.mark.parametrize("far", [3.0, 30.0])
def test_points_with_nothing_wrong_in_the_ball_do_not_reverse_a_verdict(far):
    """The second model is a little nearer at four points, and beyond the ball at eight."""
    distances = {"a": np.full(12, 1.5), "b": np.array([1.2] * 4 + [far] * 8)}
    given = {"radius": 8**0.5, "rtol": 0.2, "output": "logits"}
    found = empirical.compare(
        {
            name: empirical.measure(plane(), np.outer(each, -np.eye(8)[0]), **given)
            for name, each in distances.items()
        }
    )
    gamma = found.table.set_index("quantity").loc["gamma"]
    assert "less robust" not in found.summary()
    if far == 3:
        exact = stats.gmean(special.ndtr(-distances["b"]) / special.ndtr(-1.5))
        assert (gamma["points"], gamma["ratio"]) == (12, pytest.approx(exact, rel=0.25))
        assert "so it is more robust" in found.summary()
    else:
        assert gamma["points"] == 4
        assert "only some runs have a value of γ" in found.summary()


def test_runs_that_share_no_tau(cli, tmp_path):
    def run_at(name, distances, radius=8**0.5):
        given = {"radius": radius, "rtol": 0.2, "output": "logits", "out": tmp_path / name}
        return empirical.measure(plane(), np.outer(distances, -np.eye(8)[0]), **given)

    first = run_at("a", [1.5, 1.5, 3, 3])
    run_at("b", [3, 3, 1.5, 1.5])
    assert cli("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "page.html")[0] == 0
    with pytest.raises(InputError, match="fewer than two points"):
        empirical.compare([first, run_at("c", [30, 30, 3, 3], radius=6.0)])


def test_a_summary_and_a_report_say_that_the_most_robust_points_are_left_out(tmp_path):
    points = np.outer([1, 1, 10, 10, 10], -np.eye(8)[0])
    run = empirical.measure(plane(), points, radius=2, rtol=0.5, distances=True, output="logits")
    page = empirical.write_report(run, tmp_path / "page.html").read_text(encoding="utf-8")
    for text in (run.summary(), page):
        assert "leave out 3 of 5 points" in text
        assert "median distance of 10," in text


def test_runs_with_other_noise_at_each_point_are_not_ranked():
    def run_at(scale, shift=0.0):
        noise = empirical.Noise.scaled(np.full(POINTS.shape, scale))
        given = {"volume": 0.1, "rtol": 0.3, "output": "logits", "noise": noise}
        return empirical.measure(plane(shift), POINTS, **given)

    first = run_at(1.0)
    assert "so it is more robust" in empirical.compare([first, run_at(1.0, 5)]).summary()
    halved = empirical.compare([first, run_at(0.5)]).summary()
    assert "so it is" not in halved
    assert "different arrays of noise" in halved


def test_a_distribution_of_psi_has_the_points_without_a_tau():
    distances = np.array([1, 1, 3, 3, 3])
    run = empirical.measure(
        plane(), np.outer(distances, -np.eye(8)[0]), radius=8**0.5, rtol=0.2, output="logits"
    )
    drawn = plots.distribution(run, "psi").axes[0].collections[0].get_offsets()[:, 0]
    assert run.table["tau"].count() == 2
    assert list(drawn) == pytest.approx(run.table["psi"].tolist())


def test_a_heat_map_counts_only_the_target(tmp_path):
    def scores(x):
        return np.column_stack([0 * x[:, 0], x[:, 1] - 0.2, 1e3 * (x[:, 0] - 1)])

    points = np.array([[0.0, 0.0], [-2, -2], [0.5, 2]])
    run = empirical.measure(scores, points, target=2, radius=2.0, rtol=0.5, out=tmp_path)
    image = plots.heat_map(run, time=1).axes[0].images[0]
    (left, right, bottom, top), heat = image.get_extent(), image.get_array()
    row, column = (int(len(heat) * -a / (b - a)) for a, b in ((bottom, top), (left, right)))
    assert heat[row, column] == pytest.approx(2 * special.ndtr(-1), abs=0.03)


def test_a_heat_signature_keeps_the_tangent_and_the_normal_space_apart():
    found = empirical.confined_hitting_probability(
        plane(1.5), ht.Circle(), [[0.6, 0.8]], time=[1, 2], rtol=0.3, output="logits"
    )
    labels = plots.heat_signature(found).axes[0].get_legend_handles_labels()[1]
    assert labels == ["point 0, normal", "point 0, tangent"]


def test_a_small_shortfall_at_many_points_is_not_called_below_flat(run):
    """The estimator's own bias is of the first size."""
    rows = pd.concat([run.table] * 2000, ignore_index=True)
    for factor, verdict in ((0.994, "consistent with flat"), (0.97, "below flat")):
        assert against_flat(rows.assign(tau=factor * rows.tau_flat)).startswith(verdict)


def test_a_small_shortfall_at_many_points_is_called_neither_bent_nor_rough(run):
    rows = pd.concat([run.table] * 2000, ignore_index=True).assign(bending_se=0.03)
    for factor, is_clear in ((0.996, False), (0.97, True)):
        shaped = rows.assign(bending=factor, roughness=1 / factor, roughness_se=0.03)
        bends, rough = shape_of(shaped)
        assert ("closes round" in bends) == ("is rough" in rough) == is_clear


def survey_at(distances, sigma):
    """Each point lies at its own distance from a plane."""
    points = np.zeros((2000, 4), np.float32)
    points[:, 1] = np.arange(2000) % 2 * 1000
    near, far = distances

    def model(x):
        return np.where(np.asarray(x[:, 1]) < 500, near, far) - np.asarray(x[:, 0])

    return empirical.survey(model, points, np.ones(2000, int), sigma=sigma, output="logits")


def test_a_third_run_in_other_units_leaves_a_pair_ranked():
    runs = {name: survey_at((d, d), [1]) for name, d in zip("abc", (0.5, 1, 1), strict=True)}
    runs["c"].manifest["units"] = "metres"
    ranked = [
        line for line in empirical.compare(runs).summary().split("\n") if "so it is more" in line
    ]
    assert [" of b " in line for line in ranked] == [True]


def test_surveys_whose_curves_cross_are_not_ranked():
    """γ is 0.023 against 0.21 at the first σ, and 0.31 against 0.24 at the second."""
    runs = {"a": survey_at((1, 1), [0.5, 2]), "b": survey_at((0.1, 8), [0.5, 2])}
    text = empirical.compare(runs).summary()
    assert "that of a at σ = 2, but which of them is more robust depends on σ" in text
    runs["b"] = survey_at((3, 3), [0.5, 2])
    text = empirical.compare(runs).summary()
    assert "that of a at σ = 2, so it is more robust" in text
    assert "each needs 10 hits" in text


def test_a_third_run_changes_neither_the_verdict_nor_the_caveat_of_a_pair(run):
    pair = {"a": run, "b": scaled(run, np.array([1.2, 1.21, 1.22, 1.2]))}
    statuses = ["no_boundary"] * 2 + ["ok"] * 2
    partial = replace(run, table=run.table.assign(status=statuses))
    text = empirical.compare(pair | {"c": [partial, run]}).summary()
    assert "that of a, so it is more robust" in text
    assert "The intervals of b hold only for the models that were measured" in text
    assert "the points that a and c get right" in text


def test_a_run_without_values_is_named_with_its_remedy(run):
    spent = replace(run, table=run.table.assign(status="budget_spent", tau=np.nan))
    with pytest.raises(InputError, match=r"run of b is budget_spent\. Raise max_evaluations"):
        empirical.compare({"a": run, "b": spent})


def test_runs_that_differ_in_their_steps_or_bounds_say_so(run):
    given = {"inputs": POINTS, "volume": 0.1, "rtol": 0.3}
    labels = empirical.measure(lambda x: (x[:, 0] < 0).long(), **given)
    assert "followed their paths in steps" in empirical.compare([run, labels]).summary()
    bounded = empirical.measure(plane(1), bounds=(-99, 99), output="logits", **given)
    assert "so it is more robust" not in empirical.compare([run, bounded]).summary()
    free = empirical.measure(plane(1), output="logits", **given)
    assert "so it is more robust" in empirical.compare([run, free]).summary()


def test_sorting_a_survey_s_table_changes_no_comparison():
    points = np.random.default_rng(0).random((200, 2))
    whole, part = (
        empirical.survey(lambda x: 1.2 - x[:, 0], points[:count], sigma=1, output="logits")
        for count in (200, 100)
    )
    expected = empirical.compare([whole, part]).table
    whole.table.sort_values("margin", inplace=True)
    found = empirical.compare([whole, part]).table
    assert found["ratio"].notna().any()
    np.testing.assert_allclose(found["ratio"], expected["ratio"])
    whole.table["index"] += 1
    with pytest.raises(empirical.InputError, match="no longer match"):
        empirical.compare([whole, part])
