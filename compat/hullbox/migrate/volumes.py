"""Copies a volume file by file. Each file is read back and compared before it counts as copied."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from hullbox.client.api import ApiClient, Json
from hullbox.domain.errors import HostError
from hullbox.migrate.e2b_api import CONCURRENT_TRANSFERS, Volume, has_utf8_name
from hullbox.migrate.progress import CopyResult, MigrationRun, ProgressFile


def copy_volume(source: ApiClient, target: ApiClient, volume: Json, run: MigrationRun, result: CopyResult) -> None:
    """Copy what has changed in a volume to the target's volume of the same name, which is created if necessary."""
    name = volume["name"]
    volume_key = f"volume {volume['volumeID']}"
    original = Volume(source, volume["volumeID"])
    copy_id = next((other["volumeID"] for other in target.get("/volumes") if other["name"] == name), None)
    existing_paths = {entry["path"] for entry in Volume(target, copy_id).walk()} if copy_id else set()
    if existing_paths and run.progress.get(volume_key) != copy_id:
        raise HostError(f"A volume named {name} is here already, with files that this migration did not put there.")

    directories, files = _list_copyable(original, result)
    record = _VolumeRecord(run.progress, volume["volumeID"])
    changed_files = [file for file in files if file["path"] not in existing_paths or not record.has_file(file, copy_id)]
    result.target = name
    result.files = len(files)
    if run.dry_run:
        result.copied_files = len(changed_files)
        result.copied_bytes = sum(file["size"] for file in changed_files)
        return

    copy_id = copy_id or target.call("POST", "/volumes", {"name": name})["volumeID"]
    run.progress.set(volume_key, copy_id)
    copy = Volume(target, copy_id)
    for directory in directories:
        is_recorded = record.has_directory(directory)
        if directory["path"] not in existing_paths:
            copy.make_directory(directory)
        elif not is_recorded:
            copy.set_owner_and_mode(directory)
        if not is_recorded:
            record.add_directory(directory)

    def copy_and_record(file: Json) -> Json:
        _copy_file(original, copy, file)
        record.add_file(file, copy_id)
        return file

    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as pool:
        for file in pool.map(copy_and_record, changed_files):
            result.copied_files += 1
            result.copied_bytes += file["size"]
            run.report(f"{result.copied_files} of {len(changed_files)} files")


def _list_copyable(volume: Volume, result: CopyResult) -> tuple[list[Json], list[Json]]:
    """Return a volume's directories and its files, and note every other entry in the result."""
    entries = []
    for entry in volume.walk():
        if has_utf8_name(entry):
            entries.append(entry)
        else:
            result.left_behind.append(f"{entry['path']} has a name that is not UTF-8")
    for entry in entries:
        if entry["type"] not in ("directory", "file"):
            result.left_behind.append(f"{entry['path']} is a {entry['type']}, which the API cannot make")
    directories = [entry for entry in entries if entry["type"] == "directory"]
    files = [entry for entry in entries if entry["type"] == "file"]
    return directories, files


def _copy_file(original: Volume, copy: Volume, file: Json) -> None:
    sent = _Checksum()
    copy.write_file(file, sent.pass_through(original.read(file["path"])))
    stored = hashlib.sha256()
    for chunk in copy.read(file["path"]):
        stored.update(chunk)
    if sent.sha256.digest() != stored.digest() or sent.size != file["size"]:
        raise HostError(f"The copy of {file['path']} differs from it. If it is being written, stop that first.")


class _VolumeRecord:
    """Remembers in the progress file what each of a volume's entries was like at the source when it was copied."""

    def __init__(self, progress: ProgressFile, source_volume_id: str) -> None:
        self._progress = progress
        self._source_volume_id = source_volume_id

    def has_file(self, file: Json, copy_id: str | None) -> bool:
        return bool(self._progress.get(self._key(file)) == _file_fingerprint(file, copy_id))

    def add_file(self, file: Json, copy_id: str | None) -> None:
        self._progress.set(self._key(file), _file_fingerprint(file, copy_id))

    def has_directory(self, directory: Json) -> bool:
        return bool(self._progress.get(self._key(directory)) == _mode_and_owner(directory))

    def add_directory(self, directory: Json) -> None:
        self._progress.set(self._key(directory), _mode_and_owner(directory))

    def _key(self, entry: Json) -> str:
        return f"file {self._source_volume_id} {entry['path']}"


def _file_fingerprint(file: Json, copy_id: str | None) -> list[object]:
    return [copy_id, file["size"], file["mtime"], file["ctime"], *_mode_and_owner(file)]


def _mode_and_owner(entry: Json) -> list[object]:
    return [entry["mode"], entry["uid"], entry["gid"]]


class _Checksum:
    """Hashes and counts the bytes of a stream as they pass."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.size = 0

    def pass_through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.sha256.update(chunk)
            self.size += len(chunk)
            yield chunk
