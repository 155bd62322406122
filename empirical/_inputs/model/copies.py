"""Work on a private copy of a torch module, and make the copy fast."""

import contextlib
import copy
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from empirical._engine.devices import move
from empirical._errors import InputError
from empirical._inputs.model.architectures import STREAMLINED
from empirical._inputs.model.rebinding import function_keys, rebind_functions

HALF_PRECISION = (torch.float16, torch.bfloat16)


def private_copy(
    module: nn.Module, device: torch.device, *, widens: bool = True, may_be_lazy: bool = False
) -> nn.Module:
    """The module in eval mode, frozen, on the device, by default in at least single precision."""
    if not may_be_lazy and is_lazy(module):
        raise InputError(
            "The model has lazy layers with no weights yet. Load its weights or, if you want to "
            "train it, call it once on a batch."
        )
    if any(p.layout != torch.strided for p in module.parameters()):
        raise InputError(
            "The model has sparse weights, which torch cannot copy. Make them dense with "
            ".to_dense(), or pass a function that calls the model in eval mode."
        )
    # deepcopy refuses tensors with a history, such as weight_norm's cached weight.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    for buffer in filter(nn.parameter.is_lazy, module.buffers()):  # deepcopy refuses these too.
        memo[id(buffer)] = nn.UninitializedBuffer().to(buffer.dtype)
    try:
        clone = copy.deepcopy(module, memo)
    except (TypeError, RuntimeError):  # It holds a lock, an open file or the like.
        clone = _copy_structure(module, memo := {})
    rebind_functions(clone, memo)
    with contextlib.suppress(NotImplementedError):  # An exported program's mode is fixed.
        clone.eval()
    for part in clone.modules():
        if isinstance(part, nn.DataParallel):  # It would insist on the GPUs that it was made with.
            part.device_ids = []
    for parameter in clone.parameters():
        parameter.requires_grad, parameter.grad = False, None
    if widens and weight_dtype(clone) in HALF_PRECISION:
        clone.float()
    return move(clone, device)


def is_lazy(module: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, chain(module.parameters(), module.buffers())))


def _copy_structure(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    """Copy submodules, parameters, buffers and containers of functions; share the rest."""
    if id(module) in memo:
        return memo[id(module)]
    clone = memo[id(module)] = object.__new__(type(module))
    for name, value in vars(module).items():
        vars(clone)[name] = copy.copy(value) if function_keys(value) else value
    clone._parameters = copy.deepcopy(module._parameters, memo)
    clone._buffers = copy.deepcopy(module._buffers, memo)
    clone._modules = {
        name: part if part is None else _copy_structure(part, memo)
        for name, part in module._modules.items()
    }
    return clone


@contextlib.contextmanager
def buffers_guarded(model: Any) -> Iterator[None]:
    """Put back any buffer that changes in a module that we cannot copy, and refuse the model.

    A function can reach such a module through a closure, a global or an attribute, so a hook on
    all modules watches for the calls. A direct call of ``forward`` runs no hook, so the modules
    that the function names are saved beforehand.
    """
    seen = set(map(id, model.modules())) if isinstance(model, nn.Module) else set()
    saved: list[tuple[nn.Module, str, torch.Tensor, torch.Tensor]] = []
    thread = threading.get_ident()

    def save(module: nn.Module, _inputs: Any) -> None:
        if torch.compiler.is_compiling() or id(module) in seen or threading.get_ident() != thread:
            return
        for part in module.modules():
            buffers = [] if id(part) in seen else part.named_buffers(recurse=False)
            saved.extend((part, name, b, b.clone()) for name, b in buffers if _is_dense(b))
            seen.add(id(part))

    named = [getattr(model, "__self__", None)]
    with contextlib.suppress(TypeError, ValueError):  # It is no function, or has an empty cell.
        named += [value for scope in inspect.getclosurevars(model)[:2] for value in scope.values()]  # type: ignore[attr-defined]
    for value in named:
        if isinstance(value, nn.Module):
            save(value, None)
    try:
        with nn.modules.module.register_module_forward_pre_hook(save), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using `torch.compile.*global hooks")
            yield
    finally:
        changed = []
        for part, name, buffer, before in saved:
            now = getattr(part, name)
            if now.shape != before.shape or not torch.allclose(now, before, 0, 0, equal_nan=True):
                buffer.data = before
                setattr(part, name, buffer)
                changed.append(f"{name} of a {type(part).__name__}")
        if changed:
            raise InputError(
                f"Calling the model changes the {changed[0]}, so it has no fixed boundary. The "
                "old values have been put back. Call .eval() on any module that a function "
                "wraps, or pass the module itself."
            )


def _is_dense(buffer: torch.Tensor) -> bool:
    is_plain = not nn.parameter.is_lazy(buffer) and not buffer.is_quantized
    return is_plain and buffer.layout == torch.strided


def weight_dtype(module: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in module.parameters() if p.is_floating_point()), None)


def flush_tiny_weights(module: nn.Module) -> nn.Module:
    """Weight decay leaves subnormal numbers, which cost some CPUs a hundred times as much."""
    for parameter in module.parameters():
        if parameter.is_floating_point():
            parameter.masked_fill_(parameter.abs() < 1e-30, 0)
    return module


def _streamline(module: nn.Module) -> nn.Module:
    for name, part in module.named_children():
        setattr(module, name, _streamline(part))
    if type(module) in STREAMLINED and not has_hooks(module):
        return module.streamlined().requires_grad_(False)  # type: ignore[operator]
    return module


def has_hooks(module: nn.Module) -> bool:
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


def _channels_last(module: nn.Module) -> nn.Module:
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def speed_ups(module: nn.Module) -> Iterator[tuple[str, Callable[[nn.Module], nn.Module]]]:
    """Changes that may speed this module up. Each is kept only if the scores stand."""
    if any(((p != 0) & (p.abs() < 1e-30)).any() for p in module.parameters()):
        yield "subnormal weights flushed", flush_tiny_weights
    if any(type(part) in STREAMLINED for part in module.modules()):
        yield "dead channels dropped, batch norms folded", _streamline
    if any(parameter.ndim == 4 for parameter in module.parameters()):
        yield "channels-last memory", _channels_last


def fast_copy(module: nn.Module) -> nn.Module:
    """A private copy; of a built-in network, with the speed-ups that change only its rounding."""
    clone = private_copy(module, next(module.parameters()).device)
    if type(clone) in STREAMLINED:
        for _, change in list(speed_ups(clone)):
            clone = change(clone)
    return clone


@contextlib.contextmanager
def layers_watched(module: nn.Module, note: Callable[[str, Any, Any, Any], None]) -> Iterator[None]:
    """After each call of a layer, ``note`` gets its name, the layer, its inputs and its output."""
    with contextlib.ExitStack() as hooks:
        for name, layer in module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # It takes no hooks.
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        yield


def largest_activation(module: nn.Module, run: Callable[[], object], rows: int) -> int:
    """The most numbers that any layer returns for one input, or 0 if layers cannot be seen."""
    sizes = [0]

    def note(_name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            sizes.append(output.numel() // rows)

    with layers_watched(module, note):
        run()
    return max(sizes)
