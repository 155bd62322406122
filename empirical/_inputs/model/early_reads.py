"""Find the layers whose input is used elsewhere first, where a hook on the layer comes too late."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from empirical._inputs.model.layers import hooked
from empirical._inputs.model.weight_use import operands


def _content(values: Tensor) -> tuple[int, int]:
    """The same for a tensor and its views, until one of them is changed in place."""
    return values.untyped_storage().data_ptr(), values._version


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.contents: dict[tuple[int, int], Tensor] = {}
        """It keeps the tensors, so that no address is used twice."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.is_tensor(result) and not getattr(func, "__name__", "").startswith("new_"):
            for value in filter(torch.is_tensor, operands(args, kwargs)):
                with suppress(RuntimeError):  # A sparse tensor has no single storage.
                    if _content(value)[0] != _content(result)[0]:  # A view reads nothing yet.
                        self.contents[_content(value)] = value
        return result


@torch.no_grad()
def inputs_read_early(layers: Mapping[str, nn.Module], call: Callable[[], object]) -> set[str]:
    early = set[str]()

    def note(name: str, values: Tensor) -> None:
        with suppress(RuntimeError):
            if _content(values) in reads.contents:
                early.add(name)

    with _Reads() as reads, ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(hooked(layer, partial(note, name)))
        call()
    return early
