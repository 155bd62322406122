"""The numbers that a module holds, whether or not they are in its ``state_dict``."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn, optim

from empirical._errors import InputError
from empirical._inputs.data.source import as_array
from empirical._inputs.model.tuning import same_scores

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


def rewritten(before: Held, after: Held) -> list[tuple[str, str]]:
    """The attributes that hold other arrays than they did."""
    return [k for k in after if list(map(id, after[k])) != list(map(id, before.get(k, ())))]


def needed_arrays(copy: nn.Module, call: Callable[[], Any]) -> dict[str, list[Array]] | None:
    """The unsaved arrays, less an optimiser's and those that a call writes, such as its features.

    Those are emptied in the ``copy``. None if a second call does not bring back the same arrays and
    scores, since they may then have held something fitted.
    """
    before = held_arrays(copy)
    scores, layers = call(), dict(copy.named_modules())
    first = held_arrays(copy)
    records = [k for k in rewritten(before, first) if k[1] not in ("_parameters", "_buffers")]
    for layer, name in first:
        own = vars(layers[layer])
        if (layer, name) in records or isinstance(own[name], optim.Optimizer):
            own[name] = type(own[name])() if type(own[name]) in (list, dict) else None
    needed = unsaved_arrays(copy)
    with suppress(InputError):
        is_same, second = same_scores(call(), scores), held_arrays(copy)
        if is_same and all(_are_equal(first[k], second.get(k, [])) for k in records):
            return needed
    return None


def _are_equal(some: list[Array], others: list[Array]) -> bool:
    ours, theirs = ([as_array(each, "weights") for each in arrays] for arrays in (some, others))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def held_arrays(module: nn.Module) -> Held:
    """The tensors and arrays in each attribute of each layer."""
    own = set(map(id, module.modules()))
    return {
        (layer, name): list(_arrays(value, _DEPTH, own))
        for layer, part in module.named_modules()
        for name, value in list(vars(part).items())
    }


def _arrays(value: Any, depth: int, own: set[int]) -> Iterator[Array]:
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif isinstance(value, nn.Module):
        if id(value) not in own:  # As in a plain list. The module's layers have their own entries.
            yield from chain(value.parameters(), value.buffers())
    elif depth and not isinstance(value, ModuleType):
        parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for part in list(value if isinstance(value, list | tuple | deque) else parts.values()):
            yield from _arrays(part, depth - 1, own)
        for layer in _layers_called_by(value):
            yield from _arrays(layer, depth, own)


def _layers_called_by(function: Any) -> list[nn.Module]:
    """Those to which a method is bound, or which a closure holds."""
    reached = [function.__self__] if isinstance(function, MethodType) else []
    for cell in (function.__closure__ or ()) if isinstance(function, FunctionType) else ():
        with suppress(ValueError):  # The cell is empty.
            reached.append(cell.cell_contents)
    return [each for each in reached if isinstance(each, nn.Module)]
