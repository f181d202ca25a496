"""Defines the commands that act on this host: on its packages, its data directory, or the server that runs here.

Each takes `--config` and `--data-dir`, and most need root. `serve` only reads the flags for `hullbox serve` and
`hullbox worker`, and `hullbox.server` does the rest.
"""
