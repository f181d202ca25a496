"""The SDK's public methods and properties, and which of them the cases have used."""

import functools
import importlib
import inspect
import re
from pathlib import Path
from types import ModuleType

import e2b

_used: set[tuple[bool, str]] = set()
_mentioned: set[str] = set()


@functools.cache
def classes(is_async: bool) -> dict[type, str]:
    """Each class under test, with a name that is the same for both flavours."""
    package, prefix = ("e2b.sandbox_async", "Async") if is_async else ("e2b.sandbox_sync", "")
    names = ("Sandbox", "CommandHandle", "WatchHandle", "SandboxPaginator", "SnapshotPaginator", "CommandInputHandle")
    found = {getattr(e2b, prefix + name): name for name in names if hasattr(e2b, prefix + name)}
    modules = {"Commands": "commands.command", "Pty": "commands.pty", "Filesystem": "filesystem.filesystem"}
    for name, module in (modules | {"Git": "git"}).items():
        found[getattr(importlib.import_module(f"{package}.{module}"), name)] = name
    return found


def public(is_async: bool) -> set[str]:
    return {
        f"{label}.{name}"
        for owner, label in classes(is_async).items()
        for name in dir(owner)
        # Methods and properties are descriptors, and constants are not.
        if not name.startswith("_") and hasattr(inspect.getattr_static(owner, name), "__get__")
    }


def record(is_async: bool, owner: type, name: str) -> None:
    _used.add((is_async, f"{classes(is_async)[owner]}.{name}"))


def used(is_async: bool) -> set[str]:
    return {name for flavour, name in _used if flavour == is_async}


def record_failure(module: ModuleType) -> None:
    """A case that fails stops short of its later calls. That is its own row's failure, not a gap in the suite."""
    imported = [inspect.getmodule(value) for value in vars(module).values()]
    helpers = {each for each in imported if each and each.__name__.startswith("support.")}
    for source in (module, *helpers):
        _mentioned.update(re.findall(r"\.(\w+)", Path(source.__file__).read_text()))


def is_excused(method: str) -> bool:
    return method.partition(".")[2] in _mentioned
