"""Run folders: resuming, refusing, surviving."""

import errno
import json
import os
import shutil
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine
from sklearn.svm import SVC

import empirical
from empirical import InputError, MeasurementWarning
from empirical._engine import memory
from empirical._runs.store import RunFolder
from empirical._store.identity import agreeing
from empirical._work import progress
from heattheory.cli import main

STORED = Path(__file__).parent / "stored" / "format-1"


def test_wider_points_extend_a_run(plane, plane_files, measure_files, cli, tmp_path):
    options = ("--out", tmp_path / "run", "--radius", plane.radius, "--rtol", 0.2)
    assert cli("measure", *plane_files, *options, "--points", "1")[0] == 0
    status, printed = cli("measure", *plane_files, *options, "--points", "0:2")
    assert status == 0
    assert "Resuming: 1 are done" in printed
    assert "flat" in printed
    run = empirical.load_run(tmp_path / "run")
    assert run.complete
    pd.testing.assert_frame_equal(run.table, measure_files(*plane_files))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"rtol": 0.1}, "rtol is 0.1 here and 0.2 there"),
        (lambda p: {"seed": 1}, "seed is 1 here"),
        (lambda p: {"radius": 0.5}, "radius of point 0"),
        (lambda p: {"inputs": p.points + 0.01}, "data, label or radius of point 0"),
        (lambda p: {"labels": [1, 1]}, "point 1"),
        (lambda p: {"model": lambda x: p.module(2)(x)}, "the model"),
    ],
)
def test_another_run_is_refused_and_nothing_is_lost(plane, tmp_path, change, message):
    same = {"model": lambda x: plane.module()(x), "out": tmp_path}
    table = plane.measure(**same).table
    with pytest.raises(InputError, match=message):
        plane.measure(**same | change(plane))
    pd.testing.assert_frame_equal(empirical.load_run(tmp_path).table, table)


def test_second_writer_and_foreign_folder_are_refused(plane, tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(InputError, match="Another process"):
        plane.measure(plane.module(), out=tmp_path / "run")
    with pytest.raises(InputError, match="holds other files"):
        plane.measure(plane.module(), out=tmp_path)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_full_disk_and_interrupt_keep_finished_rows(plane, tmp_path, monkeypatch, fault, raised):
    allowed = iter(range(2))  # The manifest and one row.
    monkeypatch.setattr(memory, "_MOST_POINTS", 1)

    def sync(_descriptor):
        if next(allowed, None) is None:
            raise fault

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(raised):
            plane.measure(plane.module(), out=tmp_path)
    partial = empirical.load_run(tmp_path)
    assert (len(partial.table), partial.complete) == (1, False)
    resumed = plane.measure(plane.module(), out=tmp_path).table
    pd.testing.assert_frame_equal(resumed, plane.measure(plane.module()).table)


def a_point_at_a_time(arguments):
    memory._MOST_POINTS = 1
    main(arguments)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL and a fork server")
def test_run_killed_twenty_times_gives_the_unbroken_table(plane, plane_files, forks, tmp_path):
    points = np.tile(plane.points, (15, 1)).astype(np.float32)
    np.save(tmp_path / "many.npy", points)
    out, rng = tmp_path / "run", np.random.default_rng(0)
    options = ["--out", str(out), "--radius", str(plane.radius), "--rtol", "0.5"]
    arguments = ["measure", plane_files[0], f"{tmp_path}/many.npy", *options]
    done = 0
    for kill in range(20):
        process = forks.Process(target=a_point_at_a_time, args=(arguments,))
        process.start()
        # Half of the kills fall in the start-up, and half just after a row has been written.
        while kill % 2 and process.is_alive() and len(list(out.glob("parts/*.parquet"))) <= done:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02 if kill % 2 else 0.3))
        process.kill()
        process.join()
        assert process.exitcode == -9
        if (out / "manifest.json").exists():
            now = len(empirical.load_run(out).table)
            assert now >= done
            done = now
    assert 10 <= done < 30
    for folder in (out, tmp_path / "unbroken"):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--out", str(folder)])
    tables = [empirical.load_run(folder).table for folder in (out, tmp_path / "unbroken")]
    pd.testing.assert_frame_equal(*tables)


def test_stored_run_of_format_1_opens_whole():
    run = empirical.load_run(STORED)
    expected = pd.read_csv(STORED.with_suffix(".csv")).fillna({"reason": ""})
    pd.testing.assert_frame_equal(run.table[expected.columns], expected, check_dtype=False)
    assert not run.complete
    assert run.summary().startswith("3 of 4 points")


def test_a_released_run_is_extended_and_says_which_estimator_made_each_row(plane, tmp_path):
    plane.measure(plane.module(), plane.points[:1].astype(np.float32), [1], out=tmp_path)
    released = pd.read_parquet(STORED / "rows.parquet").columns
    pd.read_parquet(tmp_path / "rows.parquet")[released].to_parquet(tmp_path / "rows.parquet")
    plane.measure(plane.module(), out=tmp_path)
    table = empirical.load_run(tmp_path).table
    assert list(table["estimator"]) == [1, 2]
    old = table.iloc[0]
    assert np.log(old["tau_high"] / old["tau"]) == pytest.approx(1.96 * old["tau_se"] / old["tau"])


def test_a_released_run_that_knew_an_svc_by_its_scores_is_extended(tmp_path):
    points = np.random.default_rng(0).normal(size=(60, 3))
    model, other = (SVC(C=each).fit(points, points.argmax(1)) for each in (1, 9))
    run = partial(empirical.measure, out=tmp_path, radius=2, max_evaluations=300)
    run(model, points[:1], scores="decision_function")
    with pytest.raises(InputError, match="the model or its weights differ"):
        run(model, points[:2])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["model"]["every_class"], manifest["model"]["anchors"]
    del manifest["model"]["responses"][32:]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert [len(run(model, points[:count]).table) for count in (2, 3)] == [2, 3]
    with pytest.raises(InputError, match="the model or its weights differ"):
        run(other, points[:4])


def test_newer_and_damaged_runs_are_explained(tmp_path):
    folder = Path(shutil.copytree(STORED, tmp_path / "run"))
    (folder / "rows.parquet").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"rows\.parquet is damaged"):
        empirical.load_run(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade heattheory"):
        empirical.load_run(folder)


def test_export_keeps_names_as_text(plane, cli, tmp_path):
    result = plane.measure(plane.module(), classes=["=1+1", "<b>x"], out=tmp_path / "run")
    assert cli("export", tmp_path / "run", tmp_path / "rows.csv")[0] == 0
    exported = pd.read_csv(tmp_path / "rows.csv")
    assert list(exported["label_name"]) == ["<b>x", "'=1+1"]
    result.manifest["classes"] = ["-1+1", "-1"]
    result.to_csv(tmp_path / "signed.csv")
    assert list(pd.read_csv(tmp_path / "signed.csv")["label_name"]) == ["-1", "'-1+1"]
    np.testing.assert_allclose(exported["tau"], result.table["tau"])


def test_demo_draws_and_reads_the_half_space_as_flat(cli, tmp_path):
    status, _ = cli("demo", "--out", tmp_path, "--points", 2)
    assert status == 0
    assert (tmp_path / "comparison.png").stat().st_size > 10_000
    flat = empirical.load_run(tmp_path / "half-space").table
    assert (abs(flat["tau"] - flat["tau_flat"]) < 4 * flat["tau_se"]).all()


def test_progress_shows_life_before_any_point_finishes(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_INTERVAL", 0.01)
    asked = threading.Event()
    with progress.progress_of(2, True, detail=lambda: asked.set() or "7 evaluations") as advance:
        assert asked.wait(60)
        advance(2)
    printed = capsys.readouterr().err
    assert "0 of 2 points; 7 evaluations." in printed
    assert "2 of 2 points in" in printed


def test_a_change_that_single_precision_hides_is_refused(tmp_path):
    def at(timestamp):
        points = np.array([[timestamp, 0]], np.float64)
        return empirical.hitting_probability(
            lambda x: 2**30 + 50 - x[:, 0].double(), points, time=400, output="logits", out=tmp_path
        ).table

    first = at(2**30)
    with pytest.raises(InputError, match="point 0 differs"):
        at(2**30 + 40)
    pd.testing.assert_frame_equal(at(2**30), first)


def test_stored_rows_keep_their_classes(tmp_path):
    def extend(index, **options):
        given = {"radius": 2.0, "rtol": 0.5, "output": "logits", "out": tmp_path} | options
        empirical.measure(lambda x: x[:, 0] - 1, np.zeros((1, 2)), [0], indices=[index], **given)
        return empirical.load_run(tmp_path).class_name(0)

    assert extend(0, classes=["cat", "dog"]) == "cat"
    with pytest.raises(InputError, match="class 0 is 'dog' here and 'cat' there"):
        extend(1, classes=["dog", "cat"])
    assert extend(1) == "cat"
    assert extend(2, classes=["Katze", "Hund"]) == "Katze"


def test_a_name_that_only_later_points_show_does_not_rename_stored_rows(tmp_path):
    def named(x):
        return np.array(["cat", "dog", "bee"])[np.digitize(np.asarray(x)[:, 0], [1, 1000])]

    given = {"radius": 2.0, "rtol": 0.5, "out": tmp_path}
    empirical.measure(named, np.zeros((1, 2)), ["cat"], **given)
    with pytest.raises(InputError, match="class 0 is 'bee' here and 'cat' there"):
        empirical.measure(named, np.array([[1000.5, 0]]), ["bee"], indices=[1], **given)


def test_large_indices_are_kept_exactly():
    indices = [2**60, 2**60 + 1]
    found = empirical.survey(
        lambda x: x[:, 0] - 1, np.zeros((2, 2)), sigma=1, indices=indices, output="logits"
    )
    assert found.table["index"].tolist() == indices


def test_a_folder_tells_apart_models_that_answer_alike_far_from_the_data(tmp_path):
    points, labels = load_wine(return_X_y=True)
    points = 100 + (points - points.mean(0)) / points.std(0) + 30 * np.arange(13)
    first, second = (SVC(gamma=each).fit(points, labels) for each in (0.1, 1))
    run = partial(empirical.certify, sigma=0.2, samples=100, out=tmp_path)
    run(first, points[::40], labels[::40])
    assert len(run(first, points[1:3], labels[1:3], indices=[8, 9]).table) == 2
    with pytest.raises(InputError, match="the model or its weights differ"):
        run(second, points[::40], labels[::40])

    eta = partial(empirical.compression_eta, time=0.1, paths=4, out=tmp_path / "eta")
    assert len({eta(first, first, points[::40]).mean.value for _ in range(2)}) == 1
    with pytest.raises(InputError, match="the second model differs"):
        eta(first, second, points[::40])


def test_a_folder_does_not_mix_predicted_and_true_labels(plane, tmp_path):
    run = partial(empirical.certify, plane.module(), sigma=0.2, samples=100, out=tmp_path)
    run(plane.points[:1])
    with pytest.raises(InputError, match="predictions as its labels"):
        run(plane.points[1:], plane.labels[1:], indices=[1])


def test_rounding_near_a_lone_score_s_threshold_is_no_other_model():
    assert agreeing([[1], [2], [1e-6]], [[1], [2], [2e-6]]).all()
    assert not agreeing([[1], [2], [1e-6]], [[1], [2], [1e-3]]).all()


@pytest.mark.parametrize("noise", [None, empirical.Noise.layer("0")])
def test_a_warning_names_the_user_s_line_and_is_kept_with_the_run(noise, plane, tmp_path):
    model, points = torch.nn.Sequential(plane.module()), np.tile(plane.points, (3, 1))
    with pytest.warns(MeasurementWarning, match="0% of these points") as caught:
        empirical.survey(
            model, points, np.tile(1 - plane.labels, 3), sigma=1, noise=noise, out=tmp_path
        )
    assert {each.filename for each in caught} == {__file__}
    assert all(empirical.load_run(tmp_path).notes.count(str(each.message)) == 1 for each in caught)
