"""Python code that a config names as `file.py:name`."""

import hashlib
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from hepuq.core._errors import InputError, suggest
from hepuq.core._hook_modules import HookModule, hook_module


class Hook:
    """A function or class in a user's file. It carries the file's source, so it reaches workers by value.

    Reading a config only reads the source. It runs when the hook is first called. In a dumped config a hook is the
    place of its copy in the run folder, which holds the hash of the source: a changed file changes every cache key.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.source = path.read_bytes()

    @property
    def stored_path(self) -> str:
        return f"hooks/{hashlib.sha256(self.source).hexdigest()[:20]}/{self.path.name}"

    def __str__(self) -> str:
        return f"{self.stored_path}:{self.name}"

    @cached_property
    def _loaded(self) -> HookModule:
        return hook_module(str(self.path), self.source)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            module = self._loaded.module
            if not hasattr(module, self.name):
                raise InputError(f"{self.path} defines no '{self.name}'.{suggest(self.name, vars(module))}")
            with self._loaded.watched():
                return getattr(module, self.name)(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:
            lines = [f":{f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.path)]
            where = f"{self.path}{lines[-1] if lines else ''}"
            raise InputError(f"The hook '{self.name}' failed at {where}: {type(error).__name__}: {error}") from error

    @classmethod
    def _parse(cls, text: str, info: ValidationInfo) -> "Hook":
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"'{text}' is not a hook. Write it as file.py:function.")
        context = info.context or {}
        if context.get("stored"):
            return cls._stored(context["base"], file, name, context["hooks"])
        path = context.get("base", Path()) / Path(file).expanduser()
        if not path.is_file():
            raise ValueError(f"There is no file {path}. Paths are relative to the config.")
        hook = cls(path.resolve(), name)
        context.get("hooks", []).append(hook)
        return hook

    @classmethod
    def _stored(cls, folder: Path, file: str, name: str, hooks: list["Hook"]) -> "Hook":
        """The copy in a run folder, whose place there is the hash of its source."""
        path = (folder / file).resolve()
        if not path.is_relative_to(folder.resolve() / "hooks") or not path.is_file():
            raise ValueError(f"The hook {file} is not in {folder / 'hooks'}. Restore it, or run the analysis again.")
        hooks.append(hook := cls(path, name))
        if hook.stored_path != file:
            raise ValueError(f"The hook {path} was altered after the run. Restore it, or run the analysis again.")
        return hook

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(
            cls._parse,
            core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(when_used="unless-none"),
        )
