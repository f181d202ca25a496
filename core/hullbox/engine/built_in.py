"""The templates that every server has."""

from collections.abc import Sequence

from hullbox.domain.machine import BASE_DISK, INTERPRETER_DISK, INTERPRETER_STARTUP, Machine, Size
from hullbox.domain.template import Origin
from hullbox.engine.nodes import Node

BASE = Origin(BASE_DISK, BASE_DISK, Machine(BASE_DISK, Size(vcpus=2, memory_mib=512)))
INTERPRETER = Origin(
    INTERPRETER_DISK,
    INTERPRETER_DISK,
    Machine(INTERPRETER_DISK, Size(vcpus=2, memory_mib=2048)),
    startup=INTERPRETER_STARTUP,
)
BUILT_IN = {origin.name: origin for origin in (BASE, INTERPRETER)}


async def preload(node: Node, names: Sequence[str]) -> None:
    """`base`, and those of the others that set-up has built."""
    for name in sorted({BASE.name, *names}.intersection((await node.worker.describe()).disks)):
        await node.prepare(BUILT_IN[name].machine, memory=True)
