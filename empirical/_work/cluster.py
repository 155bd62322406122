"""Start a local Dask cluster, or join a running one."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from empirical._errors import InputError, brief, import_extra


@contextmanager
def cluster(workers: int | None, scheduler: str | None, device: str | None) -> Iterator[Any]:
    """A Dask client of a new local cluster or of a running scheduler; None for neither."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and scheduler is not None:
        raise InputError("--workers starts a cluster and --scheduler joins one. Pass only one.")
    distributed = import_extra("distributed", "dask", "Running on several workers")
    if workers is None:
        try:
            client = distributed.Client(scheduler, timeout=20)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler} ({brief(error)}). Start one with 'dask "
                "scheduler', and pass the address that it prints."
            ) from error
        with client:
            yield client
        return
    # A device with an index, such as cuda:1, is shared by all the workers.
    gpus = torch.cuda.device_count() if device in (None, "cuda") else 0
    specification = local_workers(workers, gpus)
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = max((cores or 1) // workers, 1)
    environment: dict[str, int | None] = {
        f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")
    }
    # By default Dask has the heap trimmed at every chance, so that each batch faults it in again.
    environment["MALLOC_TRIM_THRESHOLD_"] = None
    settings = import_extra("dask.config", "dask", "Running on several workers")
    changes = {
        "distributed.nanny.pre-spawn-environ": environment,
        # Dask gives up a killed worker that is not back within 15 s, and a job can then hang.
        "distributed.deploy.lost-worker-timeout": "1h",
        # The profiler interrupts the work every 10 ms, for a dashboard that is off.
        "distributed.worker.profile.enabled": False,
        # Every process wakes 50 times a second to time its own event loop, on the workers' cores.
        "distributed.admin.tick.interval": "500ms",
    }
    with (
        settings.set(changes),
        distributed.SpecCluster(
            scheduler={"cls": distributed.Scheduler, "options": options},
            workers={
                k: {"cls": distributed.Nanny, "options": o} for k, o in enumerate(specification)
            },
            silence_logs=logging.ERROR,
        ) as local,
        distributed.Client(local) as client,
    ):
        client.wait_for_workers(workers)
        yield client


def local_workers(workers: int, gpus: int) -> list[dict[str, Any]]:
    """Each worker's options: loopback only, one task at a time, and its own GPU if any."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return [
        {
            "host": "127.0.0.1",
            "nthreads": 1,
            # Ctrl-C reaches every process of the terminal, and the launcher stops the workers.
            "preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
            "memory_limit": 0,
            "silence_logs": logging.ERROR,
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
            "env": {"CUDA_VISIBLE_DEVICES": visible[number % gpus]} if gpus else {},
        }
        for number in range(workers)
    ]
