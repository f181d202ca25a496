"""How the interpreter's server is started, and what happens when its warm-up fails."""

import uuid

import pytest
from e2b import CommandExitException

from hullbox.config.settings import load_settings
from hullbox.domain.sandboxes.machine import INTERPRETER_DISK
from hullbox.host import checksums, files, programs
from hullbox.images.catalog import Catalog
from hullbox.worker.storage.filesystem import Storage
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.interpreter.cells import create, executed, pip_install_as_user, printed, shell

pytestmark = pytest.mark.timeout(2400)
START_UP = "/root/.jupyter/start-up.sh"
FIRST_RELEASES_START = "cd / && setsid -f python3 /.hullbox/interpreter >/var/log/code-interpreter.log 2>&1"
FIRST_RELEASES_READY = "curl -fsS http://127.0.0.1:49999/health"


def test_starting_a_server_that_runs_changes_nothing(interpreter_server):
    sandbox = create()
    executed(sandbox, "kept = 7")
    shell(sandbox, f"{START_UP} && sudo {START_UP} && sudo systemctl start jupyter && systemctl is-active jupyter")
    assert printed(sandbox, "print(kept)") == ["7"]
    names = dict(line.split("=") for line in shell(sandbox, "cat /.e2b").splitlines())
    assert uuid.UUID(names.pop("BUILD_ID"))
    assert names == {"ENV_ID": INTERPRETER_DISK, "TEMPLATE_ID": INTERPRETER_DISK}


@pytest.mark.manual
def test_pip_upgrades_and_downgrades_preinstalled_packages_as_user(interpreter_server, tmp_path):
    sandbox = create()
    pip_install_as_user(sandbox, tmp_path, "requests==2.31.0", "soupsieve==2.8")
    code = "import requests, soupsieve; print(requests.__version__, soupsieve.__version__)"
    assert printed(sandbox, code) == ["2.31.0", "2.8"]
    assert shell(sandbox, "find /usr/local -type d ! -perm 0777 ! -user user ! -name __pycache__") == ""


@pytest.mark.manual
def test_a_failed_warm_up_is_tried_again_and_then_fails_the_start(interpreter_server):
    sandbox = create()
    # The kernel's folder is first on its path, so this file takes the place of pandas.
    sandbox.files.write("pandas.py", "raise ImportError('broken')")
    with pytest.raises(CommandExitException) as failure:
        shell(sandbox, f"sudo systemctl stop jupyter && {START_UP}")
    assert failure.value.stdout.count("ImportError: broken") == 3
    assert "did not start" in failure.value.stderr

    sandbox.files.write("pandas.py", "import os; os.remove(__file__); os._exit(1)")
    shell(sandbox, "sudo systemctl start jupyter")
    log = shell(sandbox, "cat /var/log/code-interpreter.log")
    assert "Warming up failed (attempt 1 of 3): KernelError" in log
    assert printed(sandbox, "import sys; print(hasattr(sys.modules['pandas'], 'DataFrame'))") == ["True"]


@pytest.mark.manual
def test_the_first_releases_commands_work_on_a_disk_without_the_later_additions(interpreter_server):
    sandbox = create()
    later = (
        "/root/.jupyter /root/.config /root/.cache /etc/systemd/system/jupyter.service /usr/share/fonts/opentype/noto"
    )
    shell(sandbox, f"systemctl stop jupyter && rm -r {later} && {FIRST_RELEASES_START}", "root")
    shell(sandbox, f"until {FIRST_RELEASES_READY}; do sleep 1; done")
    frame, figure = executed(sandbox, "import pandas; f = pandas.DataFrame({'a': [1, 2]}); f.plot(); f").results
    assert (frame.data, figure.chart.type) == ({"a": [1, 2]}, "line")
    assert executed(sandbox, "1 as number", language="ts").text == "1"


@pytest.fixture
def built_cache(interpreter_server, interpreter_cache, new_data_dir):
    """A cache of the test's own, with links to every image, the interpreter's disk among them."""
    (cache := new_data_dir()).mkdir()
    for entry in interpreter_cache.glob("*-*"):
        (cache / entry.name).symlink_to(entry)
    return cache


@pytest.fixture
def new_server(new_data_dir, monkeypatch):
    """A stopped server for which the operator has listed no templates."""
    monkeypatch.delenv("HULLBOX_PRELOAD_TEMPLATES")
    yield (server := Server(new_data_dir()))
    server.stop()


@pytest.mark.manual
def test_the_server_is_ready_before_the_interpreter_unless_that_is_listed(built_cache, new_server):
    booting, ready = f"Booting {INTERPRETER_DISK} once", f"The template {INTERPRETER_DISK} is ready"
    server = new_server.start(cache_dir=built_cache)
    assert server.create().kill()
    assert ready not in server.log
    wait_until(lambda: booting in server.log, "the interpreter boots in the background", 600)
    server.stop()
    assert "is warm" not in server.log, "Stopping waited for the first boot"

    server.start(cache_dir=built_cache, preload_templates=INTERPRETER_DISK)
    assert f"{INTERPRETER_DISK}: The Python kernel is warm" in server.log
    assert "s so far" in server.log
    server.stop()

    server.start(cache_dir=built_cache)
    wait_until(lambda: ready in server.log, "the background preparation ends", 600)


@pytest.mark.manual
def test_a_template_whose_warm_up_fails_is_not_saved(built_cache, new_server):
    disk = Catalog(load_settings(cache_dir=built_cache)).disk(INTERPRETER_DISK)
    good = disk.resolve()
    disk.parent.unlink()
    disk.parent.mkdir()
    files.clone(good, disk)
    programs.run("debugfs", "-w", "-R", "rm /usr/lib/python3/dist-packages/pandas/__init__.py", disk)
    checksum = checksums.of(disk)
    disk.with_name("checksum.json").write_text(f'{{"length": {checksum.length}, "page_sum": "{checksum.page_sum}"}}')

    server = new_server.start(cache_dir=built_cache)
    wait_until(lambda: "A template could not be prepared" in server.log, "the warm-up has failed", 1500)
    assert f"{INTERPRETER_DISK}: Warming up failed (attempt 3 of 3): AttributeError" in server.log
    assert [path.name.partition("-")[2] for path in Storage(server.layout).templates.iterdir()] == ["2x512"]
    assert server.request("GET", "/health").status_code == 200
