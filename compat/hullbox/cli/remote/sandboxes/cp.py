"""Defines `hullbox cp`. Files travel as a tar archive, which keeps their modes, times and links.

One file is uploaded by itself instead, since it then changes in one step.
"""

import posixpath
import re
import stat
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import click

from hullbox.cli.connection import with_client
from hullbox.cli.progress import Report, quiet_step
from hullbox.cli.remote.sandboxes.lifecycle import ID_PREFIX, resolve_sandbox
from hullbox.client import archives
from hullbox.client.api import ApiClient, ApiError, Json
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.name import SANDBOX_NAME

_SANDBOX_AND_PATH = re.compile(rf"(?P<sandbox>{SANDBOX_NAME.pattern}):(?P<path>.*)", re.DOTALL)
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")


@click.command()
@with_client
@click.option("--user", "-u", help="Give copied files to this guest user, and start relative paths in its home.")
@click.argument("source")
@click.argument("target")
def cp(client: ApiClient, source: str, target: str, user: str | None) -> None:
    """Copy a file or a directory into or out of a sandbox, as `cp -r` does.

    Either SOURCE or TARGET has the form SANDBOX:PATH, and the other is a path on this machine.
    """
    remote_source = _SANDBOX_AND_PATH.fullmatch(source)
    remote_target = _SANDBOX_AND_PATH.fullmatch(target)
    if remote_source and remote_target:  # Beside an id, `notes:1.txt` is a local file.
        remote_source = remote_source if ID_PREFIX.fullmatch(remote_source["sandbox"]) else None
        remote_target = remote_target if ID_PREFIX.fullmatch(remote_target["sandbox"]) else None
    remote = remote_source or remote_target
    if not remote or (remote_source and remote_target):
        raise click.UsageError("Exactly one of SOURCE and TARGET must be SANDBOX:PATH.")
    guest_path = _GuestPath(client, resolve_sandbox(client, remote["sandbox"]), remote["path"] or ".", user)
    with quiet_step("Copying") as report:
        if remote_source:
            guest_path.download(target, report)
        else:
            guest_path.upload(source, report)


class _GuestPath:
    """Copies to and from one path in a sandbox, as one of the guest's users."""

    def __init__(self, client: ApiClient, sandbox_id: str, path: str, user: str | None) -> None:
        self._client = client
        self._route = f"/v1/sandboxes/{sandbox_id}"
        self._path = path
        self._user = user

    def download(self, target: str, report: Report) -> None:
        entry = self._stat(self._path)
        destination = self._local_destination(target, is_directory=entry["type"] == "directory")
        query = {"path": self._path, "user": self._user}
        # A file in /proc claims to be empty, and tar believes it. So a file of size 0 is read directly.
        if entry["type"] == "file" and not entry["size_bytes"]:
            with self._client.stream("GET", f"{self._route}/files", query=query) as reply:
                with destination.open("wb") as copy:
                    copy.writelines(reply.iter_bytes())
                return
        with archives.temporary_file() as file:
            with self._client.stream("GET", f"{self._route}/archive", query=query) as reply:
                for chunk in reply.iter_bytes():
                    file.write(chunk)
                    report(f"{file.tell() >> 20} MiB")
            file.seek(0)
            archives.extract(file, destination)

    def upload(self, source: str, report: Report) -> None:
        local_path = Path(source).resolve(strict=True)
        directory, members = self._plan_upload(source, local_path)
        query = {"path": self._stat(directory or ".")["path"], "user": self._user}
        if local_path.is_file():
            (name,) = members
            if self._try_upload_file(local_path, posixpath.join(query["path"], name), report):
                return
        with archives.temporary_file() as file:
            with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for name, path in members.items():
                    archive.add(path, name, filter=archives.prepare_for_guest)
            self._client.call("PUT", f"{self._route}/archive", query=query, content=archives.read_chunks(file, report))

    def _try_upload_file(self, local_path: Path, guest_path: str, report: Report) -> bool:
        """Upload one file so that it changes in one step. Return False if only an archive can carry it."""
        if _NOT_UTF8.search(guest_path):
            return False
        status = local_path.stat()
        # These are the bits that tar keeps of a directory's files.
        mode = stat.S_IMODE(status.st_mode) if self._user == "root" else status.st_mode & 0o755
        query = {
            "path": guest_path,
            "user": self._user,
            "mode": mode,
            "modified_at": datetime.fromtimestamp(status.st_mtime, UTC).isoformat(),
            "check_permissions": True,
        }
        try:
            with local_path.open("rb") as file:
                chunks = archives.read_chunks(file, report)
                self._client.call("PUT", f"{self._route}/files", query=query, content=chunks)
        except ApiError as error:
            if str(error).startswith("mode: not a query parameter"):  # The server is of an earlier release.
                return False
            raise
        return True

    def _local_destination(self, target: str, *, is_directory: bool) -> Path:
        """Return where the download goes. Only the user's arguments decide that, and never the guest's reply."""
        destination = Path(target)
        if destination.is_dir():
            name = posixpath.basename(posixpath.normpath(self._path))
            copies_contents = self._path.endswith("/.") or name in (".", "..", "~")
            return destination if copies_contents else destination / name
        if target.endswith("/") and not is_directory:
            raise HostError(f"{target} is not a directory.")
        return destination

    def _plan_upload(self, source: str, local_path: Path) -> tuple[str, dict[str, Path]]:
        """Return the guest's directory to unpack into, and the local paths by the names that they get there."""
        try:
            target_is_directory = self._stat(self._path)["type"] == "directory"
        except ApiError as error:
            needs_existing_directory = self._path.endswith("/") and not local_path.is_dir()
            if error.status != 404 or needs_existing_directory:
                raise
            target_is_directory = False
        if not target_is_directory:
            directory, name = posixpath.split(self._path.rstrip("/"))
            return directory, {name: local_path}
        name = Path(source).name
        if source.endswith("/.") or name in ("", ".."):
            return self._path, {child.name: child for child in local_path.iterdir()}
        return self._path, {name: local_path}

    def _stat(self, path: str) -> Json:
        entry: Json = self._client.get(f"{self._route}/entries", path=path, user=self._user, depth=0)
        return entry
