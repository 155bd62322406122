"""Find out whether a change to the weights of our copy of a module would reach its scores."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from empirical._errors import InputError


def operands(args: Any, kwargs: Any) -> Iterator[Any]:
    """The arguments of a torch function, with any lists of tensors opened."""
    for value in (*args, *(kwargs or {}).values()):
        yield from value if isinstance(value, list | tuple) else [value]


class _ParametersRead(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.by_id: dict[int, nn.Parameter] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A look at a parameter's shape or type does not count.
        if isinstance(result, torch.Tensor | tuple) and not isinstance(result, torch.Size):
            self.by_id |= {id(p): p for p in operands(args, kwargs) if isinstance(p, nn.Parameter)}
        return result


@torch.no_grad()
def parameters_read(call: Callable[[], object]) -> dict[int, nn.Parameter]:
    """Those of any module, by their ``id``."""
    call()  # It may fill a cache, from which it then reads.
    with _ParametersRead() as read:
        call()
    return read.by_id


def check_parameters_read(module: nn.Module, call: Callable[[], object]) -> list[str]:
    """Refuse a module that reads another's weights in place of its own.

    Return the names of the parameters that ``call`` does not read.
    """
    read = parameters_read(call)
    unread = {name: p.shape for name, p in module.named_parameters() if id(p) not in read}
    foreign = [read[key] for key in read.keys() - map(id, module.parameters())]
    # A frozen backbone's vectors often have the length of an unused head's, by chance.
    shapes = {p.shape for p in foreign if p.ndim > 1 or p.requires_grad}
    if replaced := [name for name, shape in unread.items() if shape in shapes]:
        raise InputError(
            f"A copy of the model does not use its own {replaced[0]}, so changing that would have "
            "no effect. This happens if the model reaches a layer through an object that it does "
            "not hold itself, such as a global list. Use the model's own attribute instead."
        )
    return list(unread)
