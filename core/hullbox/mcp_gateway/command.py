"""Implements the command line of `mcp-gateway`. It imports no library, so that it starts quickly."""

import argparse
import json
import os
import sys

from hullbox.mcp_gateway import catalog, config, launcher, paths, preload


def main() -> None:
    parser = argparse.ArgumentParser(prog="mcp-gateway", description=f"Serves MCP servers on port {paths.PORT}.")
    parser.add_argument(
        "--config",
        metavar="JSON",
        help=f"start these servers, for clients that have the token in {launcher.TOKEN_VARIABLE}",
    )
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("list", help="print the keys of the catalogue")
    commands.add_parser("pull", help="install servers ahead of their use").add_argument("keys", nargs="+")
    commands.add_parser("preload", help="keep the libraries in memory, so that the gateway starts sooner")
    arguments = parser.parse_args()
    if (arguments.command is None) == (arguments.config is None):
        parser.error("give either --config or a command")

    if arguments.command == "list":
        print(*sorted(load_catalog()), sep="\n")
        return
    try:
        if arguments.command == "pull":
            _pull(arguments.keys)
        elif arguments.command == "preload":
            preload.serve()
        else:
            _start(arguments.config)
    except PermissionError as error:
        sys.exit(f"mcp-gateway must run as root: {error}")
    except (config.ConfigError, launcher.StartError, OSError) as error:
        sys.exit(str(error))


def load_catalog() -> dict[str, catalog.Entry]:
    return catalog.parse(json.loads(paths.CATALOG.read_bytes()))


def _start(text: str) -> None:
    token = os.environ.get(launcher.TOKEN_VARIABLE, "").strip()
    if not token:
        sys.exit(f"Set {launcher.TOKEN_VARIABLE} to the token that clients must send.")
    try:
        chosen = json.loads(text)
    except ValueError as error:
        sys.exit(f"--config is not JSON: {error}")
    for warning in config.plan(chosen, load_catalog()).warnings:
        print(warning, file=sys.stderr)
    launcher.launch(text, token)


def _pull(keys: list[str]) -> None:
    from hullbox.mcp_gateway import install  # A start does not need what this imports.

    entries = load_catalog()
    sources = {key: config.source_of(key, entries) for key in keys}
    for key, source in sources.items():
        try:
            install.install(source, dict(os.environ), lambda line: print(line, flush=True))
        except install.InstallError as error:
            sys.exit(f"The MCP server {key!r} was not installed: {error}")
        print(f"The MCP server {key!r} is installed.", flush=True)
