"""The conditions under which the Python code in a run folder may run."""

from collections.abc import Iterable

from hepuq.core import Hook, InputError, state
from hepuq.workflow._inputs import Inputs
from hepuq.workflow._model_uncertainty.stored import Spread
from hepuq.workflow._training.trained import BACKBONE, Trained


def allow_hooks(hooks: Iterable[Hook], inputs: Inputs, *, run_hooks: bool) -> None:
    """Refuse unless there are no hooks, or the user allowed them and the files that they read are unchanged."""
    if not (files := sorted({str(hook.path) for hook in hooks})):
        return
    if not run_hooks:
        raise InputError(
            f"This would run the Python code in {', '.join(files)} with your rights. Read it, then add --run-hooks."
        )
    for path, then in inputs.read_by_hooks.items():
        if state(("file", path)) not in (then, None):
            raise InputError(
                f"{path}, which a hook of the run read, has changed since. Restore it, or run the analysis again."
            )


def check_backbone(part: Trained | Spread | None, module: Hook | None) -> None:
    """The copy of a network's code beside its weights must be the `module` of the stored config."""
    if part is None or part.backbone is None:
        return
    if module is None or (part.backbone, (part.folder / BACKBONE).read_bytes()) != (module.name, module.source):
        raise InputError(f"{part.folder / BACKBONE} was altered after the run. Restore it, or run the analysis again.")
