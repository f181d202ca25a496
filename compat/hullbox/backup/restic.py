"""Keeps archives in a restic repository, which stores only what is new in each, compressed and encrypted.

restic gets each archive as a stream. Given the files themselves, it would read every hole and every shared block of
every disk, and would restore each disk as a full copy.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from hullbox.domain.errors import HostError
from hullbox.host import files, linux, programs

_FILE_NAME = "hullbox.tar"
_TAG = "hullbox"
_ID_TAG = "hullbox-id="
_TIMEOUT_SECONDS = 48 * 3600
_QUOTED_CHARACTERS = 2000
_PASSWORD_VARIABLES = ("RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD", "RESTIC_PASSWORD_COMMAND")
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*):\S*@")
_REMOTE = re.compile(r"(s3|sftp|rest|b2|azure|gs|swift|rclone):")


def without_passwords(text: str) -> str:
    """Remove the password from any URL in the text."""
    return _PASSWORD_IN_URL.sub(r"\1@", text)


@dataclass(frozen=True)
class StoredBackup:
    """Describes a backup in a repository."""

    id: str
    stored_at: datetime
    installation: str
    restic_id: str


class Repository:
    """Runs restic on one repository. Its location and its password reach restic only through the environment.

    `installation` labels the backups that are written, so that several installations can share a repository.
    """

    def __init__(self, location: str, password_file: Path | None = None, installation: str = "") -> None:
        if programs.find("restic") is None:
            raise HostError(
                "A repository needs the program restic, 0.14 or later. Install it, as with `sudo apt install restic`."
            )
        self.local_path = None if _REMOTE.match(location) else Path(location.removeprefix("local:")).absolute()
        self.name = str(self.local_path or without_passwords(location))
        self.added_bytes: int | None = None
        self._installation = installation
        self._environment = {**os.environ, "RESTIC_REPOSITORY": str(self.local_path or location)}
        self._environment.pop("RESTIC_REPOSITORY_FILE", None)
        if password_file:
            for name in _PASSWORD_VARIABLES:
                self._environment.pop(name, None)
            self._environment["RESTIC_PASSWORD_FILE"] = str(password_file)
        if not any(self._environment.get(name) for name in _PASSWORD_VARIABLES):
            raise HostError("The repository needs a password. Pass --password-file, or set RESTIC_PASSWORD_FILE.")

    def prepare(self) -> None:
        """Create the repository if there is none, and remove the locks that killed commands have left."""
        try:
            self._run("unlock")
        except HostError as error:
            if "Is there a repository" not in str(error):
                raise
            self._run("init")

    @contextmanager
    def writing(self, backup_id: str) -> Iterator[IO[bytes]]:
        labels = ("--host", self._installation, "--tag", _TAG, "--tag", _ID_TAG + backup_id)
        arguments = ("backup", "--json", "--quiet", "--stdin", "--stdin-filename", _FILE_NAME, *labels)
        with _memory_file() as output:
            with self._running(*arguments, stdin=subprocess.PIPE, stdout=output) as restic:
                assert restic.stdin
                yield restic.stdin
                restic.stdin.close()
            output.seek(0)
            for line in output:
                with suppress(ValueError, LookupError):
                    self.added_bytes = json.loads(line)["data_added"]

    @contextmanager
    def reading(self, backup: StoredBackup) -> Iterator[IO[bytes]]:
        """Yield a backup's archive. restic checks each part of it against its hash."""
        with self._running("dump", backup.restic_id, f"/{_FILE_NAME}", stdout=subprocess.PIPE) as restic:
            assert restic.stdout
            yield restic.stdout
            while restic.stdout.read(files.MIB):
                pass

    def backups(self) -> list[StoredBackup]:
        """List the backups of every installation, newest first."""
        found = []
        for snapshot in json.loads(self._run("snapshots", "--json", "--tag", _TAG)) or []:
            for tag in snapshot["tags"]:
                if tag.startswith(_ID_TAG):
                    stored_at = datetime.fromisoformat(snapshot["time"])
                    found.append(
                        StoredBackup(tag.removeprefix(_ID_TAG), stored_at, snapshot["hostname"], snapshot["id"])
                    )
        return sorted(found, key=lambda backup: backup.stored_at, reverse=True)

    def choose(self, backup_id: str | None) -> StoredBackup:
        """Return the backup with that id, or without an id the latest, provided that all are of one installation."""
        found = [backup for backup in self.backups() if backup_id in (None, backup.id)]
        advice = "`hullbox backups list --repository` lists them."
        if not found:
            raise HostError(f"{self.name} has no backup{f' {backup_id!r}. {advice}' if backup_id else '.'}")
        if len({backup.installation for backup in found}) > 1:
            raise HostError(f"{self.name} has backups of several installations. Choose one with --id. {advice}")
        return found[0]

    def keep_last(self, count: int) -> None:
        """Delete this installation's backups but the latest, and free the data that only they needed."""
        selection = ("--tag", _TAG, "--host", self._installation, "--group-by", "host")
        self._run("forget", "--quiet", *selection, "--keep-last", str(count), "--prune")

    def _run(self, *arguments: str) -> bytes:
        with _memory_file() as output:
            with self._running(*arguments, stdout=output):
                pass
            output.seek(0)
            return output.read()

    @contextmanager
    def _running(
        self, *arguments: str, stdout: int | IO[bytes], stdin: int = subprocess.DEVNULL
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Yield restic's process, and wait for it. If restic fails, its message replaces the block's own error.

        After any other failure it is killed before its input ends, or it would store half an archive as a backup.
        """
        command: list[str | Path] = [
            programs.require("setpriv"),
            "--pdeathsig",
            "KILL",
            programs.require("restic"),
            *arguments,
        ]
        with _memory_file() as errors:
            restic = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=errors, env=self._environment)
            try:
                yield restic
                restic.wait(_TIMEOUT_SECONDS)
            except (BrokenPipeError, HostError, subprocess.TimeoutExpired):
                with suppress(subprocess.TimeoutExpired):
                    restic.wait(1)
                if not restic.returncode:
                    raise
            finally:
                restic.kill()
                restic.wait()
                for pipe in (restic.stdin, restic.stdout):
                    with suppress(BrokenPipeError):
                        if pipe:
                            pipe.close()
            if restic.returncode:
                errors.seek(0)
                message = without_passwords(errors.read().decode(errors="replace")).strip()[-_QUOTED_CHARACTERS:]
                raise HostError(f"restic {arguments[0]} failed on {self.name}:\n{message}")


def _memory_file() -> IO[bytes]:
    """Return a temporary file that needs no writable disk."""
    return open(linux.memfd_create("restic"), "w+b")
