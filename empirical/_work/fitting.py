"""Minibatch training that can be stopped and resumed without changing the result."""

import math
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn

from empirical._engine.ambient import default_device_for, own_generators
from empirical._engine.devices import (
    MIXES_DEVICES,
    for_eval_gradients,
    is_about_devices,
    move,
    narrowed_to,
)
from empirical._engine.memory import is_out_of_memory
from empirical._errors import InputError, brief
from empirical._inputs.bounds import bounds_record
from empirical._inputs.data.source import Source
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import private_copy
from empirical._inputs.model.weight_use import check_parameters_read
from empirical._store.files import sole_writer
from empirical._work.checkpoint import Checkpoint, Tensors
from empirical._work.fingerprint import digest_of, identity_at
from empirical._work.progress import progress_of
from empirical._work.remote import Remote

Loss = Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor]
"""From the model, a batch and its targets to a number. It may use torch's global generator."""

_SAVE_INTERVAL = 30.0
_FLUSH_INTERVAL = 50
_PROBES = 32


@dataclass(frozen=True)
class Recipe:
    optimiser: Literal["adam", "rmsprop", "sgd"]
    rate: float
    epochs: float
    batch_size: int
    weight_decay: float = 0.0
    drops: tuple[float, ...] = ()
    """The shares of the training after which the rate is multiplied by ``drop_factor``."""
    drop_factor: float = 0.1
    anneal: bool = False
    """Lower the rate to zero along a cosine, which gets the most from a short training."""

    def rate_at(self, share: float) -> float:
        rate = self.rate * self.drop_factor ** sum(share >= drop for drop in self.drops)
        return rate * (1 + math.cos(math.pi * share)) / 2 if self.anneal else rate

    def optimiser_for(self, model: nn.Module) -> torch.optim.Optimizer:
        weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if self.optimiser == "sgd":
            return torch.optim.SGD(weights, self.rate, 0.9, weight_decay=self.weight_decay)
        if self.optimiser == "adam":
            return torch.optim.Adam(weights, self.rate, weight_decay=self.weight_decay, fused=True)
        return torch.optim.RMSprop(weights, self.rate, weight_decay=self.weight_decay)


def cross_entropy(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(inputs), labels)


def held_in_memory(source: Source) -> torch.Tensor:
    """Bytes stay bytes, a quarter of the size, and `as_floats` scales them a batch at a time."""
    rows = np.arange(source.count)
    is_bytes = source.full_scale == 255 and source.divisor != 1
    return torch.tensor(np.array((source.read if is_bytes else source.points)(rows)))


def as_floats(inputs: torch.Tensor) -> torch.Tensor:
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generators, as for a model's first weights, and restore them after."""
    with own_generators(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Treat each input alone and repeatably, as the finished model will."""
    was_training = model.training
    model.eval()
    try:
        with for_eval_gradients(model):
            yield
    finally:
        model.train(was_training)


def check_trainable(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
        raise InputError("Training needs a torch module with weights that require gradients.")
    return model


def trainable_copy(model: nn.Module, device: torch.device) -> nn.Module:
    """Only the weights that are frozen in the model are frozen in the copy."""
    copy = private_copy(model, device, may_be_lazy=True)
    for new, old in zip(copy.parameters(), model.parameters(), strict=True):
        new.requires_grad = old.requires_grad
    return copy


def fit(
    model: nn.Module,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    recipe: Recipe,
    *,
    loss: Loss = cross_entropy,
    seed: int = 0,
    checkpoint: Path | None = None,
    classifier: Classifier | None = None,
    manifold: dict[str, Any] | None = None,
    executor: Any = None,
    progress: bool = False,
) -> np.ndarray:
    """Train in place on the model's device, end in eval mode, and return each step's loss.

    With ``checkpoint`` the same call resumes, and returns at once if it has finished. The file is
    refused if the recipe, seed, data or first weights differ, or the loss where it is a dataclass.
    Given a ``classifier`` that calls this model, it is also refused if the model's scores differ.
    Given the identity of a ``manifold``, it is refused if that or the classifier's bounds differ.
    An ``executor`` takes the steps on one of its workers, and the state is saved here.
    """
    trainer = _Trainer(model, inputs, targets, recipe, loss, seed, _SAVE_INTERVAL)
    # At the data, since a model that is being trained need not accept any other input.
    probes = as_floats(inputs[:_PROBES]).cpu().numpy()
    if classifier:
        with evaluating(model), seeded(0):
            check_parameters_read(
                model, partial(classifier.responses, classifier.points(probes[:2]))
            )

    def identify() -> dict[str, Any] | None:
        with evaluating(model), seeded(0):
            return identity_at(model, classifier, probes) if classifier else None

    store = None
    if checkpoint is not None:
        settings = asdict(recipe) | {
            "seed": seed,
            "loss": repr(loss) if hasattr(loss, "__dataclass_fields__") else None,
            "data": digest_of([inputs, targets]),
            "first weights": digest_of(model.state_dict().values()),
        }
        bounds = bounds_record(classifier.forward.bounds) if classifier else None
        frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
        store = Checkpoint(checkpoint, settings, identify, bounds, manifold, frozen)
        store.restore(trainer.load)

    lock = sole_writer(checkpoint) if checkpoint and trainer.left else nullcontext()
    with lock, progress_of(trainer.left, progress, "steps") as advance:
        is_remote = executor is not None and trainer.left
        remote = Remote(executor, trainer, trainer.device) if is_remote else None
        while left := trainer.left:
            if remote:
                trainer.load(pickle.loads(*remote.results([pickle.dumps(trainer.state())])))
                advance(left - trainer.left)
            else:
                trainer.train_awhile(advance)
            if store:
                store.save(trainer.state())
    model.eval()
    return np.array(trainer.losses)


@dataclass
class _Trainer:
    """A step's random numbers depend on its number alone, so any process can go on from a state."""

    model: nn.Module
    inputs: torch.Tensor
    targets: torch.Tensor
    recipe: Recipe
    loss: Loss
    seed: int
    interval: float
    """The seconds between two saves."""

    def __post_init__(self) -> None:
        self.size = min(self.recipe.batch_size, len(self.inputs))
        self.steps_an_epoch = len(self.inputs) // self.size
        self.steps = max(round(self.recipe.epochs * self.steps_an_epoch), 1)
        self.optimiser, self.losses = self.recipe.optimiser_for(self.model), list[float]()

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def left(self) -> int:
        return self.steps - len(self.losses)

    def moved_to(self, device: torch.device) -> Self:
        move(self.model, device)
        self.load(self.state())  # This takes the optimiser's moments along.
        return self

    def __call__(self, state: bytes) -> bytes:
        """The states are pickled, since a process pool would open a file for each tensor."""
        self.load(pickle.loads(state))
        self.train_awhile(lambda _count: None)
        return pickle.dumps(self.state())

    def state(self) -> Tensors:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for number, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": value for name, value in moments.items()}
        tensors["losses"] = torch.tensor(self.losses, dtype=torch.float64)
        return {name: value.to("cpu", copy=True) for name, value in tensors.items()}

    def load(self, state: Tensors) -> None:
        weights, moments = {}, defaultdict[int, Tensors](dict)
        for key, value in state.items():
            match key.split("/", 1):
                case ["model", name]:
                    weights[name] = value
                case ["optimiser", rest]:
                    number, name = rest.split("/")
                    moments[int(number)][name] = value
        self.model.load_state_dict(weights)
        self.optimiser, self.losses = (
            self.recipe.optimiser_for(self.model),
            state["losses"].tolist(),
        )
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": dict(moments)})
        # Fused Adam pairs the numbers by their place in memory, and a file keeps no layout.
        for weight, own in self.optimiser.state.items():
            for name in own.keys() - {"step"}:
                own[name] = torch.empty_like(weight).copy_(own[name])

    def train_awhile(self, advance: Callable[[int], None]) -> None:
        """To the end, or until it is time to save."""
        self.model.train()
        with seeded(self.seed), torch.enable_grad(), _without_subnormals():
            started, order = time.monotonic(), None
            for step in range(len(self.losses), self.steps):
                epoch, place = divmod(step, self.steps_an_epoch)
                if order is None or place == 0:
                    shuffling = np.random.SeedSequence(self.seed, spawn_key=(0, epoch, 0))
                    order = np.random.default_rng(shuffling).permutation(len(self.inputs))
                self._step(step, torch.from_numpy(order[place * self.size :][: self.size]))
                advance(1)
                if time.monotonic() - started > self.interval:
                    break

    def _step(self, step: int, rows: torch.Tensor) -> None:
        device, optimiser = self.device, self.optimiser
        state = int(np.random.SeedSequence(self.seed, spawn_key=(1, step)).generate_state(1)[0])
        torch.default_generator.manual_seed(state)
        if device.type != "cpu":
            torch.manual_seed(state)
        for group in optimiser.param_groups:
            group["lr"] = self.recipe.rate_at(step / self.steps)
        batch = as_floats(narrowed_to(self.inputs[rows], device)), self.targets[rows].to(device)
        try:
            with default_device_for(batch[0]):
                value = self.loss(self.model, *batch)
        except Exception as error:  # A user's model can raise anything.
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            if is_about_devices(error):
                raise InputError(f"Training raised {brief(error)}. {MIXES_DEVICES}") from error
            raise InputError(
                f"The model raised {brief(error)} at step {step}, on the rows "
                f"{np.array2string(rows.numpy(), threshold=8)} or on perturbations of them. Make "
                "it take every real input near the data, for example by clipping."
            ) from error
        self.losses.append(value.item())
        if not math.isfinite(self.losses[-1]):
            raise InputError(f"The loss is {self.losses[-1]} at step {step}. Lower the rate.")
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        if step % _FLUSH_INTERVAL == 0:
            _flush(optimiser)


@contextmanager
def _without_subnormals() -> Iterator[None]:
    """Weight decay drives unused weights to subnormal numbers, which slow a CPU a hundredfold."""
    was_flushing = bool(torch.tensor(1e-30) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


@torch.no_grad()
def _flush(optimiser: torch.optim.Optimizer) -> None:
    """The processor's flag reaches only this thread, and not the later users of the weights."""
    for weight, state in optimiser.state.items():
        weight.masked_fill_(weight.abs() < 1e-15, 0)
        for moment in filter(torch.is_tensor, state.values()):
            moment.masked_fill_(moment.abs() < 1e-30, 0)
