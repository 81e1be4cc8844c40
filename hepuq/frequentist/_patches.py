"""Reading a workspace's JSON, and changing it with JSON patches (RFC 6902) and pyhf patchsets."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jsonpatch

from hepuq._errors import InputError, suggest

Source = str | os.PathLike[str] | Mapping[str, Any] | list[Any]
"""A JSON file, or its parsed content."""


def label(source: Source, default: str) -> str:
    """How messages refer to a source."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else default


def load(source: Source) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    try:
        return json.loads(Path(source).read_bytes())
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: not valid JSON: {error.msg} at column {error.colno}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: not a JSON text file. Unpack it, or convert it with `pyhf xml2json`.") from None


def patched(workspace: Any, patches: Sequence[Source], name: str | None) -> Any:
    """Apply each patch in turn. `name` chooses within a patchset."""
    documents = [load(patch) for patch in patches]
    if name is not None and not any(isinstance(document, Mapping) for document in documents):
        raise InputError(f"The patch name {name!r} needs a patchset to choose from. Give one with --patch.")
    result = workspace
    for source, document in zip(patches, documents, strict=True):
        where = label(source, "patch")
        operations = document if isinstance(document, list) else _choose(document, name, workspace, where)
        for number, operation in enumerate(operations, start=1):
            try:
                result = jsonpatch.apply_patch(result, [operation], in_place=number > 1)
            except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
                raise InputError(
                    f"{where}: operation {number} does not fit this workspace: {str(error)[:120]}. "
                    "Check that the patch was made for it."
                ) from None
    return result


def digest(workspace: Any, algorithm: str = "sha256") -> str:
    """The hash by which a patchset names its workspace."""
    return hashlib.new(algorithm, json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode()).hexdigest()


def _choose(patchset: Any, name: str | None, workspace: Any, where: str) -> list[Any]:
    try:
        options = {str(patch["metadata"]["name"]): list(patch["patch"]) for patch in patchset["patches"]}
        digests = dict(patchset["metadata"]["digests"])
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{where}: neither a JSON patch (a list of operations) nor a patchset (metadata with digests, and patches "
            "that each have metadata.name and patch)."
        ) from None
    for algorithm in ("sha256", "md5"):
        if algorithm in digests and str(digests[algorithm]).lower() != digest(workspace, algorithm):
            raise InputError(f"{where}: made for another workspace (the {algorithm} digest differs). Give that one.")
    if name is None and len(options) == 1:
        (name,) = options
    if name not in options:
        shown = ", ".join(list(options)[:6]) + (", ..." if len(options) > 6 else "")
        problem = "choose a patch with --patch-name." if name is None else f"no patch {name!r}.{suggest(name, options)}"
        raise InputError(f"{where}: {problem} It holds {len(options)}: {shown}")
    return options[name]
