"""The read-only tools drive: the agent, an interpreter of its own, BusyBox, bash and the kernel's modules.

It depends on nothing in the guest's root disk, so any Linux image can be a template.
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
_LAUNCHER = f"""import sys
sys.path.append("{TOOLS}/agent")
from hullbox.%s import main
main()
"""
# Only these of runc's commands start a process. The others need not wait for Python.
_RUNC = f"""#!{BUSYBOX} sh
case " $* " in
*" --bundle "* | *" --process "*) exec {" ".join(PYTHON)} {TOOLS}/containers/prepare "$@" ;;
esac
PATH={DEFAULT_PATH} exec runc "$@"
"""
_SCRIPTS = {
    "init": _LAUNCHER % "guest.init",
    "step": _LAUNCHER % "guest.builds.steps",
    "interpreter": _LAUNCHER % "interpreter.server",
    "containers/prepare": _LAUNCHER % "guest.containers",
    "containers/runc": _RUNC,
    # Mount points.
    "process/status": "",
    "process/fdinfo/empty": "",
    # For the SDKs' ready checks, where an image lacks these programs.
    **{
        f"fallback/{name}": f'#!{BUSYBOX} sh\nexec {BUSYBOX} {applet} "$@"\n'
        for name, applet in {"ss": "netstat", "pgrep": "pidof", "sleep": "sleep", "grep": "grep"}.items()
    },
}


def _contents() -> dict[str, str]:
    """Our own files, by their place on the drive."""
    contents = dict(_SCRIPTS)
    for package in ("guest", "interpreter"):
        folder = Path(str(package_files(f"hullbox.{package}")))
        for source in sorted(folder.rglob("*")):
            if source.suffix in (".py", ".js", ".bash"):
                contents[f"agent/hullbox/{package}/{source.relative_to(folder)}"] = source.read_text()
    return contents


def key() -> str:
    """Changes with the agent and the initrd."""
    return recipe_key(initrd.SCRIPT.read_text(), *initrd.MODULES, *chain(*_contents().items()))


def build_runtime(repository: Path, out: Path, scratch: Path, report: Report) -> None:
    """The part of the drive that comes from Debian."""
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


def _compile(tree: Path, folder: Path) -> None:
    """The drive is read-only, so without this every boot would compile the same modules."""
    loader = (tree / "lib/ld-linux-x86-64.so.2", "--library-path", tree / "lib")
    python = (tree / "usr/bin/python3", "-I", "-S", "-B")
    options = ("-qf", "--invalidation-mode", "unchecked-hash", "-s", tree, "-p", TOOLS)
    programs.run(*loader, *python, "-m", "compileall", *options, folder, timeout_seconds=1800, label="compileall")
