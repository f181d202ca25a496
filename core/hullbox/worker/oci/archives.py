"""Converts an archive that the operator imports into an image's directory."""

import asyncio
import hashlib
import json
from pathlib import Path
from typing import IO

from hullbox.domain.errors import BuildError
from hullbox.host import files
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import Confinement

_INPUT = "given"
_TAR_FILE = "archive.tar"
_DECOMPRESSORS_BY_MAGIC = {
    b"\x1f\x8b": "gzip -dc",
    b"\xfd7zXZ": "xz -dc",
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"BZh": "bzip2 -dc",
}
# This prints which of manifest.json, oci-layout, bin, usr and etc the archive has at its top.
_LIST_TELLING_ENTRIES = rf"""
    tar --list --file {_TAR_FILE} >names && [ -s names ] || exit
    sed -nE 's,^(\./)?(manifest\.json|oci-layout)$|^(\.?/)?(bin|usr|etc)(/.*)?$,\2\4,p' names | sort -u
"""


async def convert_archive(confinement: Confinement, archive: IO[bytes]) -> None:
    """Fill the confinement's `image.DIRECTORY` from an OCI, Docker or root filesystem archive, compressed or not."""
    await _decompress(confinement, archive)
    entries = await _list_telling_entries(confinement)
    if entries & {"bin", "usr", "etc"}:
        await asyncio.to_thread(_wrap_root_filesystem, confinement.directory)
    elif "manifest.json" in entries:  # Newer Dockers write an OCI layout too, whose index may list absent platforms.
        await image.copy_with_skopeo(confinement, f"docker-archive:/tmp/{_TAR_FILE}")
    elif entries:
        # Older skopeos unpack an OCI archive only as root.
        await confinement.run("sh", "-c", f"mkdir oci && tar --extract --file {_TAR_FILE} -C oci && rm {_TAR_FILE}")
        await image.copy_with_skopeo(confinement, "oci:/tmp/oci")
    else:
        raise BuildError("it is neither an OCI or Docker archive nor a root filesystem with bin, etc or usr at its top")


async def _decompress(confinement: Confinement, archive: IO[bytes]) -> None:
    """Copy the archive into the confinement as a plain tar file."""
    await confinement.run("sh", "-c", f"cat >{_INPUT}", stdin=archive)
    with image.open_untrusted_file(confinement.directory / _INPUT) as file:
        first_bytes = file.read(8)
    script = f"mv {_INPUT} {_TAR_FILE}"
    for magic, decompressor in _DECOMPRESSORS_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            script = f"{decompressor} <{_INPUT} >{_TAR_FILE} && rm {_INPUT}"
    await confinement.run("sh", "-c", script)


async def _list_telling_entries(confinement: Confinement) -> set[str]:
    """Return those of the archive's top-level entries that tell what kind of archive it is."""
    entries = set()

    async def collect(line: str) -> None:
        entries.add(line)

    try:
        await confinement.run("sh", "-c", _LIST_TELLING_ENTRIES, on_line=collect)
    except BuildError as error:
        raise BuildError(f"it is not a whole tar file ({error})") from None
    return entries


def _wrap_root_filesystem(work_directory: Path) -> None:
    """Make an image that has the tar file as its one layer, and an empty configuration."""
    image_directory = work_directory / image.DIRECTORY
    image_directory.mkdir()

    layer_digest = files.sha256(work_directory / _TAR_FILE)
    (work_directory / _TAR_FILE).rename(image_directory / layer_digest)

    configuration = b"{}"
    configuration_digest = hashlib.sha256(configuration).hexdigest()
    (image_directory / configuration_digest).write_bytes(configuration)

    manifest = {
        "schemaVersion": 2,
        "config": {"digest": f"sha256:{configuration_digest}"},
        "layers": [{"digest": f"sha256:{layer_digest}"}],
    }
    (image_directory / image.MANIFEST).write_text(json.dumps(manifest))
