"""Gets an image, and has a VM make it its root filesystem."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import IO

from hullbox.agent_client import scripts
from hullbox.agent_client.client import Agent
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError
from hullbox.domain.templates.image import ImageConfig, ImageReference
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.guest.protocol import RefusedError
from hullbox.host.files import MIB
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import LineHandler, open_confinement
from hullbox.worker.oci.library import ImportedImage, ImportedImages
from hullbox.worker.oci.pulling import pull


class ImageLoader:
    """Loads images into VMs. It uses an imported image if there is one, and otherwise pulls from a registry."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.library = ImportedImages(settings)

    def find_imported(self, reference: ImageReference) -> ImportedImage | None:
        """Look the reference up as it is written, and then as the setting `image_rewrites` changes it."""
        return self.library.find(reference) or self.library.find(reference.rewritten(self._settings.image_rewrites))

    async def load(
        self, agent: Agent, reference: ImageReference, login: RegistryLogin | None, on_progress: LineHandler
    ) -> ImageConfig:
        """Make an image the VM's root filesystem, and return the image's settings."""
        async with AsyncExitStack() as undo:
            if imported := self.find_imported(reference):
                await on_progress(f"Using {imported.reference}, as it was imported")
                directory = self.library.directory_of(ImageReference.parse(imported.reference))
            else:
                confinement = await undo.enter_async_context(open_confinement(self._settings))
                await pull(self._settings, confinement, reference, login, on_progress)
                directory = confinement.directory / image.DIRECTORY
            content = undo.enter_context(image.open_image(directory))
            await self._unpack_in_guest(agent, content.layers, on_progress)
            return content.config

    async def _unpack_in_guest(self, agent: Agent, layers: list[IO[bytes]], on_progress: LineHandler) -> None:
        max_bytes = self._settings.build_max_archive_mib * MIB
        try:
            for number, layer in enumerate(layers, 1):
                size_bytes = os.fstat(layer.fileno()).st_size
                await on_progress(f"Unpacking layer {number} of {len(layers)} ({size_bytes / MIB:.1f} MiB)")
                if size_bytes:
                    await scripts.step(agent, "layer", None, _read_chunks(layer), max_bytes=max_bytes)
            await scripts.step(agent, "adopt")
        except RefusedError as error:
            raise BuildError(str(error)) from None


async def _read_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(file.read, MIB):
        yield chunk
