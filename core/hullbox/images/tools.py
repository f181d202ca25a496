"""Builds the read-only tools drive, which holds the agent, a Python of its own, BusyBox, bash and the kernel's modules.

The drive depends on nothing in the guest's root disk, so any Linux image can be a template. It is built in two parts:
the runtime comes from Debian and rarely changes, and the drive adds Hullbox's own code to that.
"""

from importlib.resources import files as package_files
from itertools import chain
from pathlib import Path

from hullbox.guest.protocol import BUSYBOX, DEFAULT_PATH, PYTHON, TOOLS
from hullbox.host import files, programs
from hullbox.images import debian, initrd
from hullbox.images.cache import Report, recipe_key

PACKAGES = ("python3-minimal", "libpython3-stdlib", "busybox-static", "bash-static", "ca-certificates")
_DRIVE_BYTES = 512 * files.MIB
_COMPILE_TIMEOUT_SECONDS = 1800
# Each of these programs calls the `main` of a module. Disks and templates store their paths, so those must stay.
_LAUNCHERS = {
    "init": "hullbox.guest.init",
    "step": "hullbox.guest.builds.steps",
    "sftp-server": "hullbox.guest.sftp.server",
    "interpreter": "hullbox.interpreter.server",
    "containers/prepare": "hullbox.guest.containers",
    "changes": "hullbox.guest.changes.program",
}
# The SDKs' ready checks use these programs. Where an image lacks one, a BusyBox applet stands in for it.
_FALLBACK_APPLETS = {"ss": "netstat", "pgrep": "pidof", "sleep": "sleep", "grep": "grep"}
# These empty files make the mount points for the agent's /proc entries.
_MOUNT_POINT_FILES = ("process/status", "process/fdinfo/empty")
# Only these of runc's commands start a process. The others need not wait for Python.
_RUNC_WRAPPER = f"""#!{BUSYBOX} sh
case " $* " in
*" --bundle "* | *" --process "*) exec {" ".join(PYTHON)} {TOOLS}/containers/prepare "$@" ;;
esac
PATH={DEFAULT_PATH} exec runc "$@"
"""


def _contents() -> dict[str, str]:
    """Return the text of each of Hullbox's own files, by its path on the drive."""
    contents = {}
    for path, module in _LAUNCHERS.items():
        contents[path] = f'import sys\nsys.path.append("{TOOLS}/agent")\nfrom {module} import main\nmain()\n'
    contents["containers/runc"] = _RUNC_WRAPPER
    for path in _MOUNT_POINT_FILES:
        contents[path] = ""
    for program, applet in _FALLBACK_APPLETS.items():
        contents[f"fallback/{program}"] = f'#!{BUSYBOX} sh\nexec {BUSYBOX} {applet} "$@"\n'
    for package in ("guest", "interpreter"):
        directory = Path(str(package_files(f"hullbox.{package}")))
        for source in sorted(directory.rglob("*")):
            if source.suffix in (".py", ".js", ".bash"):
                contents[f"agent/hullbox/{package}/{source.relative_to(directory)}"] = source.read_text()
    return contents


def key() -> str:
    """Return a hash that changes with the guest's code and with the initrd."""
    return recipe_key(initrd.SCRIPT.read_text(), Path(initrd.__file__).read_text(), *chain(*_contents().items()))


def build_runtime(repository: Path, out: Path, scratch: Path, report: Report) -> None:
    """Write the part of the drive that comes from Debian to `out`."""
    tree = scratch / "root"
    debian.bootstrap(repository, tree, "extract", PACKAGES, report)
    (out / "usr/bin").mkdir(parents=True)
    (out / "usr/lib").mkdir()
    (tree / "usr/bin/python3").resolve().rename(out / "usr/bin/python3")
    (tree / "usr/bin/busybox").rename(out / "usr/bin/busybox")
    (tree / "usr/bin/bash-static").rename(out / "usr/bin/bash")
    roots = sorted(tree.glob("usr/share/ca-certificates/mozilla/*.crt"))
    (out / "roots.pem").write_bytes(b"".join(map(Path.read_bytes, roots)))
    (out / "usr/bin/modprobe").symlink_to("busybox")
    (tree / "usr/lib/x86_64-linux-gnu").rename(out / "lib")
    (library,) = tree.glob("usr/lib/python3.*")
    library = library.rename(out / "usr/lib" / library.name)
    (library / "sitecustomize.py").unlink(missing_ok=True)
    report("Compiling the standard library")
    _compile(out, library)


def build_drive(runtime: Path, kernel: Path, out: Path, scratch: Path, report: Report) -> None:
    """Write the tools drive and the initrd to `out`."""
    tree = scratch / "root"
    programs.run("cp", "--archive", "--link", runtime, tree)
    programs.run("cp", "--archive", "--link", kernel / "modules", tree / "modules")
    for name, text in _contents().items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
        (tree / name).chmod(0o755)
    _compile(tree, tree / "agent")
    report("Packing the drive")
    debian.make_disk(tree, out / "tools", _DRIVE_BYTES, "-O", "^has_journal")

    (modules_dir,) = (kernel / "modules").iterdir()
    archive = initrd.pack(initrd.SCRIPT.read_text(), runtime / "usr/bin/busybox", modules_dir, initrd.MODULES)
    (out / "initrd").write_bytes(archive)


def _compile(tree: Path, directory: Path) -> None:
    """Compile modules with the drive's own Python. The drive is read-only, so every boot would otherwise do it."""
    loader = (tree / "lib/ld-linux-x86-64.so.2", "--library-path", tree / "lib")
    python = (tree / "usr/bin/python3", "-I", "-S", "-B")
    options = ("-qf", "--invalidation-mode", "unchecked-hash", "-s", tree, "-p", TOOLS)
    command = (*loader, *python, "-m", "compileall", *options, directory)
    programs.run(*command, timeout_seconds=_COMPILE_TIMEOUT_SECONDS, label="compileall")
