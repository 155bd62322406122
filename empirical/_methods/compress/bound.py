"""The bounds of Propositions 5.1 and B.3, as numbers.

Write ψ_g(j) for the chance that a walk from a point has hit g's error set by step j. It is 1 at a
point that g gets wrong, so its expectation bounds g's error, however coarse the walk. Two events,
each of chance at least 1 - δ/2, give every row of the table at once:

1. For every file g, time and step, the expectation of ψ_g(j) exceeds its mean over the m points
   by at most the size term. This is Hoeffding's inequality, with a union weighted by 2^(-bits).
2. For the one g in hand and every step, that mean exceeds the share of walks that hit by at most
   the Monte Carlo term. The walks are drawn after g and the time are chosen.

The share for g is then at most the original's, plus η.
"""

import os
import zlib
from dataclasses import asdict, dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Unpack

import numpy as np
import pandas as pd
from torch import nn

from empirical._engine.ambient import measuring
from empirical._engine.arrays import evenly_spaced
from empirical._engine.keys import child, point_keys
from empirical._errors import InputError
from empirical._inputs.data.source import as_array, listed
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import private_copy
from empirical._inputs.model.held import held_arrays, needed_arrays, unsaved_arrays
from empirical._inputs.model.packed import unpack
from empirical._inputs.model.weight_use import parameters_read
from empirical._methods.compress.compressor import CompressedModel, from_bytes
from empirical._methods.compress.eta import Eta, eta_from
from empirical._methods.compress.options import BOUND_KEY, WalkOptions
from empirical._methods.compress.second_model import classifier_for, second_identity, second_model
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.walks import walk_points, warm_time
from empirical._runs.compression import bound_text
from empirical._work import options as check
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from heattheory._generalisation import generalisation_bound, mean_upper_bound

# Enough to name any time (64), number of steps (16) and step (17), and the speed-ups in use.
_WALK_BITS = 104
_NUMBER_BITS = 64


@dataclass(frozen=True)
class HeatBound:
    """The result of `heat_bound`: upper bounds on the error at unseen points, with their terms."""

    table: pd.DataFrame
    """Propositions 5.1 and B.3 and the bound at t = 0, term by term. They hold together."""
    eta: Eta
    """From the same walks."""
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""

    @property
    def bound(self) -> float:
        """Proposition 5.1: on the compressed model's error, and on its mean ψ, on unseen data."""
        return float(self.table["bound"].iloc[0])

    @property
    def vacuous(self) -> bool:
        return self.bound >= 1

    def summary(self) -> str:
        return bound_text(self.table)


@dataclass(frozen=True)
class Terms:
    """What the bound needs besides the walks."""

    samples: int
    model_bits: int
    choice_bits: int
    failure: float
    fixed_architecture: bool = False
    """Whether the bits leave out the architecture, which must then precede the data."""
    own_labels: bool = False

    @property
    def bits(self) -> int:
        return self.model_bits + self.choice_bits

    @property
    def size_term(self) -> float:
        # The paper's q·ln v, for q binary parameters. One bit more pays for the half of δ.
        return float(
            generalisation_bound(
                mean_hitting_probability=0,
                eta=0,
                parameters=self.bits + 1,
                levels=2,
                samples=self.samples,
                failure_probability=self.failure,
            )
        )


@measuring()
def heat_bound(
    model: Any,
    compressed: Any,
    inputs: Any,
    labels: Any = None,
    *,
    time: float | None = None,
    steps: int = 16,
    confidence: float = 0.95,
    bits: int | None = None,
    extra_bits: int = 0,
    walks: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> HeatBound:
    """Bound the compressed model's error on unseen data, from the heat of ``model`` at the points.

    The points must be independent draws from the law of the data; both models may have been
    trained on them. ``compressed`` comes from `compress`, and pays for its whole file. Any other
    model may stand there with ``bits``, its length in a prefix-free code that was fixed before
    the data were seen. ``extra_bits`` pays for further choices: 5 for one of 32 architectures.

    The default ``time`` makes mean ψ a little over twice the error. Each point gets one walk of
    ``steps`` steps; fewer ``walks`` go to a random part of the points, at a larger Monte Carlo
    term. The bound covers the ψ of that walk, which is below the ψ of continuous time.
    The other arguments are those of `measure`, and apply to both models.
    """
    options = WalkOptions(time, steps, seed, confidence, walks, extra_bits)
    if isinstance(compressed, CompressedModel) == (bits is not None):
        raise InputError(
            "Give either the result of compress or load_compressed, whose file sets the size, or "
            "any other model with bits=, the length of its description."
        )
    setting = Setting(prepare(model, inputs, labels, calling), executor, progress)
    size = compressed if bits is None else check.whole("bits", bits, 0, 2**50)
    if isinstance(compressed, CompressedModel):  # Its module may have been trained since.
        compressed = from_bytes(compressed.data, compressed.model, "The compressed model").model
        small = classifier_for(setting, compressed)
        setting.check_weights(small)
    else:
        small = second_model(setting, compressed)
    settings = asdict(options) | {"fixed_columns": setting.fixed or None}
    with setting.kept_in(
        out, "bound", settings, partial(second_identity, setting, compressed, small)
    ):
        return bound_for(setting, small, terms_for(setting, size, options), options)


def terms_for(setting: Setting, size: CompressedModel | int, options: WalkOptions) -> Terms:
    given = attrgetter("mean", "std", "bounds")(setting.problem.options)
    if isinstance(size, int):
        bits, lacks_layout = size, False
    else:
        lacks_layout = unpack(size.data, "The compressed model").layout is None
        bits = 8 * size.size + (_unsaved_bits(setting, size.model) if lacks_layout else 0)
    return Terms(
        setting.count,
        bits,
        _WALK_BITS + _NUMBER_BITS * sum(np.size(each or ()) for each in given) + options.extra_bits,
        options.failure,
        lacks_layout,
        setting.problem.accuracy is None,
    )


def _unsaved_bits(setting: Setting, module: nn.Module) -> int:
    """Numbers outside the file, such as a kernel's centres, may have been fitted to the data."""
    copy = private_copy(module, setting.problem.classifier.device)
    call = partial(
        setting.calling(copy).raw_scores, setting.points(evenly_spaced(setting.count, 32))
    )
    held = {id(array) for arrays in held_arrays(copy).values() for array in arrays}
    if unsaved := unsaved_arrays(module):
        needed = needed_arrays(copy, call)
        unsaved = unsaved if needed is None else needed
    if reached := [weights for key, weights in parameters_read(call).items() if key not in held]:
        unsaved["parameters outside the module"] = list(reached)
    if not unsaved:
        return 0
    arrays = [as_array(array, "weights") for arrays in unsaved.values() for array in arrays]
    bits = 8 * len(zlib.compress(b"".join(array.tobytes() for array in arrays), wbits=-15))
    setting.problem.notes += (
        f"The model holds numbers that are not in its file, in {listed(list(unsaved))}. The bound "
        f"pays {bits:,} bits for them. If they were fixed before the data were seen, you can pass "
        "the small module to heat_bound with bits= instead.",
    )
    return bits


def bound_for(setting: Setting, small: Classifier, terms: Terms, options: WalkOptions) -> HeatBound:
    pair, key = [setting.problem.classifier, small], point_keys(options.seed, [BOUND_KEY])
    walks, steps = min(options.walks or setting.count, setting.count), options.steps
    time = options.time or warm_time(setting, pair, walks, steps, child(key, 0))
    hits = walk_points(setting, pair, walks, time, steps, child(key, 1), kept=True)
    eta = eta_from(hits, time, steps, terms.failure)
    return HeatBound(
        pd.DataFrame(bound_columns(eta.curve, walks, terms)), eta, setting.problem.notes
    )


def bound_columns(curve: pd.DataFrame, walks: int, terms: Terms) -> dict[str, Any]:
    """``curve`` is `Eta.curve` from time 0, for one walk from each of ``walks`` points."""
    times, psi, other = (curve[name].to_numpy() for name in ("time", "psi", "psi_other"))
    steps, gaps = len(times) - 1, np.maximum(other - psi, 0)
    # Proposition B.3 looks at g as late as its heat is no more than the original's at the end.
    late = int(np.searchsorted(other, psi[-1], side="right")) - 1
    late_time, late_psi = (times[late], other[late]) if late >= 0 else (np.nan, np.nan)
    heat, eta = psi[[-1, -1, 0]], np.array([gaps[-1], np.nan, gaps[0]])
    seen = np.minimum(heat + np.nan_to_num(eta), 1)
    each = terms.failure / 2 / (steps + 1)
    on_points = mean_upper_bound(mean=seen, samples=walks, failure_probability=each)
    if walks == terms.samples:
        on_points[2] = seen[2]
    sharper = mean_upper_bound(
        mean=on_points,
        samples=terms.samples,
        failure_probability=terms.failure / 2,
        bits=terms.bits,
    )
    size = terms.size_term
    applies = np.array([True, late >= 0, True])
    bound = np.where(applies, on_points + size, np.nan)
    return {
        "statement": ["Proposition 5.1", "Proposition B.3", "t = 0"],
        "time": [times[-1], late_time, 0.0],
        "psi": heat,
        "eta": eta,
        "lag": [np.nan, times[-1] - late_time, np.nan],
        "monte_carlo": on_points - seen,
        "size": size,
        "bound": bound,
        "sharper": np.where(applies, sharper, np.nan),
        "vacuous": ~(bound < 1),
        "psi_compressed": [other[-1], late_psi, other[0]],
        "steps": [steps, max(late, 0), 0],
        "walks": walks,
        "samples": terms.samples,
        "model_bits": terms.model_bits,
        "choice_bits": terms.choice_bits,
        "confidence": 1 - terms.failure,
        "fixed_architecture": terms.fixed_architecture,
        "own_labels": terms.own_labels,
    }
