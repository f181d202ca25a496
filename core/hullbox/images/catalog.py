"""Which images the settings call for, where they are, and the order in which to make them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.machine import BASE_DISK, INTERPRETER_DISK
from hullbox.host import files, programs
from hullbox.host.kvm import choose_vmm
from hullbox.host.packages import QEMU_PROGRAM
from hullbox.images import base, cache, debian, firecracker, interpreter, kernel, tools, wheels
from hullbox.images.cache import Entry, Progress, Report, recipe_key

_DISKS = (BASE_DISK, INTERPRETER_DISK)
_BASE_DOWNLOADS = (*kernel.PACKAGES, *tools.PACKAGES, *base.PACKAGES)
_ENTRY = re.compile(rf"(kernel|own-kernel|runtime|tools|firecracker|{'|'.join(_DISKS)})-[0-9a-f]{{16}}")
_BASE_BUILD_BYTES = 5 * files.GIB
_SMALL_BUILD_BYTES = files.GIB


@dataclass(frozen=True)
class Images:
    """Finished files. None of them changes while it has its name."""

    kernel: Path
    initrd: Path
    tools: Path
    base_disk: Path


class Catalog:
    def __init__(self, settings: Settings, release: firecracker.Release = firecracker.PINNED) -> None:
        self._settings = settings
        self._release = release
        self._variant = variant = interpreter.VARIANTS[settings.code_interpreter]
        self._packages = {BASE_DISK: _BASE_DOWNLOADS, INTERPRETER_DISK: (*_BASE_DOWNLOADS, *variant.packages)}
        self._repositories = {
            name: settings.downloads / f"debian-{recipe_key(debian.SUITE, *packages)}"
            for name, packages in self._packages.items()
        }
        self._wheels = variant.lock and settings.downloads / f"wheels-{recipe_key(variant.lock.read_bytes())}"
        self._archive = settings.downloads / release.archive_name

        def entry(name: str, *recipe: str) -> Path:
            return settings.cache_dir / f"{name}-{recipe_key(debian.SUITE, *recipe)}"

        repository = self._repositories[BASE_DISK]
        self.kernel = Entry(
            entry("kernel", *kernel.PACKAGES), "Unpacking the kernel", partial(kernel.build, repository)
        )
        self.runtime = Entry(
            entry("runtime", *tools.PACKAGES),
            "Unpacking the agent's interpreter",
            partial(tools.build_runtime, repository),
        )
        self._tools = Entry(
            entry("tools", self.kernel.path.name, self.runtime.path.name, tools.key()),
            "Building the tools drive and initrd",
            partial(tools.build_drive, self.runtime.path, self.kernel.path),
        )
        base_disk = Entry(
            entry(BASE_DISK, base.key(base.PACKAGES)),
            f"Building the {BASE_DISK} disk",
            partial(base.build, base.PACKAGES, repository),
        )
        interpreter_disk = Entry(
            entry(INTERPRETER_DISK, interpreter.key(variant, base_disk.path.name)),
            f"Building the {INTERPRETER_DISK} disk ({settings.code_interpreter})",
            partial(
                interpreter.build, variant, base_disk.path / "disk", self._repositories[INTERPRETER_DISK], self._wheels
            ),
        )
        self._disks = {BASE_DISK: base_disk, INTERPRETER_DISK: interpreter_disk}
        self._firecracker = Entry(
            entry("firecracker", release.sha256), "Unpacking Firecracker", self._unpack_firecracker
        )
        self._boot_kernel = self.kernel
        if settings.kernel_path:
            digest = files.sha256(_existing(settings.kernel_path, "kernel_path"))
            self._boot_kernel = Entry(entry("own-kernel", digest), "Unpacking your kernel", self._unpack_own_kernel)

    @property
    def images(self) -> Images:
        return Images(
            kernel=self._boot_kernel.path / "vmlinux",
            initrd=self._tools.path / "initrd",
            tools=self._tools.path / "tools",
            base_disk=self.disk(BASE_DISK),
        )

    def disk(self, name: str) -> Path:
        """Of a built-in template. It may not be built yet."""
        return self._disks[name].path / "disk"

    @property
    def qemu(self) -> Path:
        named = self._settings.qemu_path
        return _existing(named, "qemu_path") if named else programs.require(QEMU_PROGRAM)

    @property
    def firecracker_and_jailer(self) -> tuple[Path, Path]:
        named, jailer = self._settings.firecracker_path, self._settings.jailer_path
        if named is None and jailer is None:
            return self._firecracker.path / "firecracker", self._firecracker.path / "jailer"
        if named is None or jailer is None:
            raise HostError("Set both firecracker_path and jailer_path, to programs of the same release.")
        return _existing(named, "firecracker_path"), _existing(jailer, "jailer_path")

    def missing(self, templates: Collection[str] = ()) -> list[Entry]:
        entries = [
            self.kernel,
            self.runtime,
            self._tools,
            *(disk for name, disk in self._disks.items() if name == BASE_DISK or name in templates),
        ]
        if self._boot_kernel is not self.kernel:
            entries.insert(0, self._boot_kernel)
        named = self._settings.firecracker_path or self._settings.jailer_path
        if choose_vmm(self._settings) == "firecracker" and not named:
            entries.insert(0, self._firecracker)
        return [entry for entry in entries if not entry.path.exists()]

    def entries(self) -> set[Path]:
        return {path for path in self._settings.cache_dir.glob("*") if _ENTRY.fullmatch(path.name)}

    def outdated(self) -> list[Path]:
        """What an earlier release, or other settings, left in the cache."""
        entries = (self.kernel, self.runtime, self._tools, self._firecracker, self._boot_kernel, *self._disks.values())
        return sorted(self.entries() - {entry.path for entry in entries})

    def download(self, progress: Progress, templates: Collection[str] = ()) -> None:
        """Fetch everything that a build on another machine needs."""
        with cache.locked(self._settings.cache_dir, progress):
            for name in sorted({BASE_DISK, *templates}):
                self._download_packages(name, progress)
            if self._settings.vmm != "qemu":
                self._download_firecracker(progress)

    def build(self, progress: Progress, templates: Collection[str] = ()) -> None:
        if not self.missing(templates):
            return
        with cache.locked(self._settings.cache_dir, progress):
            missing, names = self.missing(templates), {entry: name for name, entry in self._disks.items()}
            sizes = {BASE_DISK: _BASE_BUILD_BYTES, INTERPRETER_DISK: self._variant.build_bytes}
            needed = max((sizes[names[entry]] for entry in missing if entry in names), default=_SMALL_BUILD_BYTES)
            files.require_space(self._settings.cache_dir, needed, "building images", "HULLBOX_CACHE_DIR")
            for entry in missing:
                if entry is self._firecracker:
                    self._download_firecracker(progress)
                elif entry in (self.kernel, self.runtime, *names):
                    self._download_packages(names.get(entry, BASE_DISK), progress)
                entry.ensure(progress)

    def _download_packages(self, name: str, progress: Progress) -> None:
        """Fetch what that disk is built from, unless it is in the downloads folder."""
        if not (repository := self._repositories[name]).exists():
            files.require_space(repository.parent, files.GIB, "downloading", "HULLBOX_DOWNLOADS_DIR")
            with progress("Downloading Debian's packages") as report:
                debian.download(self._settings, self._packages[name], repository, report)
        if name == INTERPRETER_DISK and self._variant.lock and self._wheels and not self._wheels.exists():
            files.require_space(self._wheels.parent, files.GIB, "downloading", "HULLBOX_DOWNLOADS_DIR")
            with progress("Downloading Python packages") as report:
                wheels.download(self._variant.lock, self._wheels, report)

    def _download_firecracker(self, progress: Progress) -> None:
        if not self._archive.exists():
            url = self._settings.firecracker_url or self._release.url
            with progress(f"Downloading Firecracker {self._release.version}") as report:
                firecracker.download(self._release, url, self._archive, report)

    def _unpack_firecracker(self, out: Path, scratch: Path, report: Report) -> None:
        firecracker.unpack(self._release, self._archive, out)

    def _unpack_own_kernel(self, out: Path, scratch: Path, report: Report) -> None:
        assert self._settings.kernel_path is not None
        kernel.extract_elf(self._settings.kernel_path, out / "vmlinux")


def _existing(path: Path, setting: str) -> Path:
    if not path.is_file():
        raise HostError(f"The setting {setting} names {path}, which is not a file.")
    return path
