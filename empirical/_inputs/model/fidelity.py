"""Refuse a copy of a module that reads a stale value, because a hook writes to the original."""

import copy
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from empirical._errors import InputError
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.tuning import same_scores

# How far into an attribute a stored tensor is looked for.
_DEPTH = 3


@torch.no_grad()
def check_copy(original: Any, forward: Forward, points: Tensor) -> None:
    """Call the copy, give it whatever that call wrote to the original, and call it again.

    The scores stay the same if the hook only keeps a record. The original is never called.
    """
    if not isinstance(original, nn.Module) or not isinstance(forward.model, nn.Module):
        return
    before = _stored(original)
    scores, after = forward(points), _stored(original)
    written = [k for k in after if list(map(id, after[k])) != list(map(id, before.get(k, ())))]
    if not written:
        return
    theirs, ours = dict(original.named_modules()), dict(forward.model.named_modules())
    for layer, name in written:
        value = vars(theirs[layer])[name]
        if layer in ours and value is not vars(ours[layer]).get(name):
            vars(ours[layer])[name] = value if torch.is_tensor(value) else copy.copy(value)
    if not same_scores(forward(points), scores):
        raise InputError(
            "A hook writes to the module through a global name, so a copy of the module would "
            "read an old value. Make the hook a method of the module, or call .eval() and pass a "
            "function that calls the module."
        )


def _stored(module: nn.Module) -> dict[tuple[str, str], list[Tensor]]:
    """The tensors in each attribute of each layer."""
    return {
        (layer, name): list(_tensors(value, _DEPTH))
        for layer, part in module.named_modules()
        for name, value in list(vars(part).items())
    }


def _tensors(value: Any, depth: int) -> Iterator[Tensor]:
    if torch.is_tensor(value):
        yield value
    elif depth and not isinstance(value, nn.Module | ModuleType):  # A layer has its own entries.
        parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for part in list(value if isinstance(value, list | tuple | deque) else parts.values()):
            yield from _tensors(part, depth - 1)
