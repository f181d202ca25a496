"""The host's own configuration of registries plays no part in a pull."""

import subprocess
import sys

PULL = """
import asyncio, sys
from hullbox.config.settings import load_settings
from hullbox.worker.oci.confinement import open_confinement
from hullbox.worker.oci.image import copy_with_skopeo

async def pull():
    async with open_confinement(load_settings(data_dir=sys.argv[1])) as confinement:
        await copy_with_skopeo(confinement, "docker://localhost:9/none")

asyncio.run(pull())
"""
WITH_DAMAGED_FILES = """
    set -e
    mount -t tmpfs -o mode=755 none /etc/containers
    mkdir /etc/containers/registries.conf.d
    echo damaged | tee /etc/containers/registries.conf /etc/containers/registries.conf.d/own.conf
    exec "$@"
"""


def test_a_pull_gets_as_far_as_the_network_although_the_hosts_files_are_damaged(tmp_path):
    command = [
        "unshare",
        "--mount",
        "--net",
        "sh",
        "-c",
        WITH_DAMAGED_FILES,
        "sh",
        sys.executable,
        "-c",
        PULL,
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "pinging container registry localhost:9" in done.stderr.splitlines()[-1]
