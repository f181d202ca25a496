"""Describes one installation of Hullbox: how it is configured, where its files are, and where clients find it.

- `settings` defines every setting, and loads them from flags, the environment and a TOML file. `validators` checks
  their values, and `toml_file` reads the file. docs/settings.md describes each one.
- `layout` names every path in the data directory, and the sockets between Hullbox's processes.
- `address` is what the server listens on, and `endpoint` is the URL and the domain that clients use.
- `membership` ties a data directory to a cluster.

Settings never change while a process runs.
"""
