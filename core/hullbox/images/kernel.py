"""Unpacks Debian's cloud kernel into the ELF file and the modules that both VMMs boot."""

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
_GZIP_MAGIC = b"\x1f\x8b"

# A bzImage has these fields at fixed offsets, as the x86 boot protocol defines.
_SETUP_SECTORS_OFFSET = 0x1F1
_SIGNATURE_OFFSET = 0x202
_PAYLOAD_LOCATION_OFFSET = 0x248
_DEFAULT_SETUP_SECTORS = 4
_SECTOR_BYTES = 512


def build(repository: Path, out: Path, scratch: Path, report: Report) -> None:
    """Write `vmlinux` and `modules/RELEASE` to `out`, from the kernel's package in the local repository."""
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
    if content.startswith(b"HdrS", _SIGNATURE_OFFSET):
        content = _decompress(_payload_of(content), scratch_file=target)
    if not content.startswith(_ELF_MAGIC):
        raise HostError(f"{image} is not an ELF kernel, nor a bzImage packed with zstd, xz or gzip.")
    target.write_bytes(content)


def _payload_of(bzimage: bytes) -> bytes:
    """Return the compressed kernel, which follows the boot sector and the set-up sectors."""
    offset, length = struct.unpack_from("<II", bzimage, _PAYLOAD_LOCATION_OFFSET)
    setup_sectors = bzimage[_SETUP_SECTORS_OFFSET] or _DEFAULT_SETUP_SECTORS
    start = (1 + setup_sectors) * _SECTOR_BYTES + offset
    return bzimage[start : start + length]


def _decompress(payload: bytes, scratch_file: Path) -> bytes:
    """Unpack a payload of zstd, gzip or xz. Return no bytes if it is none of those."""
    try:
        if payload.startswith(_ZSTD_MAGIC):
            scratch_file.write_bytes(payload[:-4])  # It ends with its unpacked size, which zstd would refuse.
            unpacked = scratch_file.with_suffix(".unpacked")
            programs.run("zstd", "-qdf", scratch_file, "-o", unpacked)
            return unpacked.rename(scratch_file).read_bytes()
        if payload.startswith(_GZIP_MAGIC):
            return gzip.decompress(payload)
        return lzma.LZMADecompressor().decompress(payload)
    except (lzma.LZMAError, gzip.BadGzipFile, zlib.error, EOFError):
        return b""
