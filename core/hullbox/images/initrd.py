"""Builds the initrd, which holds BusyBox, the drivers for the disks and the network, and the first script."""

import lzma
import stat
from collections.abc import Sequence
from pathlib import Path

SCRIPT = Path(__file__).with_name("initrd.sh")
_PAGE_BYTES = 4096
MODULES = (
    "virtio_mmio",
    "virtio_blk",
    "virtio_net",
    "virtio-rng",
    "virtio_balloon",
    "veth",
    # The kernel loads other modules at their first use. Programs look for these ones' files in /dev and /proc first.
    "loop",
    "overlay",
    "br_netfilter",
    "nf_conntrack",
)


def pack(script: str, busybox: Path, modules_dir: Path, modules: Sequence[str]) -> bytes:
    """Return a cpio archive. Its modules are in /modules/RELEASE, named so that they sort in load order."""
    directory = f"modules/{modules_dir.name}"
    members = [_cpio_member(name, stat.S_IFDIR | 0o755) for name in ("dev", "proc", "root", "modules", directory)]
    members += [
        _cpio_member("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)),
        _cpio_member("busybox", stat.S_IFREG | 0o755, busybox.read_bytes()),
        _cpio_member("init", stat.S_IFREG | 0o755, script.encode()),
    ]
    for number, module in enumerate(_load_order(modules_dir, modules)):
        content = lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
        members.append(
            _cpio_member(f"{directory}/{number:02}-{_module_name(module.name)}.ko", stat.S_IFREG | 0o644, content)
        )
    return _end_early_in_page(b"".join([*members, _cpio_member("TRAILER!!!", 0)]))


def _end_early_in_page(archive: bytes) -> bytes:
    """Add zeros, which the kernel skips, until the archive ends four bytes into a page.

    QEMU's microvm machine loads the initrd into the last pages of memory, after its firmware has put the ACPI tables
    at the end of the very last one. An initrd that fills too much of that page overwrites them, and the kernel hangs.
    """
    return archive + bytes((4 - len(archive)) % _PAGE_BYTES)


def _module_name(path: str) -> str:
    return Path(path).name.partition(".")[0]


def _load_order(modules_dir: Path, wanted: Sequence[str]) -> list[Path]:
    """Return the wanted modules' files, each after those that it needs. An unlisted one is built into the kernel."""
    files_to_load = {}
    for line in (modules_dir / "modules.dep").read_text().splitlines():
        module, _, dependencies = line.partition(":")
        files_to_load[_module_name(module)] = [*reversed(dependencies.split()), module]
    paths = [path for name in wanted for path in files_to_load.get(name, [])]
    return [modules_dir / path for path in dict.fromkeys(paths)]


def _cpio_member(name: str, mode: int, content: bytes = b"", device: tuple[int, int] = (0, 0)) -> bytes:
    """Encode one entry in cpio's "newc" format."""
    # The fields are inode, mode, uid, gid, links, time, size, two pairs of device numbers, name size and checksum.
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, *device, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return _pad(header) + _pad(content)


def _pad(data: bytes) -> bytes:
    """Add zeros up to a multiple of four bytes."""
    return data + bytes(-len(data) % 4)
