"""BRIDGE"""

from typing import Any

from hepuq.core import jsonable
from hepuq.workflow._inference import frequentist_answers


def diagnostics(*arguments: Any) -> Any:
    found = jsonable(frequentist_answers(*arguments))
    return {key: found[key] for key in ("diagnostics", "asymmetries")}
