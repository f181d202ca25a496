"""`sudo deploy/quickstart` on a system that has nothing but apt and sudo."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from hullbox.config.layout import Layout
from hullbox.config.settings import load_settings
from hullbox.host import packages, programs
from hullbox.images.catalog import Catalog
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.example import ROOT, run_example
from tests.harness.server import parse_exports
from tests.harness.tree import copy_of_checkout
from tests.harness.waiting import wait_until

# How this machine reaches its package sources, which a real fresh machine would have too.
NETWORK_VARIABLES = ("http_proxy", "https_proxy", "PIP_INDEX_URL")
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


class BareSystem:
    def __init__(self, root, suite):
        self.root = root
        # Its own name, since cgroups are shared with this machine.
        self.data_dir = Path("/var/lib") / root.parent.name
        keys = ROOT / "core/hullbox/images/debian-archive-keys.asc"
        options = ["--variant=apt", "--include=sudo,passwd", f"--keyring={keys}"]
        programs.run("unshare", "--mount", "mmdebstrap", *options, suite, root, timeout_seconds=1200)
        programs.run("chroot", root, "useradd", "--create-home", "--shell=/bin/bash", "ada")
        (root / "etc/sudoers.d/ada").write_text("ada ALL=(ALL) NOPASSWD: ALL\n")
        shutil.copy("/etc/hosts", root / "etc/hosts")
        shutil.copy(CERTIFICATES, root / "etc/roots.pem")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/roots.pem\n")
        (root / "etc/hullbox").mkdir()
        (root / "etc/hullbox/hullbox.toml").write_text(f'data_dir = "{self.data_dir}"\nvmm = "qemu"\n')
        copy_of_checkout(root / "home/ada/hullbox")

    def copy_images(self):
        catalog = Catalog(load_settings())
        cache = self.root / "var/cache/hullbox"
        cache.mkdir()
        entries = [catalog.kernel.path, catalog.runtime.path, catalog.images.base_disk.parent]
        programs.run("cp", "--archive", "--sparse=always", *entries, cache, timeout_seconds=1200)

    def command(self, line):
        """Run a line as the user ada, in a mount namespace that ends with it."""
        passed = [f"{name}={os.environ[name]}" for name in NETWORK_VARIABLES if name in os.environ]
        as_ada = ["setpriv", "--reuid=ada", "--regid=ada", "--init-groups", "env", "-i", *passed, "bash", "-lc", line]
        script = f"""set -e; mount --bind "$0" "$0"; cd "$0"
            for name in dev proc sys; do mount --rbind /$name $name; done
            exec chroot . {shlex.join(as_ada)}"""
        return ["unshare", "--mount", "sh", "-c", script, self.root]


@pytest.fixture
def bare_system():
    with tempfile.TemporaryDirectory(prefix="hullbox-bare-", dir="/var/tmp") as folder:
        system = BareSystem(Path(folder, "root"), "trixie")
        yield system
        cgroups = Cgroups(Layout(system.data_dir).name)
        for name in cgroups.names():
            cgroups.remove(name)
        cgroups.close()


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("images", ["copied", pytest.param("built", marks=pytest.mark.manual)])
def test_quickstart_serves_the_example_and_its_user_needs_no_sudo(bare_system, tmp_path, images):
    if images == "copied":  # Building them takes minutes, and `tests/run` has just done it on this machine.
        bare_system.copy_images()
    sudo = 'sudo --preserve-env="$(compgen -e | paste -sd,)"'
    quickstart = bare_system.command(f"cd /home/ada/hullbox && exec {sudo} deploy/quickstart --listen localhost:0")
    for start in ("first", "second"):
        began = time.monotonic()
        with (log := tmp_path / start).open("w") as output:
            process = psutil.Popen(quickstart, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            wait_until(lambda: "E2B_DOMAIN" in log.read_text() or process.poll() is not None, "it serves", 1800)  # noqa: B023
            assert process.poll() is None, log.read_text()
            seconds_to_serve = time.monotonic() - began
            variables = parse_exports(subprocess.check_output(bare_system.command("hullbox env"), text=True))
            assert variables == parse_exports(log.read_text())
            roots = {"SSL_CERT_FILE": f"{bare_system.root}{variables['SSL_CERT_FILE']}"}
            assert run_example(variables | roots).endswith("-cloud-amd64")
            print(
                f"The {start} start served after {seconds_to_serve:.1f} s, "
                f"and the README's example had run in a sandbox after {time.monotonic() - began:.1f} s"
            )
        finally:
            for running in process.children() if process.poll() is None else ():
                running.send_signal(signal.SIGTERM)
            process.wait(120)
        assert ("Installing" in log.read_text()) == (start == "first")


def test_quickstart_asks_for_root():
    script = ["setpriv", "--reuid=nobody", "--clear-groups", "--regid=nogroup", "bash", "-c"]
    done = subprocess.run(
        [*script, (ROOT / "deploy/bootstrap.sh").read_text() + "require_root_on_x86_64"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "This needs root" in done.stderr


def test_the_script_and_set_up_agree_on_the_build_tools(monkeypatch):
    script = f". {shlex.quote(str(ROOT))}/deploy/bootstrap.sh; PATH=/nowhere; missing_build_tools"
    from_script = set(subprocess.check_output(["bash", "-c", script], text=True).split())
    monkeypatch.setattr(programs, "find", lambda name: None)
    from_set_up = set(packages.missing_packages(load_settings())) - packages.ONLY_FOR_SERVING
    assert from_script == from_set_up - {"passwd", "util-linux"}  # A system that has sudo has those.


@pytest.mark.parametrize("failing", ["apt_install", "install_hullbox"])
def test_a_failure_of_apt_or_pip_ends_the_script_once_the_other_is_done(failing):
    script = f"""set -euo pipefail; . {shlex.quote(str(ROOT))}/deploy/bootstrap.sh
        missing_build_tools() {{ echo zstd; }}; usable_python() {{ true; }}
        apt_install() {{ echo finished >&2; }}; install_hullbox() {{ echo finished >&2; }}
        {failing}() {{ false; echo "went on" >&2; }}
        install_hullbox_and_build_tools; echo serving >&2"""
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "finished\n")


def test_without_apt_the_scripts_list_what_to_install(tmp_path):
    script = f". {shlex.quote(str(ROOT))}/deploy/bootstrap.sh; has_apt() {{ false; }}; install_python"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert all(name in done.stderr for name in ("Python 3.11+", "mmdebstrap", "btrfs-progs", "qemu-system-x86_64"))
