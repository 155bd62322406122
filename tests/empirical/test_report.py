"""The report in a real browser, and the numbers and pictures behind it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import sync_playwright
from scipy import special, stats
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError, plots
from empirical._report import curves, saturation
from empirical._report.blocks import Plot
from empirical._report.planar import heat_on_grid
from empirical._runs.comparison import paired_with, points_of, spread_of
from empirical._runs.naming import with_names
from empirical._runs.pictures import spikiest

STORED = Path(__file__).parent / "stored"
NAMES = ["<b>x", "$a_{ & <script>alert(1)</script> 猫"]


@pytest.fixture(scope="module")
def image_run(tmp_path_factory):
    """A linear model on 8×8 images, and the model."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2, bias=False))
    model[1].weight.data = torch.tensor(np.random.default_rng(0).standard_normal((2, 64))).float()
    images = np.random.default_rng(1).random((8, 1, 8, 8), np.float32)
    out = tmp_path_factory.mktemp("runs") / "<i>images"
    options = {"rtol": 0.3, "classes": NAMES, "distances": True, "out": out}
    return empirical.measure(model, images, **options), out, model


def with_known_spread(run, count, real, shift=0.0, seed=0):
    """The run's rows repeated, with τ from a known law and 10% sampling noise."""
    table = run.table.sample(count, replace=True, random_state=0).reset_index(drop=True)
    truth = real * np.random.default_rng(0).standard_normal(count) + shift
    noise = 0.1 * np.random.default_rng(seed + 1).standard_normal(count)
    tau = table["tau_flat"] * np.exp(truth + noise)
    table = table.assign(index=np.arange(count), tau=tau, tau_se=0.1 * tau)
    table = table.assign(tau_low=tau * np.exp(-0.196), tau_high=tau * np.exp(0.196))
    table = table.assign(mu_se=0.0, psi_se=0.1 * table["psi"] * 62 / 64)
    return replace(run, table=table, manifest=run.manifest | {"point_count": count})


@pytest.fixture(scope="module")
def page(image_run, tmp_path_factory):
    """Two runs of 1,000 points, open in Chromium."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    runs = {
        "<i>first": with_known_spread(image_run[0], 1000, 0.2),
        "second": with_known_spread(image_run[0], 1000, 0.2, shift=0.1, seed=1),
    }
    for run in runs.values():  # Only points above flat have their pictures shown.
        run.table.loc[run.pictures["index"], ["tau", "tau_se", "tau_low", "tau_high"]] *= 9
    runs["second"].table.loc[5, "tau"] = np.nan
    file = empirical.write_report(runs, tmp_path_factory.mktemp("page") / "report.html")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page()
        tab.faults, tab.requests_seen = [], []
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda fault: tab.faults.append(fault))
        tab.on("request", lambda request: tab.requests_seen.append(request.url))
        tab.goto(file.as_uri())
        yield tab


def test_page_loads_alone_and_without_errors(page):
    assert page.faults == []
    assert [url for url in page.requests_seen if not url.startswith("data:")] == [page.url]
    assert page.locator("img").count() > 40
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_page_opens_with_the_findings(page):
    findings = page.locator(".findings").inner_text()
    assert "The saturation of second is above flat" in findings
    assert "The saturation of second is 1.1" in findings
    assert "With 64 dimensions" in findings
    lead = page.locator("main > .table")
    assert not set("ψμγτσ") & set(findings + lead.inner_text())
    assert lead.bounding_box()["y"] < page.locator(".findings").bounding_box()["y"] < 350


def test_names_show_as_text(page):
    assert page.locator("main b, main i, main script").count() == 0
    for name in NAMES:
        assert page.get_by_role("cell", name=name, exact=True).count() > 0


def test_table_sorts_by_value_with_missing_ones_last(page):
    table = page.locator("section", has=page.locator("h2", has_text="All points"))
    place = table.locator("th").all_inner_texts().index("tau") + 1
    for sign in (1, -1):
        table.locator(f"th:nth-child({place}) button").click()
        *values, last = table.locator(f"td:nth-child({place})").all_text_contents()
        assert (len(values), last) == (1999, "–")
        assert (sign * np.diff(np.array(values, float)) >= 0).all()
    assert page.faults == []


@pytest.mark.parametrize("width", [360, 1280])
def test_page_fits_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".plot img").first.bounding_box()["width"] > 300


def test_the_interval_of_the_real_spread_covers_on_few_points():
    """At 95%, 14 misses in 100 have a chance of 0.05%. The bootstrap alone misses about 33."""
    logs = np.random.default_rng(0).normal(0, np.hypot(0.3, 0.1), (100, 6))
    rows = (pd.DataFrame({"tau_over_flat": np.exp(each), "error": 0.1}) for each in logs)
    intervals = np.array([spread_of(each).real[1:] for each in rows])
    assert ((intervals[:, 0] > 0.3) | (intervals[:, 1] < 0.3)).sum() < 14
    # The control: intervals of half the length are rejected.
    assert (intervals.mean(axis=1) < 0.3).sum() >= 14


def test_spread_and_pairs_against_their_law(image_run):
    """The allowances are 4 standard errors: 1e-4 false alarms each."""
    first, second, level = (
        with_known_spread(image_run[0], 2000, *law) for law in ((0.2,), (0.2, 0.1, 1), (0.0,))
    )
    spread = spread_of(points_of(first))
    assert spread.real.value == pytest.approx(0.2, abs=0.016)
    assert spread.observed != pytest.approx(0.2, abs=0.016)
    assert spread_of(points_of(level)).real.value < 0.036
    ratio = empirical.compare([first, second]).table.set_index("quantity").loc["tau_over_flat"]
    assert np.log(ratio.ratio) == pytest.approx(0.1, abs=0.013)
    # Pairing cancels the real spread, so only the noise of both runs is left.
    half = np.log(ratio.high / ratio.ratio / 1.01)  # Without the allowance for bias.
    assert half == pytest.approx(1.96 * 0.1 / 1000**0.5, rel=0.07)


def test_error_over_flat_against_repeats_in_the_plane():
    """The χ² band has a false-alarm rate of 0.1%, and rejects τ's own error."""
    model, origins = empirical.as_classifier(ht.HalfSpace(dim=2, distance=0.9)), np.zeros((120, 2))
    rows = points_of(empirical.measure(model, origins, radius=1.0, rtol=0.15))
    logs, (low, high) = np.log(rows["tau_over_flat"]), stats.chi2.interval(0.999, len(rows))
    assert ((logs * rows["tau"] / rows["tau_se"]) ** 2).sum() < low
    assert low < ((logs / rows["error"]) ** 2).sum() < high


def test_only_points_above_flat_are_listed_as_such(image_run, tmp_path):
    runs = {"low": with_known_spread(image_run[0], 20, 0, shift=-1)}
    text = empirical.write_report(runs, tmp_path / "page.html").read_text(encoding="utf-8")
    assert "No point of low is clearly above flat." in text


def test_panels_side_by_side_share_their_axis(image_run):
    runs = {str(shift): with_known_spread(image_run[0], 20, 0.1, shift) for shift in (0, 1)}
    for section in saturation.sections(runs):
        if section.title.startswith(("Real spread", "By class")):
            first, second = [b.figure.axes[0] for b in section.blocks if isinstance(b, Plot)][:2]
            assert first.get_xlim() == second.get_xlim()
            assert first.get_xlim()[0] < 1 < np.e < first.get_xlim()[1]


def test_other_data_are_not_paired(image_run):
    run = image_run[0]
    other = replace(run, table=run.table.assign(label=1 - run.table["label"]))
    assert paired_with(run, run) is run
    with pytest.raises(InputError, match="same points"):
        plots.paired_differences([run, other])


def test_pictures_are_what_they_claim(image_run):
    run, folder, model = image_run
    pictures = empirical.load_run(folder).pictures
    rows = run.table.set_index("index").loc[pictures["index"]]
    assert len(rows) == 6
    for view, right in (("clean", True), ("nearest", False), ("hit", False)):
        predicted = model(torch.tensor(pictures[view])).argmax(dim=1).numpy()
        assert ((predicted == rows["label"]) == right).all()

    def moved(view):
        return np.linalg.norm((pictures[view] - pictures["clean"]).reshape(6, -1), axis=1)

    np.testing.assert_allclose(moved("nearest"), rows["distance"], rtol=1e-3)
    np.testing.assert_allclose(moved("noisy"), rows["radius"], rtol=0.4)
    assert len(plots.spikiest_images(folder).subfigs) == 6


def test_pictures_outlive_a_run_on_other_points(image_run, tmp_path):
    images = np.random.default_rng(1).random((3, 1, 8, 8), np.float32)
    for rows in ([0, 1], [2]):
        run = empirical.measure(image_run[2], images[rows], indices=rows, rtol=0.3, out=tmp_path)
    np.testing.assert_array_equal(run.pictures["clean"], images[run.pictures["index"]])
    assert sorted(run.pictures["index"]) == [0, 1, 2]


def test_heat_map_against_reflection():
    across = (np.arange(120) + 0.5) / 20 - 3
    heat = heat_on_grid(np.tile(across > 0, (4, 1)), 1 / 20, 0.25)
    np.testing.assert_allclose(heat[2], 2 * special.ndtr(-np.abs(across) / 0.5), atol=0.006)


def test_planar_run_has_its_map_and_paths(cli, tmp_path):
    model = empirical.as_classifier(ht.HalfSpace(dim=2, distance=0.5))
    run = empirical.measure(
        model, np.array([[0, 0], [1, 1.0]]), volume=0.2, rtol=0.3, out=tmp_path / "run"
    )
    left, right = run.pictures["extent"][:2]
    assert run.pictures["grid"].mean() == pytest.approx((right - 0.5) / (right - left), abs=0.01)
    across = run.pictures["paths"][:, :, 0] - 0.5
    crossings = (across * across[:, :1] <= 0).sum(axis=1)
    assert set(crossings) == {0, 1}
    assert (crossings[np.isnan(across[:, -1])] == 1).all()
    assert cli("report", tmp_path / "run", "--out", tmp_path / "page.html")[0] == 0
    assert "each killed" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_paths_follow_the_spikiest_point_when_a_folder_is_extended(tmp_path):
    def wall_and_disc(x):
        return torch.minimum(x[:, 0] + 20, (x - torch.tensor([5.0, 0])).norm(dim=1) - 0.02)

    def pictures(points, indices):
        options = {"indices": indices, "out": tmp_path, "output": "logits", "rtol": 0.15}
        return empirical.measure(wall_and_disc, np.float32(points), **options).pictures

    first, second = pictures([[-19, 0], [-19, 3]], [1, 2]), pictures([[5.3, 0]], [0])
    table = empirical.load_run(tmp_path).table
    assert first["paths_index"] > 0
    assert second["paths_index"] == spikiest(table)["index"].iloc[0] == 0
    assert np.array_equal(second["grid"], first["grid"])


def test_a_survey_s_page_names_its_target_and_shows_gamma():
    def scores(x):
        return torch.stack([0 * x[:, 0], x[:, 0] - 1, x[:, 1] - 1], dim=1)

    run = empirical.survey(scores, np.zeros((1000, 2)), sigma=1, target=2)
    section = curves.survey_sections({"run": run})[0]
    assert section.findings[0].endswith("correct predictions into class 2.")
    assert "target, class 2," in run.summary()
    low, high = section.blocks[3].figure.axes[0].get_ylim()
    assert low < run.curve["gamma"][0] < run.curve["psi"][0] < high


def test_a_page_of_certificates_gives_the_failures_and_the_units():
    def scores(x):
        return (1 - x[:, 0]).where((x[:, 1] < 4) | (x[:, 1] == 5), torch.nan)

    options = {"sigma": 0.5, "samples": 500, "noise": empirical.Noise.scaled([0.1, 0.1])}
    run = empirical.certify(scores, np.float32([[0, 0], [0, 5]]), output="logits", **options)
    section = curves.certificate_sections({"run": run})[0]
    assert "Failed points (1) count as uncertified." in section.findings[0]
    assert "Lengths are in multiples of each feature's scale." in section.blocks[1].text


def test_heat_signature_draws_each_point(plane):
    result = empirical.hitting_probability(plane.module(), plane.points, time=[0.1, 0.04], rtol=0.3)
    figure = plots.heat_signature(result)
    drawn = figure.axes[0].containers[1][0].get_ydata()
    np.testing.assert_array_equal(drawn, result.table["psi"][[3, 2]])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_runs_without_tau_or_pictures_are_reported(image_run, tmp_path):
    run = image_run[0]
    runs = {"old": STORED / "format-1", "empty": replace(run, table=run.table[:0])}
    text = empirical.write_report(runs, tmp_path / "page.html").read_text(encoding="utf-8")
    assert "old has 3 of 4 points" in text
    assert "empty has no point with a saturation. It has 0 of 8 points." in text


def test_bad_requests_are_explained(image_run, cli, tmp_path):
    assert "not a run folder" in cli("report", tmp_path, "--out", tmp_path / "page.html")[1]
    assert "ends in .html" in cli("report", image_run[1], "--out", image_run[1] / "rows.parquet")[1]
    with pytest.raises(InputError, match="distances=True"):
        plots.distribution(STORED / "format-1", "isoperimetric_saturation")
    with pytest.raises(InputError, match="two coordinates"):
        plots.heat_map(image_run[0])
    with pytest.raises(InputError, match="result of measure"):
        plots.distribution(pd.DataFrame({"tau": [1]}))


def test_folders_of_one_name_are_told_apart():
    assert list(with_names(["a/run", "b/run", "c", "c"])) == ["a/run", "b/run", "c", "c (4)"]
