"""Split a module at a layer, so that what follows the layer is a model of its own.

The new model's points are flat rows: the layer's values, and then whatever else the later layers
read. If the module can be traced, that is what bypasses the layer, and only the later layers run.
Otherwise it is the module's input, and a hook puts the layer's values in place.
"""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from empirical._engine.ambient import default_device_for
from empirical._errors import InputError
from empirical._inputs.model.copies import private_copy
from empirical._inputs.model.returned import arrays_in
from empirical._inputs.model.tuning import same_scores

Change = Callable[[Tensor], Tensor | None]


@contextmanager
def hooked(
    module: nn.Module, change: Change, *, output: bool = False, prepend: bool = False
) -> Iterator[None]:
    """Let ``change`` see, and perhaps replace, the input or output of the module's first call.

    Of several inputs or outputs, it sees the first. With ``prepend``, it precedes other hooks.
    """
    calls = 0

    def on_output(_module: nn.Module, _arguments: Any, values: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls > 1 or not isinstance(values, tuple):
            return change(values) if calls == 1 else None
        return None if (new := change(values[0])) is None else (new, *values[1:])

    def on_input(layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if (new := on_output(layer, (), (*arguments, *keywords.values()))) is None:
            return None
        return new[: len(arguments)], dict(zip(keywords, new[len(arguments) :], strict=True))

    with (
        module.register_forward_hook(on_output, prepend=prepend)
        if output
        else module.register_forward_pre_hook(on_input, prepend=prepend, with_kwargs=True)
    ):
        yield


def overwritten(values: Tensor, new: Tensor) -> Tensor:
    """In place if that is possible, so that a shortcut which starts here has the new values too."""
    is_expanded = any(
        size > 1 and not step for size, step in zip(values.shape, values.stride(), strict=True)
    )
    return new if is_expanded else values.copy_(new)


def layer_name(module: Any, wanted: str) -> str:
    """The full name of a layer, which may be given by an ending that no other name has."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise InputError(
            f"Noise.layer needs a torch module whose layers can be reached, and the model is a "
            f"{type(module).__name__}. Give the module itself, not a function or an exported file."
        )
    names = [name for name, _ in module.named_modules() if name]
    endings = [name for name in names if name.endswith(f".{wanted}")]
    if wanted in names or len(endings) == 1:
        return wanted if wanted in names else endings[0]
    near = endings or difflib.get_close_matches(wanted, names, 8, 0.4) or names
    raise InputError(
        f"The model has {'more than one' if endings else 'no'} layer named {wanted!r}. Give a name "
        f"from its named_modules(), such as {', '.join(map(repr, near[:8])) or 'none'}."
    )


class Wrapper(nn.Module):
    """Calls ``network`` on a single argument, which is what a trace can follow."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Any:
        return self.network(inputs)


class Tail(nn.Module):
    """From flat rows to what the whole module returns."""

    def __init__(self, rest: nn.Module, example: Sequence[Tensor]) -> None:
        super().__init__()
        self.rest, self.kinds = rest, [(part.shape[1:], part.dtype) for part in example]

    def forward(self, rows: Tensor) -> Any:
        parts = rows.split([shape.numel() for shape, _ in self.kinds], dim=1)
        # Copies, because later layers may work in place.
        moving, *carried = (
            part.reshape(-1, *shape).to(dtype, copy=True)
            for part, (shape, dtype) in zip(parts, self.kinds, strict=True)
        )
        return self.rest(moving, *(part.detach() for part in carried))


class _ReachedError(Exception):
    """Ends a pass at the layer."""


class _Spliced(nn.Module):
    def __init__(self, whole: Wrapper, name: str, of_input: bool) -> None:
        super().__init__()
        self.whole, self.name, self.of_input = whole, name, of_input
        self.batch_axis, self.goes_first = 0, False

    def head(self, inputs: Tensor) -> tuple[Any, ...]:
        def stop(values: Tensor) -> None:
            raise _ReachedError(values)

        try:
            self._run(inputs.clone(), stop)
        except _ReachedError as reached:
            values = reached.args[0]
            return values.movedim(self.batch_axis, 0) if self.batch_axis else values, inputs
        return None, inputs

    def forward(self, hidden: Tensor, inputs: Tensor) -> Any:
        def put(values: Tensor) -> Tensor:
            # A model of text may have dropped padding that all the rows share.
            new = hidden.movedim(0, self.batch_axis)[tuple(map(slice, values.shape))]
            new = new.contiguous() if self.batch_axis else new
            return overwritten(values, new) if self.of_input else new

        return self._run(inputs, put)

    def _run(self, inputs: Tensor, change: Change) -> Any:
        layer = self.whole.get_submodule(self.name)
        with (
            hooked(layer, change, output=not self.of_input, prepend=self.goes_first),
            default_device_for(inputs),
        ):
            return self.whole(inputs)


class Split:
    """``example`` is a batch of at least three inputs, of the largest size that the module gets."""

    def __init__(self, whole: Wrapper, name: str, example: Tensor, of_input: bool = False) -> None:
        spliced = _Spliced(whole, f"network.{name}".rstrip("."), of_input)
        spliced.batch_axis = _batch_axis(spliced, example, name)
        hidden = spliced.head(example)[0]
        # The model's own hooks must read the moved values, unless it is they that make them.
        spliced.goes_first = True
        before_hooks = spliced.head(example)[0]
        spliced.goes_first = torch.is_tensor(before_hooks) and torch.equal(before_hooks, hidden)
        self.shape, self.is_traced = tuple(hidden.shape[1:]), False
        self._head: Callable[[Tensor], Any] = spliced.head
        self.tail = Tail(spliced, (hidden, example))
        if spliced.batch_axis == 0:
            with suppress(Exception):  # A trace of a user's code can raise anything.
                self._trace(spliced, example)

    def shape_for(self, inputs: Tensor) -> tuple[int, ...] | None:
        """The layer's `shape` for inputs of another size; None if the module fails on them."""
        with suppress(Exception), torch.no_grad():  # A user's model can raise anything.
            return tuple(self._head(inputs.clone())[0].shape[1:])
        return None

    def rows(self, inputs: Tensor) -> Tensor:
        hidden, *carried = self._head(inputs.clone())
        lacking = [full - size for full, size in zip(self.shape, hidden.shape[1:], strict=True)]
        if min(lacking, default=0) < 0:
            raise InputError(
                f"The layer's values have the shape {self.shape} at the first inputs, and "
                f"{tuple(hidden.shape[1:])} at later ones. Put the longest input first."
            )
        if any(lacking):
            hidden = functional.pad(hidden, [end for k in lacking[::-1] for end in (0, k)])
        return _flat(hidden, *carried)

    def _trace(self, spliced: _Spliced, example: Tensor) -> None:
        """Take the traced parts, if they give what the hook gives."""
        head, rest = _traced_parts(spliced, example.device)
        hidden, *carried = head(example.clone())
        # Two sizes, because a part that all the rows share may have the batch's length by chance.
        parts = zip((hidden, *carried), head(example[:2].clone()), strict=True)
        if any((len(whole), len(two)) != (len(example), 2) for whole, two in parts):
            return
        tail, moved = Tail(rest, (hidden, *carried)), hidden.roll(1, 0) + hidden.std() / 2
        pairs = zip((tail, self.tail), (carried, [example]), strict=True)
        ours, theirs = (arrays_in(each(_flat(moved, *kept)), len(example)) for each, kept in pairs)
        is_same = all(same_scores(ours[place], theirs[place], 1e-5) for place in theirs)
        if is_same and torch.equal(hidden, spliced.head(example)[0]):
            self._head, self.tail, self.is_traced = head, tail, True


def _batch_axis(spliced: _Spliced, example: Tensor, name: str) -> int:
    """Recurrent networks and some transformers put the time first, and the batch second."""
    whole, two = (spliced.head(batch)[0] for batch in (example, example[:2]))
    if getattr(whole, "is_nested", False):
        raise InputError(
            f"Layer {name!r} works on nested tensors, which cannot be given noise. Build the "
            "TransformerEncoder with enable_nested_tensor=False, or choose a layer outside it."
        )
    if torch.is_tensor(whole) and whole.is_floating_point():
        for axis, sizes in enumerate(zip(whole.shape, two.shape, strict=False)):
            if sizes == (len(example), 2):
                return axis
    raise InputError(
        f"Layer {name!r} is never called, or does not return real numbers with an axis for the "
        "batch. Choose another layer."
    )


def _flat(hidden: Tensor, *carried: Tensor) -> Tensor:
    return torch.cat([part.reshape(len(part), -1).to(hidden) for part in (hidden, *carried)], dim=1)


@dataclass(frozen=True)
class _ResultOf:
    name: str


class _Steps(nn.Module):
    """Runs a graph. Unpickling torch's GraphModule traces again, which breaks other threads."""

    def __init__(self, root: nn.Module, graph: fx.Graph) -> None:
        super().__init__()
        self.root = root
        self.steps = [
            (n.name, n.op, n.target, fx.map_arg((n.args, n.kwargs), lambda k: _ResultOf(k.name)))  # type: ignore[arg-type, return-value]
            for n in graph.nodes
        ]

    def forward(self, *given: Tensor) -> Any:
        inputs, results = iter(given), dict[str, Any]()

        def filled(value: Any) -> Any:
            return results[value.name] if isinstance(value, _ResultOf) else value

        for name, kind, target, needs in self.steps:
            arguments, keywords = fx.node.map_aggregate(needs, filled)
            if kind == "output":
                break
            if kind == "placeholder":
                results[name] = next(inputs)
            elif kind == "get_attr":
                results[name] = attrgetter(target)(self.root)
            elif kind == "call_method":
                results[name] = getattr(arguments[0], target)(*arguments[1:], **keywords)
            else:
                call = self.root.get_submodule(target) if kind == "call_module" else target
                with default_device_for(given[0]):
                    results[name] = call(*arguments, **keywords)
        return arguments[0]


def _traced_parts(spliced: _Spliced, device: torch.device) -> tuple[nn.Module, nn.Module]:
    """The steps that do not depend on the layer's values, and those that do."""

    class AroundLayer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return not spliced.name.startswith(f"{name}.")

    whole = private_copy(spliced.whole, device)  # Tracing can leave its proxies in a module.
    nodes = list(AroundLayer().trace(whole).nodes)
    call = next(node for node in nodes if node.op == "call_module" and node.target == spliced.name)
    cut, later = call.args[0] if spliced.of_input else call, set[fx.Node]()
    for node in nodes:
        if node.op == "output" or any(n is cut or n in later for n in node.all_input_nodes):
            later.add(node)
    earlier = [node for node in nodes if node not in later]
    carried = [n for n in earlier if n is not cut and n.op != "get_attr" and later & set(n.users)]

    head, copies = fx.Graph(), dict[Any, fx.Node]()
    for node in earlier:
        copies[node] = head.node_copy(node, copies.__getitem__)
    head.output(tuple(copies[node] for node in (cut, *carried)))
    rest = fx.Graph()
    copies = {node: rest.placeholder(f"part_{k}") for k, node in enumerate((cut, *carried))}
    for node in nodes:
        if node in later or (node.op == "get_attr" and later & set(node.users)):
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return _Steps(whole, head), _Steps(whole, rest)
