"""Real local clusters, on loopback."""

import os
import signal
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from empirical._runs.store import RunFolder
from empirical._work.cluster import cluster, local_workers


@pytest.fixture(scope="module")
def client():
    with cluster(2, None, "cpu") as running:
        yield running


@pytest.mark.skipif(sys.platform != "linux", reason="reads the sockets of processes")
def test_local_cluster_listens_on_loopback_without_a_dashboard(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.applications


def test_command_joins_a_scheduler(client, plane_files, measure_files):
    joined = measure_files(*plane_files, "--scheduler", client.scheduler.address)
    pd.testing.assert_frame_equal(joined, measure_files(*plane_files))


def test_lost_worker_changes_nothing(client, plane, tmp_path, monkeypatch):
    points, labels = np.tile(plane.points, (12, 1)), np.tile(plane.labels, 12)
    victims, append = [next(iter(client.run(os.getpid).values()))], RunFolder.append

    def append_and_kill(folder, rows):
        append(folder, rows)
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(RunFolder, "append", append_and_kill)
    table = plane.measure(plane.module(), points, labels, executor=client, out=tmp_path).table
    assert not victims
    pd.testing.assert_frame_equal(table, plane.measure(plane.module(), points, labels).table)


def test_each_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [w["env"]["CUDA_VISIBLE_DEVICES"] for w in local_workers(2, gpus=2)] == ["3", "5"]
