"""Handing a finished run to other tools. All but the ONNX export read results.json alone."""

from pathlib import Path
from typing import Any

from hepuq._errors import InputError
from hepuq.workflow._stored import read_results
from hepuq.workflow.export._combine import export_combine
from hepuq.workflow.export._hepdata import export_hepdata
from hepuq.workflow.export._pyhf import export_pyhf
from hepuq.workflow.export._root import export_root

_FROM_RESULTS = {"pyhf": export_pyhf, "combine": export_combine, "root": export_root, "hepdata": export_hepdata}


def export(
    folder: Path, tool: str, path: Path, observable: str | None = None, *, run_hooks: bool = False, **options: Any
) -> list[Path]:
    """Write the run in `folder` to `path`, and return the files written."""
    if path.resolve() == (folder / "results.json").resolve():
        raise InputError(f"{path} holds the results of the run. Export to another path.")
    if tool != "onnx":
        return _FROM_RESULTS[tool](read_results(folder), path, observable, **options)
    if observable is not None:
        raise InputError("The ONNX export holds every network of the run. Leave out --observable.")
    from hepuq.workflow.export._onnx import export_onnx  # loads torch

    return export_onnx(folder, path)
