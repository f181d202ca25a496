"""Copies a volume, file by file. Each is read back and compared before it counts as done."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from hullbox.client.api import ApiClient
from hullbox.domain.errors import HostError
from hullbox.migrate.e2b_api import Json, Volume, is_garbled
from hullbox.migrate.progress import CopyResult, MigrationRun

AT_ONCE = 8


def copy_volume(source: ApiClient, target: ApiClient, volume: Json, run: MigrationRun, outcome: CopyResult) -> None:
    theirs, name, journal = Volume(source, volume["volumeID"]), volume["name"], run.journal
    own_id = next((one["volumeID"] for one in target.get("/volumes") if one["name"] == name), None)
    present = {entry["path"]: entry for entry in Volume(target, own_id).walk()} if own_id else {}
    if present and journal.get(f"volume {volume['volumeID']}") != own_id:
        raise HostError(f"A volume named {name} is here already, with files that this migration did not put there.")

    def fingerprint(entry: Json) -> list[object]:
        return [own_id, *(entry[field] for field in ("size", "mtime", "ctime", "mode", "uid", "gid"))]

    def key(entry: Json) -> str:
        return f"file {volume['volumeID']} {entry['path']}"

    entries = list(theirs.walk())
    outcome.left_behind += [f"{one['path']} has a name that is not UTF-8" for one in entries if is_garbled(one)]
    entries = [entry for entry in entries if not is_garbled(entry)]
    files = [entry for entry in entries if entry["type"] == "file"]
    wanted = [one for one in files if one["path"] not in present or journal.get(key(one)) != fingerprint(one)]
    outcome.left_behind += [
        f"{one['path']} is a {one['type']}, which the API cannot make"
        for one in entries
        if one["type"] not in ("file", "directory")
    ]
    outcome.target, outcome.files = name, len(files)
    if run.dry_run:
        outcome.copied_files, outcome.copied_bytes = len(wanted), sum(entry["size"] for entry in wanted)
        return

    own_id = own_id or target.call("POST", "/volumes", {"name": name})["volumeID"]
    journal.set(f"volume {volume['volumeID']}", own_id)
    ours = Volume(target, own_id)
    for entry in entries:
        if entry["type"] == "directory" and journal.get(key(entry)) != (owned := fingerprint(entry)[-3:]):
            ours.change(entry) if entry["path"] in present else ours.put(entry, None)
            journal.set(key(entry), owned)
        elif entry["type"] == "directory" and entry["path"] not in present:
            ours.put(entry, None)

    def copy(entry: Json) -> Json:
        sent, stored = _Sum(), _Sum()
        ours.put(entry, sent.of(theirs.read(entry["path"])))
        for _ in stored.of(ours.read(entry["path"])):
            pass
        if (sent.digest.digest(), sent.size) != (stored.digest.digest(), entry["size"]):
            raise HostError(f"The copy of {entry['path']} differs from it. If it is being written, stop that first.")
        journal.set(key(entry), fingerprint(entry))
        return entry

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for entry in pool.map(copy, wanted):
            outcome.copied_files, outcome.copied_bytes = outcome.copied_files + 1, outcome.copied_bytes + entry["size"]
            run.report(f"{outcome.copied_files} of {len(wanted)} files")


class _Sum:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.size = 0

    def of(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self.digest.update(piece)
            self.size += len(piece)
            yield piece
