"""Refuse a copy of a module that would read a stale value, as a hook reaches the original."""

import copy
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from empirical._errors import InputError
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.held import held_arrays, rewritten
from empirical._inputs.model.tuning import same_scores


@torch.no_grad()
def check_copy(original: Any, forward: Forward, points: Tensor) -> None:
    """Call the copy, share whatever that call wrote to either module, and call it again.

    The scores stay the same if a hook only keeps a record. The original is never called, and gets
    its own values back.
    """
    if not isinstance(original, nn.Module) or not isinstance(forward.model, nn.Module):
        return
    before = held_arrays(original), held_arrays(forward.model)
    scores = forward(points)
    after = held_arrays(original), held_arrays(forward.model)
    on_original, on_copy = map(rewritten, before, after)
    # Only a tensor that the original already holds can be read there by mistake.
    on_copy = [place for place in on_copy if before[0].get(place) and place not in on_original]
    if not on_original and not on_copy:
        return
    theirs, ours = (
        {name: vars(layer) for name, layer in module.named_modules()}
        for module in (original, forward.model)
    )
    for layer, name in on_original:
        value = theirs[layer][name]
        if layer in ours and value is not ours[layer].get(name):
            ours[layer][name] = _snapshot(value)
    with ExitStack() as restore:
        for layer, name in on_copy:
            restore.callback(theirs[layer].update, {name: theirs[layer][name]})
            theirs[layer][name] = _snapshot(ours[layer][name])
        again = forward(points)
    if not same_scores(again, scores):
        raise InputError(
            "A hook reaches the module through a global name, so a copy of the module would "
            "read an old value. Make the hook a method of the module, or call .eval() and pass a "
            "function that calls the module."
        )


def _snapshot(value: Any) -> Any:
    return value if torch.is_tensor(value) else copy.copy(value)
