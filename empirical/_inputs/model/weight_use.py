"""Find out whether a change to the weights of our copy of a module would reach its scores."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from empirical._errors import InputError


class _ParametersRead(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids = set[int]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A look at a parameter's shape or type does not count.
        if isinstance(result, torch.Tensor | tuple) and not isinstance(result, torch.Size):
            for value in (*args, *(kwargs or {}).values()):
                parts = value if isinstance(value, list | tuple) else [value]
                self.ids |= {id(part) for part in parts if isinstance(part, nn.Parameter)}
        return result


@torch.no_grad()
def unread_parameters(module: nn.Module, call: Callable[[], object]) -> list[str]:
    """Their names. A module that reads other parameters in their place is refused."""
    call()  # It may fill a cache, from which it then reads.
    with _ParametersRead() as read:
        call()
    own = {id(parameter): name for name, parameter in module.named_parameters()}
    unread = [name for key, name in own.items() if key not in read.ids]
    if unread and read.ids - own.keys():
        raise InputError(
            f"A copy of the model does not use its own {unread[0]}, so changing that would have "
            "no effect. This happens if the model reaches a layer through a stored function, such "
            "as a lambda, or a plain list. Use a method, or an nn.ModuleList, instead."
        )
    return unread
