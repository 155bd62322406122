"""Check that our copy of a module gives the scores of the user's own."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import weight_dtype
from empirical._inputs.model.probes import Probes
from empirical._inputs.model.rebinding import containers_of, held_functions
from empirical._inputs.model.tuning import same_scores

# Otherwise one thread could save the eval mode that another has set, and leave the module in it.
_BORROWING = threading.Lock()


def check_copy(original: Any, classifier: Classifier, near: Probes) -> None:
    """Only a function, such as a hook, can lead from the copy back to the original."""
    if not isinstance(original, nn.Module) or not held_functions(original):
        return
    forward = classifier.forward
    # Widening changes the scores too, and another method may change the module for good.
    if weight_dtype(original) != forward.dtype or forward.method != "__call__":
        return
    device = next(original.parameters()).device
    own = replace(classifier, forward=replace(forward, model=original), device=device)
    try:
        with _BORROWING, _borrowed(original):
            scores = own.raw_scores(near.points.to(device))
    except InputError:  # It may run only on the device to which the copy was moved.
        return
    if not same_scores(scores, near.scores):
        raise InputError(
            "A copy of the module gives other scores than the module itself, probably because a "
            "hook reaches the module through a global. Make the hook a method of the module, or "
            "call .eval() and pass a function that calls the module."
        )


@contextmanager
def _borrowed(module: nn.Module) -> Iterator[None]:
    """Put the module in eval mode, and afterwards put back its mode and what a call has stored."""
    saved = [(container, copy.copy(container)) for container in containers_of(module)]
    modes = {part: part.training for part in module.modules()}
    try:
        # Some layers change their weights in eval(), which could not be undone here.
        for part in modes:
            part.training = False
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        for container, before in saved:
            if isinstance(container, list):
                container[:] = before
                continue
            for key in container.keys() - before.keys():
                del container[key]
            for key in (k for k in before if k not in container or container[k] is not before[k]):
                container[key] = before[key]
