"""Spread tasks over the processes of an executor or a Dask cluster."""

import io
import itertools
import math
import multiprocessing
import os
import pickle
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import torch

from empirical._engine.ambient import own_torch_state
from empirical._engine.devices import CPU, choose_device, there_or_on_cpu
from empirical._errors import InputError, brief, import_extra, warn
from empirical._inputs.model.classifier import Classifier
from empirical._work.expected import Expected

# In a worker process: the current work, unpacked once for each thread.
_local = threading.local()


Work = Callable[[Any], Any]
"""From a task to its result. A lost task is run again, so it must give the same result.

Whatever holds a model has a method ``moved_to(device)``. It may be the function itself, or an
argument that `functools.partial` has bound, alone or in a list.
"""


def _moved(part: Any, device: torch.device) -> Any:
    if isinstance(part, partial):
        return partial(part.func, *(_moved(each, device) for each in part.args), **part.keywords)
    if isinstance(part, list):
        return [_moved(each, device) for each in part]
    return part.moved_to(device) if hasattr(part, "moved_to") else part


def _classifiers(part: Any) -> list[Classifier]:
    """Each one that `_moved` would reach."""
    if isinstance(part, partial | list):
        parts = part.args if isinstance(part, partial) else part
        return [classifier for each in parts for classifier in _classifiers(each)]
    classifier = getattr(part, "classifier", part)
    return [classifier] if isinstance(classifier, Classifier) else []


class Remote:
    """Given a ``point`` of the data, each worker checks its copy of the model near that point."""

    def __init__(
        self, executor: Any, work: Work, device: torch.device, point: np.ndarray | None = None
    ) -> None:
        if not hasattr(executor, "submit"):
            raise InputError("executor must be a concurrent.futures.Executor or a Dask Client.")
        # A Dask executor's client can keep the work.
        client = getattr(executor, "_client", executor)
        self.is_dask = hasattr(client, "scheduler_info")
        self.executor = client if self.is_dask else executor
        self.token, self.device = uuid.uuid4().hex, str(device)
        self._kinds = set[str]()
        self.parcel: Any = _pack(work, device, point)
        if self._has_threads:
            _check_threads(work, self.parcel, device)
        if self.is_dask:
            if not client.nthreads():
                message = "The cluster has no workers yet. The job waits until one joins."
                warn(message)
            # As a task's result, the work reaches each worker once and outlives any of them.
            self.parcel = self._submit(bytes, self.parcel)

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return (sum(self.executor.nthreads().values()) if self.is_dask else os.cpu_count()) or 1

    @property
    def _has_threads(self) -> bool:
        """Whether one process may run several tasks at once."""
        if self.is_dask:
            return max(self.executor.nthreads().values(), default=1) > 1
        is_pool = isinstance(self.executor, futures.ThreadPoolExecutor)
        return is_pool and self.executor._max_workers > 1

    @property
    def devices_used(self) -> str:
        """The kinds of device on which the results so far were computed."""
        return ", ".join(sorted(self._kinds))

    def groups(self, tasks: Iterable[Any], count: int, most: int) -> Iterator[list[Any]]:
        """The ``count`` tasks, in lists of at most so many."""
        queue, left = iter(tasks), count
        while left:
            # Dask asks its scheduler for the slots, which lone tasks do not need.
            size = _group_size(left, count, self.slots, most) if most > 1 else 1
            left -= size
            yield list(itertools.islice(queue, size))

    def results(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """As they finish. Only a few tasks are in flight, which bounds the memory."""
        queue, running = iter(tasks), set[Any]()
        first = list(itertools.islice(queue, 2))
        # Dask knows best where a lone task should go, such as one round of a training.
        places = self._first_places() if len(first) > 1 else iter(())
        queue = itertools.chain(first, queue)
        try:
            while True:
                for task in itertools.islice(queue, max(2 * self.slots - len(running), 0)):
                    call = _run, self.token, self.parcel, self.device, task
                    running.add(self._submit(*call, **next(places, {})))
                if not running:
                    return
                for done in self._finished(list(running)):
                    running.remove(done)
                    kind, result = self._result(done)
                    self._kinds.add(kind)
                    yield result
        finally:
            for future in running:
                future.cancel()

    def _finished(self, running: list[Any]) -> set[Any]:
        """Wait for at least one."""
        if not self.is_dask:
            return futures.wait(running, return_when="FIRST_COMPLETED").done
        with self.executor.as_current():  # It need not be Dask's default client.
            return _dask().wait(running, return_when="FIRST_COMPLETED").done

    def _result(self, done: Any) -> tuple[str, Any]:
        death = _dask().KilledWorker if self.is_dask else futures.BrokenExecutor
        try:
            return done.result()
        except death as error:
            raise InputError(
                "A worker process died during this job, perhaps for lack of memory. Use fewer "
                "workers or a smaller batch_size (--batch-size). A script that starts workers "
                "also needs the guard if __name__ == '__main__'. If the job has a folder, the "
                "results so far are kept there."
            ) from error

    def _first_places(self) -> Iterator[dict[str, Any]]:
        """Options that start one task on each Dask worker, or elsewhere if that worker is lost.

        Dask would queue them all where the work lies, and the other workers would wait for it.
        """
        for address in self.executor.nthreads() if self.is_dask else ():
            yield {"workers": [address], "allow_other_workers": True}

    def _submit(self, *call: Any, **options: Any) -> Any:
        if self.is_dask:
            options["pure"] = False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.executor.submit(*call, **options)


def _group_size(left: int, count: int, slots: int, most: int) -> int:
    """Groups shrink towards the end of a run, so that the workers finish together.

    Each has a fixed cost, so they stop at a quarter of a worker's share or half of the most.
    """
    least = min(count / slots / 4, most / 2)
    size = left if left < 1.5 * least else max(left / slots / 2, least)
    return min(math.ceil(size), most, left)


def _dask() -> Any:
    return import_extra("distributed", "dask", "A cluster")


def _run(token: str, parcel: bytes, sender: str, task: Any) -> tuple[str, Any]:
    def first_task(device: torch.device) -> tuple[str, Any]:
        if getattr(multiprocessing.current_process(), "_start_method", None) == "fork":
            torch.set_num_threads(1)  # A forked process would wait for ever for OpenMP's threads.
        work, expected = _unpack(parcel)
        work = _moved(work, device)
        for scores, classifier in zip(expected, _classifiers(work), strict=True):
            scores.check(classifier, is_same_device=device.type == torch.device(sender).type)
        result = device.type, work(task)
        _local.work, _local.kind, _local.token = work, device.type, token
        return result

    with own_torch_state():
        if getattr(_local, "token", None) == token:
            return _local.kind, _local.work(task)
        # The machine that sent the work may have no GPU, and this one may.
        device = choose_device(os.environ.get("HEATTHEORY_DEVICE", sender))
        return there_or_on_cpu(first_task, device)[0]


def _check_threads(work: Work, parcel: bytes, device: torch.device) -> None:
    """Try the copies that two threads of a worker would have, here."""
    if _classifiers(work):
        (one, expected), (other, _) = _unpack(parcel), _unpack(parcel)
        copies = (_classifiers(_moved(each, device)) for each in (one, other))
        for scores, *pair in zip(expected, *copies, strict=True):
            scores.check(pair[0], is_same_device=True)  # So that no other fault is blamed on them.
            scores.check_threads(pair)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            return _load_script, (value.save_to_buffer(),)
        return super().reducer_override(value)


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(io.BytesIO(saved))


def _unpack(parcel: bytes) -> tuple[Work, list[Expected]]:
    try:
        return pickle.loads(parcel)
    except ImportError as error:
        raise InputError(
            f"A worker cannot load the model ({brief(error)}). Install that module where the "
            "workers run, or put its folder on their PYTHONPATH."
        ) from error


def _pack(work: Work, device: torch.device, point: np.ndarray | None) -> bytes:
    # Workers cannot import a model's file by its private name, so its code travels too.
    for name, module in list(sys.modules.items()):
        if name.startswith("_model_file_"):
            cloudpickle.register_pickle_by_value(module)
    buffer, expected = io.BytesIO(), [Expected.of(each, point) for each in _classifiers(work)]
    try:
        _Pickler(buffer).dump((_moved(work, CPU), expected))
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"The model cannot be sent to other processes ({brief(error)}). Run without workers."
        ) from error
    finally:
        _moved(work, device)
    return buffer.getvalue()
