"""The initrd: BusyBox, the drivers for the disks and the network, and a script that mounts the disks."""

import lzma
import stat
from collections.abc import Sequence
from pathlib import Path

SCRIPT = Path(__file__).with_name("initrd.sh")
MODULES = (
    *("virtio_mmio", "virtio_blk", "virtio_net", "virtio-rng", "veth"),
    # The kernel loads other modules at their first use. Programs look for these ones' files in /dev and /proc first.
    *("loop", "overlay", "br_netfilter", "nf_conntrack"),
)


def pack(script: str, busybox: Path, modules_dir: Path, modules: Sequence[str]) -> bytes:
    """Return a cpio archive. Its modules are in /modules/RELEASE, named so that they sort in load order."""
    folder = f"modules/{modules_dir.name}"
    members = [
        *(_member(name, stat.S_IFDIR | 0o755) for name in ("dev", "proc", "root", "modules", folder)),
        _member("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)),
        _member("busybox", stat.S_IFREG | 0o755, busybox.read_bytes()),
        _member("init", stat.S_IFREG | 0o755, script.encode()),
    ]
    for number, module in enumerate(_load_order(modules_dir, modules)):
        content = lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
        members.append(_member(f"{folder}/{number:02}-{_name(module.name)}.ko", stat.S_IFREG | 0o644, content))
    return b"".join([*members, _member("TRAILER!!!", 0)])


def _name(path: str) -> str:
    return Path(path).name.partition(".")[0]


def _load_order(modules_dir: Path, wanted: Sequence[str]) -> list[Path]:
    """Modules that modules.dep does not list are built into the kernel."""
    needs = {}
    for line in (modules_dir / "modules.dep").read_text().splitlines():
        module, _, dependencies = line.partition(":")
        needs[_name(module)] = [*reversed(dependencies.split()), module]
    return [modules_dir / path for path in dict.fromkeys(p for name in wanted for p in needs.get(name, []))]


def _member(name: str, mode: int, content: bytes = b"", device: tuple[int, int] = (0, 0)) -> bytes:
    """One entry in cpio's "newc" format."""
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, *device, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)
