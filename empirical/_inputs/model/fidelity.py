"""Refuse a copy of a module that reads a stale value, because a hook writes to the original."""

from typing import Any

import torch
from torch import nn

from empirical._errors import InputError
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.tuning import same_scores


@torch.no_grad()
def check_copy(original: Any, forward: Forward, points: torch.Tensor) -> None:
    """Call the copy, give it whatever that call wrote to the original, and call it again.

    The scores stay the same if the hook only keeps a record. The original is never called.
    """
    if not isinstance(original, nn.Module) or not isinstance(forward.model, nn.Module):
        return
    stores = _stores(original)
    before = {path: dict(store) for path, store in stores.items()}
    scores, own = forward(points), _stores(forward.model)
    written = [
        (path, key)
        for path in stores.keys() & own.keys()
        for key, value in list(stores[path].items())
        if value is not before[path].get(key) and own[path] is not stores[path]
    ]
    for path, key in written:
        own[path][key] = stores[path][key]
    if written and not same_scores(forward(points), scores):
        raise InputError(
            "A hook writes to the module through a global name, so a copy of the module would "
            "read an old value. Make the hook a method of the module, or call .eval() and pass a "
            "function that calls the module."
        )


def _stores(module: nn.Module) -> dict[tuple[str, str], dict[Any, Any]]:
    """The attributes of each layer, and of each dictionary or helper object that it holds."""
    stores = {}
    for name, part in module.named_modules():
        stores[name, ""] = vars(part)
        for attribute, value in vars(part).items():
            store = value if isinstance(value, dict) else getattr(value, "__dict__", None)
            if isinstance(store, dict):
                stores[name, attribute] = store
    return stores
