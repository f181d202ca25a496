"""Measures a whole server. Each part has `scratch_server` start one or two for it.

- `scale` measures what grows with the number of sandboxes.
- `pages` times lists, timelines, events and usage with very many stored sandboxes.
- `footprint` measures an idle server's memory and the start of the command line.
- `front_ends` compares several front-end processes with one.
- `first_sandbox` times the way from an empty cache to a first command. It runs only on request.
"""
