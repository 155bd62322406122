"""Spread tasks over the processes of an executor or a Dask cluster."""

import io
import itertools
import math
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
import torch

from empirical._engine.ambient import own_torch_state
from empirical._engine.devices import CPU, choose_device, there_or_on_cpu
from empirical._errors import InputError, brief, import_extra
from empirical._inputs.model.classifier import Classifier
from empirical._store.identity import agreeing
from empirical._work.fingerprint import probes, responses_at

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


def _responses(part: Any) -> list[Any]:
    """The scores, at fixed probes, of each classifier that `_moved` would reach."""
    if isinstance(part, partial | list):
        parts = part.args if isinstance(part, partial) else part
        return [scores for each in parts for scores in _responses(each)]
    if not isinstance(classifier := getattr(part, "classifier", part), Classifier):
        return []
    return [responses_at(classifier, probes(math.prod(classifier.forward.point_shape), each=4))]


def _check_responses(expected: list[Any], found: list[Any], is_same_device: bool) -> None:
    # A model may use mixed precision on one kind of device alone, and another processor's
    # rounding can turn a few decisions of a model whose scores jump.
    agree = partial(agreeing, tolerance=1e-3 if is_same_device else 0.05)
    if any(each.mean() < 7 / 8 for each in map(agree, expected, found)):
        raise InputError(
            "The model gives other scores on a worker than here. A worker imports the model's "
            "package afresh, so it lacks any change that was made at run time to a global or a "
            "class attribute. Keep such settings on the model itself, or run without workers."
        )


class Remote:
    def __init__(self, executor: Any, work: Work, device: torch.device) -> None:
        if not hasattr(executor, "submit"):
            raise InputError("executor must be a concurrent.futures.Executor or a Dask Client.")
        # A Dask executor's client can keep the work.
        client = getattr(executor, "_client", executor)
        self.is_dask = hasattr(client, "scheduler_info")
        self.executor = client if self.is_dask else executor
        self.token, self.device = uuid.uuid4().hex, str(device)
        self._kinds = set[str]()
        self.parcel: Any = _pack(work, device)
        if self.is_dask:
            # As a task's result, the work reaches each worker once and outlives any of them.
            self.parcel = self._submit(bytes, self.parcel)

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return (sum(self.executor.nthreads().values()) if self.is_dask else os.cpu_count()) or 1

    @property
    def devices_used(self) -> str:
        """The kinds of device on which the results so far were computed."""
        return ", ".join(sorted(self._kinds))

    def results(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """As they finish. Only a few tasks are in flight, which bounds the memory."""
        wait = (import_extra("distributed", "dask", "A cluster") if self.is_dask else futures).wait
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
                for done in wait(list(running), return_when="FIRST_COMPLETED").done:
                    running.remove(done)
                    kind, result = done.result()
                    self._kinds.add(kind)
                    yield result
        finally:
            for future in running:
                future.cancel()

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


def _run(token: str, parcel: bytes, sender: str, task: Any) -> tuple[str, Any]:
    def first_task(device: torch.device) -> tuple[str, Any]:
        work, expected = pickle.loads(parcel)
        work = _moved(work, device)
        _check_responses(expected, _responses(work), device.type == torch.device(sender).type)
        result = device.type, work(task)
        _local.work, _local.kind, _local.token = work, device.type, token
        return result

    with own_torch_state():
        if getattr(_local, "token", None) == token:
            return _local.kind, _local.work(task)
        # The machine that sent the work may have no GPU, and this one may.
        device = choose_device(os.environ.get("HEATTHEORY_DEVICE", sender))
        return there_or_on_cpu(first_task, device)[0]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            return _load_script, (value.save_to_buffer(),)
        return super().reducer_override(value)


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(io.BytesIO(saved))


def _pack(work: Work, device: torch.device) -> bytes:
    # Workers cannot import a model's file by its private name, so its code travels too.
    for name, module in list(sys.modules.items()):
        if name.startswith("_model_file_"):
            cloudpickle.register_pickle_by_value(module)
    buffer, expected = io.BytesIO(), _responses(work)
    try:
        _Pickler(buffer).dump((_moved(work, CPU), expected))
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"The model cannot be sent to other processes ({brief(error)}). Run without workers."
        ) from error
    finally:
        _moved(work, device)
    return buffer.getvalue()
