"""Builds the code interpreter's disk, which is base's disk with more packages.

The interpreter's own code is not on it. That comes from the tools drive.
"""

import shlex
import uuid
from dataclasses import dataclass
from pathlib import Path

from hullbox.domain.machine import INTERPRETER_DISK
from hullbox.host.files import GIB
from hullbox.images import base, layering
from hullbox.images.cache import Report, recipe_key

_SCRIPT = Path(__file__).with_name("interpreter.sh")


@dataclass(frozen=True)
class Variant:
    """Says what one size of the code interpreter adds to `base`."""

    packages: tuple[str, ...]
    """These packages come from Debian."""
    lock: Path | None
    """This file lists the packages that come from PyPI, with their hashes."""
    build_bytes: int
    """A build needs this much free space in the cache."""


SMALL = Variant(
    packages=(
        "python3-ipykernel",
        "python3-jupyter-client",
        "python3-tornado",
        "python3-matplotlib",
        "python3-numpy",
        "python3-pandas",
        "python3-scipy",
        "libopenblas0-pthread",
        "python3-bs4",
        "python3-openpyxl",
        "python3-pil",
        "python3-requests",
        "python3-seaborn",
        "python3-yaml",
        "esbuild",
        "fonts-noto-cjk",
    ),
    lock=None,
    build_bytes=4 * GIB,
)
FULL = Variant(
    packages=(
        *SMALL.packages,
        "r-cran-irkernel",
        "r-recommended",
        "default-jdk-headless",
        # The wheels of OpenCV and kaleido load these libraries.
        "libgl1",
        "libglib2.0-0t64",
        "libnss3",
    ),
    lock=Path(__file__).with_name("interpreter-pypi.lock"),
    build_bytes=7 * GIB,
)
VARIANTS = {"full": FULL, "small": SMALL}


def key(variant: Variant, base_key: str) -> str:
    """Return the hash of everything that decides what the disk holds."""
    lock = variant.lock.read_bytes() if variant.lock else b""
    return recipe_key(base_key, *variant.packages, lock, _SCRIPT.read_bytes())


def build(
    variant: Variant, base_disk: Path, repository: Path, wheels: Path | None, out: Path, scratch: Path, report: Report
) -> None:
    """Run interpreter.sh in a copy of the base disk, and write the result and its checksum to `out`."""
    build_id = uuid.uuid5(uuid.NAMESPACE_OID, key(variant, base_disk.parent.name))
    variables = {
        "inputs": layering.INPUTS,
        "packages": " ".join(variant.packages),
        "template_id": INTERPRETER_DISK,
        "build_id": str(build_id),
    }
    script = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + _SCRIPT.read_text()
    inputs = {"debian": repository}
    if wheels:
        inputs["wheels"] = wheels
    layering.extend(base_disk, out / "disk", script, inputs, scratch, report)
    report("Computing the disk's checksum")
    base.write_checksum(out / "disk")
