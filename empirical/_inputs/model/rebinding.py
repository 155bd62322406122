"""Make the functions that a copied module holds, such as its hooks, refer to the copy.

``copy.deepcopy`` shares functions. A hook that stores a feature would then write to the original,
while the copy went on reading an old value. Globals are left alone, because other code shares them.
"""

from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

Copies = dict[int, Any]
"""From the id of each original object to its copy, as in the memo of ``copy.deepcopy``."""


def function_keys(container: Any) -> list[Any]:
    """Where a dictionary or a list holds functions. Any other object holds none."""
    if isinstance(container, list):
        container = dict(enumerate(container))
    items = container.items() if isinstance(container, dict) else ()
    return [key for key, value in items if isinstance(value, FunctionType | MethodType | partial)]


def rebind_functions(clone: nn.Module, copies: Copies) -> None:
    for attributes in map(vars, clone.modules()):
        for container in (attributes, *attributes.values()):
            for key in function_keys(container):
                if (new := _rebound(container[key], copies)) is not container[key]:
                    container[key] = new


def _rebound(value: Any, copies: Copies) -> Any:
    """The value itself, unless it refers to something that was copied."""
    if id(value) in copies:
        return copies[id(value)]
    if not isinstance(value, FunctionType | MethodType | partial | CellType):
        return value
    copies[id(value)] = value  # A function may refer to itself.
    old = _parts(value)
    new = [_rebound(part, copies) for part in old]
    if list(map(id, new)) != list(map(id, old)):
        copies[id(value)] = _assembled(value, new)
    return copies[id(value)]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [*(value.__closure__ or ()), *(value.__defaults__ or ())]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    with suppress(ValueError):  # The cell is empty.
        return [value.cell_contents]
    return []


def _assembled(like: Any, parts: list[Any]) -> Any:
    """The inverse of `_parts`."""
    if isinstance(like, FunctionType):
        cut = len(like.__closure__ or ())
        closure, defaults = tuple(parts[:cut]), tuple(parts[cut:])
        function = FunctionType(like.__code__, like.__globals__, like.__name__, defaults, closure)
        function.__kwdefaults__ = like.__kwdefaults__
        vars(function).update(vars(like))
        return function
    if isinstance(like, partial):
        cut = 1 + len(like.args)
        return partial(
            parts[0], *parts[1:cut], **dict(zip(like.keywords, parts[cut:], strict=True))
        )
    return type(like)(*parts)
