"""Checks the JSON with which a client chooses its servers, and works out how to run each of them."""

import difflib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from hullbox.mcp_gateway.catalog import PLACEHOLDER, VARIABLE_NAME, Entry, is_option_value

MAX_SERVERS = 100
MAX_JSON_BYTES = 64 * 1024
"""Clients pass the JSON as one argument of a command, which Linux limits to 128 KiB after quoting."""
CUSTOM_PREFIX = "github/"
_REPOSITORY = re.compile(r"github/[A-Za-z0-9][\w.-]{0,99}/(?!\.+$)[\w.-]{1,100}", re.ASCII)
# Older Python clients send the second spelling.
_RUN_FIELDS = ("runCmd", "run_cmd")
_INSTALL_FIELDS = ("installCmd", "install_cmd")


class ConfigError(ValueError):
    """Says which field of a client's `mcp` option is wrong, and why. It never quotes a value, which may be a secret."""


@dataclass(frozen=True)
class Source:
    """Says what has to be installed for a server. A preinstalled server has an empty one."""

    npm: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    repository: str = ""
    """This is `owner/name` on GitHub."""
    install_command: str = ""
    """This shell command runs once, at the root of the repository."""


@dataclass(frozen=True)
class Server:
    """Says how to run one of the servers that a client has asked for."""

    key: str
    name: str
    """The server's tools can be called as `<name>-<tool>`. Those of the catalogue's servers are also listed so."""
    source: Source
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    directories: list[str] = field(default_factory=list)


@dataclass
class Plan:
    """Holds the servers to run, and a warning for each thing that the client asked for and does not get."""

    servers: list[Server] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check(config: object) -> dict[str, dict[str, Any]]:
    """Return the options of each server, after checking all that can be checked without a catalogue."""
    if not isinstance(config, dict):
        raise ConfigError("mcp: expected an object that maps each server's key to its options")
    if len(config) > MAX_SERVERS:
        raise ConfigError(f"mcp: a sandbox runs at most {MAX_SERVERS} servers")
    if len(json.dumps(config)) > MAX_JSON_BYTES:
        raise ConfigError(f"mcp: the options may have at most {MAX_JSON_BYTES // 1024} KiB, as JSON")
    checked = {}
    for key, options in config.items():
        if not isinstance(options, dict | None):
            raise ConfigError(f"mcp.{key[:200]}: expected an object of options, which may be empty")
        checked[key] = {name: value for name, value in (options or {}).items() if value is not None}
        if key.startswith(CUSTOM_PREFIX):
            _custom_server(key, checked[key])
    return checked


def plan(config: object, catalog: dict[str, Entry]) -> Plan:
    """Work out the servers to run. As on E2B, a key that the catalogue lacks is no error."""
    result = Plan()
    for key, options in check(config).items():
        if key.startswith(CUSTOM_PREFIX):
            result.servers.append(_custom_server(key, options))
            known = {*_RUN_FIELDS, *_INSTALL_FIELDS, "envs"}
        elif key in catalog:
            result.servers.append(_catalog_server(key, catalog[key], options))
            known = catalog[key].options
        else:
            result.warnings.append(f"{describe_unknown(key, catalog)} It was not started.")
            continue
        for name in sorted(options.keys() - known):
            result.warnings.append(f"The MCP server {key!r} has no option {name[:200]!r}, so that was ignored.")
    return result


def source_of(key: str, catalog: dict[str, Entry]) -> Source:
    """Return what can be installed for a key before its options are known."""
    if key.startswith(CUSTOM_PREFIX):
        return Source(repository=_repository_of(key))
    if key not in catalog:
        raise ConfigError(describe_unknown(key, catalog))
    return Source(npm=tuple(catalog[key].npm), pypi=tuple(catalog[key].pypi))


def describe_unknown(key: str, catalog: dict[str, Entry]) -> str:
    close = difflib.get_close_matches(key[:200], catalog, 1, cutoff=0.75)
    hint = f"Did you mean {close[0]!r}?" if close else "`mcp-gateway list` prints its keys."
    return f"The MCP server {key[:200]!r} is not in the catalogue. {hint}"


def _repository_of(key: str) -> str:
    if not _REPOSITORY.fullmatch(key):
        raise ConfigError(f"mcp.{key[:200]}: the key of a custom server is github/<owner>/<repository>")
    return key.removeprefix(CUSTOM_PREFIX)


def _custom_server(key: str, options: dict[str, Any]) -> Server:
    repository = _repository_of(key)
    run_command = _shell_command(key, options, _RUN_FIELDS)
    if not run_command.strip():
        raise ConfigError(f"mcp.{key}.runCmd: a custom server needs the command that starts it")
    env = options.get("envs", {})
    if not isinstance(env, dict):
        raise ConfigError(f"mcp.{key}.envs: expected an object of variables")
    for name, value in env.items():
        if not VARIABLE_NAME.fullmatch(name) or isinstance(value, list) or not is_option_value(value):
            raise ConfigError(f"mcp.{key}.envs.{name[:200]}: expected a variable's name with a string")
    return Server(
        key=key,
        name=repository.partition("/")[2],
        source=Source(repository=repository, install_command=_shell_command(key, options, _INSTALL_FIELDS)),
        command=["/bin/bash", "-c", run_command],
        env={name: _as_text(value) for name, value in env.items()},
    )


def _shell_command(key: str, options: dict[str, Any], spellings: tuple[str, str]) -> str:
    command = options.get(spellings[0], options.get(spellings[1], ""))
    if not isinstance(command, str) or "\0" in command:
        raise ConfigError(f"mcp.{key}.{spellings[0]}: expected a shell command, as a string")
    return command


def _catalog_server(key: str, entry: Entry, options: dict[str, Any]) -> Server:
    values = entry.defaults | {name: value for name, value in options.items() if value not in ("", [])}
    for name in sorted(entry.options & values.keys()):
        if not is_option_value(values[name]):
            raise ConfigError(f"mcp.{key}.{name}: expected a string, a number, a boolean or a list of those")
    directories = _fill_list(entry.directories, values)
    if not all(directory.startswith("/") for directory in directories):
        names = " or ".join(PLACEHOLDER.findall("".join(entry.directories))) or "directories"
        raise ConfigError(f"mcp.{key}.{names}: expected absolute paths, such as /home/user/project")
    env = {}
    for name, template in entry.env.items():
        if isinstance(template, str):
            if _is_complete(template, values):
                env[name] = _fill(template, values)
        elif all(_is_complete(text, values) for text in template.values()):
            env[name] = json.dumps({inner: _fill(text, values) for inner, text in template.items()})
    source = Source(npm=tuple(entry.npm), pypi=tuple(entry.pypi))
    return Server(key, entry.name, source, _fill_list(entry.command, values), env, directories)


def _fill_list(templates: list[str], values: dict[str, Any]) -> list[str]:
    """Fill in each item. One that lacks an option is left out, and one that is just a list becomes its items."""
    filled: list[str] = []
    for template in templates:
        whole = PLACEHOLDER.fullmatch(template)
        if whole and isinstance(values.get(whole[1]), list):
            filled += map(_as_text, values[whole[1]])
        elif _is_complete(template, values):
            filled.append(_fill(template, values))
    return filled


def _is_complete(template: str, values: dict[str, Any]) -> bool:
    return all(name in values for name in PLACEHOLDER.findall(template))


def _fill(template: str, values: dict[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda match: _as_text(values[match[1]]), template)


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)
