"""Copies directories of a sandbox into a new one. Both sides list their files with checksums, before and after."""

import base64
import gzip
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import IO

from hullbox.client.api import ApiClient, ApiError, path_segment
from hullbox.client.archives import read_chunks
from hullbox.domain.errors import HostError
from hullbox.migrate.e2b_api import Guest, Json
from hullbox.migrate.progress import CopyResult, MigrationRun
from hullbox.migrate.resuming import keep_running
from hullbox.migrate.volumes import AT_ONCE

_LABEL = "migrated_from"
_BATCH_FILES, _BATCH_BYTES = 200, 64 * 1024 * 1024
_ABOVE, _MOUNT = "A", "M"
"""Types of our own: a directory that leads to a chosen one, and one that another filesystem is mounted on."""
_TYPES = {_ABOVE: tarfile.DIRTYPE, "f": tarfile.REGTYPE, "d": tarfile.DIRTYPE, "l": tarfile.SYMTYPE}
# It only reads. Volumes are filesystems of their own, and so are left out. The output is text, as clients expect.
_LIST = r"""
    set -eo pipefail
    for path; do
        above=$path
        while above=${above%/*}; [ -n "$above" ]; do
            [ ! -d "$above" ] || find -H "$above" -maxdepth 0 -printf 'EA %D %m %U %G 0 %T@\0%p\0\0'
        done
        [ -e "$path" ] || continue
        find -H "$path" -xdev -printf 'E%y %D %m %U %G %s %T@\0%p\0%l\0'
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
    def fingerprint(self) -> str:
        return f"{self.type} {self.mode:o} {self.uid} {self.gid} {self.sha256 or self.link}"


@dataclass(frozen=True)
class SandboxCopyOptions:
    paths: Sequence[str]
    template: str | None
    wake_paused: bool


def copy_sandbox(
    source: ApiClient,
    target: ApiClient,
    sandbox_id: str,
    choice: SandboxCopyOptions,
    run: MigrationRun,
    outcome: CopyResult,
) -> None:
    sandbox, key = source.get(f"/sandboxes/{path_segment(sandbox_id)}"), f"sandbox {sandbox_id}"
    if sandbox["state"] == "paused" and not choice.wake_paused:
        raise HostError("It is paused, and only a running sandbox can be read. --wake-paused resumes it for the copy.")
    template, outcome.target = choice.template or _template(target, sandbox), _copy_of(target, sandbox_id)
    if outcome.target and run.journal.get(key) is None:
        raise HostError(
            f"Its copy {outcome.target} is not this migration's. Name that one's --state, or delete the copy."
        )
    known: dict[str, str] = run.journal.get(key) if outcome.target else {}
    if sandbox["state"] == "paused" and run.dry_run:
        return outcome.left_behind.append("Its files were not counted, since a dry run resumes nothing")

    with keep_running(source, sandbox, run) as running:
        run.report("Listing its files")
        guest = Guest(source, running)
        theirs = _movable(_listing(guest, choice.paths), choice.paths, sandbox, outcome)
        outcome.files = sum(entry.type == "f" for entry in theirs.values())
        # What has not changed at the source since it was copied is left alone, whatever became of it here.
        changed = [entry for entry in theirs.values() if known.get(entry.path) != entry.fingerprint]
        if run.dry_run:
            return _count(changed, outcome)
        if not outcome.target:
            run.journal.set(key, {})
            outcome.target = _create(target, sandbox, template)
        if not known:
            target.call("PATCH", f"/v1/sandboxes/{outcome.target}", {"timeout_seconds": None})
        ours = Guest(target, target.call("POST", f"/sandboxes/{outcome.target}/connect", {"timeout": 1}))
        present = _listing(ours, choice.paths)
        wanted = [
            one for one in changed if present.get(one.path) != one and not (one.type == _ABOVE and one.path in present)
        ]
        sent: list[_Entry] = []
        for batch in _batches(wanted):
            sent += (arrived := _transfer(guest, target, outcome.target, batch, outcome))
            if links := [word for one in batch if one.type == "l" for word in (f"{one.uid}:{one.gid}", one.path)]:
                ours.run(_OWN_LINKS, *links)
            _count(arrived, outcome)
            run.report(f"{outcome.copied_files} of up to {outcome.files} files")

    run.report("Comparing checksums")
    present = _listing(ours, choice.paths) if sent else present
    same = {path: entry.fingerprint for path, entry in theirs.items() if present.get(path) == entry}
    if wrong := [entry.path for entry in sent if entry.path not in same]:
        run.journal.set(key, known and known | same)
        raise HostError(
            f"{len(wrong)} copies differ, such as {wrong[0]}. If it is being written, stop that and run this again."
        )
    if own := sum(path not in same and known.get(path) == entry.fingerprint for path, entry in theirs.items()):
        outcome.left_behind.append(
            f"{own} entries that have changed here, and not at the source, were left as they are"
        )
    run.journal.set(key, known | same)
    if not known:  # Later on, it may be in use.
        target.call("POST", f"/v1/sandboxes/{outcome.target}/suspend")
    return None


def _count(entries: list[_Entry], outcome: CopyResult) -> None:
    outcome.copied_files += sum(entry.type == "f" for entry in entries)
    outcome.copied_bytes += sum(entry.size for entry in entries if entry.type == "f")


def _template(target: ApiClient, sandbox: Json) -> str:
    names = list(filter(None, (sandbox["templateID"], (sandbox.get("alias") or "").rpartition("/")[2])))
    for name in names:
        with suppress(ApiError):
            target.get(f"/templates/aliases/{path_segment(name)}")
            return str(name)
    raise HostError(f"Its template {names[-1]} is not here. Migrate that first, or name another with --template.")


def _copy_of(target: ApiClient, sandbox_id: str) -> str | None:
    """Its forks have the label too, and are younger."""
    found = target.list_all("/v1/sandboxes", "sandboxes", **{f"metadata.{_LABEL}": sandbox_id})
    return min(((one["created_at"], one["id"]) for one in found), default=("", None))[1]


def _create(target: ApiClient, sandbox: Json, template: str) -> str:
    """With its network rules and what a timeout does to it, so that it is no more open or fragile than it was."""
    kept = {name: sandbox.get(name) for name in ("network", "volumeMounts")}
    metadata = (sandbox.get("metadata") or {}) | {_LABEL: sandbox["sandboxID"]}
    own = {"templateID": template, "metadata": metadata, "allow_internet_access": sandbox.get("allowInternetAccess")}
    if (lifecycle := sandbox.get("lifecycle") or {}).get("onTimeout") == "pause":
        own |= {"autoPause": True, "autoResume": {"enabled": bool(lifecycle.get("autoResume"))}}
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
    entries: dict[str, _Entry] = {}
    devices = {path: device for (_, device, *_), path, _ in rows}
    for (kind, device, mode, uid, gid, size, mtime), path, link in sorted(rows, key=lambda row: row[1]):
        is_mount = kind == "d" and path not in paths and device != devices.get(posixpath.dirname(path))
        if kind != _ABOVE or path not in entries:
            owner, changed_at = (int(mode, 8), int(uid), int(gid)), max(int(float(mtime)), 0)
            entries[path] = _Entry(
                path, _MOUNT if is_mount else kind, *owner, link, sums.get(path, ""), int(size), changed_at
            )
    return entries


def _movable(entries: dict[str, _Entry], paths: Sequence[str], sandbox: Json, outcome: CopyResult) -> dict[str, _Entry]:
    if not entries.keys() & set(paths):
        raise HostError(f"It has no {' or '.join(paths)}.")
    outcome.left_behind += [f"{path} does not exist" for path in paths if path not in entries]
    movable, volumes = {}, [mount["path"] for mount in sandbox.get("volumeMounts") or ()]
    for path, entry in entries.items():
        if entry.type == _MOUNT:
            outcome.left_behind += (
                [] if path in volumes else [f"{path} is another filesystem. Give it a --path of its own"]
            )
        elif entry.type not in _TYPES:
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


def _transfer(guest: Guest, target: ApiClient, own_id: str, batch: list[_Entry], outcome: CopyResult) -> list[_Entry]:
    """Returns those that were still there."""
    sent = []
    with ExitStack() as stack, ThreadPoolExecutor(AT_ONCE) as pool:

        def scratch() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir="/var/tmp"))

        def fetch(entry: _Entry) -> IO[bytes] | None:
            if entry.type != "f":
                return None
            try:
                (content := scratch()).writelines(guest.read(entry.path))
            except ApiError as error:
                if error.status != 404:
                    raise
                return None
            return content

        with tarfile.open(fileobj=(file := scratch()), mode="w", format=tarfile.GNU_FORMAT) as archive:
            for entry, content in zip(batch, pool.map(fetch, batch), strict=True):
                if entry.type == "f" and content is None:
                    outcome.left_behind.append(f"{entry.path} was deleted during the copy")
                    continue
                sent.append(entry)
                member = tarfile.TarInfo(entry.path.lstrip("/"))
                member.type, member.linkname, member.mtime = _TYPES[entry.type], entry.link, entry.mtime
                member.mode, member.uid, member.gid = entry.mode, entry.uid, entry.gid
                if content:
                    member.size = content.tell()
                    content.seek(0)
                archive.addfile(member, content)
        target.call(
            "PUT", f"/v1/sandboxes/{own_id}/archive", query={"path": "/", "user": "root"}, content=read_chunks(file)
        )
    return sent
