"""The script and the GitHub Action with which teams run Hullbox in their own CI."""

import os
import shutil
import subprocess

import pytest
import yaml

from hullbox.config.settings import load_settings
from hullbox.images.catalog import Catalog
from tests.harness.example import ROOT, guest_release, run_example
from tests.harness.server import parse_exports

ACTION = yaml.safe_load((ROOT / "deploy/action/action.yml").read_text())


def test_actionlint_accepts_the_workflows_and_the_actions_steps(tmp_path):
    # actionlint reads only an action's inputs and outputs, so its steps are checked as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    (steps := tmp_path / "steps.yml").write_text(
        yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"job": job}})
    )
    for workflow in (*ROOT.glob(".github/workflows/*.yml"), steps):
        done = subprocess.run(["actionlint", workflow], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def runner(new_data_dir):
    """Runs a script as a CI job would, with the folders that Hullbox installs into kept apart from this machine's."""
    (job := new_data_dir()).mkdir()
    places = {"/opt": job / "opt", "/usr/local/bin": job / "bin", "/var/lib/hullbox-ci": job / "work"}
    script = "".join(f'mkdir -p "{ours}" {theirs}; mount --bind "{ours}" {theirs}\n' for theirs, ours in places.items())
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-ec", f"{script} echo; read -r _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        variables = {name: value for name, value in os.environ.items() if not name.startswith("SUDO_")} | {
            "GITHUB_ACTION_PATH": str(ROOT / "deploy/action"),
            "GITHUB_ENV": str(job / "env"),
            "GITHUB_OUTPUT": str(job / "output"),
            "RUNNER_TEMP": str(job),
        }

        def run(script, **more):
            command = [
                "nsenter",
                f"--mount=/proc/{holder.pid}/ns/mnt",
                f"--wd={job}",
                "bash",
                "-eo",
                "pipefail",
                "-c",
                script,
            ]
            return subprocess.run(command, env=variables | more, capture_output=True, text=True, timeout=900)

        yield job, run
        run(f"{ROOT}/deploy/ci stop")
    os.rmdir("/var/lib/hullbox-ci")


@pytest.mark.timeout(1800)
@pytest.mark.manual
def test_a_job_starts_hullbox_and_the_next_job_restores_its_images(runner):
    job, run = runner
    catalog, scripts = Catalog(load_settings()), {step.get("id"): step.get("run") for step in ACTION["runs"]["steps"]}
    built = [catalog.kernel.path, catalog.runtime.path, catalog.images.tools.parent, catalog.images.base_disk.parent]
    (images := job / "images").mkdir()
    subprocess.run(["cp", "--archive", *built, images], check=True)
    inputs = {"TEMPLATES": "base", "BUILD": 'echo "$E2B_API_URL" >built', "HULLBOX_CACHE_DIR": str(images)}

    first = run(scripts["prepare"] + scripts["start"], **inputs)

    assert first.returncode == 0, first.stderr
    exported = dict(line.split("=", 1) for line in (job / "env").read_text().splitlines())
    assert (job / "built").read_text() == exported["E2B_API_URL"] + "\n"
    assert exported["E2B_API_URL"].startswith("http://localhost:")
    assert run_example({name: value for name, value in exported.items() if "E2B" in name}) == guest_release()
    assert f"logs={job}/hullbox-logs\n" in (job / "output").read_text()
    assert "Created sandbox" in (job / "hullbox-logs/hullbox.log").read_text()
    assert run(f"{ROOT}/deploy/ci stop").returncode == 0

    shutil.rmtree(images)
    second = run(f"{ROOT}/deploy/ci start --cache hullbox-cache", HULLBOX_CACHE_DIR=str(images))

    assert second.stderr == "Restored the images from hullbox-cache\n"
    variables = {name: value for name, value in parse_exports(second.stdout).items() if "E2B" in name}
    assert run_example(variables) == guest_release()
    assert run(f"{ROOT}/deploy/ci stop").returncode == 0

    for option, message in (("--template nope", "'nope' is not"), ("--build false", "This build failed: false")):
        failed = run(f"{ROOT}/deploy/ci start {option}", HULLBOX_CACHE_DIR=str(images))
        assert (failed.returncode != 0, failed.stdout) == (True, "")
        assert message in failed.stderr
