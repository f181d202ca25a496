"""Implements the agent's operations on files.

The agent works as root. A request's user decides only where a relative path starts, and who owns what is created.

- `transfer` reads and writes the content of files, and `compose` joins several files into one.
- `staging` holds new content apart from its file, so that the file changes in one step.
- `filesystem` describes, lists, creates, moves and removes paths, and `entries` builds the description of one.
- `watchers` reports the changes in a directory, which it gets from `inotify`.
"""
