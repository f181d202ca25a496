"""Defines the recipe of a disk that is base's disk with more on it, and builds a disk from one."""

import shlex
import uuid
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from hullbox.host.files import GIB
from hullbox.images import base, layering
from hullbox.images.cache import Report, recipe_key

INSTALL_PACKAGES = Path(__file__).with_name("install_packages.sh")
"""This script installs a recipe's Debian packages, and writes the template's name to /.e2b. List it first."""


@dataclass(frozen=True)
class Recipe:
    """Says what a built-in template adds to `base`.

    The scripts run as root in a copy of base's disk, and must not use the network. They get the variables `$packages`,
    `$template_id`, `$build_id` and `$inputs`. The last is a directory that holds `debian`, and whichever of `wheels`,
    `npm` and `files` the recipe has.
    """

    scripts: tuple[Path, ...]
    """These shell scripts are joined, and run as one."""
    packages: tuple[str, ...] = ()
    """These packages come from Debian."""
    pypi_lock: Path | None = None
    """This file lists the packages that come from PyPI, with their hashes. Their wheels are in `$inputs/wheels`."""
    npm_lock: Path | None = None
    """This is a package-lock.json. Its packages are in `$inputs/npm/node_modules`."""
    files: dict[str, str] = field(default_factory=dict)
    """This has the text of more files, by their paths under `$inputs/files`."""
    build_bytes: int = 4 * GIB
    """A build needs this much free space in the cache."""
    variant: str = ""
    """If a setting chooses among several recipes for the template, this names the choice."""

    def key(self, base_key: str) -> str:
        """Return the hash of everything that decides what the disk holds."""
        return recipe_key(
            base_key,
            *self.packages,
            self.pypi_lock.read_bytes() if self.pypi_lock else b"",
            *([self.npm_lock.read_bytes()] if self.npm_lock else []),
            *(script.read_bytes() for script in self.scripts),
            *chain(*sorted(self.files.items())),
        )

    def build(
        self, name: str, base_disk: Path, downloads: dict[str, Path], out: Path, scratch: Path, report: Report
    ) -> None:
        """Run the scripts in a copy of the base disk, and write the result and its checksum to `out`.

        `downloads` has the directories of downloaded packages, by their names under `$inputs`.
        """
        variables = {
            "inputs": layering.INPUTS,
            "packages": " ".join(self.packages),
            "template_id": name,
            "build_id": str(uuid.uuid5(uuid.NAMESPACE_OID, self.key(base_disk.parent.name))),
        }
        assignments = [f"{variable}={shlex.quote(value)}\n" for variable, value in variables.items()]
        script = "".join([*assignments, *(script.read_text() for script in self.scripts)])
        inputs = dict(downloads)
        if self.files:
            inputs["files"] = scratch / "files"
        for path, text in self.files.items():
            (inputs["files"] / path).parent.mkdir(parents=True, exist_ok=True)
            (inputs["files"] / path).write_text(text, encoding="utf-8")
        layering.extend(base_disk, out / "disk", script, inputs, scratch, report)
        report("Computing the disk's checksum")
        base.write_checksum(out / "disk")
