"""Debian's cloud kernel, as the ELF file and the modules that both VMMs boot."""

import gzip
import lzma
import struct
import zlib
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import programs
from hullbox.images.cache import Report

PACKAGES = ("linux-image-cloud-amd64",)
_ELF_MAGIC = b"\x7fELF"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def build(repository: Path, out: Path, scratch: Path, report: Report) -> None:
    for package in repository.glob("linux-*-cloud-amd64*.deb"):
        report(package.name)
        programs.run("dpkg-deb", "--extract", package, scratch)
    images = sorted(scratch.glob("boot/vmlinuz-*"))
    if len(images) != 1:
        raise HostError(f"Expected one kernel in {repository}, and found {len(images)}. Delete it and set up again.")
    release = images[0].name.removeprefix("vmlinuz-")
    extract_elf(images[0], out / "vmlinux")
    if not (scratch / "lib").exists():
        (scratch / "lib").symlink_to("usr/lib")
    programs.run("depmod", "--basedir", scratch, release)
    (out / "modules").mkdir()
    (scratch / "lib/modules" / release).rename(out / "modules" / release)


def extract_elf(image: Path, target: Path) -> None:
    """Write the uncompressed kernel. `image` is a bzImage, or an ELF file already."""
    content = image.read_bytes()
    if content[0x202:0x206] == b"HdrS":
        # The x86 boot protocol: the payload follows the set-up sectors and ends with its unpacked size.
        offset, length = struct.unpack_from("<II", content, 0x248)
        start = ((content[0x1F1] or 4) + 1) * 512 + offset
        content = _decompress(content[start : start + length], target)
    if not content.startswith(_ELF_MAGIC):
        raise HostError(f"{image} is not an ELF kernel, nor a bzImage packed with zstd, xz or gzip.")
    target.write_bytes(content)


def _decompress(payload: bytes, scratch_file: Path) -> bytes:
    try:
        if payload.startswith(_ZSTD_MAGIC):
            scratch_file.write_bytes(payload[:-4])
            unpacked = scratch_file.with_suffix(".unpacked")
            programs.run("zstd", "-qdf", scratch_file, "-o", unpacked)
            return unpacked.rename(scratch_file).read_bytes()
        if payload.startswith(b"\x1f\x8b"):
            return gzip.decompress(payload)
        return lzma.LZMADecompressor().decompress(payload)
    except (lzma.LZMAError, gzip.BadGzipFile, zlib.error, EOFError):
        return b""
