"""Offers the built-in templates as sources of sandboxes, and has workers prepare them."""

import logging
from collections.abc import Sequence

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.machine import BASE_DISK, Machine
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.workers.directory import WorkerHandle

log = logging.getLogger(__name__)

BUILT_IN = {
    name: SandboxSource(name, name, Machine(name, template.size), startup=template.startup)
    for name, template in BUILT_IN_TEMPLATES.items()
}
BASE = BUILT_IN[BASE_DISK]


async def preload(worker: WorkerHandle, names: Sequence[str]) -> None:
    """Prepare what the server's readiness waits for: `base`, and those of the listed templates that have a disk."""
    for name in sorted({BASE.name, *names}.intersection((await worker.client.describe()).disks)):
        await worker.prepare(BUILT_IN[name].machine, memory=True)


async def prepare_unlisted(worker: WorkerHandle, names: Sequence[str]) -> None:
    """Prepare the other templates that have a disk, unless the operator has listed those that are wanted.

    Nothing waits for this. After a failure, the template's first use tries again.
    """
    if names:
        return
    try:
        for name in sorted(BUILT_IN.keys() & set((await worker.client.describe()).disks) - {BASE.name}):
            log.info("Preparing the template %s in the background", name)
            await worker.prepare(BUILT_IN[name].machine, memory=True)
            log.info("The template %s is ready", name)
    except HullboxError as error:
        log.error("A template could not be prepared, and its first use tries again: %s", error)
