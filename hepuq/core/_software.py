"""The code that computes: hepuq's source, Python and the libraries."""

import functools
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from hepuq.core._files import checksum, digest

LIBRARIES = (
    *("arviz-stats", "awkward", "contourpy", "correctionlib", "hist", "iminuit", "lark", "llvmlite", "numba", "numpy"),
    *(
        "onnxruntime",
        "pyagrum",
        "pyarrow",
        "pydantic",
        "safetensors",
        "scikit-learn",
        "scipy",
        "torch",
        "uproot",
        "vector",
    ),
)
"""The dependencies that a stored number can depend on."""


@functools.cache
def source_hash() -> str:
    root = Path(__file__).parents[1]
    return digest({path.relative_to(root).as_posix(): checksum(path) for path in sorted(root.rglob("*.py"))})


@functools.cache
def library_versions() -> dict[str, str]:
    """Of Python, and of those libraries that are installed."""
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def software() -> str:
    """A hash of all that. Other code's results are not reused."""
    return digest([library_versions(), source_hash()])
