"""Decides which images the settings call for, says where they are, and builds the missing ones."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.machine import BASE_DISK
from hullbox.host import files, programs
from hullbox.host.kvm import choose_vmm
from hullbox.host.packages import QEMU_PROGRAM
from hullbox.images import base, cache, debian, firecracker, kernel, npm, tools, wheels
from hullbox.images.background import in_background
from hullbox.images.cache import Entry, Progress, Report, recipe_key
from hullbox.images.recipes.recipe import Recipe
from hullbox.images.recipes.table import RECIPES

_ENTRY_KINDS = ("kernel", "own-kernel", "runtime", "tools", "firecracker", BASE_DISK, *RECIPES)
_ENTRY_NAME = re.compile(rf"({'|'.join(_ENTRY_KINDS)})-[0-9a-f]{{16}}")
# The kernel and the runtime are built from the same download as the base disk.
_BASE_DOWNLOADS = (*kernel.PACKAGES, *tools.PACKAGES, *base.PACKAGES)
_BASE_BUILD_BYTES = 5 * files.GIB
_SMALL_BUILD_BYTES = files.GIB


@dataclass(frozen=True)
class Images:
    """Gives the paths of the files that every VM boots from. A file never changes while it has its path."""

    kernel: Path
    initrd: Path
    tools: Path
    base_disk: Path


@dataclass(frozen=True)
class _Download:
    """Describes a directory of packages that a build needs, and how to fill it."""

    path: Path
    title: str
    fetch: Callable[[Path, Report], None]

    def ensure(self, progress: Progress) -> None:
        if not self.path.exists():
            files.require_space(self.path.parent, files.GIB, "downloading", "HULLBOX_DOWNLOADS_DIR")
            with progress(self.title) as report:
                self.fetch(self.path, report)


@dataclass(frozen=True)
class _Disk:
    """Describes a built-in template's disk: its entry in the cache, and what its build needs."""

    entry: Entry
    downloads: tuple[_Download, ...]
    build_bytes: int


class Catalog:
    """Lists the cache entries that one configuration needs. Creating it builds and downloads nothing.

    The `templates` that its methods take name the built-in templates that are wanted besides `base`.
    """

    def __init__(self, settings: Settings, release: firecracker.Release = firecracker.PINNED) -> None:
        self._settings = settings
        self._release = release
        self._firecracker_archive = settings.downloads / release.archive_name

        base_packages = self._debian_download(())
        self.base_repository = base_packages.path
        self.kernel = Entry(
            path=self._entry_path("kernel", *kernel.PACKAGES),
            title="Unpacking the kernel",
            build=partial(kernel.build, self.base_repository),
        )
        self.runtime = Entry(
            path=self._entry_path("runtime", *tools.PACKAGES),
            title="Unpacking the agent's interpreter",
            build=partial(tools.build_runtime, self.base_repository),
        )
        self._tools = Entry(
            path=self._entry_path("tools", self.kernel.path.name, self.runtime.path.name, tools.key()),
            title="Building the tools drive and initrd",
            build=partial(tools.build_drive, self.runtime.path, self.kernel.path),
        )
        base_disk = Entry(
            path=self._entry_path(BASE_DISK, base.key(base.PACKAGES)),
            title=f"Building the {BASE_DISK} disk",
            build=partial(base.build, base.PACKAGES, self.base_repository),
        )
        self._disks = {BASE_DISK: _Disk(base_disk, (base_packages,), _BASE_BUILD_BYTES)}
        for name, recipe_for in RECIPES.items():
            self._disks[name] = self._disk_from_recipe(name, recipe_for(settings))
        self._firecracker = Entry(
            path=self._entry_path("firecracker", release.sha256),
            title="Unpacking Firecracker",
            build=self._unpack_firecracker,
        )
        # VMs boot the operator's own kernel if there is one. The tools drive still has the modules of Debian's.
        self._boot_kernel = self.kernel
        if settings.kernel_path:
            digest = files.sha256(_require_file(settings.kernel_path, "kernel_path"))
            self._boot_kernel = Entry(
                path=self._entry_path("own-kernel", digest),
                title="Unpacking your kernel",
                build=self._unpack_own_kernel,
            )

    @property
    def images(self) -> Images:
        return Images(
            kernel=self._boot_kernel.path / "vmlinux",
            initrd=self._tools.path / "initrd",
            tools=self._tools.path / "tools",
            base_disk=self.disk(BASE_DISK),
        )

    def disk(self, name: str) -> Path:
        """Return the path of a built-in template's disk, which may not be built yet."""
        return self._disks[name].entry.path / "disk"

    @property
    def qemu(self) -> Path:
        """This is the QEMU program that the settings name, or else the host's."""
        if self._settings.qemu_path:
            return _require_file(self._settings.qemu_path, "qemu_path")
        return programs.require(QEMU_PROGRAM)

    @property
    def firecracker_and_jailer(self) -> tuple[Path, Path]:
        """These are the two programs that the settings name, or else those of the pinned release."""
        firecracker_path = self._settings.firecracker_path
        jailer_path = self._settings.jailer_path
        if firecracker_path is None and jailer_path is None:
            return self._firecracker.path / "firecracker", self._firecracker.path / "jailer"
        if firecracker_path is None or jailer_path is None:
            raise HostError("Set both firecracker_path and jailer_path, to programs of the same release.")
        return _require_file(firecracker_path, "firecracker_path"), _require_file(jailer_path, "jailer_path")

    def missing(self, templates: Collection[str] = ()) -> list[Entry]:
        """Return the entries that are needed and not built yet, in the order in which to build them."""
        needed = []
        has_own_firecracker = self._settings.firecracker_path or self._settings.jailer_path
        if choose_vmm(self._settings) == "firecracker" and not has_own_firecracker:
            needed.append(self._firecracker)
        if self._boot_kernel is not self.kernel:
            needed.append(self._boot_kernel)
        needed += [self.kernel, self.runtime, self._tools]
        needed += [disk.entry for name, disk in self._disks.items() if name == BASE_DISK or name in templates]
        return [entry for entry in needed if not entry.path.exists()]

    def entries(self) -> set[Path]:
        """Return every finished entry in the cache, whichever release or settings it was built for."""
        return {path for path in self._settings.cache_dir.glob("*") if _ENTRY_NAME.fullmatch(path.name)}

    def outdated(self) -> list[Path]:
        """Return the entries that an earlier release, or other settings, left in the cache."""
        current = [self.kernel, self.runtime, self._tools, self._firecracker, self._boot_kernel]
        current += [disk.entry for disk in self._disks.values()]
        return sorted(self.entries() - {entry.path for entry in current})

    def download(self, progress: Progress, templates: Collection[str] = ()) -> None:
        """Fetch everything that a build on another machine needs."""
        with cache.locked(self._settings.cache_dir, progress):
            for disk_name in sorted({BASE_DISK, *templates}):
                for download in self._disks[disk_name].downloads:
                    download.ensure(progress)
            if self._settings.vmm != "qemu":
                self._download_firecracker(progress)

    def build(
        self, progress: Progress, templates: Collection[str] = (), meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Build the missing entries, and first download what each needs. Several steps may run at once.

        This thread calls `meanwhile` during the build. A build that fails does not interrupt it.
        """
        if not self.missing(templates):
            meanwhile()
            return
        with cache.locked(self._settings.cache_dir, progress):
            missing = self.missing(templates)  # Another set-up may have built some while this one waited.
            needed_bytes = self._space_to_build(missing)
            files.require_space(self._settings.cache_dir, needed_bytes, "building images", "HULLBOX_CACHE_DIR")
            if self._firecracker in missing:
                self._download_firecracker(progress)  # In another thread, Ctrl+C could not interrupt this.
            with in_background(partial(self._build_entries, missing, progress)):
                meanwhile()

    def _build_entries(self, entries: list[Entry], progress: Progress) -> None:
        """Build the small entries beside the disks, which take far longer and mostly keep one core busy."""
        disks = [disk.entry for disk in self._disks.values() if disk.entry in entries]
        small_entries = [entry for entry in entries if entry not in disks]
        # The small entries' downloads come first, because the base disk shares one of them.
        for entry in small_entries:
            self._download_inputs(entry, progress)

        def build_disks() -> None:
            for entry in disks:
                self._download_inputs(entry, progress)
                entry.ensure(progress)

        with in_background(build_disks):
            for entry in small_entries:
                entry.ensure(progress)

    def _entry_path(self, kind: str, *recipe: str) -> Path:
        return self._settings.cache_dir / f"{kind}-{recipe_key(debian.SUITE, *recipe)}"

    def _disk_from_recipe(self, name: str, recipe: Recipe) -> _Disk:
        downloads = {"debian": self._debian_download(recipe.packages)}
        if recipe.pypi_lock:
            downloads["wheels"] = _Download(
                path=self._settings.downloads / f"wheels-{recipe_key(recipe.pypi_lock.read_bytes())}",
                title="Downloading Python packages",
                fetch=partial(wheels.download, recipe.pypi_lock),
            )
        if recipe.npm_lock:
            downloads["npm"] = _Download(
                path=self._settings.downloads / f"npm-{recipe_key(recipe.npm_lock.read_bytes())}",
                title="Downloading npm packages",
                fetch=partial(npm.download, recipe.npm_lock, downloads["debian"].path),
            )
        base_disk = self.disk(BASE_DISK)
        directories = {kind: download.path for kind, download in downloads.items()}
        entry = Entry(
            path=self._entry_path(name, recipe.key(base_disk.parent.name)),
            title=f"Building the {name} disk" + (f" ({recipe.variant})" if recipe.variant else ""),
            build=partial(recipe.build, name, base_disk, directories),
        )
        return _Disk(entry, tuple(downloads.values()), recipe.build_bytes)

    def _debian_download(self, more_packages: Collection[str]) -> _Download:
        """Describe the repository that has base's packages and these."""
        packages = (*_BASE_DOWNLOADS, *more_packages)
        return _Download(
            path=self._settings.downloads / f"debian-{recipe_key(debian.SUITE, *packages)}",
            title="Downloading Debian's packages",
            fetch=partial(debian.download, self._settings, packages),
        )

    def _space_to_build(self, entries: list[Entry]) -> int:
        """Return the free bytes that the largest of these builds needs."""
        sizes = [disk.build_bytes for disk in self._disks.values() if disk.entry in entries]
        return max(sizes, default=_SMALL_BUILD_BYTES)

    def _download_inputs(self, entry: Entry, progress: Progress) -> None:
        if entry in (self.kernel, self.runtime):
            entry = self._disks[BASE_DISK].entry
        for disk in self._disks.values():
            if disk.entry is entry:
                for download in disk.downloads:
                    download.ensure(progress)

    def _download_firecracker(self, progress: Progress) -> None:
        if not self._firecracker_archive.exists():
            url = self._settings.firecracker_url or self._release.url
            with progress(f"Downloading Firecracker {self._release.version}") as report:
                firecracker.download(self._release, url, self._firecracker_archive, report)

    def _unpack_firecracker(self, out: Path, scratch: Path, report: Report) -> None:
        firecracker.unpack(self._release, self._firecracker_archive, out)

    def _unpack_own_kernel(self, out: Path, scratch: Path, report: Report) -> None:
        assert self._settings.kernel_path is not None
        kernel.extract_elf(self._settings.kernel_path, out / "vmlinux")


def _require_file(path: Path, setting: str) -> Path:
    if not path.is_file():
        raise HostError(f"The setting {setting} names {path}, which is not a file.")
    return path
