"""Checks requests for sandboxes and builds against their limits. Each check raises InvalidError with the cause."""

from collections.abc import Mapping
from dataclasses import astuple

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy, OnTimeout
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sizes import MAX_MEMORY_MIB, MAX_VCPUS, MIN_MEMORY_MIB, SizeError
from hullbox.domain.templates.recipe import Recipe

MAX_METADATA_ENTRIES = 1000
MAX_METADATA_BYTES = 256 * 1024
# Linux starts no program with a longer variable, and allows 2 MiB for variables and arguments together.
MAX_VARIABLE_BYTES = 128 * 1024 - 1
MAX_ENV_BYTES = 1024 * 1024
MAX_ENV_ENTRIES = 10_000
MAX_STEPS = 1000
MAX_FORKS = 100
MIN_RETENTION_SECONDS = 3600
MAX_PERIOD_SECONDS = 100 * 365 * 86400


def check_metadata(metadata: Mapping[str, str]) -> None:
    size = sum(_size_bytes(f"{key}{value}", f"The metadata entry {key[:100]!r}") for key, value in metadata.items())
    if len(metadata) > MAX_METADATA_ENTRIES or size > MAX_METADATA_BYTES:
        raise InvalidError(f"Metadata may have {MAX_METADATA_ENTRIES} entries and {MAX_METADATA_BYTES} bytes at most")


def check_env(env: Mapping[str, str]) -> None:
    total = 0
    for name, value in env.items():
        what = f"The environment variable {name[:100]!r}"
        if not name or "=" in name:
            raise InvalidError(f"{what} needs a name that is not empty and has no '='")
        size = _size_bytes(f"{name}={value}", what)
        if size > MAX_VARIABLE_BYTES:
            raise InvalidError(f"{what} is over Linux's limit of {MAX_VARIABLE_BYTES} bytes. Write it to a file.")
        total += size
    if len(env) > MAX_ENV_ENTRIES or total > MAX_ENV_BYTES:
        raise InvalidError(f"There may be {MAX_ENV_ENTRIES} environment variables of {MAX_ENV_BYTES} bytes at most")


def check_min_free_disk(min_free_disk_mib: int, max_disk_mib: int) -> None:
    if not 0 <= min_free_disk_mib <= max_disk_mib:
        cause = f"must be from 0 to {max_disk_mib} MiB. HULLBOX_MAX_DISK_MIB on the server sets the limit."
        raise SizeError("min_free_disk_mib", "out_of_range", cause)


def check_new_size(size: Size) -> None:
    if not 1 <= size.vcpus <= MAX_VCPUS:
        raise InvalidError(f"The CPU count must be from 1 to {MAX_VCPUS}")
    if not MIN_MEMORY_MIB <= size.memory_mib <= MAX_MEMORY_MIB or size.memory_mib % 2:
        raise InvalidError(f"The memory must be an even number of MiB, from {MIN_MEMORY_MIB} to {MAX_MEMORY_MIB}")


def check_recipe(recipe: Recipe) -> None:
    if recipe.docker and (recipe.image is not None or recipe.template is not None or recipe.steps):
        raise InvalidError("A build from a Dockerfile takes no image, template or steps")
    if not recipe.docker and (recipe.image is None) == (recipe.template is None):
        raise InvalidError("A build starts from an image or from a template, and not from both")
    if len(recipe.steps) > MAX_STEPS:
        raise InvalidError(f"A build may have {MAX_STEPS} steps")
    parts = {f"Step {number}": astuple(step) for number, step in enumerate(recipe.steps, 1)}
    parts["The start or ready command"] = astuple(recipe.startup)
    for what, values in parts.items():
        if any(isinstance(value, str) and _size_bytes(value, what) > MAX_VARIABLE_BYTES - 100 for value in values):
            raise InvalidError(f"{what} is over Linux's limit of 128 KiB for a command. Copy it in as a script.")


def check_lifetime(seconds: int | None, max_seconds: int) -> None:
    if seconds is not None and not 0 < seconds <= max_seconds:
        raise InvalidError(
            f"The timeout must be from 1 to {max_seconds} seconds. "
            "HULLBOX_MAX_LIFETIME_SECONDS on the server sets the limit."
        )


def check_policy(policy: LifecyclePolicy) -> None:
    retention = policy.retention_seconds
    idle = policy.idle_seconds
    if retention is not None and not MIN_RETENTION_SECONDS <= retention <= MAX_PERIOD_SECONDS:
        raise InvalidError(f"The retention must be from {MIN_RETENTION_SECONDS} to {MAX_PERIOD_SECONDS} seconds")
    if idle is not None and not 0 <= idle <= MAX_PERIOD_SECONDS:
        raise InvalidError(f"The idle period must be from 1 to {MAX_PERIOD_SECONDS} seconds, or 0 for never")
    if policy.wake_on_traffic and policy.on_timeout == OnTimeout.SUSPEND_DISK:
        raise InvalidError("A sandbox that drops its memory at its timeout cannot also resume on traffic")


def _size_bytes(text: str, what: str) -> int:
    """Return the text's size in bytes, or raise if Linux could not pass it to a program."""
    if "\0" in text:
        raise InvalidError(f"{what} holds a NUL character")
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidError(f"{what} is not valid Unicode") from None
