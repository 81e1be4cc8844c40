"""Progress bars on standard error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from hepuq._parallel import Executor, Result, Task


@dataclass(frozen=True)
class WithProgress:
    """An executor that shows a bar for labelled work. Where standard error is no terminal, it prints one line."""

    executor: Executor

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str = "") -> Iterator[Result]:
        results = self.executor.map(function, tasks)
        return _tracked(results, len(tasks), label) if label and tasks else results


def _tracked(results: Iterator[Result], total: int, label: str) -> Iterator[Result]:
    columns = TextColumn("{task.description:<44}", markup=False), BarColumn(20), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(*columns, TimeElapsedColumn(), console=console, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        for done, result in enumerate(results, start=1):
            progress.update(task, completed=done)
            if done == total:  # the caller may never ask for more
                progress.stop()
            yield result
