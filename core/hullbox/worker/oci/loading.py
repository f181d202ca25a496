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
from hullbox.domain.image import ImageConfig, ImageReference
from hullbox.domain.recipe import RegistryLogin
from hullbox.guest.protocol import RefusedError
from hullbox.host.files import MIB
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import Say, confined
from hullbox.worker.oci.library import ImportedImage, ImportedImages
from hullbox.worker.oci.pulling import pull


class ImageLoader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.library = ImportedImages(settings)

    def imported(self, reference: ImageReference) -> ImportedImage | None:
        return self.library.find(reference) or self.library.find(reference.rewritten(self._settings.image_rewrites))

    async def load(self, agent: Agent, reference: ImageReference, login: RegistryLogin | None, say: Say) -> ImageConfig:
        """Make an image the VM's root filesystem, and return the image's settings."""
        async with AsyncExitStack() as held:
            if found := self.imported(reference):
                await say(f"Using {found.reference}, as it was imported")
                folder = self.library.folder_of(ImageReference.parse(found.reference))
            else:
                confinement = await held.enter_async_context(confined(self._settings))
                await pull(self._settings, confinement, reference, login, say)
                folder = confinement.folder / image.FOLDER
            content, max_bytes = held.enter_context(image.opened(folder)), self._settings.build_max_archive_mib * MIB
            try:
                for number, layer in enumerate(content.layers, 1):
                    size = os.fstat(layer.fileno()).st_size
                    await say(f"Unpacking layer {number} of {len(content.layers)} ({size / MIB:.1f} MiB)")
                    if size:
                        await scripts.step(agent, "layer", None, _pieces(layer), max_bytes=max_bytes)
                await scripts.step(agent, "adopt")
            except RefusedError as error:
                raise BuildError(str(error)) from None
            return content.config


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, MIB):
        yield piece
