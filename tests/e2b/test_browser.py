"""A guest's files in a real browser."""

import os
import subprocess

import pytest

from tests.harness.waiting import PATIENCE_SECONDS, wait_until

SCRIPT = "<script>document.getElementById('mark').textContent = 'script ' + 'ran'</script>"
PAGES = {
    "page.html": f"<p id=mark>inert</p>{SCRIPT}",
    "image.svg": f'<svg xmlns="http://www.w3.org/2000/svg"><text id="mark">inert</text>{SCRIPT}</svg>',
}


def rendered(url, profile):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    local = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost"
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}", local, *quiet]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *options, *as_root, "--dump-dom", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=True).stdout


@pytest.mark.parametrize("name", PAGES)
def test_a_file_runs_script_on_its_sandboxes_origin_but_not_on_the_apis(sandbox, tmp_path, name):
    sandbox.files.write(name, PAGES[name])
    sandbox.commands.run("python -m http.server 8000", background=True, timeout=0)
    wait_until(lambda: sandbox.commands.run("ss -Hltn sport = 8000").stdout, "it listens")

    assert ">script ran<" in rendered(f"http://{sandbox.get_host(8000)}/{name}", tmp_path)
    assert ">inert<" in rendered(sandbox.download_url(name), tmp_path)
