"""`hullbox cp`."""

import posixpath
import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import with_remote
from hullbox.cli.progress import Report, quiet_step
from hullbox.cli.remote.sandboxes import resolve
from hullbox.client import archives
from hullbox.client.api import ApiClient, ApiError
from hullbox.domain.errors import HostError

_IN_SANDBOX = re.compile(r"(i[a-z0-9]{3,20}):(.*)", re.DOTALL)
# /tmp may be small, or in memory.
_SCRATCH = "/var/tmp"


@click.command()
@with_remote
@click.option("--user", "-u", help="Who owns what is copied in, and in whose home a relative path starts.")
@click.argument("source")
@click.argument("target")
def cp(remote: ApiClient, source: str, target: str, user: str | None) -> None:
    """Copy a file or a directory into or out of a sandbox, as `cp -r` does. One side is SANDBOX:PATH."""
    origin, goal = _IN_SANDBOX.fullmatch(source), _IN_SANDBOX.fullmatch(target)
    if (inside := origin or goal) is None or (origin and goal):
        raise click.UsageError("One side, and only one, must be SANDBOX:PATH.")
    place = _Place(remote, f"/v1/sandboxes/{resolve(remote, inside[1])}", inside[2] or ".", user)
    with quiet_step("Copying") as report:
        place.download(target, report) if origin else place.upload(source, report)


class _Place:
    def __init__(self, remote: ApiClient, base: str, path: str, user: str | None) -> None:
        self._remote = remote
        self._base = base
        self._path = path
        self._user = user

    def download(self, target: str, report: Report) -> None:
        entry, path = self._describe(self._path), Path(target)
        if path.is_dir():
            # The name is the user's own where that has one. What the guest says could lead anywhere.
            name = posixpath.basename(posixpath.normpath(self._path))
            path = path if self._path.endswith("/.") or name in (".", "..", "~") else path / name
        elif target.endswith("/") and entry["type"] != "directory":
            raise HostError(f"{target} is not a directory.")
        query = {"path": self._path, "user": self._user}
        if entry["type"] == "file" and not entry["size_bytes"]:  # As those in /proc say, and tar believes.
            with self._remote.open("GET", f"{self._base}/files", query=query) as reply, path.open("wb") as copy:
                return copy.writelines(reply.iter_bytes())
        with tempfile.TemporaryFile(dir=_SCRATCH) as file:
            with self._remote.open("GET", f"{self._base}/archive", query=query) as reply:
                for piece in reply.iter_bytes():
                    file.write(piece)
                    report(f"{file.tell() >> 20} MiB")
            file.seek(0)
            return archives.extract(file, path)

    def upload(self, source: str, report: Report) -> None:
        real = Path(source).resolve(strict=True)
        try:
            is_folder = self._describe(self._path)["type"] == "directory"
        except ApiError as error:
            if error.status != 404 or (self._path.endswith("/") and not real.is_dir()):
                raise
            is_folder = False
        folder, name = (self._path, Path(source).name) if is_folder else posixpath.split(self._path.rstrip("/"))
        is_content = is_folder and (source.endswith("/.") or name in ("", ".."))
        query = {"path": self._describe(folder or ".")["path"], "user": self._user}
        with tempfile.TemporaryFile(dir=_SCRATCH) as file:
            with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for path, called in [(one, one.name) for one in real.iterdir()] if is_content else [(real, name)]:
                    archive.add(path, called, filter=archives.as_root)
            self._remote.call("PUT", f"{self._base}/archive", query=query, content=archives.pieces(file, report))

    def _describe(self, path: str) -> Any:
        return self._remote.get(f"{self._base}/entries", path=path, user=self._user, depth=0)
