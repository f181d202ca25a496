"""`hullbox setup`: mirrors, proxies, interruptions and working offline."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.host import programs
from hullbox.host.files import GIB
from hullbox.images import kernel, memory_scratch
from hullbox.images.catalog import Catalog
from tests.harness.http import web_server
from tests.harness.server import HULLBOX, environment, hullbox, is_alive
from tests.harness.waiting import wait_until

RELEASE_FILE = "/debian/dists/trixie/InRelease"


@pytest.fixture
def downloads(quiet):
    Catalog(settings := load_settings(vmm="qemu")).download(quiet)
    return settings.downloads


def test_a_second_data_directory_builds_nothing(tmp_path):
    done = hullbox("setup", "--data-dir", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_mirror_is_used_and_must_be_signed_by_debian(tmp_path):
    with web_server({"/debian/dists/trixie/Release": b"Codename: trixie\n"}) as (url, asked):
        done = hullbox("setup", cache_dir=tmp_path, downloads_dir=tmp_path, debian_mirror=f"{url}/debian")
    assert RELEASE_FILE in asked
    assert done.returncode == 1
    assert "is not signed" in done.stderr
    assert "HULLBOX_DEBIAN_MIRROR" in done.stderr


def test_packages_are_fetched_through_the_proxy(tmp_path, monkeypatch):
    with web_server({}) as (mirror, asked_directly), web_server({}) as (proxy, asked):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "nothing.test")
        hullbox("setup", cache_dir=tmp_path, downloads_dir=tmp_path, debian_mirror=f"{mirror}/debian")
    assert mirror + RELEASE_FILE in asked
    assert asked_directly == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_set_up_leaves_no_process_and_finishes_offline(warm_cache, downloads, interruption):
    next(warm_cache.glob("runtime-*")).unlink()
    variables = environment({"cache_dir": warm_cache, "downloads_dir": downloads})
    offline = ["unshare", "--net", HULLBOX, "setup"]
    with subprocess.Popen(offline, env=variables, stderr=subprocess.DEVNULL) as first:
        wait_until(lambda: any(warm_cache.glob("runtime-*.partial/scratch/root/etc")), "the build is under way")
        helpers = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(interruption)
    assert first.returncode != 0
    wait_until(lambda: not any(map(is_alive, helpers)), "its helpers are gone")
    assert [entry.suffix for entry in warm_cache.glob("runtime-*")] in ([], [".partial"])

    second = subprocess.run(offline, env=variables, capture_output=True, text=True)

    assert second.returncode == 0, second.stderr
    assert "Unpacking the agent's interpreter: done in" in second.stderr
    assert not Catalog(load_settings(cache_dir=warm_cache)).missing()
    assert list(warm_cache.glob("*.partial")) == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_interrupting_steps_that_overlap_leaves_no_process_and_no_mount(tmp_path, downloads, interruption):
    def is_building_the_disk():
        helpers[:] = psutil.Process(set_up.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            return any("--variant=essential" in helper.cmdline() for helper in helpers)
        return False

    helpers = []
    variables = environment({"cache_dir": tmp_path, "downloads_dir": downloads})
    with subprocess.Popen(["unshare", "--net", HULLBOX, "setup"], env=variables, stderr=subprocess.PIPE) as set_up:
        wait_until(is_building_the_disk, "the build is under way")
        set_up.send_signal(interruption)
        assert b"Traceback" not in set_up.stderr.read()
    assert set_up.returncode != 0
    wait_until(lambda: not any(map(is_alive, helpers)), "its helpers are gone")
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
    assert [entry.suffix for entry in tmp_path.glob("base-*")] == (
        [".partial"] if interruption == signal.SIGKILL else []
    )


@pytest.mark.parametrize(("usable_gib", "is_in_memory"), [(2, True), (1, False)])
def test_scratch_is_in_memory_if_there_is_enough_and_only_for_the_build(
    tmp_path, monkeypatch, usable_gib, is_in_memory
):
    monkeypatch.setattr(memory_scratch, "usable_memory_bytes", lambda: usable_gib * GIB)
    memory_scratch.run(lambda: programs.run("touch", tmp_path / "file"), tmp_path, GIB)
    assert (tmp_path / "file").exists() != is_in_memory
    assert not tmp_path.is_mount()


def test_a_full_disk_is_reported_before_any_work(small_disk):
    done = hullbox("setup", cache_dir=small_disk)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: Not enough disk space in {small_disk}")
    assert "HULLBOX_CACHE_DIR" in done.stderr


def test_another_kernel_may_be_a_bzimage_or_an_elf_file(warm_cache, downloads, tmp_path, quiet):
    ours = Catalog(load_settings()).images.kernel
    for package in downloads.glob("debian-*/linux-*-cloud-amd64*.deb"):
        programs.run("dpkg-deb", "--extract", package, tmp_path / "package")
    for image in (next(tmp_path.glob("package/boot/vmlinuz-*")), ours):
        (catalog := Catalog(load_settings(cache_dir=warm_cache, kernel_path=image))).build(quiet)
        assert catalog.images.kernel.parent.name.startswith("own-kernel-")
        assert catalog.images.kernel.read_bytes()[:4] == b"\x7fELF"
    with pytest.raises(HostError, match="is not an ELF kernel"):
        kernel.extract_elf(HULLBOX, tmp_path / "vmlinux")
