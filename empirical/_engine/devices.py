"""Choose a device, move things to it, and hold it to full precision."""

import threading
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ContextDecorator,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from empirical._errors import InputError, brief, warn

T = TypeVar("T")

CPU = torch.device("cpu")
GPU = "cuda"
"""The kind of device that is taken by default, if there is one."""
_BACKENDS: Any = torch.backends
CUDNN = _BACKENDS.cudnn
MIXES_DEVICES = (
    "Make the model create its tensors on the device of its input, or pass device='cpu' "
    "(--device cpu)."
)


def choose_device(wanted: str | torch.device | None, suits_gpu: bool = True) -> torch.device:
    if wanted is None:
        wanted = GPU if suits_gpu and torch.get_device_module(GPU).is_available() else CPU
    try:
        return torch.empty(1, device=wanted).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        if "forked" in str(error):
            raise InputError(
                f"A forked process cannot use the device {str(wanted)!r}. Give the executor "
                "mp_context=multiprocessing.get_context('spawn'), or pass device='cpu'."
            ) from error
        raise InputError(
            f"The device {wanted!r} is not available here. Use 'cpu', or 'cuda' with a GPU and a "
            "CUDA build of torch."
        ) from error


def with_float64(device: torch.device) -> torch.device:
    """The device itself, or the CPU if it has no double precision, as Apple's MPS has none."""
    try:
        return torch.empty(1, dtype=torch.float64, device=device).device
    except TypeError:
        return CPU


def narrowed_to(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On the device, in single precision if it has no double."""
    is_too_wide = values.dtype == torch.float64 and with_float64(device).type != device.type
    return (values.float() if is_too_wide else values).to(device)


def is_about_devices(error: Exception) -> bool:
    """Whether it is one of torch's complaints about tensors on two devices."""
    phrases = ("same device", "device type", "on device", "tensor's device", "MPS device")
    # For a convolution, torch names the types of the tensors instead.
    return any(phrase in str(error) for phrase in (*phrases, f"torch.{GPU}."))


def there_or_on_cpu(
    attempt: Callable[[torch.device], T], device: torch.device
) -> tuple[T, Exception | None]:
    """The result on the device; or that on the CPU, with what went wrong on the device."""
    try:
        return attempt(device), None
    except (InputError, RuntimeError, TypeError) as error:
        if device == CPU:
            raise
        try:
            return attempt(CPU), error
        except InputError as other:
            # A complaint about devices would hide the fault that the user has to mend.
            raise (error if is_about_devices(other) else other) from None


def where_model_runs(attempt: Callable[[torch.device], T], device: torch.device) -> T:
    """The result of `there_or_on_cpu`, with a warning if it took the CPU."""
    result, error = there_or_on_cpu(attempt, device)
    if error:
        reason = brief(error.__cause__ or error)
        warn(f"The model runs on the CPU, since on {device} it fails with {reason}")
    return result


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """In place, with the tensors that are plain attributes, which `Module.to` leaves behind."""
    for part in module.modules():
        vars(part).update({k: v.to(device) for k, v in vars(part).items() if torch.is_tensor(v)})
    return module.to(device)


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """From page-locked memory a GPU queues the copy, and the host need not wait for it."""
    host = torch.from_numpy(values)
    return (
        host.pin_memory().to(device, non_blocking=True) if device.type == GPU else host.to(device)
    )


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """bfloat16 for training on a processor with matrix units for it, which doubles the speed."""
    is_fast = device == CPU and torch.cpu.get_capabilities().get("amx_bf16", False)
    # A weight that was cached during an attack would get no gradient afterwards.
    return torch.autocast(CPU.type, torch.bfloat16, enabled=is_fast, cache_enabled=False)


class _Shared(ContextDecorator):
    """A change to torch's global settings, which lasts until the last thread has left it."""

    def __init__(self, change: Callable[[], AbstractContextManager[None]]) -> None:
        self._change, self._users, self._lock, self._undo = change, 0, threading.Lock(), ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_Shared
@contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 and the like off: a fine search finds false hits in their rounding noise.

    torch has an old and a new set of switches, and raises when the old are read while the two
    disagree, as ``cudnn.flags()`` reads them. So both sets are turned off.
    """
    old_cudnn, old_matmul = True, "highest"
    with suppress(RuntimeError):
        old_cudnn = CUDNN.allow_tf32
    with suppress(RuntimeError):
        old_matmul = torch.get_float32_matmul_precision()
    # Parents come first, because a switch that is not set reads as its parent.
    switches = [_BACKENDS, CUDNN, CUDNN.conv, CUDNN.rnn, _BACKENDS.cuda.matmul]
    switches += [_BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn, _BACKENDS.mkldnn.matmul]
    before = []
    for switch in switches:
        before.append(switch.fp32_precision)
        switch.fp32_precision = "none"
    CUDNN.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        CUDNN.allow_tf32 = old_cudnn
        torch.set_float32_matmul_precision(old_matmul)
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@_Shared
@contextmanager
def without_cudnn() -> Iterator[None]:
    before, CUDNN.enabled = CUDNN.enabled, False
    try:
        yield
    finally:
        CUDNN.enabled = before


def for_eval_gradients(module: nn.Module) -> AbstractContextManager[None]:
    """cuDNN has no gradient for a recurrent layer in eval mode."""
    recurs = any(isinstance(part, nn.RNNBase) for part in module.modules())
    return without_cudnn if recurs else nullcontext()
