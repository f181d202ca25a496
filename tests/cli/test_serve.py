"""`serve`, `env`, `doctor` and `--version`, and the one message that each kind of failure gets."""

import os
import pwd
import socket
import stat
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from hullbox.config.settings import load_settings
from hullbox.host import kvm
from hullbox.images.catalog import Catalog
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.server import hullbox, parse_exports

NOBODY = pwd.getpwnam("nobody")


def hullbox_with(prelude, *arguments):
    """Run the command after a line of Python that changes who we are, or what the host seems to be."""
    imports = "import hullbox.cli.local.doctor, hullbox.cli.local.serve, hullbox.server.standalone"
    script = f"from hullbox.cli import main; {imports}; {prelude}; main.main()"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def as_nobody(*arguments):
    return hullbox_with("from hullbox.host.privileges import drop_root; drop_root('nobody', [])", *arguments)


def without_kvm(*arguments):
    return hullbox_with("from hullbox.host import kvm; kvm.cpu_info = lambda: {'flags': 'fpu'}", *arguments)


def assert_fails_with(done, *phrases):
    assert done.returncode == 1, done.stderr
    assert done.stderr.count("Error:") == 1, done.stderr
    assert "Traceback" not in done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


def test_version():
    assert hullbox("--version").stdout == f"hullbox {version('hullbox')}\n"


def test_only_the_worker_is_root(server):
    front, account = server.child("front"), pwd.getpwnam("hullbox")
    assert set(front.uids()) == {account.pw_uid} != {0}
    status = Path(f"/proc/{front.pid}/status").read_text()
    assert "CapPrm:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert server.child("worker").uids().effective == 0
    assert server.child("worker").net_connections("inet") == []


def test_root_can_be_dropped_with_code_in_a_folder_that_only_root_can_enter(tmp_path):
    (closed := tmp_path / "closed").mkdir(mode=0o700)
    (closed / "lib").mkdir()
    (closed / "lib/late.py").write_text("print('imported')")
    (closed / "secret").write_text("hidden")
    script = f"""
import os, sys
from hullbox.host.privileges import drop_root
sys.path.append({str(closed / "lib")!r})
drop_root("nobody", [])
import late
print(os.getuid(), os.listdir({str(closed)!r}))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"imported\n{NOBODY.pw_uid} ['lib']\n", done.stderr
    assert (closed / "secret").exists()


def test_it_listens_on_loopback_only(server):
    listening = {c.laddr.ip for c in server.child("front").net_connections("inet") if c.status == "LISTEN"}
    assert "127.0.0.1" in listening
    assert listening <= {"127.0.0.1", "::1"}


def test_the_key_belongs_to_whoever_ran_sudo_and_lasts(own_server, monkeypatch):
    replaced = own_server.start().key
    own_server.stop()
    own_server.layout.key_file.unlink()
    monkeypatch.setenv("SUDO_UID", str(NOBODY.pw_uid))
    monkeypatch.setenv("SUDO_GID", str(NOBODY.pw_gid))
    key = own_server.start().key
    status = own_server.layout.key_file.stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (NOBODY.pw_uid, 0o600)
    reveal = f"from hullbox.host.privileges import *; drop_root('nobody', [Path({str(own_server.layout.root)!r})])"
    assert parse_exports(hullbox_with(reveal, "env", "--data-dir", own_server.layout.root).stdout) == own_server.env

    assert own_server.stop() == 0
    assert own_server.start().key == key
    assert [own_server.request("GET", "/v2/sandboxes", key=each).status_code for each in (key, replaced)] == [200, 401]


def test_a_stopped_server_holds_nothing_and_two_servers_do_not_meet(own_server, server, shared_sandbox):
    own_server.start()
    assert own_server.sandbox_ids() == []
    assert own_server.request("GET", "/v2/sandboxes", key=server.key).status_code == 401
    assert "not a security boundary" in own_server.log or os.environ["HULLBOX_VMM"] != "qemu"
    assert own_server.stop() == 0
    assert not os.path.ismount(own_server.layout.storage)
    assert not own_server.layout.runtime.exists()
    assert not any(procs_file.parent.exists() for procs_file in Cgroups(own_server.layout.name).procs_files("."))
    assert shared_sandbox.commands.run("echo undisturbed").stdout == "undisturbed\n"


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = hullbox("serve", "--data-dir", tmp_path, "--listen", f"localhost:{port}")
    assert_fails_with(done, f"Port {port} is in use", "--listen")


def test_a_data_directory_in_use(server):
    done = hullbox("serve", "--data-dir", server.layout.root, "--listen", "localhost:0")
    assert_fails_with(done, f"in use by another server (pid {server.process.pid})", "--data-dir")
    assert server.is_healthy()


def test_a_data_directory_from_a_newer_release(tmp_path):
    (tmp_path / "format").write_text("999\n")
    assert_fails_with(hullbox("serve", "--data-dir", tmp_path), "from a newer Hullbox")


@pytest.mark.parametrize("command", ["serve", "setup"])
def test_no_root(command):
    assert_fails_with(as_nobody(command), "needs root", f"sudo hullbox {command}")


def test_no_disk_space(small_disk):
    assert_fails_with(hullbox("serve", "--data-dir", small_disk), "Not enough disk space", "HULLBOX_DATA_DIR")


def test_a_vm_that_will_not_boot(own_server, tmp_path):
    (kernel := tmp_path / "vmlinux").write_bytes(b"\x7fELF" + bytes(1000))
    catalog = Catalog(load_settings(kernel_path=kernel))
    try:
        done = hullbox("serve", "--data-dir", own_server.layout.root, "--listen", "localhost:0", kernel_path=kernel)
    finally:
        catalog.images.kernel.unlink()
        catalog.images.kernel.parent.rmdir()
    assert_fails_with(done, "The VM did not boot", "hullbox doctor", "kernel_path")
    assert Cgroups(own_server.layout.name).names() == set()
    assert not os.path.ismount(own_server.layout.storage)


def test_emulation_beyond_loopback_must_be_asked_for(tmp_path):
    done = without_kvm("serve", "--data-dir", tmp_path, "--vmm", "auto", "--listen", "0.0.0.0:0")
    assert_fails_with(done, "not a security boundary", "--vmm qemu")


@pytest.mark.parametrize(
    ("flags", "has_device", "vmm"), [("svm", True, "firecracker"), ("fpu", True, "qemu"), ("vmx", False, "qemu")]
)
def test_auto_needs_both_the_cpu_flag_and_the_device(monkeypatch, flags, has_device, vmm):
    settings = load_settings(vmm="auto")
    monkeypatch.setattr(kvm, "cpu_info", lambda: {"flags": flags})
    monkeypatch.setattr(kvm.os.path, "exists", lambda path: has_device)
    assert kvm.choose_vmm(settings) == vmm


def test_env_before_any_server_has_run(tmp_path):
    assert_fails_with(hullbox("env", "--data-dir", tmp_path), "No server has run", "sudo hullbox serve")


def test_doctor_says_how_to_get_kvm():
    done = without_kvm("doctor", "--vmm", "auto")
    for phrase in ("KVM is not usable", "AWS", "Google Cloud", "Azure", "WSL2", "not a security boundary"):
        assert phrase in done.stdout


def test_doctor_passes_a_working_host_and_fails_a_broken_one(small_disk):
    assert hullbox("doctor").returncode == 0
    done = hullbox("doctor", "--data-dir", small_disk, vmm="qemu", qemu_path="/bin/true")
    assert done.returncode == 1
    assert "is not QEMU. Check the setting qemu_path" in done.stdout
    assert "Free some space" in done.stdout
