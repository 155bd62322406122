"""Run the estimators of several points side by side, so that their queries share batches."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch

from empirical._estimate.site import Answer, Query, T, Task, to_host


class Margins(Protocol):
    def margins(
        self, inputs: torch.Tensor, labels: torch.Tensor, *, gradient: bool
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]: ...


def run_together(classifier: Margins, tasks: Iterable[Task[T]], width: int) -> Iterator[T]:
    """Keep ``width`` tasks going, and yield each result as its task ends."""
    queue = iter(tasks)
    waiting: dict[Task[T], Query] = {}

    def resume(task: Task[T], answer: Answer | None) -> Iterator[T]:
        try:
            waiting[task] = next(task) if answer is None else task.send(answer)
        except StopIteration as finished:
            waiting.pop(task, None)
            yield finished.value

    while True:
        while len(waiting) < width and (task := next(queue, None)):
            yield from resume(task, None)
        if not waiting:
            return
        for gradient in (False, True):
            if asking := [task for task, query in waiting.items() if query.gradient == gradient]:
                answers = _answer(classifier, [waiting[task] for task in asking])
                for task, answer in zip(asking, answers, strict=True):
                    yield from resume(task, answer)


def _answer(classifier: Margins, queries: list[Query]) -> list[Answer]:
    sizes = [len(query.inputs) for query in queries]
    inputs = queries[0].inputs if len(queries) == 1 else torch.cat([q.inputs for q in queries])
    labels = torch.from_numpy(np.repeat([query.label for query in queries], sizes))
    margin, rival, gradient = classifier.margins(
        inputs, labels.to(inputs.device), gradient=queries[0].gradient
    )
    # The host waits for the device here, once a round.
    margins, rivals = to_host(margin), rival.cpu().numpy()
    ends = np.cumsum(sizes)
    parts = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
    return [
        Answer(margins[part], rivals[part], None if gradient is None else gradient[part])
        for part in parts
    ]
