"""Defines the `hullbox` command.

`main` holds the table of commands, and imports a command's module only when that command is used. Each module defines
a command or a few related ones, with their flags, their help and their work:

- `local` has the commands that act on this host, such as `serve` and `backup`.
- `remote` has the commands that call a server's API, such as `ps` and `exec`.

To add a command, define it in one of those two packages and give it a row in `main`. A command reports a failure by
raising a `HullboxError`, which `main` prints as one message before it exits with status 1.

The other modules are shared. `options` has common flags, `connection` chooses the server and the API key, `output`
prints tables and JSON, and `progress` shows slow steps. The processes of a running server are in `hullbox.server`.
"""
