"""From a file or a dict to a validated config."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hepuq._errors import InputError, Key
from hepuq.workflow._hooks import Hook
from hepuq.workflow.config._analysis import Config
from hepuq.workflow.config._yaml import read_yaml

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


@contextmanager
def opened_config(source: ConfigSource, *, seed: int | None = None) -> Iterator[Config]:
    """Yield the config. An `InputError` with a key that leaves the block gains the file name and line."""
    if isinstance(source, Mapping):
        yield validated(source, Path.cwd(), seed)
        return
    document = read_yaml(Path(source))
    if not isinstance(document.data, dict):
        raise InputError(f"{source}: A config is a set of keys, with `samples:` among them.")
    config = None
    try:
        config = validated(document.data, Path(source).absolute().parent, seed)
        yield config
    except InputError as error:
        if config is not None and not error.key:
            raise
        raise InputError(f"{document.place(error.key)}: {error}") from error


def load_config(source: ConfigSource, *, seed: int | None = None) -> Config:
    with opened_config(source, seed=seed) as config:
        return config


def validated(data: Mapping[str, Any], base: Path, seed: int | None = None) -> Config:
    """The config, with its relative paths starting from `base`."""
    hooks: list[Hook] = []
    given = {**data} if seed is None else {**data, "seed": seed}
    try:
        config = Config.model_validate(given, context={"base": base, "hooks": hooks})
    except ValidationError as error:
        # Of a union's alternatives, the one that got furthest is what the user meant.
        problems = [_problem(details, error.errors(), given) for details in error.errors()]
        first = problems[0].key
        raise max((p for p in problems if p.key[: len(first)] == first), key=lambda p: len(p.key)) from error
    config.hooks.extend(hooks)
    return config


def _problem(details: ErrorDetails, every: list[ErrorDetails], given: Any) -> InputError:
    key = _given_key(details["loc"], given)
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return InputError(cause.message, key + cause.key)
    if cause is not None:
        return InputError(str(cause), key)
    if details["type"] == "missing":
        return InputError(f"The key '{details['loc'][-1]}' is missing.", key)
    if details["type"] in ("model_type", "dict_type"):
        return InputError(f"Expected keys with values here, not {details['input']!r:.80}.", key)
    wanted = details["msg"].replace("Input", "The value", 1).partition(", unable to parse")[0]
    for other in every:  # the words that a union takes besides a number
        if other != details and other["type"] == "literal_error" and _given_key(other["loc"], given) == key:
            wanted += f" or {other['ctx']['expected']}"
    return InputError(f"{wanted}, not {details['input']!r:.80}.", key)


def _given_key(location: Key, given: Any) -> Key:
    """The location without the steps that pydantic adds for unions and shorthands."""
    key: list[str | int] = []
    for step in location:
        if (isinstance(given, Mapping) and step in given) or (isinstance(given, list) and step in range(len(given))):
            key.append(step)
            given = given[step]  # type: ignore[index]
    return tuple(key)
