"""Runs conformance/run as a user without root."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.harness.example import ROOT
from tests.harness.teams import key_of_another_team

# Not in the checkout, which may lie where only root can read. The lab has no network, and finds them here.
CLIENTS = Path("/var/cache/hullbox-tests/clients")
PYTHON = os.path.realpath(sys.executable)
NEED_OTHER_TEMPLATES = ("code-interpreter", "desktop", "mcp", "mcp-templates")
"""These features need a built-in template other than `base`, so each runs on a server that has built it."""


def prepare(*clients):
    command = [PYTHON, ROOT / "conformance/run", "--prepare", "--cache", CLIENTS]
    subprocess.run([*command, *(f"--client={client}" for client in clients)], check=True, timeout=1800)


def python_of(client):
    """Install one of the suite's Python clients, and return its interpreter."""
    prepare(client)
    lock = ROOT / "conformance/clients" / client / "requirements.lock"
    return CLIENTS / f"{client}-{hashlib.sha256(lock.read_bytes()).hexdigest()[:12]}" / "bin/python"


@dataclass
class Outcome:
    status: int
    output: str
    table: str
    passed: list
    failed: list


def run_suite(server, client, *features, url=None, without=()):
    prepare(client)
    patience = "8" if "TESTS_DISK" in os.environ else "2"
    selection = [f"--feature={name}" for name in features] + [f"--without={name}" for name in without]
    with tempfile.TemporaryDirectory(prefix="hullbox-conformance-") as scratch:
        shutil.copytree(ROOT / "conformance", Path(scratch, "suite"))
        shutil.copy(server.env["SSL_CERT_FILE"], Path(scratch, "roots.pem"))
        shutil.chown(scratch, "nobody")
        options = {
            "url": url or server.url,
            "api-key": server.key,
            "other-api-key": key_of_another_team(server),
            "client": client,
            "cache": CLIENTS,
            "ca-bundle": "roots.pem",
            "out": "out",
            "patience": patience,
        }
        done = subprocess.run(
            [PYTHON, "suite/run", *(f"--{k}={v}" for k, v in options.items()), *selection],
            cwd=scratch,
            env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
            user="nobody",
            group="nogroup",
            extra_groups=[],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode in (0, 1), done.stdout
        if url is None:
            reports = ROOT / ".reports" / "-".join(["conformance", os.environ["HULLBOX_VMM"], client, *features[:1]])
            shutil.copytree(Path(scratch, "out"), reports, dirs_exist_ok=True, copy_function=shutil.copyfile)
        outcome = Outcome(done.returncode, done.stdout, Path(scratch, "out/table.md").read_text(), [], [])
        for case in ElementTree.parse(Path(scratch, "out", f"{client}.xml")).iter("testcase"):
            went_wrong = any(child.tag in ("failure", "error", "skipped") for child in case)
            (outcome.failed if went_wrong else outcome.passed).append(f"{case.get('classname')} {case.get('name')}")
    return outcome
