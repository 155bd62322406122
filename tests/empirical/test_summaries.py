"""What summaries, the opening of a report and exports make of a run's rows."""

import re

import numpy as np
import pytest
from scipy import stats

import empirical
from empirical._runs.summary import mean_saturation

AXIS = -np.eye(4)[0]


def plane(x):
    return -x[:, 0]


def page_of(run, folder):
    return empirical.write_report(run, folder / "page.html").read_text(encoding="utf-8")


def test_a_target_is_stated_by_its_name(tmp_path):
    given = {"classes": ["1", "2", "3"], "target": "3", "rtol": 0.5, "output": "logits"}
    run = empirical.measure(lambda x: x, np.eye(3), **given)
    summary, page = run.summary(), page_of(run, tmp_path)
    assert "1% is class 3" in summary
    assert "[2]" not in page.split("Settings")[-1]
    for text in (summary, page):
        assert "Only a change to the target, class 3, counts as wrong." in text
        assert "own label is the target are left out (1 here)" in text
        assert "often the most robust" not in text
    assert "Try another volume" not in summary


def test_median_chances_at_a_given_radius_count_the_points_without_a_tau(tmp_path):
    """The median point lies outside the ball, at 2.2σ. Its errors are 10%, so 40% is four."""
    distances = np.array([0.3, 0.3, 1.1, 9, 9])
    run = empirical.measure(plane, np.outer(distances, AXIS), radius=1, rtol=0.05, output="logits")
    assert list(run.table.status) == ["ok"] * 2 + ["no_boundary"] * 3
    gamma = stats.norm.sf(1.1 / 0.5)
    stated = float(re.search(r">([\d.]+)%<", page_of(run, tmp_path))[1]) / 100
    assert stated == pytest.approx(gamma, rel=0.4)
    assert float(re.search(r"ψ ([\d.]+),", run.summary())[1]) == pytest.approx(2 * gamma, rel=0.4)


def test_points_at_the_boundary_do_not_decide_the_mean_isoperimetric_saturation():
    """It is 1 on a plane. At the first points γ is ½ within its error, so the bound is unknown."""
    points = np.outer([0.01] * 6 + [1, 1.5], AXIS)
    given = {"radius": 2, "rtol": 0.1, "distances": True, "output": "logits"}
    table = (run := empirical.measure(plane, points, **given)).table
    assert "over the 2 points that have one" in run.summary()
    assert list(table.isoperimetric_saturation.notna()) == [False] * 6 + [True] * 2
    assert mean_saturation(table).value == pytest.approx(1, abs=0.2)
    assert "median distance of 0.01." in empirical.measure(plane, points[:2], **given).summary()


def test_points_whose_budget_ends_without_a_tau_are_said_to_be_left_out():
    points = np.outer([0.3, 9], AXIS)
    run = empirical.measure(plane, points, radius=1, rtol=0.5, output="logits")
    run.table.loc[1, "status"] = "budget_spent"
    assert "At 1 of the points the budget ended before there was a saturation" in run.summary()


@pytest.mark.parametrize(("reach", "count"), [(2, 1), (4, 0)])
def test_a_point_is_above_flat_only_if_its_own_interval_says_so(reach, count):
    """τ lies three errors above flat, and its interval reaches so many errors each way."""
    run = empirical.measure(plane, -np.eye(1000)[:1], radius=14, rtol=0.5, output="logits")
    table, error = run.table, 0.1
    table["tau"] = table.tau_flat * np.exp(3 * error)
    table["tau_se"], table["tau_high"] = error * table.tau, table.tau * np.exp(reach * error)
    assert f"clearly above flat at {count} of 1" in run.summary()


def test_an_export_spares_the_run_s_files_and_says_that_it_is_csv(cli, tmp_path):
    folder = tmp_path / "run"
    run = empirical.measure(plane, [AXIS], radius=2, rtol=0.5, output="logits", out=folder)
    for name in ("rows.parquet", "manifest.json", "pictures.npz", "parts/0.parquet"):
        status, printed = cli("export", folder, folder / name)
        assert (status != 0, "run's own files" in printed) == (True, True)
    assert empirical.load_run(folder).table.tau[0] == run.table.tau[0]
    with pytest.warns(empirical.MeasurementWarning, match="will hold CSV"):
        run.to_csv(tmp_path / "rows.parquet")
