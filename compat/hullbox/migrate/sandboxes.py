"""Copies directories of a sandbox into a new one. Both sides list their files with checksums, before and after."""

import base64
import gzip
import os
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

from hullbox.client.archives import pieces
from hullbox.client.remote import RefusalError, Remote, part
from hullbox.domain.errors import HostError
from hullbox.migrate.hosted import Guest, Json
from hullbox.migrate.progress import Outcome, Run
from hullbox.migrate.volumes import AT_ONCE

_LABEL = "migrated_from"
_AWAKE_SECONDS = 3600
_BATCH_FILES, _BATCH_BYTES = 200, 64 * 1024 * 1024
_TYPES = {"f": tarfile.REGTYPE, "d": tarfile.DIRTYPE, "l": tarfile.SYMTYPE}
# It only reads. Volumes are filesystems of their own, and so are left out. The output is text, as clients expect.
_LIST = r"""
    set -eo pipefail
    for path; do
        [ -e "$path" ] || continue
        find -H "$path" -xdev -printf 'E%y %m %U %G %s %T@\0%p\0%l\0'
        find -H "$path" -xdev -type f -print0 | xargs -0r sha256sum -z
    done | gzip -1 | base64
"""
_OWN_LINKS = 'set -e; while (($#)); do chown -h "$1" "$2"; shift 2; done'  # The server's tar leaves them root's.


@dataclass(frozen=True)
class _Entry:
    path: str
    type: str
    mode: int
    uid: int
    gid: int
    link: str
    sha256: str
    size: int = field(compare=False)
    mtime: int = field(compare=False)

    @property
    def content(self) -> str:
        return self.sha256 or self.link or self.type


@dataclass(frozen=True)
class Choice:
    paths: Sequence[str]
    template: str | None
    wake_paused: bool


def copy_sandbox(source: Remote, target: Remote, sandbox_id: str, choice: Choice, run: Run, outcome: Outcome) -> None:
    sandbox = source.get(f"/sandboxes/{part(sandbox_id)}")
    known = run.journal.get(f"sandbox {sandbox_id}") or {}
    if sandbox["state"] == "paused" and not choice.wake_paused:
        raise HostError("It is paused, and only a running sandbox can be read. --wake-paused resumes it for the copy.")
    template = choice.template or _template(target, sandbox)
    outcome.target = _copy_of(target, sandbox_id)
    if sandbox["state"] == "paused" and run.dry_run:
        return outcome.left_behind.append("Its files were not counted, since a dry run resumes nothing")

    with ExitStack() as stack:
        guest = Guest(source, stack.enter_context(_awake(source, sandbox, run)))
        run.report("Listing its files")
        theirs = _movable(_listing(guest, choice.paths), choice.paths, outcome)
        files = [entry for entry in theirs.values() if entry.type == "f"]
        outcome.files = len(files)
        if run.dry_run:
            wanted = [entry for entry in files if not outcome.target or known.get(entry.path) != entry.sha256]
            outcome.copied_files, outcome.copied_bytes = len(wanted), sum(entry.size for entry in wanted)
            return None

        outcome.target = own_id = outcome.target or _create(target, sandbox, template)
        target.call("PATCH", f"/v1/sandboxes/{own_id}", {"timeout_seconds": None})
        ours = Guest(target, target.call("POST", f"/sandboxes/{own_id}/connect", {"timeout": 1}))
        present = _listing(ours, choice.paths)
        # A file that has not changed at the source since it was copied is left alone, whatever became of it here.
        wanted = [
            entry
            for entry in theirs.values()
            if present.get(entry.path) != entry
            and not (known.get("") == own_id and known.get(entry.path) == (entry.content))
        ]
        for batch in _batches(wanted):
            _transfer(guest, target, own_id, batch)
            if links := [word for one in batch if one.type == "l" for word in (f"{one.uid}:{one.gid}", one.path)]:
                ours.run(_OWN_LINKS, *links)
            outcome.copied_files += sum(entry.type == "f" for entry in batch)
            outcome.copied_bytes += sum(entry.size for entry in batch if entry.type == "f")
            run.report(f"{outcome.copied_files} of up to {len(files)} files")
    run.report("Comparing checksums")
    present = _listing(ours, choice.paths) if wanted else present
    if wrong := [entry.path for entry in wanted if present.get(entry.path) != entry]:
        raise HostError(
            f"{len(wrong)} copies differ, such as {wrong[0]}. If it is being written, stop that and run this again."
        )
    sums = {path: entry.content for path, entry in theirs.items()}
    run.journal.set(f"sandbox {sandbox_id}", sums | {"": own_id})
    if known.get("") != own_id:  # Later on, it may be in use.
        target.call("POST", f"/v1/sandboxes/{own_id}/suspend")
    return None


@contextmanager
def _awake(source: Remote, sandbox: Json, run: Run) -> Iterator[Json]:
    """One that we resumed is paused again, by a later run if this one is killed."""
    path, key = f"/sandboxes/{sandbox['sandboxID']}", f"resumed {sandbox['sandboxID']}"
    try:
        if sandbox["state"] == "paused":
            run.journal.set(key, True)
            sandbox = sandbox | source.call("POST", f"{path}/connect", {"timeout": _AWAKE_SECONDS})
        yield sandbox
    finally:
        if run.journal.get(key) and not run.dry_run:
            try:
                source.insist("POST", f"{path}/pause", repeatable=True)
            except RefusalError as error:
                if error.status != 409:
                    raise
            run.journal.set(key, False)


def _template(target: Remote, sandbox: Json) -> str:
    names = list(filter(None, (sandbox["templateID"], (sandbox.get("alias") or "").rpartition("/")[2])))
    for name in names:
        with suppress(RefusalError):
            target.get(f"/templates/aliases/{part(name)}")
            return str(name)
    raise HostError(f"Its template {names[-1]} is not here. Migrate that first, or name another with --template.")


def _copy_of(target: Remote, sandbox_id: str) -> str | None:
    """Its forks have the label too, and are younger."""
    found = target.pages("/v1/sandboxes", "sandboxes", **{f"metadata.{_LABEL}": sandbox_id})
    return min(((one["created_at"], one["id"]) for one in found), default=("", None))[1]


def _create(target: Remote, sandbox: Json, template: str) -> str:
    """With its network rules, so that it can reach no more than it could."""
    kept = {name: sandbox.get(name) for name in ("network", "volumeMounts")}
    metadata = (sandbox.get("metadata") or {}) | {_LABEL: sandbox["sandboxID"]}
    own = {"templateID": template, "metadata": metadata, "allow_internet_access": sandbox.get("allowInternetAccess")}
    return str(target.call("POST", "/v2/sandboxes", kept | own)["sandboxID"])


def _listing(guest: Guest, paths: Sequence[str]) -> dict[str, _Entry]:
    """Each directory comes before what it holds."""
    fields = iter(os.fsdecode(gzip.decompress(base64.b64decode(guest.run(_LIST, *paths)))).split("\0")[:-1])
    rows, sums = [], {}
    for text in fields:
        if text.startswith("E"):
            rows.append((text[1:].split(), next(fields), next(fields)))
        else:
            sums[text[66:]] = text[:64]
    return {
        path: _Entry(
            path, kind, int(mode, 8), int(uid), int(gid), link, sums.get(path, ""), int(size), max(int(float(mtime)), 0)
        )
        for (kind, mode, uid, gid, size, mtime), path, link in rows
    }


def _movable(entries: dict[str, _Entry], paths: Sequence[str], outcome: Outcome) -> dict[str, _Entry]:
    outcome.left_behind += [f"{path} does not exist" for path in paths if path not in entries]
    movable = {}
    for path, entry in entries.items():
        if entry.type not in _TYPES:
            outcome.left_behind.append(f"{path} is a socket, a pipe or a device")
        elif entry.type == "f" and path != path.encode(errors="replace").decode():
            outcome.left_behind.append(f"{path!r} has a name that is not UTF-8, which the API cannot ask for")
        else:
            movable[path] = entry
    return movable


def _batches(entries: list[_Entry]) -> Iterator[list[_Entry]]:
    batch: list[_Entry] = []
    for entry in entries:
        batch.append(entry)
        if len(batch) >= _BATCH_FILES or sum(one.size for one in batch) >= _BATCH_BYTES:
            yield batch
            batch = []
    yield from [batch] if batch else []


def _transfer(guest: Guest, target: Remote, own_id: str, batch: list[_Entry]) -> None:
    with ExitStack() as stack, ThreadPoolExecutor(AT_ONCE) as pool:

        def scratch() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir="/var/tmp"))

        def fetch(entry: _Entry) -> IO[bytes] | None:
            if entry.type != "f":
                return None
            (content := scratch()).writelines(guest.read(entry.path))
            return content

        with tarfile.open(fileobj=(file := scratch()), mode="w", format=tarfile.GNU_FORMAT) as archive:
            for entry, content in zip(batch, pool.map(fetch, batch), strict=True):
                member = tarfile.TarInfo(entry.path.lstrip("/"))
                member.type, member.linkname, member.mtime = _TYPES[entry.type], entry.link, entry.mtime
                member.mode, member.uid, member.gid = entry.mode, entry.uid, entry.gid
                if content:
                    member.size = content.tell()
                    content.seek(0)
                archive.addfile(member, content)
        target.call("PUT", f"/v1/sandboxes/{own_id}/archive", query={"path": "/", "user": "root"}, content=pieces(file))
