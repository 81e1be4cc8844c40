"""The format of results.json."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepuq._errors import InputError
from hepuq._formats import check_version
from hepuq._version import __version__
from hepuq.workflow._files import read_json
from hepuq.workflow.config import Config

FORMAT_VERSION = 1
LIBRARIES = ("awkward", "iminuit", "numba", "numpy", "scikit-learn", "scipy", "torch", "uproot")


def provenance(config: Config) -> dict[str, Any]:
    """What it takes to repeat a result."""
    versions = {"hepuq": __version__, "python": platform.python_version(), **{n: version(n) for n in LIBRARIES}}
    return {"seed": config.seed, "versions": versions, "config": config}


def read_results(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The results of a finished run."""
    path = Path(folder, "results.json")
    if not path.is_file():
        raise InputError(f"{folder} has no results.json. Give the output folder of a finished `hepuq run`.")
    try:
        results = read_json(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Run the analysis again into this folder.") from error
    check_version(results, FORMAT_VERSION, path)
    return results
