"""From a file or a dict to a validated config."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hepuq.config._analysis import Config
from hepuq.config._yaml import read_yaml
from hepuq.core import Hook, InputError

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
    config = Config.checked(given, {"base": base, "hooks": hooks, "stored": stored})
    config.hooks.extend(hooks)
    return config
