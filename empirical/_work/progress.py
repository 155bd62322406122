"""Show what the check found, and how far the run has come."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from empirical._work.problem import Problem

_LOG_INTERVAL = 30.0


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(*lines: str) -> None:
    for line in lines:
        _console().print(line)


def announce(problem: Problem, left: int, evaluations_a_point: float) -> None:
    classifier, total = problem.classifier, problem.source.count
    count = classifier.convention.class_count
    lines = [
        f"Model: {f'{count} classes, ' if count else ''}returns "
        f"{classifier.convention.output.replace('_', '-')}, repeatable, "
        f"{'with' if classifier.has_gradients else 'without'} gradients, on {classifier.device}.",
        f"Data: {total:,} point{'s' * (total != 1)} of shape {problem.point_shape}"
        + ("." if problem.accuracy is None else f"; accuracy {problem.accuracy:.1%}."),
        *problem.quiet_notes,
    ]
    if left < total:
        lines.append(f"Resuming: {total - left:,} are done.")
    if left:
        # Drawing and bookkeeping add about 25 ns a coordinate.
        each = problem.seconds_an_evaluation + 2.5e-8 * problem.dim + 3e-6
        lines.append(f"Expect roughly {duration(left * evaluations_a_point * each)} on one worker.")
    say(*lines)


class _DetailColumn(bars.ProgressColumn):
    def __init__(self, detail: Callable[[], str]) -> None:
        super().__init__()
        self.detail = detail

    def render(self, task: bars.Task) -> str:
        return self.detail()


@contextmanager
def progress_of(
    total: int, show: bool, unit: str = "points", detail: Callable[[], str] = str
) -> Iterator[Callable[[int], None]]:
    """Yield a counter of finished work: a bar on a terminal, else a line now and then.

    ``detail`` shows life while nothing finishes, as at one point of a large model.
    """
    console = _console()
    if not show or total == 0:
        yield lambda _count: None
    elif console.is_terminal or console.is_jupyter:
        columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
        with bars.Progress(
            *columns, "left", _DetailColumn(detail), console=console, speed_estimate_period=3600
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda count: bar.advance(task, count)
    else:
        with _logged(console, total, unit, detail) as advance:
            yield advance


@contextmanager
def _logged(
    console: Console, total: int, unit: str, detail: Callable[[], str]
) -> Iterator[Callable[[int], None]]:
    started, done, over = time.monotonic(), 0, threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def log() -> None:
        while not over.wait(_LOG_INTERVAL):
            elapsed = time.monotonic() - started
            left = f"{duration(elapsed * (total - done) / done)} left" if done else ""
            parts = (f"{done:,} of {total:,} {unit}", left, detail())
            console.print(f"{'; '.join(filter(None, parts))}.")

    (logger := threading.Thread(target=log, daemon=True)).start()
    try:
        yield advance
    finally:
        over.set()
        logger.join()
    if done == total:
        console.print(f"{total:,} of {total:,} {unit} in {duration(time.monotonic() - started)}.")
