"""Keeps the images that the operator has imported, so that builds can use them without a registry."""

import asyncio
import fcntl
import hashlib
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
from hullbox.domain.templates.image import ImageReference
from hullbox.host import files, linux, programs
from hullbox.worker.oci import image
from hullbox.worker.oci.archives import convert_archive
from hullbox.worker.oci.confinement import WORK_PREFIX, open_confinement

_RECORD = "import.json"


class ImportedImage(BaseModel):
    """Describes an imported image in its `import.json`. Each import has a new id, even under the same reference."""

    format_version: Literal[1] = 1
    id: str
    reference: str
    size_bytes: int
    imported_at: datetime


class ImportedImages:
    """Stores each imported image in a directory that is named by a hash of its reference."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._directory = Layout(settings.data_dir).images

    def directory_of(self, reference: ImageReference) -> Path:
        return self._directory / hashlib.sha256(str(reference).encode()).hexdigest()[:32]

    def find(self, reference: ImageReference) -> ImportedImage | None:
        return _read_record(self.directory_of(reference))

    def all(self) -> list[ImportedImage]:
        """List the imported images, sorted by their references."""
        records = [_read_record(directory) for directory in self._directory.glob("*")]
        return sorted((record for record in records if record), key=lambda record: record.reference)

    async def add(self, archive: IO[bytes], reference: ImageReference) -> ImportedImage:
        """Import an OCI or Docker archive or a root filesystem, compressed or not. It replaces an earlier import."""
        async with open_confinement(self._settings) as confinement:
            image_directory = confinement.directory / image.DIRECTORY
            try:
                await convert_archive(confinement, archive)
                with image.open_image(image_directory) as content:
                    size_bytes = sum(os.fstat(layer.fileno()).st_size for layer in content.layers)
            except BuildError as error:
                raise InvalidError(f"Cannot import {archive.name}: {error}") from None
            record = ImportedImage(
                id=uuid.uuid4().hex, reference=str(reference), size_bytes=size_bytes, imported_at=datetime.now(UTC)
            )
            await asyncio.to_thread(self._publish, image_directory, record, self.directory_of(reference))
        return record

    def remove(self, reference: ImageReference) -> None:
        directory = self.directory_of(reference)
        if not directory.exists():
            raise NotFoundError(f"No image has been imported as {reference}.")
        # Under its new name, `remove_abandoned` finds whatever a crash leaves of it.
        renamed = directory.rename(self._directory / f"{WORK_PREFIX}{directory.name}")
        files.remove_tree(renamed)

    def remove_abandoned(self) -> None:
        """Delete the temporary directories that a crash has left. Those that are in use are locked, and stay."""
        for directory in self._directory.glob(f"{WORK_PREFIX}*"):
            with suppress(BlockingIOError, FileNotFoundError):
                lock = os.open(directory, os.O_RDONLY)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    files.remove_tree(directory)
                finally:
                    os.close(lock)

    def _publish(self, image_directory: Path, record: ImportedImage, target: Path) -> None:
        """Give a converted image to root, and move it into the library in one step once it is on disk."""
        for path in (image_directory, *image_directory.iterdir()):
            os.chown(path, 0, 0, follow_symlinks=False)
        files.write_atomically(image_directory / _RECORD, record.model_dump_json())
        programs.run("sync", "--file-system", image_directory, timeout_seconds=3600)
        if target.exists():
            linux.exchange(str(image_directory), str(target))
        else:
            image_directory.rename(target)
        files.sync(self._directory)


def _read_record(directory: Path) -> ImportedImage | None:
    try:
        return ImportedImage.model_validate_json((directory / _RECORD).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise HostError(f"{directory} is damaged or from a newer Hullbox. Import that image again.") from None
