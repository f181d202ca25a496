"""Creates interpreter sandboxes and runs cells in them, for the tests of this folder."""

import subprocess
import sys

import e2b_code_interpreter

from tests.harness.waiting import PATIENCE_SECONDS

COMMAND_SECONDS = 900


class Sandbox(e2b_code_interpreter.Sandbox):
    """Without TLS, since the SDK keeps the roots of the first server that this process has used."""

    @property
    def _jupyter_url(self):
        return f"http://{self.get_host(49999)}"


def create(**options):
    return Sandbox.create(timeout=2400, request_timeout=PATIENCE_SECONDS, **options)


def executed(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return execution


def printed(sandbox, code, **options):
    return "".join(executed(sandbox, code, **options).logs.stdout).split()


def shell(sandbox, command, user="user"):
    return sandbox.commands.run(command, user=user, timeout=COMMAND_SECONDS).stdout.strip()


def pip_install_as_user(sandbox, folder, *requirements):
    """The wheels come through the host's pip, since a test's sandbox has no network."""
    guest = ("--python-version=3.13", "--platform=manylinux_2_28_x86_64", "--only-binary=:all:")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *guest, "--dest", folder]
    subprocess.run([*download, *requirements], check=True, timeout=COMMAND_SECONDS)
    for wheel in folder.glob("*.whl"):
        sandbox.files.write(f"wheels/{wheel.name}", wheel.read_bytes())
    shell(sandbox, f"pip install --no-index --no-compile --find-links wheels {' '.join(requirements)}")
