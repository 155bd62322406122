"""The numbers that a module holds, whether or not they are in its ``state_dict``."""

from collections import deque
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn, optim

Array = Tensor | np.ndarray
Held = dict[tuple[str, str], list[Array]]
"""By the names of the layer and of its attribute."""
# How far into an attribute an array is looked for.
_DEPTH = 3


def unsaved_arrays(module: nn.Module) -> dict[str, list[Array]]:
    """By the attribute's full name, the arrays that the ``state_dict`` leaves out."""
    seen, found = set(map(id, module.state_dict(keep_vars=True).values())), {}
    buffers: Any = {("", name): [buffer] for name, buffer in module.named_buffers()}
    for (layer, name), arrays in (buffers | held_arrays(module)).items():
        if new := {id(array): array for array in arrays if id(array) not in seen}:
            found[f"{layer}.{name}".lstrip(".")] = list(new.values())
            seen |= new.keys()
    return found


def written_since(module: nn.Module, before: Held) -> list[tuple[str, str]]:
    """The attributes that now hold other arrays."""
    after = held_arrays(module)
    return [k for k in after if list(map(id, after[k])) != list(map(id, before.get(k, ())))]


def empty_records(module: nn.Module, call: Callable[[], Any]) -> Any:
    """Empty the attributes that ``call`` writes anew, such as its last features, and optimisers.

    The result is that of the call.
    """
    before = held_arrays(module)
    result = call()
    layers = dict(module.named_modules())
    records = [k for k in written_since(module, before) if k[1] not in ("_parameters", "_buffers")]
    for layer, name in before.keys() | records:
        own = vars(layers[layer])
        if (layer, name) in records or isinstance(own.get(name), optim.Optimizer):
            own[name] = type(own[name])() if type(own[name]) in (list, dict) else None
    return result


def held_arrays(module: nn.Module) -> Held:
    """The tensors and arrays in each attribute of each layer."""
    return {
        (layer, name): list(_arrays(value, _DEPTH))
        for layer, part in module.named_modules()
        for name, value in list(vars(part).items())
    }


def _arrays(value: Any, depth: int) -> Iterator[Array]:
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif depth and not isinstance(value, nn.Module | ModuleType):  # A layer has its own entries.
        parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for part in list(value if isinstance(value, list | tuple | deque) else parts.values()):
            yield from _arrays(part, depth - 1)
