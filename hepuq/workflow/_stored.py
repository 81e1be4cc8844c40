"""The format of results.json."""

import os
from pathlib import Path
from typing import Any

from hepuq._errors import InputError
from hepuq.workflow._files import read_json
from hepuq.workflow._folder import check_version

FORMAT_VERSION = 1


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
