"""Runs tests on Firecracker, inside the lab VM if this machine has no usable KVM. Arguments go to pytest."""

import compileall
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from hullbox.config.settings import load_settings
from hullbox.host import files, kvm, linux, programs
from hullbox.images import initrd
from hullbox.images.catalog import Catalog
from hullbox.worker.vmm.firecracker import version_of
from hullbox.worker.vmm.qemu import CPU, FOR_EMULATION
from hullbox.worker.vmm.tsc import host_khz
from tests.harness import conformance
from tests.harness.example import ROOT
from tests.harness.waiting import wait_until
from tests.lab.binaries import firecracker_variables
from tests.lab.watching import watch

MODULES = (
    "virtio_mmio",
    "virtio_blk",
    "overlay",
    "kvm-amd",
    "tun",
    "loop",
    "crc32c_generic",
    "btrfs",
    "veth",
    "nf_tables",
    "nft_chain_nat",
    "nft_redir",
    "nft_ct",
    "nft_limit",
    "nft_reject_ipv4",
)
MEMORY_MIB = 6144
REPORTS = ROOT / ".reports"
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def main(arguments):
    settings = load_settings()
    variables = firecracker_variables(settings)
    firecracker = Path(variables["HULLBOX_FIRECRACKER_PATH"])
    print(f"Testing with Firecracker {version_of(firecracker)}.", flush=True)
    options = ["-m", "not manual", "--ignore=tests/lab", "--ignore=tests/unit", "--verbose", "--durations=5"]
    pytest = [sys.executable, "-m", "pytest", *options, *arguments]
    if kvm.why_no_kvm() is None:
        return subprocess.run(pytest, env=os.environ | variables).returncode

    conformance.prepare("python-pinned")
    print("No usable KVM here: running Firecracker inside the lab VM.", flush=True)
    # The mounts below vanish with this process, however it ends.
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    for source in ("core", "compat", "tests"):
        compileall.compile_dir(ROOT / source, quiet=2)
    REPORTS.mkdir(exist_ok=True)
    variables |= {
        "HULLBOX_CONFIG": "/dev/null",
        "HULLBOX_CACHE_DIR": "/run/disk/cache",
        "TESTS_DISK": "/run/disk",
        "HULLBOX_BOOT_TIMEOUT_SECONDS": "400",
        "PATH": os.environ["PATH"],
        "HOME": "/root",
        "LANG": "C.UTF-8",
    }
    with ExitStack() as undo:
        work = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="hullbox-lab-", dir="/run")))
        disk = undo.enter_context(tempfile.TemporaryFile(dir="/var/tmp"))
        catalog = Catalog(settings)
        fill_disk(disk, work, catalog)
        job = share_files(
            work, [ROOT, Path(sys.base_prefix), settings.cache_dir, firecracker.parent, conformance.CLIENTS], undo
        )
        command = shlex.join(["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *pytest])
        (job / "job").write_text(f"cd {shlex.quote(str(ROOT))} && exec {command} -p no:cacheprovider\n")
        (job / "reports").write_text(str(REPORTS))
        boot(work, disk, catalog, undo)
        if not (job / "status").exists():
            sys.exit("The lab VM ended before its tests did.")
        return int((job / "status").read_text())


def fill_disk(disk, work, catalog):
    """The lab's disk: btrfs with the images on it, so that its servers take them by reflink."""
    disk.truncate(40 * files.GIB)
    path = f"/proc/{os.getpid()}/fd/{disk.fileno()}"
    programs.run("mkfs.btrfs", "--quiet", "--metadata", "single", path)
    (mounted := work / "disk").mkdir()
    device = programs.run("losetup", "--find", "--show", path).strip()
    try:
        programs.run("mount", "-o", "nobarrier", device, mounted)
    finally:
        programs.run("losetup", "--detach", device)
    try:
        (mounted / "cache").mkdir()
        entries = {
            catalog.kernel.path,
            catalog.runtime.path,
            catalog.images.tools.parent,
            catalog.images.base_disk.parent,
        }
        programs.run("cp", "--archive", "--sparse=always", *entries, mounted / "cache", timeout_seconds=1200)
    finally:
        programs.run("umount", mounted, timeout_seconds=1200)


def share_files(work, needed, undo):
    """Lay out the share: `root`, read-only, and the writable `reports` and `job`. Returns `job`."""
    share = work / "share"
    for name in ("root", "reports", "job"):
        (share / name).mkdir(parents=True)

    def bind(source, target, *options):
        programs.run("mount", "--bind", *options, source, target)
        undo.callback(programs.run, "umount", "--lazy", target)

    mount_points = {folder for path in (Path("/usr"), *needed) for folder in (path, *path.parents) if folder.is_mount()}
    for folder in sorted(mount_points):
        bind(folder, share / "root" / folder.relative_to("/"), "--read-only")
    bind(REPORTS, share / "reports")
    return share / "job"


def boot(work, disk, catalog, undo):
    (modules,) = (catalog.kernel.path / "modules").iterdir()
    script = Path(__file__).with_name("initrd.sh").read_text()
    (work / "initrd").write_bytes(initrd.pack(script, catalog.runtime.path / "usr/bin/busybox", modules, MODULES))

    virtiofsd = next(filter(os.path.exists, ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"]))
    options = f"source={work}/share,cache=always,sandbox=chroot"
    daemon_log = undo.enter_context((work / "virtiofsd.log").open("w"))
    daemon = subprocess.Popen([*DIES_WITH_US, virtiofsd, f"--socket-path={work}/fs", "-o", options], stderr=daemon_log)
    undo.callback(daemon.wait)
    undo.callback(daemon.kill)
    wait_until(lambda: (work / "fs").exists() or daemon.poll() is not None, "virtiofsd listens")
    assert daemon.poll() is None, Path(daemon_log.name).read_text()

    kernel_arguments = (
        f"console=ttyS0 quiet loglevel=3 panic=-1 {FOR_EMULATION} tsc_early_khz={host_khz()} tsc=reliable"
    )
    # One CPU: with two threads QEMU 7.2 now and then crashes a kernel, and two CPUs on one thread starve KVM.
    # No `cmpxchg16b`, which it gets wrong for this kernel and for those of Firecracker's guests.
    machine = f"""
        -nodefaults -no-user-config -no-reboot -display none -chardev stdio,id=out,signal=off -serial chardev:out
        -machine microvm,rtc=on,memory-backend=ram -accel tcg,tb-size=1024 -cpu {CPU},-cx16 -smp 1
        -m {MEMORY_MIB}M -object memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on
        -global virtio-mmio.force-legacy=false
        -chardev socket,id=fs,path={work}/fs -device vhost-user-fs-device,chardev=fs,tag=host
        -drive id=disk,file=/proc/self/fd/{disk.fileno()},format=raw,if=none,cache=unsafe,file.locking=off
        -device virtio-blk-device,drive=disk -initrd {work}/initrd -monitor unix:{work}/monitor,server=on,wait=off
    """.split()
    command = [
        "nice",
        "-n",
        "-10",
        *DIES_WITH_US,
        catalog.qemu,
        *machine,
        "-kernel",
        catalog.images.kernel,
        "-append",
        kernel_arguments,
    ]
    vm = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[disk.fileno()], start_new_session=True
    )
    # Beside other tests' VMs it would get so little time that its own timers leave none for its work.
    with suppress(OSError):
        Path(f"/proc/{vm.pid}/autogroup").write_text("-10")
    undo.callback(vm.wait)
    undo.callback(vm.kill)
    watch(vm, work / "share/job/heartbeat", work / "monitor")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
