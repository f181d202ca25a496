"""Defines the templates that every server has, and has workers prepare them."""

import logging
from collections.abc import Sequence

from hullbox.domain.errors import HullboxError
from hullbox.domain.machine import BASE_DISK, INTERPRETER_DISK, INTERPRETER_STARTUP, Machine, Size
from hullbox.domain.template import SandboxSource
from hullbox.engine.workers.directory import WorkerHandle

log = logging.getLogger(__name__)

BASE = SandboxSource(BASE_DISK, BASE_DISK, Machine(BASE_DISK, Size(vcpus=2, memory_mib=512)))
INTERPRETER = SandboxSource(
    INTERPRETER_DISK,
    INTERPRETER_DISK,
    Machine(INTERPRETER_DISK, Size(vcpus=2, memory_mib=2048)),
    startup=INTERPRETER_STARTUP,
)
BUILT_IN = {source.name: source for source in (BASE, INTERPRETER)}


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
