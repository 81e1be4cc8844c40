"""Running the file of a hook, and finding out what else its result depends on."""

import ast
import functools
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from hepuq.core._files import checksum
from hepuq.core._reads import Dependency, note_reads

LARGE = 100_000_000  # bytes, above which a file's size and time stand for its content
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_OWN = str(Path(__file__).parent.parent)
_SYSTEM = ("/proc", "/sys", "/dev/null", "/dev/urandom", "/dev/random")

_loaded: dict[tuple[str, bytes], "HookModule"] = {}
_running: list["HookModule"] = []
_imported: set[str] = set()
"""The user's own modules that hooks brought into this process."""


def state(read: Dependency) -> str | None:
    """Text that changes when the thing does. None if it is not there."""
    kind, name = read
    if kind == "variable":
        return os.environ.get(name)
    path = Path(name)
    with suppress(OSError, ValueError):
        if kind == "folder":
            return "/".join(sorted(entry.name for entry in path.iterdir()))
        if path.is_file():
            status = path.stat()
            by_content = kind == "file" and status.st_size <= LARGE
            return checksum(path) if by_content else f"{status.st_size} {status.st_mtime_ns}"
    return None


class HookModule:
    """A hook's file as a module, with all that it has read so far: what it read once, it may keep in memory.

    Python reports each file that it opens to an audit hook (PEP 578). Compiled libraries open theirs unseen, so each
    string in the source also counts as the name of a file, of its folder and of an environment variable.
    """

    def __init__(self, path: str, source: bytes) -> None:
        self._states: dict[Dependency, str | None] = {}
        self._opened: set[Dependency] = set()
        self._written: set[str] = set()
        self._imports: set[str] = set()
        self._scanned: set[str] = set()
        self._modules_seen = 0
        self.module = ModuleType(f"hepuq_hook_{hashlib.sha256(source).hexdigest()[:20]}")
        self.module.__file__ = path
        sys.modules[self.module.__name__] = self.module  # dataclasses look their module up here
        code = compile(source, path, "exec")
        self._scan(Path(path), source)
        with self.watched():
            exec(code, vars(self.module))

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Note what the block reads."""
        _listen()
        modules = len(sys.modules)
        # Stored bytecode misses an edit that keeps the size, within one second.
        bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        _running.append(self)
        try:
            yield
        finally:
            _running.pop()
            sys.dont_write_bytecode = bytecode
            if len(sys.modules) > modules:
                _imported.update(name for name in list(sys.modules)[modules:] if _is_users(_file_of(name)))
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            self._follow_imports()
        for read in self._opened - self._states.keys():
            self._states[read] = state(read)
        note_reads(self._inputs)

    @property
    def _inputs(self) -> list[Dependency]:
        return [read for read in self._states if read[1] not in self._written]

    @property
    def changed(self) -> list[Dependency]:
        return [read for read in self._inputs if state(read) != self._states[read]]

    def notice(self, event: str, target: str, flags: int) -> None:
        if target.endswith(".pyc"):
            with suppress(ValueError):
                target = importlib.util.source_from_cache(target)
        absolute = str(Path(target).absolute())
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
            self._written |= {target, absolute}
        elif _is_users(absolute):
            self._opened |= {("file" if event == "open" else "folder", name) for name in (target, absolute)}

    def _scan(self, path: Path, source: bytes) -> None:
        self._scanned.add(str(path))
        texts = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                self._imports |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self._imports.add(node.module.partition(".")[0])
            elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                texts.add(text)
        texts = {text for text in texts if text.isprintable() and len(text) < 250}
        self._opened |= {("variable", text) for text in texts if text.isidentifier() and text.isupper()}
        folders = [base / text for base in (Path(), path.parent) for text in {"", *texts} if os.path.isdir(base / text)]  # noqa: PTH112
        self._opened |= {("file", str(folder / text)) for folder in folders for text in texts if "." in text}

    def _follow_imports(self) -> None:
        """A module that the process had already is imported without opening its file."""
        followed: set[str] = set()
        while packages := self._imports - followed - sys.stdlib_module_names:
            followed |= packages
            for name in [name for name in list(sys.modules) if name.partition(".")[0] in packages]:
                file = _file_of(name)
                if name in packages and _is_under(file, *_INSTALLED):
                    self._opened.add(("library", file))
                elif _is_users(file) and file not in self._scanned:
                    self._opened.add(("file", file))
                    with suppress(OSError, SyntaxError, ValueError):  # a compiled module has no source
                        self._scan(Path(file), Path(file).read_bytes())


def hook_module(path: str, source: bytes) -> HookModule:
    """The hook's module. It runs again, with the user's modules that it imports, once what it read changes."""
    earlier = _loaded.get((path, source))
    if earlier is None or earlier.changed:
        changed = {name for module in _loaded.values() for kind, name in module.changed if kind == "file"}
        edited = [name for name in list(sys.modules) if _file_of(name) in changed] if changed else []
        for name in (*_imported, *edited):
            sys.modules.pop(name, None)
        _imported.clear()
        importlib.invalidate_caches()
        _loaded[path, source] = HookModule(path, source)
    return _loaded[path, source]


def _file_of(module: str) -> str:
    """Without `getattr`, which would set off lazy modules."""
    found = sys.modules.get(module)
    file = object.__getattribute__(found, "__dict__").get("__file__") if issubclass(type(found), ModuleType) else None
    return file if isinstance(file, str) else ""


def _is_under(path: str, *folders: str) -> bool:
    return f"{path}{os.sep}".startswith(tuple(f"{folder}{os.sep}" for folder in folders))


def _is_users(path: str) -> bool:
    return Path(path).is_absolute() and not _is_under(path, *_INSTALLED, *_SYSTEM, _OWN) and "__pycache__" not in path


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _running or event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
        return
    caller = sys._getframe(1)
    # The search for a module lists every folder on the path.
    if (event == "open" or "importlib" not in caller.f_code.co_filename) and not _is_library_starting(caller):
        for module in _running:
            module.notice(event, os.fsdecode(arguments[0] or "."), arguments[2] if event == "open" else 0)


def _is_library_starting(frame: FrameType | None) -> bool:
    """What a library reads on import depends on what the process did before, which must not enter a key."""
    files = {module.module.__file__ for module in _running}
    while frame is not None and frame.f_code.co_filename not in files:
        if frame.f_code.co_name == "<module>":
            return not _is_users(frame.f_code.co_filename)
        frame = frame.f_back
    return False
