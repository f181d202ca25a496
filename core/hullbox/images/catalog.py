"""Which images the settings call for, where they are, and the order in which to make them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.host.kvm import choose_vmm
from hullbox.host.packages import QEMU_PROGRAM
from hullbox.images import base, cache, debian, firecracker, kernel, tools
from hullbox.images.cache import Entry, Progress, Report, recipe_key

_PACKAGES = (*kernel.PACKAGES, *tools.PACKAGES, *base.PACKAGES)
_BASE_BUILD_BYTES = 4 * files.GIB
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
        self._repository = settings.downloads / f"debian-{recipe_key(debian.SUITE, *_PACKAGES)}"
        self._archive = settings.downloads / release.archive_name

        def entry(name: str, *recipe: str) -> Path:
            return settings.cache_dir / f"{name}-{recipe_key(debian.SUITE, *recipe)}"

        repository = self._repository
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
        self._base = Entry(entry("base", base.key()), "Building the base disk", partial(base.build, repository))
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
            base_disk=self._base.path / "disk",
        )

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

    def missing(self) -> list[Entry]:
        entries = [self.kernel, self.runtime, self._tools, self._base]
        if self._boot_kernel is not self.kernel:
            entries.insert(0, self._boot_kernel)
        named = self._settings.firecracker_path or self._settings.jailer_path
        if choose_vmm(self._settings) == "firecracker" and not named:
            entries.insert(0, self._firecracker)
        return [entry for entry in entries if not entry.path.exists()]

    def download(self, progress: Progress) -> None:
        """Fetch everything that a build on another machine needs."""
        with cache.locked(self._settings.cache_dir, progress):
            self._download_debian(progress)
            if self._settings.vmm != "qemu":
                self._download_firecracker(progress)

    def build(self, progress: Progress) -> None:
        if not self.missing():
            return
        with cache.locked(self._settings.cache_dir, progress):
            missing = self.missing()
            needed = _BASE_BUILD_BYTES if self._base in missing else _SMALL_BUILD_BYTES
            files.require_space(self._settings.cache_dir, needed, "building images", "HULLBOX_CACHE_DIR")
            for entry in missing:
                if entry is self._firecracker:
                    self._download_firecracker(progress)
                elif entry in (self.kernel, self.runtime, self._base):
                    self._download_debian(progress)
                entry.ensure(progress)

    def _download_debian(self, progress: Progress) -> None:
        if not self._repository.exists():
            files.require_space(self._repository.parent, files.GIB, "downloading", "HULLBOX_DOWNLOADS_DIR")
            with progress("Downloading Debian's packages") as report:
                debian.download(self._settings, _PACKAGES, self._repository, report)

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
