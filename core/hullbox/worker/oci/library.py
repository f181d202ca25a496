"""The images that the operator has imported. Each is a folder named for its reference, with a record in it."""

import asyncio
import fcntl
import hashlib
import json
import os
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, HostError, InvalidError, NotFoundError
from hullbox.domain.image import ImageReference
from hullbox.host import files, linux, programs
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import WORK_PREFIX, Confinement, confined

_RECORD, _ARCHIVE = "import.json", "archive.tar"
_UNPACKERS = {b"\x1f\x8b": "gzip -dc", b"\xfd7zXZ": "xz -dc", b"\x28\xb5\x2f\xfd": "zstd -dc", b"BZh": "bzip2 -dc"}
_LIST = rf"""
    tar --list --file {_ARCHIVE} >names && [ -s names ] || exit
    sed -nE 's,^(\./)?(manifest\.json|oci-layout)$|^(\.?/)?(bin|usr|etc)(/.*)?$,\2\4,p' names | sort -u
"""


class ImportedImage(BaseModel):
    format_version: Literal[1] = 1
    id: str
    reference: str
    size_bytes: int
    imported_at: datetime


class ImportedImages:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = Layout(settings.data_dir).images

    def folder_of(self, reference: ImageReference) -> Path:
        return self._folder / hashlib.sha256(str(reference).encode()).hexdigest()[:32]

    def find(self, reference: ImageReference) -> ImportedImage | None:
        return _record(self.folder_of(reference))

    def all(self) -> list[ImportedImage]:
        return sorted(filter(None, map(_record, self._folder.glob("*"))), key=lambda found: found.reference)

    def remove(self, reference: ImageReference) -> None:
        if not (folder := self.folder_of(reference)).exists():
            raise NotFoundError(f"No image has been imported as {reference}.")
        files.remove_tree(folder.rename(self._folder / f"{WORK_PREFIX}{folder.name}"))

    def drop_abandoned(self) -> None:
        for folder in self._folder.glob(f"{WORK_PREFIX}*"):
            with suppress(BlockingIOError, FileNotFoundError):
                lock = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    files.remove_tree(folder)
                finally:
                    os.close(lock)

    async def add(self, archive: IO[bytes], reference: ImageReference) -> ImportedImage:
        """From an OCI or Docker archive or a root filesystem, compressed or not. It replaces an earlier import."""
        async with confined(self._settings) as confinement:
            try:
                await _convert(confinement, archive)
                with image.opened(folder := confinement.folder / image.FOLDER) as found:
                    size = sum(os.fstat(layer.fileno()).st_size for layer in found.layers)
            except BuildError as error:
                raise InvalidError(f"Cannot import {archive.name}: {error}") from None
            record = ImportedImage(
                id=uuid.uuid4().hex, reference=str(reference), size_bytes=size, imported_at=datetime.now(UTC)
            )
            await asyncio.to_thread(self._keep, folder, record, self.folder_of(reference))
        return record

    def _keep(self, folder: Path, record: ImportedImage, final: Path) -> None:
        for path in (folder, *folder.iterdir()):
            os.chown(path, 0, 0, follow_symlinks=False)
        files.write_atomically(folder / _RECORD, record.model_dump_json())
        programs.run("sync", "--file-system", folder, timeout_seconds=3600)
        linux.exchange(str(folder), str(final)) if final.exists() else folder.rename(final)
        files.sync(self._folder)


def _record(folder: Path) -> ImportedImage | None:
    try:
        return ImportedImage.model_validate_json((folder / _RECORD).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise HostError(f"{folder} is damaged or from a newer Hullbox. Import that image again.") from None


async def _convert(confinement: Confinement, archive: IO[bytes]) -> None:
    await confinement.run("sh", "-c", "cat >given", stdin=archive)
    with image.regular(confinement.folder / "given") as given:
        start = given.read(8)
    unpacker = next((command for magic, command in _UNPACKERS.items() if start.startswith(magic)), None)
    await confinement.run(
        "sh", "-c", f"{unpacker} <given >{_ARCHIVE} && rm given" if unpacker else f"mv given {_ARCHIVE}"
    )
    marks = set()

    async def note(line: str) -> None:
        marks.add(line)

    try:
        await confinement.run("sh", "-c", _LIST, say=note)
    except BuildError as error:
        raise BuildError(f"it is not a whole tar file ({error})") from None
    if marks & {"bin", "usr", "etc"}:
        await asyncio.to_thread(_wrap, confinement.folder)
    elif "manifest.json" in marks:  # Newer Dockers write an OCI layout too, whose index may list absent platforms.
        await image.copy(confinement, f"docker-archive:/tmp/{_ARCHIVE}", env={}, say=None)
    elif marks:
        # Older skopeos unpack an OCI archive only as root.
        await confinement.run("sh", "-c", f"mkdir oci && tar --extract --file {_ARCHIVE} -C oci && rm {_ARCHIVE}")
        await image.copy(confinement, "oci:/tmp/oci", env={}, say=None)
    else:
        raise BuildError("it is neither an OCI or Docker archive nor a root filesystem with bin, etc or usr at its top")


def _wrap(work: Path) -> None:
    """A root filesystem is an image of one layer."""
    (folder := work / image.FOLDER).mkdir()
    names = files.sha256(work / _ARCHIVE), hashlib.sha256(b"{}").hexdigest()
    (work / _ARCHIVE).rename(folder / names[0])
    (folder / names[1]).write_bytes(b"{}")
    layer, configuration = ({"digest": f"sha256:{name}"} for name in names)
    (folder / image.MANIFEST).write_text(json.dumps({"schemaVersion": 2, "config": configuration, "layers": [layer]}))
