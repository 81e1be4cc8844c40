"""The first stage: the selected events of every sample, in the run's cache."""

from pathlib import Path

from hepuq.config import Config
from hepuq.core import Executor, InputError
from hepuq.events import Request, SelectedEvents, cutflow, select_into
from hepuq.results import CutflowRecord
from hepuq.workflow._run import Run


def read(run: Run, request: Request) -> SelectedEvents:
    _require_parities(run.config)
    request |= Request(observed=run.config.observed)
    return select_into(run.cache, run.config, request, run.executor, unblind=run.unblind)


def count_events(config: Config, *, executor: Executor, unblind: bool) -> CutflowRecord:
    # The jobs of a batch farm see the working folder, but each has a temporary folder of its own.
    scratch = Path.cwd() if config.cluster else None
    return CutflowRecord.of(cutflow(config, config.observed, executor=executor, unblind=unblind, scratch=scratch))


def _require_parities(config: Config) -> None:
    """A coefficient's parity decides which of its templates are odd, and whether its network is."""
    for name, observable in config.observables.items():
        learnt = (observable.learn or []) if observable.symmetry != "none" else []
        own = [observable.parity, observable.regress and observable.regress.parity, *map(config.parities.get, learnt)]
        needed = {*learnt, *((config.varied or ()) if "odd" in own else ())} - set(config.parities)
        for sample, declared in config.samples.items():
            for unstated in sorted(needed.intersection(declared.eft.coefficients if declared.eft else ())):
                raise InputError(
                    f"The symmetry of '{name}' depends on the CP parity of '{unstated}', which no sample states. Add "
                    f"`parity: {{{unstated}: odd}}`, or `even`.",
                    ("samples", sample, "eft"),
                )
