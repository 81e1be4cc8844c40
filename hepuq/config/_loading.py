"""From a file or a dict to a validated config."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hepuq.config._analysis import Config
from hepuq.config._yaml import read_yaml
from hepuq.core import Hook, InputError, Key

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


def validated(data: Mapping[str, Any], base: Path, seed: int | None = None, *, stored: bool = False) -> Config:
    """The config, with its relative paths starting from `base`. A `stored` one has only that run folder's hooks."""
    hooks: list[Hook] = []
    given = {**data} if seed is None else {**data, "seed": seed}
    try:
        config = Config.model_validate(given, context={"base": base, "hooks": hooks, "stored": stored})
    except ValidationError as error:
        # Of a union's alternatives, the one that got furthest is what the user meant.
        every = error.errors()
        first = _full_key(every[0], given)
        alternatives = [details for details in every if _full_key(details, given)[: len(first)] == first]
        furthest = max(alternatives, key=lambda details: len(_full_key(details, given)))
        raise InputError(_message(furthest, alternatives, given), _full_key(furthest, given)) from error
    config.hooks.extend(hooks)
    return config


def _full_key(details: ErrorDetails, given: Any) -> Key:
    cause = details.get("ctx", {}).get("error")
    return _given_key(details["loc"], given) + (cause.key if isinstance(cause, InputError) else ())


def _message(details: ErrorDetails, alternatives: list[ErrorDetails], given: Any) -> str:
    if (cause := details.get("ctx", {}).get("error")) is not None:
        return cause.message if isinstance(cause, InputError) else str(cause)
    if details["type"] == "missing":
        return f"The key '{details['loc'][-1]}' is missing."
    if details["type"] in ("model_type", "dict_type"):
        return f"Expected keys with values here, not {details['input']!r:.80}."
    key = _full_key(details, given)
    wanted = details["msg"].replace("Input", "The value", 1).partition(", unable to parse")[0]
    for other in alternatives:  # the words that a union takes besides a number
        if other != details and other["type"] == "literal_error" and _full_key(other, given) == key:
            wanted += f" or {other['ctx']['expected']}"
    return f"{wanted}, not {details['input']!r:.80}."


def _given_key(location: Key, given: Any) -> Key:
    """The location without the steps that pydantic adds for unions and shorthands."""
    key: list[str | int] = []
    for step in location:
        if (isinstance(given, Mapping) and step in given) or (isinstance(given, list) and step in range(len(given))):
            key.append(step)
            given = given[step]  # type: ignore[index]
    return tuple(key)
