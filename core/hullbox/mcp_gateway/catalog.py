"""Describes the MCP servers that a client can ask for by a key, and checks the tables that define them.

docs/mcp.md has the format. `catalog.toml` has the built-in entries.
"""

import re
from dataclasses import dataclass, field, fields
from typing import Any

FORMAT_VERSION = 1
PLACEHOLDER = re.compile(r"\$\{([a-z]\w*)\}")
"""In an argument or a variable, this stands for the value of the client's option with that name."""
VARIABLE_NAME = re.compile(r"[^=\0]+")
_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class CatalogError(ValueError):
    """Says which field of a catalogue is wrong, and why."""


@dataclass(frozen=True)
class Entry:
    """Says how to install and run one server of the catalogue."""

    name: str
    """The server's tools are listed as `<name>-<tool>`."""
    command: list[str]
    """This is the program and its arguments. The programs of the entry's packages come first on the PATH."""
    npm: list[str] = field(default_factory=list)
    pypi: list[str] = field(default_factory=list)
    env: dict[str, str | dict[str, str]] = field(default_factory=dict)
    """A variable whose value is a table gets that table as JSON."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """These are the values of the options that a client leaves out."""
    directories: list[str] = field(default_factory=list)
    """These directories are made before the server starts, unless they exist."""

    @property
    def options(self) -> set[str]:
        """Return the names of the options that the entry uses."""
        return {name for text in self.templates for name in PLACEHOLDER.findall(text)}

    @property
    def templates(self) -> list[str]:
        """Return the texts in which options are filled in."""
        texts = [*self.command, *self.directories]
        for value in self.env.values():
            texts += value.values() if isinstance(value, dict) else [value]
        return texts


def parse(document: dict[str, Any]) -> dict[str, Entry]:
    """Return the entries of a catalogue by their keys, or raise `CatalogError`."""
    for name in document.keys() - {"format_version", "servers"}:
        raise CatalogError(f"{name} is not a field of a catalogue. Put each server in a table such as [servers.{name}]")
    if document.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise CatalogError(f"format_version must be {FORMAT_VERSION}")
    servers = document.get("servers", {})
    if not isinstance(servers, dict):
        raise CatalogError("servers must hold a table for each server, such as [servers.mine]")
    return {key: _parse_entry(key, table) for key, table in servers.items()}


def _parse_entry(key: str, table: object) -> Entry:
    where = f"servers.{key}"
    if not _KEY.fullmatch(key):
        raise CatalogError(f"{where}: a key has 1 to 64 letters, digits, dashes and underscores")
    if not isinstance(table, dict):
        raise CatalogError(f"{where} must be a table")
    known = [each.name for each in fields(Entry)]
    for name in table.keys() - set(known):
        raise CatalogError(f"{where}.{name} is not a field of a server. Those are {', '.join(known)}")

    name = table.get("name", key)
    if not (isinstance(name, str) and _KEY.fullmatch(name)):
        raise CatalogError(f"{where}.name must have 1 to 64 letters, digits, dashes and underscores")
    lists = {each: table.get(each, []) for each in ("command", "npm", "pypi", "directories")}
    for each, value in lists.items():
        if not (isinstance(value, list) and all(map(_is_text, value))):
            raise CatalogError(f'{where}.{each} must be a list of strings, as in ["one", "two"]')
    if not lists["command"] or not lists["command"][0] or PLACEHOLDER.search(lists["command"][0]):
        raise CatalogError(f"{where}.command must begin with the name of a program")
    entry = Entry(name, env=_parse_env(where, table), defaults=_parse_defaults(where, table), **lists)
    for text in entry.templates:
        if "${" in PLACEHOLDER.sub("", text):
            raise CatalogError(
                f"{where}: in {text!r}, ${{...}} must name a client's option, such as ${{apiKey}}, and not a variable. "
                "That name begins with a small letter, and has only letters, digits and underscores"
            )
    return entry


def _parse_env(where: str, table: dict[str, Any]) -> dict[str, Any]:
    env = table.get("env", {})
    if not isinstance(env, dict):
        raise CatalogError(f"{where}.env must be a table")
    for name, value in env.items():
        texts = value.values() if isinstance(value, dict) else [value]
        if not (VARIABLE_NAME.fullmatch(name) and all(map(_is_text, texts))):
            raise CatalogError(f"{where}.env.{name} must be a variable with a string, or with a table of strings")
    return env


def _parse_defaults(where: str, table: dict[str, Any]) -> dict[str, Any]:
    defaults = table.get("defaults", {})
    if not isinstance(defaults, dict):
        raise CatalogError(f"{where}.defaults must be a table")
    for name, value in defaults.items():
        if not is_option_value(value):
            raise CatalogError(f"{where}.defaults.{name} must be a string, a number, a boolean or a list of those")
    return defaults


def is_option_value(value: object) -> bool:
    """Say whether this can be written into an argument or a variable."""
    items = value if isinstance(value, list) else [value]
    return all(_is_text(item) or isinstance(item, int | float) for item in items)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
