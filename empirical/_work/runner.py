"""Take the steps of a long job: here or on an executor, and each only once if there is a folder."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import pandas as pd

from empirical._engine.arrays import Integers, blocks
from empirical._inputs.bounds import bounds_record
from empirical._store.folder import Folder
from empirical._store.identity import both_differ, check_same, other_work, same_identity
from empirical._work.fingerprint import double_digest, identity_of, points_digest
from empirical._work.problem import Problem
from empirical._work.progress import progress_of, say
from empirical._work.remote import Remote, Work

FORMAT_VERSION = 1
PARTS = "parts"


@dataclass
class Runner:
    problem: Problem
    executor: Any = None
    progress: bool = False
    folder: Folder | None = None
    remote: Remote | None = None
    """Of the last parts that ran on the executor."""

    @contextmanager
    def kept_in(
        self,
        out: str | os.PathLike[str] | None,
        kind: str,
        settings: dict[str, Any],
        other: Callable[[dict[str, Any] | None], dict[str, Any]] | None = None,
        *,
        other_name: str = "the second model",
    ) -> Iterator[None]:
        """Keep the steps in ``out``, if it is given. A folder of other work is refused.

        ``settings`` must hold all that fixes the result, besides the problem. ``other`` gives the
        identity of a second model, if the result depends on one, in the form of the stored one.
        """
        if out is None:
            yield
            return
        problem, options, names = self.problem, self.problem.options, self.problem.source.provenance
        settings = settings | {
            "output": options.output,
            **{name: list(getattr(options, name) or ()) for name in ("mean", "std")},
            "bounds": bounds_record(options.bounds) or [],
        }
        points = points_digest(problem)[:32]
        folder = self.folder = Folder(out, f"heattheory-{kind}", FORMAT_VERSION)
        with folder.locked():
            stored = folder.read_manifest() or {}
            wanted: dict[str, Any] = {
                "model": names.model or type(problem.model).__name__,
                "data": names.data,
                "settings": settings | {"points": points},
                "double": double_digest(problem),
                "identity": identity_of(problem, stored.get("identity")),
                "other": other and other(stored.get("other")),
            }
            stored = stored or folder.write_manifest(wanted)
            models = stored.get("identity"), wanted["identity"]
            has_changed = stored["settings"]["points"] != points
            has_changed |= both_differ(stored.get("double"), wanted["double"])
            data = ["the points or labels differ"] if has_changed else []
            check_same(folder.path, "run", stored["settings"], settings, models, others=data)
            if other and not same_identity(stored["other"], wanted["other"]):
                raise other_work(folder.path, "run", f"{other_name} differs")
            yield

    def step(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """A table that is computed in this process."""
        if self.progress and not self._has(name):
            say(f"Working on {name}.")
        return self.folder.step(name, compute) if self.folder else compute()

    def parts(
        self,
        named: Mapping[str, Integers],
        task_of: Callable[[Integers], Any],
        work: Work,
        unit: str = "points",
    ) -> list[Any]:
        """``work(task_of(block))`` for each named block of numbers, as `Folder.save` takes it.

        Only ``work`` runs on the executor, so only this process reads the data.
        """
        return self.joint_parts(named, task_of, partial(_each, work), 1, unit)

    def joint_parts(
        self,
        named: Mapping[str, Integers],
        task_of: Callable[[Integers], Any],
        work: Work,
        most: int,
        unit: str = "points",
    ) -> list[Any]:
        """The same, but ``work`` turns a list of at most so many tasks into a list of parts."""
        folder, left = self.folder, {k: block for k, block in named.items() if not self._has(k)}
        done = {name: folder.load(name) for name in named if name not in left} if folder else {}
        tasks, work = ((k, task_of(block)) for k, block in left.items()), partial(_named, work)
        results: Iterator[Any] = map(work, iter(lambda: list(islice(tasks, most)), []))
        if left and self.executor is not None:
            device, point = self.problem.classifier.device, self.problem.point(0)
            self.remote = Remote(self.executor, work, device, point)
            results = self.remote.results(self.remote.groups(tasks, len(left), most))
        with progress_of(sum(map(len, left.values())), self.progress, unit) as advance:
            for name, part in chain.from_iterable(results):
                done[name] = part
                if folder:
                    folder.save(name, part)
                advance(len(left[name]))
        return [done[name] for name in named]

    def _has(self, name: str) -> bool:
        return self.folder is not None and self.folder.has(name)


def named_blocks(name: str, count: int, size: int) -> dict[str, Integers]:
    """Each is named by its range, so that a block of another size is never taken for it."""
    return {f"{PARTS}/{name}-{each[0]}-{each[-1]}": each for each in blocks(count, size)}


def _each(work: Work, tasks: Sequence[Any]) -> list[Any]:
    return list(map(work, tasks))


def _named(work: Work, named_tasks: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    names, tasks = zip(*named_tasks, strict=True)
    return list(zip(names, work(tasks), strict=True))
