"""Keep a job apart from the state in which its caller has left torch and numpy."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from empirical._engine.devices import CPU, full_precision
from empirical._engine.memory import explained_memory_errors

# One for each process, since a forked worker could inherit a lock that no thread of its own holds.
_generator_locks: dict[int, AbstractContextManager[Any]] = {}
_AUTOCAST_KINDS = ("cpu", "cuda", "mps", "xpu")
_callers_device = ContextVar[torch.device | None]("callers_device", default=None)


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Suspend the caller's inference mode, autocast, default device and traps for underflow.

    Tensors made in inference mode can take no gradients, and autocast would round the samples as
    well as the scores. Running out of memory inside becomes an `InputError`.
    """
    with ExitStack() as undo:
        for kind in filter(torch.is_autocast_enabled, _AUTOCAST_KINDS):
            undo.enter_context(torch.autocast(kind, enabled=False))
        # Inside any autocast of the caller's, even a disabled one, a model's own autocast would
        # keep stale copies of its weights.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Any default device, even the CPU, slows every operation, so set one only if need be.
        if (default := torch.empty(0).device) != CPU:
            undo.callback(_callers_device.reset, _callers_device.set(default))
            undo.enter_context(CPU)
        # The chance of a far crossing is meant to underflow.
        undo.enter_context(np.errstate(under="ignore"))
        with torch.inference_mode(False), torch.no_grad(), explained_memory_errors():
            yield


@contextmanager
def measuring() -> Iterator[None]:
    """For a job that trains nothing. Its own products of matrices need full precision too."""
    with own_torch_state(), full_precision:
        yield


@contextmanager
def own_generators(gpus: Iterable[int] = ()) -> Iterator[None]:
    """Restore torch's global generators afterwards. All threads share them, so they take turns."""
    lock = _generator_locks.setdefault(os.getpid(), threading.RLock())
    with lock, torch.random.fork_rng(devices=gpus):
        yield


def callers_device() -> torch.device | None:
    """The default device that the job's caller has set, unless that is the CPU."""
    return _callers_device.get()


def default_device_for(batch: Any) -> AbstractContextManager[Any]:
    """Wrap each call of a user's model in this, since it may make tensors without naming a device.

    It does nothing unless the caller had set a default device. The default then becomes the
    batch's device, or the caller's own if the batch is not a tensor.
    """
    if (default := callers_device()) is None:
        return nullcontext()
    return batch.device if torch.is_tensor(batch) else default
