"""Copies directories of a sandbox at the source, the original, into a new sandbox at the target, its copy.

Both list their files with checksums, before the transfer to see what is needed, and after it to check the result.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from hullbox.client.api import ApiClient, ApiError, Json, path_segment
from hullbox.domain.errors import HostError
from hullbox.migrate import guest_files
from hullbox.migrate.e2b_api import Guest
from hullbox.migrate.guest_files import ANCESTOR, FILE, MOUNT_POINT, TAR_TYPES, GuestEntry
from hullbox.migrate.progress import CopyResult, MigrationRun
from hullbox.migrate.resuming import keep_running

_ORIGINAL_ID_KEY = "migrated_from"
"""A copy has the id of its original under this key of its metadata."""


@dataclass(frozen=True)
class SandboxCopyOptions:
    """Holds what the user has chosen for every sandbox. Without a `template`, a copy gets that of its original."""

    paths: Sequence[str]
    template: str | None
    wake_paused: bool


def copy_sandbox(
    source: ApiClient,
    target: ApiClient,
    sandbox_id: str,
    options: SandboxCopyOptions,
    run: MigrationRun,
    result: CopyResult,
) -> None:
    """Copy what has changed in a sandbox since the last run. The first run creates the copy and leaves it suspended."""
    sandbox = source.get(f"/sandboxes/{path_segment(sandbox_id)}")
    if sandbox["state"] == "paused" and not options.wake_paused:
        raise HostError("It is paused, and only a running sandbox can be read. --wake-paused resumes it for the copy.")
    template = options.template or _find_template(target, sandbox)
    result.target = _find_copy(target, sandbox_id)
    progress_key = f"sandbox {sandbox_id}"
    if result.target and run.progress.get(progress_key) is None:
        raise HostError(
            f"Its copy {result.target} is not this migration's. "
            "Name the other migration's file with --state, or delete the copy."
        )
    # This has the fingerprint of each path that is known to be copied. It is empty until one run has succeeded.
    copied: dict[str, str] = run.progress.get(progress_key) if result.target else {}
    is_first_copy = not copied
    if sandbox["state"] == "paused" and run.dry_run:
        result.left_behind.append("Its files were not counted, since a dry run resumes nothing")
        return

    with keep_running(source, sandbox, run) as running_sandbox:
        run.report("Listing its files")
        original = Guest(source, running_sandbox)
        original_entries = _list_copyable(original, options.paths, sandbox, result)
        result.files = sum(entry.type == FILE for entry in original_entries)
        # What has not changed at the source since it was copied is left alone, whatever has become of it here.
        changed = [entry for entry in original_entries if copied.get(entry.path) != entry.fingerprint]
        if run.dry_run:
            _count_as_copied(changed, result)
            return
        if not result.target:
            run.progress.set(progress_key, {})
            result.target = _create_copy(target, sandbox, template, result)
        if is_first_copy:
            target.call("PATCH", f"/v1/sandboxes/{result.target}", {"timeout_seconds": None})
        copy = Guest(target, target.call("POST", f"/sandboxes/{result.target}/connect", {"timeout": 1}))
        copy_entries = guest_files.list_entries(copy, options.paths)
        needed = [entry for entry in changed if _needs_sending(entry, copy_entries)]
        sent = _send(original, copy, target, needed, run, result)

    run.report("Comparing checksums")
    if sent:
        copy_entries = guest_files.list_entries(copy, options.paths)
    identical = {entry.path: entry.fingerprint for entry in original_entries if copy_entries.get(entry.path) == entry}
    differing = [entry.path for entry in sent if entry.path not in identical]
    if differing:
        run.progress.set(progress_key, {} if is_first_copy else copied | identical)
        raise HostError(
            f"{len(differing)} copies differ, such as {differing[0]}. "
            "If it is being written, stop that and run this again."
        )
    edited_count = sum(
        entry.path not in identical and copied.get(entry.path) == entry.fingerprint for entry in original_entries
    )
    if edited_count:
        result.left_behind.append(
            f"{edited_count} entries that have changed here, and not at the source, were left as they are"
        )
    run.progress.set(progress_key, copied | identical)
    if is_first_copy:  # After that, the copy may be in use.
        target.call("POST", f"/v1/sandboxes/{result.target}/suspend")


def _find_template(target: ApiClient, sandbox: Json) -> str:
    """Return the id or else the name of the original's template, whichever the target knows."""
    name_without_team = (sandbox.get("alias") or "").rpartition("/")[2]
    candidates = [candidate for candidate in (sandbox["templateID"], name_without_team) if candidate]
    for candidate in candidates:
        with suppress(ApiError):
            target.get(f"/templates/aliases/{path_segment(candidate)}")
            return str(candidate)
    raise HostError(f"Its template {candidates[-1]} is not here. Migrate that first, or name another with --template.")


def _find_copy(target: ApiClient, sandbox_id: str) -> str | None:
    """Return the id of the copy that an earlier run made. Its forks have the same metadata, so it is the oldest."""
    matches = list(target.list_all("/v1/sandboxes", "sandboxes", **{f"metadata.{_ORIGINAL_ID_KEY}": sandbox_id}))
    if not matches:
        return None
    return str(min(matches, key=lambda match: (match["created_at"], match["id"]))["id"])


def _create_copy(target: ApiClient, sandbox: Json, template: str, result: CopyResult) -> str:
    """Create a sandbox with the original's size, network rules, volumes and timeout behaviour, and return its id."""
    request = {
        "templateID": template,
        "metadata": (sandbox.get("metadata") or {}) | {_ORIGINAL_ID_KEY: sandbox["sandboxID"]},
        "network": sandbox.get("network"),
        "allow_internet_access": sandbox.get("allowInternetAccess"),
        "volumeMounts": sandbox.get("volumeMounts"),
    }
    lifecycle = sandbox.get("lifecycle") or {}
    if lifecycle.get("onTimeout") == "pause":
        request["autoPause"] = True
        request["autoResume"] = {"enabled": bool(lifecycle.get("autoResume"))}
    if sandbox.get("maxCpuCount") or sandbox.get("maxMemoryMB"):  # Its size need not be its template's.
        size = {"cpuCount": sandbox["cpuCount"], "memoryMB": sandbox["memoryMB"]}
        try:
            return str(target.call("POST", "/v2/sandboxes", request | size)["sandboxID"])
        except ApiError as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            result.left_behind.append(f"The copy has its template's size, since the original's was refused: {error}")
    return str(target.call("POST", "/v2/sandboxes", request)["sandboxID"])


def _list_copyable(original: Guest, paths: Sequence[str], sandbox: Json, result: CopyResult) -> list[GuestEntry]:
    """Return the original's entries that can be copied, and note the others in the result."""
    entries = guest_files.list_entries(original, paths)
    if not any(path in entries for path in paths):
        raise HostError(f"It has no {' or '.join(paths)}.")
    result.left_behind += [f"{path} does not exist" for path in paths if path not in entries]
    volume_paths = [mount["path"] for mount in sandbox.get("volumeMounts") or ()]
    copyable = []
    for path, entry in entries.items():
        if entry.type == MOUNT_POINT:
            if path not in volume_paths:
                result.left_behind.append(f"{path} is another filesystem. Give it a --path of its own")
        elif entry.type not in TAR_TYPES:
            result.left_behind.append(f"{path} is a socket, a pipe or a device")
        elif entry.type == FILE and not _is_utf8(path):
            result.left_behind.append(f"{path!r} has a name that is not UTF-8, which the API cannot ask for")
        else:
            copyable.append(entry)
    return copyable


def _is_utf8(path: str) -> bool:
    return path == path.encode(errors="replace").decode()


def _needs_sending(entry: GuestEntry, copy_entries: dict[str, GuestEntry]) -> bool:
    if entry.type == ANCESTOR:  # One that exists keeps the owner and the mode that its template gave it.
        return entry.path not in copy_entries
    return copy_entries.get(entry.path) != entry


def _send(
    original: Guest, copy: Guest, target: ApiClient, entries: list[GuestEntry], run: MigrationRun, result: CopyResult
) -> list[GuestEntry]:
    """Transfer entries to the copy, and return those that still existed."""
    assert result.target
    all_sent = []
    for batch in guest_files.in_batches(entries):
        sent = guest_files.transfer(original, target, result.target, batch)
        result.left_behind += [f"{entry.path} was deleted during the copy" for entry in batch if entry not in sent]
        guest_files.restore_link_owners(copy, sent)
        _count_as_copied(sent, result)
        run.report(f"{result.copied_files} of up to {result.files} files")
        all_sent += sent
    return all_sent


def _count_as_copied(entries: Iterable[GuestEntry], result: CopyResult) -> None:
    for entry in entries:
        if entry.type == FILE:
            result.copied_files += 1
            result.copied_bytes += entry.size
