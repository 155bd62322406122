"""How a run scales with workers and with points. It needs an otherwise idle machine.

    python -m benchmarks.scaling

Times run from the first point to the last: starting Python and the cluster is left out.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

import empirical
from benchmarks.nets import peak_memory
from empirical._demo import digits, train
from empirical._work.cluster import cluster


def timed(model: Any, indices: np.ndarray, executor: Any = None) -> tuple[float, str]:
    """Seconds, and this process's peak memory."""
    images = digits()[0]
    # A first pass fills the caches, which a long run pays for only once.
    empirical.measure(model, images[-24:], rtol=0.1, executor=executor, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        options = {"indices": indices, "out": folder, "executor": executor, "device": "cpu"}
        empirical.measure(model, images[indices], rtol=0.1, **options)
        seconds = time.perf_counter() - started
    return seconds, peak_memory()


def in_fresh_processes(model: Any, shares: list[np.ndarray]) -> list[tuple[float, str]]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(shares), context, torch.set_num_threads, (1,)) as pool:
        return list(pool.map(timed, [model] * len(shares), shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=400)
    count = parser.parse_args().points
    os.environ["OMP_NUM_THREADS"] = "1"
    model, indices = train(*digits(), noise=0.0), np.arange(count)

    halves = in_fresh_processes(model, [indices[::2], indices[1::2]])
    independent = sum(count / 2 / seconds for seconds, _ in halves)
    with cluster(2, None, "cpu") as client:
        together = count / timed(model, indices, client)[0]
    print(
        f"points a second: two processes {independent:.2f}, two workers {together:.2f} "
        f"({together / independent:.0%})",
        flush=True,
    )
    (few,), (many,) = (in_fresh_processes(model, [part]) for part in (indices[::10], indices))
    print(
        f"{count // 10} points: {few[0]:.1f} s, {few[1]}; {count} points: {many[0]:.1f} s "
        f"({many[0] / few[0]:.1f} times), {many[1]}"
    )


if __name__ == "__main__":
    main()
