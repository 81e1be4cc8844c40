"""The commands that work on event files."""

from pathlib import Path
from typing import Annotated

import typer

from hepuq._commands._options import ConfigFile, Json, Output, Scheduler, Seed, Unblind, Workers


def run(
    config: ConfigFile,
    output: Output,
    workers: Workers = None,
    seed: Seed = None,
    unblind: Unblind = False,
    scheduler: Scheduler = None,
) -> None:
    """Run the whole analysis, or continue an interrupted one."""
    from hepuq.workflow._pipeline import run

    print(run(config, output, workers=workers, seed=seed, unblind=unblind, scheduler=scheduler))
    print(f"Report: {Path(output, 'report.html').absolute()}")


def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A ROOT, LHE or Parquet file, or its URL.")],
    config: Annotated[bool, typer.Option("--config", help="Print a starter config instead.")] = False,
) -> None:
    """Describe an event file."""
    from hepuq.workflow._inspect import describe, starter_config

    print(starter_config(file) if config else describe(file))


def cutflow(
    config: ConfigFile,
    json: Json = False,
    workers: Workers = None,
    unblind: Unblind = False,
    scheduler: Scheduler = None,
) -> None:
    """Read and select, and count the events after each cut."""
    import rich

    from hepuq.workflow._cluster import opened_executor
    from hepuq.workflow._cutflow import cutflow, cutflow_table
    from hepuq.workflow._files import dumps
    from hepuq.workflow.config import opened_config

    with opened_config(config) as analysis, opened_executor(workers, scheduler, analysis.cluster) as executor:
        result = cutflow(analysis, executor=executor, unblind=unblind)
    if json:
        print(dumps(result))
    else:
        rich.print(cutflow_table(result))
