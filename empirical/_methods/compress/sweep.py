"""Size against η and accuracy, for both methods at equal sizes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from empirical._engine.keys import point_keys
from empirical._inputs.model.classifier import Classifier
from empirical._methods.compress.compressor import Compressor, TooSmallError
from empirical._methods.compress.eta import Pairs
from empirical._methods.compress.options import PILOT_KEY, SWEEP_KEY, WalkOptions
from empirical._methods.compress.second_model import classifier_for
from empirical._methods.compress.walks import walk_points, warm_time

Step = Callable[[str, Callable[[], pd.DataFrame]], pd.DataFrame]
"""It computes the table of a name once, as `Folder.step` does."""


@dataclass
class Sweep:
    """Every model is shown the same walks, so the rows differ by little noise."""

    compressor: Compressor
    options: WalkOptions
    walks: int
    scored: int
    """How many points the accuracy is taken on."""

    def table(self, keeps: Iterable[float], step: Step) -> pd.DataFrame:
        parts = []
        for keep in keeps:
            parts.append(step(f"keep-{keep:g}", partial(self._at, keep)))
            self._time = parts[0]["time"].iloc[0]  # A resumed sweep keeps its stored rows' time.
        return pd.concat([step("original", self._original), *parts], ignore_index=True)

    def _original(self) -> pd.DataFrame:
        compressor, original = self.compressor, self.compressor.setting.problem.classifier
        size = {"bytes": compressor.original_bytes, "kept": compressor.weight_count}
        row = {"method": "original"} | size | self._scores(original, self._original_hits)
        return pd.DataFrame([row]).assign(time=self._time)

    def _at(self, keep: float) -> pd.DataFrame:
        """Pruning to this share of the weights, and Algorithm 1 in no more bytes."""
        rows = [self._row("prune", self.compressor.kept_for_share(keep))]
        with suppress(TooSmallError):
            amount = self.compressor.kept_for_size("sparsify", rows[0]["bytes"])
            rows.append(self._row("sparsify", amount))
        return pd.DataFrame(rows).assign(keep=keep, time=self._time)

    def _row(self, method: str, amount: int) -> dict[str, Any]:
        small = self.compressor.compress(method, amount, fine_tuned=False)
        classifier = classifier_for(self.compressor.setting, small.model, is_copy=True)
        own = self._walk(classifier, self.walks, self.options.steps)
        hits = np.concatenate([self._original_hits, own])
        mean, worst = (
            Pairs(groups, self.options.steps, 0, self.options.failure).gap()
            for groups in (hits.reshape(2, 1, -1), hits)
        )
        row = {"method": method, "bytes": small.size, "kept": small.layers["kept"].sum()}
        eta = {"eta": mean.value, "eta_upper": mean.upper, "eta_worst_lower": worst.lower}
        return row | self._scores(classifier, own) | eta | {"amount": amount}

    def _scores(self, classifier: Classifier, hits: np.ndarray) -> dict[str, Any]:
        starts = self._walk(classifier, min(self.scored, self.compressor.setting.count), 0)
        return {"accuracy": np.mean(starts > 0), "psi": np.mean(hits <= self.options.steps)}

    @cached_property
    def _time(self) -> float:
        setting, options = self.compressor.setting, self.options
        original, key = [setting.problem.classifier], point_keys(options.seed, [PILOT_KEY])
        return options.time or warm_time(setting, original, self.walks, options.steps, key)

    @cached_property
    def _original_hits(self) -> np.ndarray:
        original = self.compressor.setting.problem.classifier
        return self._walk(original, self.walks, self.options.steps)

    def _walk(self, classifier: Classifier, walks: int, steps: int) -> np.ndarray:
        key = point_keys(self.options.seed, [SWEEP_KEY])
        return walk_points(self.compressor.setting, [classifier], walks, self._time, steps, key)
