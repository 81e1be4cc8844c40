"""Progress bars on standard error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from hepuq.core._parallel import Executor, Result, Task

WORTH_A_LINE = 2.0  # seconds


@dataclass(frozen=True)
class WithProgress:
    """An executor that shows a bar for labelled work.

    Work that takes a while leaves its bar behind as one line, also where standard error is no terminal.
    """

    executor: Executor

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str = "") -> Iterator[Result]:
        results = self.executor.map(function, tasks)
        return _tracked(results, len(tasks), label) if label and tasks else results


def _tracked(results: Iterator[Result], total: int, label: str) -> Iterator[Result]:
    columns = TextColumn("{task.description:<40}", markup=False), BarColumn(20), MofNCompleteColumn()
    console = Console(stderr=True)
    progress = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = progress.add_task(label[0].upper() + label[1:], total=total)
    with progress:
        for done, result in enumerate(results, start=1):
            progress.update(task, completed=done)
            if done == total:  # the caller may never ask for more
                progress.stop()
                if (progress.tasks[0].elapsed or 0) > WORTH_A_LINE:
                    console.print(progress.get_renderable())
            yield result
