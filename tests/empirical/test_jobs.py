"""Every long job gives its unbroken result after a kill, and when a Dask worker is lost."""

import copy
import inspect
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import dask
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError
from empirical._engine import memory
from empirical._jobs import survey as survey_job
from empirical._methods.compress import walks
from empirical._methods.manifold import learning, placed
from empirical._methods.train.data import Examples
from empirical._studies import networks
from empirical._studies.reproduce import STUDIES
from empirical._work import fitting
from empirical._work.cluster import cluster, local_workers
from empirical._work.remote import Remote

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL and a fork server")
POINTS = np.random.default_rng(0).standard_normal((24, 4)).astype(np.float32)
SPHERE = ht.Sphere(dim=4, radius=4)


class Fuse(nn.Module):
    """Once a part of the work is saved, it kills the first other process that calls it."""

    def __init__(self, folder, saved):
        super().__init__()
        self.folder, self.saved, self.home = folder, saved, os.getpid()

    def forward(self, x):
        if os.getpid() != self.home and any(self.folder.glob(self.saved)):
            with suppress(FileNotFoundError):
                (self.folder / "fuse").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return x


def network(folder, saved="nothing"):
    with fitting.seeded(0):
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2), Fuse(folder, saved))


def measure(model, **where):
    return [empirical.measure(model, POINTS[:10], radius=4, rtol=0.5, **where).table]


def hitting(model, **where):
    return [empirical.hitting_probability(model, POINTS[:5], time=[8, 4], rtol=0.5, **where).table]


def boundary(model, **where):
    result = empirical.boundary_distance(model, POINTS, steps=4, **where)
    return [result.table, result.points.reshape(24, -1)]


def survey(model, **where):
    noise = empirical.Noise.masked(np.arange(96).reshape(24, 4) % 5 > 0)
    with mock.patch.object(survey_job, "_CROWD", 1):
        result = empirical.survey(model, POINTS, sigma=[1, 2], noise=noise, **where)
    return [result.table, result.curve]


def certify(model, **where):
    return [empirical.certify(model, POINTS[:8], sigma=0.5, samples=50, **where).table]


def train(model, out=None, **where):
    options = {"regime": "brownian", "epochs": 2, "batch_size": 8}
    out = out and out / "weights.safetensors"
    result = empirical.train(model, POINTS, POINTS[:, 0] > 0, out=out, **options, **where)
    return [result.losses, result.model[0].weight.detach().numpy()]


def compress(model, **where):
    options = {"keep": 0.5, "epochs": 3, "time": 2, "steps": 2, "sweep_walks": 0}
    result = empirical.compress_and_bound(model, POINTS, **options, **where)
    return [list(result.compressed.data), result.bound, result.eta]


def risks(model, **where):
    options = {"epsilon": [0.3, 0.6], "steps": 3, "restarts": 1, "project": True}
    result = empirical.manifold_risks(model, SPHERE, POINTS, **options, **where)
    assert 0 < result.adversarial[-1] < 1
    return [result.table, *result.attacks.values()]


def train_against(model, out=None, **where):
    options = {"epsilon": 0.3, "steps": 1, "epochs": 2, "batch_size": 8, "project": True}
    out = out and out / "weights.checkpoint"
    labels = POINTS[:, 0] > 0
    trained = empirical.train_against(model, SPHERE, POINTS, labels, out=out, **options, **where)
    return [trained[0].weight.detach().numpy()]


def autoencoder(model, out=None, **where):
    """It calls no model of ours, so the fuse goes into its loss."""
    usual, out = learning._squared_error, out and out / "weights.checkpoint"
    with mock.patch.object(learning, "_squared_error", lambda n, x, y: usual(n, model[-1](x), y)):
        found = empirical.train_autoencoder(POINTS, width=4, steps=6, out=out, **where)
    return [found.reconstruct(POINTS)]


def confined(model, **where):
    options = {"time": [8, 4], "rtol": 0.5, "atol": 0.01, "project": True}
    found = empirical.confined_hitting_probability(model, SPHERE, POINTS[:6], **options, **where)
    return [found.table]


def hidden(model, layer="0", **where):
    options = {"layer": layer, "time": 1, "rtol": 0.5}
    return [empirical.hidden_hitting_probability(model, POINTS[:6], **options, **where).table]


def sensitivity(model, **where):
    options = {"draws": 2, "paths": 64, "steps": 2, "layers": "0"}
    return [empirical.capacity_sensitivity(model, POINTS[:8], **options, **where).points]


def eta(model, other=lambda x: x[:, 0], **where):
    found = empirical.compression_eta(model, other, POINTS, time=2, steps=2, paths=8, **where)
    return [found.table, found.curve]


def bound(model, other=lambda x: x[:, 0], **where):
    points = np.tile(POINTS, (8, 1))
    return [empirical.heat_bound(model, other, points, bits=8, time=2, steps=2, **where).table]


def fine_tune(model, **where):
    return [list(empirical.compress(model, POINTS, keep=0.5, epochs=6, **where).data)]


def study(model, out, **where):
    def run(study):
        examples = Examples(torch.tensor(POINTS), torch.tensor(POINTS[:, 0] > 0).long())
        recipe = fitting.Recipe("adam", 0.1, 3, 8)
        trained = networks.trained(study, "net", lambda: copy.deepcopy(model), examples, recipe)
        networks.measured(study, "net", trained, examples, networks.Workload(2, 0, 0.5))

    with mock.patch.dict(STUDIES, small=run):
        empirical.reproduce("small", out=out, **where)
    return [empirical.load_run(out / "runs" / "net").table]


WITH_PARTS = (
    measure,
    hitting,
    boundary,
    survey,
    certify,
    risks,
    confined,
    hidden,
    sensitivity,
    eta,
    bound,
)
JOBS = pytest.mark.parametrize(
    ("job", "saved"),
    [
        *((job, "out/parts/[!.]*") for job in WITH_PARTS),
        *((job, "out/[!.]*.checkpoint") for job in (train, train_against, autoencoder)),
        *((job, "out/checkpoints/[!.]*") for job in (compress, fine_tune, study)),
    ],
)


def in_small_parts(job, model, **where):
    with (
        mock.patch.object(memory, "_MOST_POINTS", 2),
        mock.patch.object(placed, "_LARGEST_BATCH", 4),
        mock.patch.object(walks, "_BLOCK_NUMBERS", 1),
        mock.patch.object(fitting, "_SAVE_INTERVAL", -1),
    ):
        return job(model, **where)


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(one), pd.DataFrame(other), check_exact=True)


@pytest.fixture(scope="module")
def client(forks):
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        cluster(2, None, "cpu") as running,
    ):
        yield running


@JOBS
def test_a_killed_job_resumes(job, saved, forks, tmp_path):
    (tmp_path / "fuse").touch()
    model, out = network(tmp_path, saved), tmp_path / "out"
    process = forks.Process(target=in_small_parts, args=(job, model), kwargs={"out": out})
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert_same(job(model, out=out), job(model, out=tmp_path / "unbroken"))


@JOBS
def test_a_lost_worker_changes_nothing(job, saved, client, tmp_path):
    (tmp_path / "fuse").touch()
    model = network(tmp_path, saved)
    spread = in_small_parts(job, model, out=tmp_path / "out", executor=client)
    assert not (tmp_path / "fuse").exists()
    assert_same(spread, job(model, out=tmp_path / "unbroken"))


@pytest.mark.parametrize("job", [hitting, boundary, train, sensitivity, eta, fine_tune])
def test_a_folder_and_a_plain_executor_change_nothing(job, tmp_path):
    model = network(tmp_path)
    with ThreadPoolExecutor(1) as executor:
        assert_same(job(model, out=tmp_path / "out", executor=executor), job(model))


def test_every_long_job_takes_the_same_three_options():
    quick = {"as_classifier", "compare", "synthetic_set", "write_report"}
    for name in empirical.__all__:
        function = getattr(empirical, name)
        if inspect.isfunction(function) and name not in quick and not name.startswith("load_"):
            assert {"out", "executor", "progress"} <= {*inspect.signature(function).parameters}, (
                name
            )


@pytest.mark.parametrize(
    ("job", "change", "message"),
    [
        (eta, {"other": lambda x: x[:, 1]}, "the second model differs"),
        (bound, {"other": lambda x: x[:, 1]}, "the second model differs"),
        (bound, {"seed": 1}, "seed is 1 here"),
        (hidden, {"layer": "2"}, r"noise is .*'name': '2', 'side': 'output'. here"),
        (confined, {"indices": range(1, 7)}, "indices is"),
        (sensitivity, {"noise": 0.1}, r"noise is 0\.1 here"),
        (fine_tune, {"levels": 4}, "levels is 4 here"),
    ],
)
def test_finished_parts_are_read_and_other_work_is_refused(job, change, message, tmp_path):
    model, out = network(tmp_path), tmp_path / "out"
    first, unused = job(model, out=out), mock.Mock(["submit"])
    with pytest.raises(InputError, match=message):
        job(model, out=out, **change)
    assert_same(job(model, out=out, executor=unused), first)
    model[1] = nn.ReLU()
    with pytest.raises(InputError, match="the model or its weights differ"):
        job(model, out=out)


def test_another_autoencoder_is_refused(tmp_path):
    def psi(seed):
        manifold = empirical.train_autoencoder(POINTS, width=4, steps=1, seed=seed)
        options = {"time": 1, "rtol": 0.5, "atol": 0.1, "out": tmp_path}
        empirical.confined_hitting_probability(lambda x: x[:, 0], manifold, POINTS[:1], **options)

    psi(0)
    with pytest.raises(InputError, match="run: the manifold differs"):
        psi(1)


def test_a_folder_is_not_taken_for_a_damaged_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"is a folder.*Name a file"):
        empirical.train_autoencoder(POINTS, width=4, steps=1, out=tmp_path)


def parabola(bend):
    return empirical.Autoencoder(lambda x: x[:, :1], lambda z: torch.cat([z, bend * z**2], dim=1))


@pytest.mark.parametrize("trains", [False, True])
def test_a_manifold_that_agrees_only_at_the_first_point_is_refused(trains, tmp_path):
    data, model = (np.float32([[0, 0], [1, 1]]), [0, 1]), nn.Linear(2, 2)

    def job(bend):
        given = model, parabola(bend), *data
        if trains:
            return empirical.train_against(*given, epsilon=0.1, epochs=1, out=tmp_path / "file")
        return empirical.confined_hitting_probability(*given, time=1, rtol=1, out=tmp_path)

    job(1), job(1)
    with pytest.raises(InputError, match="the manifold differs"):
        job(0.2)


@pytest.mark.parametrize("of_risks", [False, True])
def test_points_that_differ_only_in_double_precision_are_refused(of_risks, tmp_path):
    def before(x):
        return 1.7e9 + 35 - x[:, 0]

    def job(seconds):
        points, options = [[1.7e9 + seconds, 0]], {"output": "logits", "out": tmp_path}
        if of_risks:
            return empirical.manifold_risks(before, parabola(0), points, epsilon=12, **options)
        return empirical.compression_eta(before, before, points, time=100, **options)

    job(0), job(0)
    with pytest.raises(InputError, match=r"the data set differs|the points or labels differ"):
        job(30)


def test_a_confined_folder_with_the_older_identity_resumes(tmp_path):
    def psi(**where):
        options = {"time": 1, "rtol": 0.5, "output": "logits", "out": tmp_path} | where
        return empirical.confined_hitting_probability(
            lambda x: 1.5 - x[:, 0], ht.Circle(), [[0.6, 0.8]], **options
        ).table

    first, manifest = psi(), json.loads((file := tmp_path / "manifest.json").read_text())
    manifest["other"]["responses"] = [[0.6, 0.8], [0.64, 0.36]]
    del manifest["other"]["further"]
    file.write_text(json.dumps(manifest))
    assert psi(executor=mock.Mock([])).equals(first)


@pytest.mark.parametrize("budget", [302, 310])
def test_certificates_resume_whatever_budget_their_folder_states(budget, tmp_path):
    def radii(count):
        options = {"sigma": 0.5, "samples": 200, "output": "logits", "out": tmp_path}
        return empirical.certify(lambda x: 1 - x[:, 0], np.zeros((count, 2)), **options).table

    first, manifest = radii(1), json.loads((file := tmp_path / "manifest.json").read_text())
    manifest["settings"]["max_evaluations"] = budget
    file.write_text(json.dumps(manifest))
    assert radii(2)["radius"][0] == first["radius"][0] > 0


@pytest.mark.parametrize("wrapped", [torch.tensor, np.array])
def test_a_number_may_come_as_a_tensor_or_an_array_without_axes(wrapped):
    def radius(sigma, samples):
        found = empirical.certify(
            lambda x: 1 - x[:, 0], [[0.0, 0.0]], output="logits", sigma=sigma, samples=samples
        )
        return found.table["radius"][0]

    assert radius(wrapped(0.5), wrapped(200)) == radius(0.5, 200)
    with pytest.raises(empirical.InputError, match="sigma is True"):
        radius(wrapped(True), 200)


def test_a_keyword_that_the_job_would_ignore_is_refused(tmp_path):
    with pytest.raises(TypeError, match="no keyword argument 'target'"):
        bound(network(tmp_path), target=[1])


def test_further_times_extend_a_folder_and_other_work_is_refused(tmp_path):
    def psi(time, points=POINTS[:2], rtol=0.5, out=tmp_path):
        model = network(tmp_path)
        return empirical.hitting_probability(model, points, time=time, rtol=rtol, out=out).table

    psi(4)
    stored = pd.read_parquet(file := tmp_path / "rows.parquet")
    stored.assign(evaluations=-1).to_parquet(file)
    table, fresh = psi([8, 4, 8]), psi([8, 4, 8], out=None)
    assert list(table["time"]) == [8, 4, 8] * 2
    assert list(table["evaluations"] == -1) == [False, True, False] * 2
    assert table["psi"].equals(fresh["psi"])
    with pytest.raises(InputError, match=r"rtol is 0\.4 here"):
        psi(4, rtol=0.4)
    with pytest.raises(InputError, match="of point 0 differs"):
        psi(4, POINTS[2:4])
    with pytest.raises(InputError, match="holds a heattheory-hitting, not a heattheory-boundary"):
        boundary(network(tmp_path), out=tmp_path)


def test_resumed_adam_keeps_a_channels_last_layout(tmp_path):
    def trained(file=None):
        with fitting.seeded(0):
            model = nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten())
            images = torch.rand(4, 3, 2, 2)
        model.to(memory_format=torch.channels_last)
        recipe = fitting.Recipe("adam", 0.1, 4, 4)
        return fitting.fit(model, images, torch.arange(4) % 2, recipe, checkpoint=file)

    save = fitting.Checkpoint.save
    stop = lambda *given: (save(*given), sys.exit())  # noqa: E731
    with (
        mock.patch.object(fitting, "_SAVE_INTERVAL", -1),
        mock.patch.object(fitting.Checkpoint, "save", stop),
        pytest.raises(SystemExit),
    ):
        trained(tmp_path / "state")
    np.testing.assert_array_equal(trained(tmp_path / "state"), trained())


def test_local_cluster_listens_on_loopback_without_a_dashboard(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.applications


def test_every_worker_gets_one_of_the_first_tasks(client):
    client.wait_for_workers(2)
    remote = Remote(client, lambda task: os.getpid(), torch.device("cpu"))
    assert set(remote.results(range(2))) == set(client.run(os.getpid).values())


def test_a_lone_task_may_go_to_any_worker(client):
    remote = Remote(client, abs, torch.device("cpu"))
    with mock.patch.object(client, "submit", wraps=client.submit) as submit:
        assert list(remote.results([-1])) == [1]
    assert "workers" not in submit.call_args.kwargs


def test_a_cluster_of_the_users_own_that_has_no_worker_yet():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    options |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        distributed.LocalCluster(n_workers=0, **options) as local,
        distributed.Client(local, set_as_default=False) as own,
    ):
        with pytest.warns(empirical.MeasurementWarning, match="no workers yet"):
            remote = Remote(own, abs, torch.device("cpu"))
        local.scale(1)
        assert list(remote.results([-1])) == [1]


def test_local_workers_leave_ctrl_c_to_the_launcher(client):
    assert set(client.run(signal.getsignal, signal.SIGINT).values()) == {signal.SIG_IGN}


def test_command_joins_a_scheduler(client, plane_files, measure_files):
    joined = measure_files(*plane_files, "--scheduler", client.scheduler.address)
    pd.testing.assert_frame_equal(joined, measure_files(*plane_files))


def test_each_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [w["env"]["CUDA_VISIBLE_DEVICES"] for w in local_workers(2, gpus=2)] == ["3", "5"]


def test_a_training_sends_a_process_pool_no_tensors_of_its_own():
    """Each would take a file descriptor, and a deep network has more than a process may open."""
    with (
        ThreadPoolExecutor(1) as pool,
        mock.patch.object(pool, "submit", wraps=pool.submit) as sent,
    ):
        empirical.train(nn.Linear(2, 2), torch.eye(2), [0, 1], epochs=1, executor=pool)
    assert {type(each) for each in sent.call_args.args[1:]} == {str, bytes}
