"""Opening the folder of a run, and putting its results there."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from hepuq._version import __version__
from hepuq.config import ConfigSource, opened_config
from hepuq.core import claimed, opened_executor, published, write_json
from hepuq.events import blind_regions
from hepuq.report import sections, title, write_page
from hepuq.results import Inputs
from hepuq.workflow._residue import note_visible, without_residue
from hepuq.workflow._results import Results
from hepuq.workflow._run import Run
from hepuq.workflow._scorer import Scorer


@contextmanager
def opened_run(
    config: ConfigSource,
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    seed: int | None = None,
    unblind: bool = False,
    scheduler: str | None = None,
    replaces_results: bool = True,
) -> Iterator[Run]:
    """A blind run that `replaces_results` also removes the collision data that earlier runs left in the folder."""
    folder = Path(output).absolute()
    with opened_config(config, seed=seed) as analysis, claimed(folder):
        visible = note_visible(folder, analysis, unblind=unblind)
        blind = blind_regions(analysis, unblind=unblind) if replaces_results else ()
        with (
            without_residue(folder, visible, blind),
            opened_executor(workers, scheduler, analysis.cluster, folder) as executor,
        ):
            yield Run(analysis, folder, executor, unblind)


def publish(run: Run, results: Results, scorers: Mapping[str, Scorer], *, report: bool) -> None:
    with published(run.folder, "run") as staging:
        for scorer in scorers.values():
            scorer.store(staging)
        for hook in run.config.hooks:
            (staging / hook.stored_path).parent.mkdir(parents=True, exist_ok=True)
            (staging / hook.stored_path).write_bytes(hook.source)
        read = {name: state for (kind, name), state in sorted(run.cache.states.items()) if kind == "file" and state}
        Inputs.found(results.record.config, run.folder, read).store(staging)
        write_json(staging / "results.json", results.data)
        if report:
            write_page(staging / "report.html", title(results.record), sections(results.record), run.executor)


LIBRARIES = ("awkward", "iminuit", "numba", "numpy", "scikit-learn", "scipy", "torch", "uproot")


def versions() -> dict[str, str]:
    return {"hepuq": __version__, "python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}
