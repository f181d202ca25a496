"""Names pools. A template has one pool for each tag and size."""

import re

from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.templates.template import SandboxSource

PoolKey = tuple[str, str]
"""This is a template's id and a pool tag, as the database stores them and as replicas exchange them.

The pool tag is the template's tag, which is empty for a built-in template. At a size other than the template's own, it
is followed by the vCPUs and the memory, as in `default@4x2048`.
"""
_POOL_TAG = re.compile(r"(.*)@(\d+)x(\d+)")


def key_of(source: SandboxSource) -> PoolKey:
    tag = source.tagged.tag if source.tagged else ""
    size = source.machine.size
    return source.template_id, f"{tag}@{size.vcpus}x{size.memory_mib}" if source.is_resized else tag


def split_pool_tag(pool_tag: str) -> tuple[str, Size | None]:
    """Return the template's tag, and the pool's size unless that is the template's own."""
    if match := _POOL_TAG.fullmatch(pool_tag):
        return match[1], Size(int(match[2]), int(match[3]))
    return pool_tag, None
