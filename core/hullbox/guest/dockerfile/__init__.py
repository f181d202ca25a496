"""Carries out a Dockerfile's instructions inside a build's VM, with the meaning that Docker gives them.

The server parses the Dockerfile and expands its variables (`hullbox.domain.dockerfile`). Each stage has a VM, in which
`hullbox.guest.builds.steps` calls the functions here.

- `run` does RUN. `copy` does COPY, ADD and WORKDIR, and `download` fetches the URL of an ADD.
- `stage_files` moves files into and out of a stage as tar streams, and `sources` finds the files that a pattern names.
- `users` resolves the value of USER and of `--chown`.
- `preparation` holds the steps before the first instruction and after the last.
"""
