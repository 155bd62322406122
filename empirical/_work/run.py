"""Gather the rows of a problem: here or on an executor, in memory or in a run folder."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, starmap
from typing import Any

import numpy as np
import pandas as pd

from empirical._engine.arrays import Integers, blocks
from empirical._engine.cohort import Cohort
from empirical._engine.keys import point_keys
from empirical._engine.rows import Row
from empirical._runs.schema import CERTIFICATES, ESTIMATOR, RowFormat, as_table
from empirical._runs.store import FORMAT_VERSION, RunFolder, check_same_run
from empirical._work.fingerprint import describe_run, points_digest
from empirical._work.problem import Problem
from empirical._work.progress import announce, progress_of
from empirical._work.remote import Remote
from empirical._work.worker import CohortWorker, Item, cohort_of

_COHORT_POINTS = 256
_Finished = tuple[list[Row], str, str | None]
"""Some rows, with the kind of device and the shortcut by which they were computed."""


def item_at(problem: Problem, position: int, scale: float | None, extras: Row) -> Item:
    index, label = int(problem.indices[position]), int(problem.labels[position])
    correct, basis = (
        bool(problem.correct[position]),
        problem.noise.basis(position) if problem.noise else None,
    )
    return Item(index, problem.point(position), label, correct, scale, extras, basis)


def cohorts_at(
    problem: Problem, positions: Integers, seed: int = 0
) -> Iterator[tuple[Integers, Cohort]]:
    """These points in groups whose noise has the same dimension, each with its positions."""
    classifier = problem.classifier
    for block in blocks(len(positions), _COHORT_POINTS):
        bases = problem.bases(positions[block])
        dims = np.array([basis.dim for basis in bases] if bases else 0 * block)
        for rows in (np.flatnonzero(dims == dim) for dim in np.unique(dims)):
            inputs, labels, indices = problem.batch(positions[block[rows]])
            keys, own = point_keys(seed, indices.tolist()), bases and [bases[k] for k in rows]
            points = classifier.points(inputs)
            yield positions[block[rows]], cohort_of(classifier, points, labels, keys, bases=own)


def _rows_of(worker: CohortWorker, group: list[Item]) -> tuple[list[Row], str | None]:
    return worker.rows(group), worker.shortcut


def _remote_rows(
    executor: Any, worker: CohortWorker, items: Iterable[Item], count: int, point: np.ndarray
) -> Iterator[_Finished]:
    remote = Remote(executor, partial(_rows_of, worker), worker.classifier.device, point)
    groups = remote.groups(items, count, worker.width)
    return ((rows, remote.devices_used, name) for rows, name in remote.results(groups))


@dataclass
class Run:
    """The rows of one job at the points of a problem."""

    form: RowFormat
    problem: Problem
    worker: CohortWorker
    own_settings: dict[str, Any]
    """What fixes the rows, besides the worker's seed and budget and the model's options."""
    radii: Sequence[float] | None = None
    """One for each point."""
    times: Sequence[float] = ()
    """If there are any, each point gets a row at each."""
    forecast: float | None = None
    """Roughly the evaluations a point. With it, the run is announced."""
    plain_evaluations: float = 3000
    """Without a forecast, roughly a row's evaluations that take no gradient. They decide whether
    a shortcut is worth seeking, because a shortcut gives no gradients."""
    finish: Callable[[Row], Row] = dict
    """The last change to each row before it is kept."""
    _stored: dict[str, Any] | None = None

    @cached_property
    def manifest(self) -> dict[str, Any]:
        worker, target = self.worker, self.problem.classifier.target
        settings = self.own_settings | {"seed": worker.seed, "target": target and list(target)}
        if self.form is not CERTIFICATES:  # Their budget is no setting: it follows from `samples`.
            settings["max_evaluations"] = worker.budget
        stamp = {"format": self.form.name, "format_version": FORMAT_VERSION}
        return stamp | describe_run(self.problem, settings, self._stored) | {"shortcut": None}

    def table(self, out: Any = None, executor: Any = None, progress: bool = False) -> pd.DataFrame:
        """The caller's points in the caller's order, although a folder may hold others too."""
        wanted = pd.DataFrame({"index": self.problem.indices}).reset_index(names="position")
        if self.times:
            wanted = wanted.merge(pd.DataFrame({"time": self.times}), how="cross")
        left, columns = wanted.drop_duplicates(), self.form.columns_for(self.own_settings)
        if out is None:
            rows = as_table(chain.from_iterable(self._rows(left, executor, progress)), columns)
        else:
            with (folder := RunFolder(out, self.form)).locked():
                left, written = self._claim(folder, left), dict(self.manifest)
                self._save_noise(folder)
                for finished in self._rows(left, executor, progress):
                    folder.append(finished)
                    if news := {k: v for k, v in self.manifest.items() if v != written.get(k)}:
                        folder.write_manifest((folder.read_manifest() or {}) | news)
                        written |= news
                folder.merge()
                rows = folder.read_rows()
        return wanted.merge(rows, how="left", on=self.form.key)[columns]

    def _save_noise(self, folder: RunFolder) -> None:
        """Shared values are kept once. Each call's values for its own points get their own file."""
        if (noise := self.problem.noise) and noise.record and "values" in noise.record:
            if noise.is_per_point:
                name = f"noise-{points_digest(self.problem, self.problem.indices)[:12]}.npz"
                folder.save(name, {"values": noise.values, "index": self.problem.indices})
            elif not folder.has("noise.npz"):
                folder.save("noise.npz", {"values": noise.values})

    def _claim(self, folder: RunFolder, wanted: pd.DataFrame) -> pd.DataFrame:
        """Refuse a folder of other work. Return the wanted rows that it lacks."""
        stored = self._stored = folder.read_manifest() or {}
        classifier, indices = self.problem.classifier, self.problem.indices
        if not stored:
            folder.write_manifest(self.manifest)
            return wanted
        if stored["device"] == classifier.device.type and not self.problem.options.batch_size:
            classifier.batch_size = stored["batch_size"]
        rows, key = folder.read_rows(), self.form.key
        digests = pd.Series([self._digest(k) for k in range(len(indices))], index=indices)
        returns_names = bool(classifier.convention.names)
        check_same_run(folder.path, stored, self.manifest, rows, digests, returns_names)
        self.manifest.update(device=stored["device"], shortcut=stored.get("shortcut"))
        if len(stored["classes"] or ()) > len(self.manifest["classes"] or ()):
            self.manifest["classes"] = stored["classes"]
        of_all_calls = {
            "point_count": len({*rows["index"], *indices}),
            "noise_digests": stored.get("noise_digests", {}) | self.manifest["noise_digests"],
        }
        folder.write_manifest(self.manifest | of_all_calls)
        return wanted[~wanted.set_index(key).index.isin(rows.set_index(key).index)]

    def _rows(self, wanted: pd.DataFrame, executor: Any, progress: bool) -> Iterator[list[Row]]:
        if progress and self.forecast:
            announce(self.problem, len(wanted), self.forecast)
        if (dims := self.problem.noise_dims) is not None and len(dims) > 1:
            # Only points whose noise has the same dimension can share their batches.
            wanted = wanted.iloc[np.argsort(dims[wanted["position"]], kind="stable")]
        items, usage = starmap(self._item, wanted.itertuples(False)), self.worker.classifier.usage
        worker, kind = self.worker, self.worker.classifier.device.type
        worker.foreseen = len(wanted) * (self.forecast or self.plain_evaluations)
        if executor is None or wanted.empty:
            groups: Iterator[_Finished] = ((g, kind, worker.shortcut) for g in worker.groups(items))
        else:
            groups = _remote_rows(executor, worker, items, len(wanted), self.problem.point(0))

        def detail() -> str:
            return f"{usage.rows:,} evaluations so far" if executor is None else ""

        with progress_of(len(wanted), progress, detail=detail) as advance:
            for rows, device, shortcut in groups:
                self.manifest.update(device=device, shortcut=shortcut)
                yield [self.finish(row) for row in rows]
                advance(len(rows))

    def _item(self, position: int, _index: int, time: float | None = None) -> Item:
        extras = {"digest": self._digest(position), "estimator": ESTIMATOR}
        if time is not None:
            return item_at(self.problem, position, time, extras | {"time": time})
        return item_at(self.problem, position, self._radius(position), extras)

    def _radius(self, position: int) -> float | None:
        return self.radii[position] if self.radii else None

    def _digest(self, position: int) -> str:
        given = repr((int(self.problem.labels[position]), self._radius(position))).encode()
        given += self.problem.noise.digest(position) if self.problem.noise else b""
        single, double = self.problem.digests[position]
        return hashlib.sha256(single + given).hexdigest()[:16] + double
