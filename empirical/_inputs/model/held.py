"""The numbers that a module holds, whether or not they are in its ``state_dict``."""

from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

Array = Tensor | np.ndarray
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


def held_arrays(module: nn.Module) -> dict[tuple[str, str], list[Array]]:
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
