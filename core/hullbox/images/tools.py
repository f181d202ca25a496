"""The read-only tools drive: the agent, an interpreter of its own, BusyBox and the kernel's modules.

It depends on nothing in the guest's root disk, so any Linux image can be a template.
"""

from importlib.resources import files as package_files
from pathlib import Path

from hullbox.host import files, programs
from hullbox.images import debian, initrd
from hullbox.images.cache import Report, recipe_key

PACKAGES = ("python3-minimal", "libpython3-stdlib", "busybox-static")
_MOUNT_POINT = "/.hullbox"
_DRIVE_BYTES = 512 * files.MIB
_INIT = f"""import sys
sys.path.append("{_MOUNT_POINT}/agent")
from hullbox.guest.init import main
main()
"""


def _agent_sources() -> list[Path]:
    return sorted(Path(str(package_files("hullbox.guest"))).glob("*.py"))


def key() -> str:
    """Changes with the agent and the initrd."""
    sources = [part for source in _agent_sources() for part in (source.name, source.read_text())]
    return recipe_key(_INIT, initrd.SCRIPT.read_text(), *initrd.MODULES, *sources)


def build_runtime(repository: Path, out: Path, scratch: Path, report: Report) -> None:
    """The part of the drive that comes from Debian."""
    tree = scratch / "root"
    debian.bootstrap(repository, tree, "extract", PACKAGES, report)
    (out / "usr/bin").mkdir(parents=True)
    (out / "usr/lib").mkdir()
    (tree / "usr/bin/python3").resolve().rename(out / "usr/bin/python3")
    (tree / "usr/bin/busybox").rename(out / "usr/bin/busybox")
    (out / "usr/bin/modprobe").symlink_to("busybox")
    (tree / "usr/lib/x86_64-linux-gnu").rename(out / "lib")
    (library,) = tree.glob("usr/lib/python3.*")
    library = library.rename(out / "usr/lib" / library.name)
    (library / "sitecustomize.py").unlink(missing_ok=True)
    report("Compiling the standard library")
    _compile(out, library)


def build_drive(runtime: Path, kernel: Path, out: Path, scratch: Path, report: Report) -> None:
    tree = scratch / "root"
    programs.run("cp", "--archive", "--link", runtime, tree)
    programs.run("cp", "--archive", "--link", kernel / "modules", tree / "modules")
    package = tree / "agent/hullbox/guest"
    package.mkdir(parents=True)
    for source in _agent_sources():
        (package / source.name).write_bytes(source.read_bytes())
    (tree / "init").write_text(_INIT)
    _compile(tree, package)
    report("Packing the drive")
    debian.make_disk(tree, out / "tools", _DRIVE_BYTES, "-O", "^has_journal")

    (modules_dir,) = (kernel / "modules").iterdir()
    archive = initrd.pack(initrd.SCRIPT.read_text(), runtime / "usr/bin/busybox", modules_dir, initrd.MODULES)
    (out / "initrd").write_bytes(archive)


def _compile(tree: Path, folder: Path) -> None:
    """The drive is read-only, so without this every boot would compile the same modules."""
    loader = (tree / "lib/ld-linux-x86-64.so.2", "--library-path", tree / "lib")
    python = (tree / "usr/bin/python3", "-I", "-S", "-B")
    options = ("-qf", "--invalidation-mode", "unchecked-hash", "-s", tree, "-p", _MOUNT_POINT)
    programs.run(*loader, *python, "-m", "compileall", *options, folder, timeout_seconds=1800, label="compileall")
