"""Make the functions that a copied module holds, such as its hooks, refer to the copy.

``copy.deepcopy`` shares functions. A hook that stores a feature would then write to the original,
while the copy went on reading an old value.
"""

import copy
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

Copies = dict[int, Any]
"""From the id of each original object to its copy, as in the memo of ``copy.deepcopy``."""


def rebind_functions(clone: nn.Module, copies: Copies) -> None:
    for attributes in map(vars, clone.modules()):
        for name, value in attributes.items():
            if not isinstance(value, dict | list):
                attributes[name] = _rebound(value, copies) if _is_function(value) else value
                continue
            items = value.items() if isinstance(value, dict) else enumerate(value)
            for key, function in [item for item in items if _is_function(item[1])]:
                if (new := _rebound(function, copies)) is not function:
                    # The original may share this container.
                    attributes[name] = copy.copy(attributes[name])
                    attributes[name][key] = new


def _is_function(value: Any) -> bool:
    return isinstance(value, FunctionType | MethodType | partial)


def _rebound(value: Any, copies: Copies) -> Any:
    """The value itself, unless it refers to something that was copied."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, FunctionType):
        return _function(value, copies)
    if isinstance(value, MethodType):
        parts = _changed({"function": value.__func__, "owner": value.__self__}, copies)
        return MethodType(*parts.values()) if parts else value
    if isinstance(value, partial):
        given = dict(enumerate((value.func, *value.args)))
        parts, keywords = _changed(given, copies), _changed(value.keywords, copies)
        if parts or keywords:
            function, *arguments = (parts or given).values()
            return partial(function, *arguments, **keywords or value.keywords)
    return value


def _changed(values: dict[Any, Any], copies: Copies) -> dict[Any, Any]:
    """All the values rebound, or nothing if none of them changes."""
    new = {key: _rebound(value, copies) for key, value in values.items()}
    return new if any(new[key] is not values[key] for key in values) else {}


def _function(old: FunctionType, copies: Copies) -> FunctionType:
    copies[id(old)] = old  # It may refer to itself.
    cells = [_cell(cell, copies) for cell in old.__closure__ or ()]
    defaults = _changed(dict(enumerate(old.__defaults__ or ())), copies)
    # Global functions are not followed, since they lead through whole libraries.
    named = {name: old.__globals__.get(name) for name in old.__code__.co_names}
    scope = _changed({k: v for k, v in named.items() if _is_object(v)}, copies)
    if defaults or scope or list(map(id, cells)) != list(map(id, old.__closure__ or ())):
        new = copies[id(old)] = FunctionType(
            old.__code__,
            old.__globals__ | scope if scope else old.__globals__,
            old.__name__,
            tuple(defaults.values()) or old.__defaults__,
            tuple(cells),
        )
        new.__kwdefaults__ = old.__kwdefaults__
        vars(new).update(vars(old))
    return copies[id(old)]


def _is_object(value: Any) -> bool:
    return value is not None and not isinstance(value, FunctionType)


def _cell(cell: CellType, copies: Copies) -> CellType:
    with suppress(ValueError):  # The cell is empty.
        if (new := _rebound(cell.cell_contents, copies)) is not cell.cell_contents:
            return CellType(new)
    return cell
