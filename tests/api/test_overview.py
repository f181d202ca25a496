"""The routes that describe the past report what real VMs and builds did."""

import pytest
from e2b import BuildException

from tests.harness import building
from tests.harness.waiting import wait_until


def test_a_sandbox_from_the_sdk_is_found_counted_and_timed(server, sandbox):
    found = server.api(f"GET /sandboxes?search={sandbox.sandbox_id[4:].upper()}&sort=name")["sandboxes"]
    assert [(one["id"], one["timeout_remaining_seconds"] > 0) for one in found] == [(sandbox.sandbox_id, True)]

    samples = server.api("GET /activity")["samples"]
    last_with_starts = [sample for sample in samples if sample["starts"]][-1]
    assert samples[-1]["running"] >= 1
    assert 0 < last_with_starts["start_p50_ms"] <= last_with_starts["start_p90_ms"]

    history = server.api("GET /workers/history")["samples"]
    (worker,) = server.api("GET /workers")["workers"]
    assert (history[-1]["memory_mib"], history[-1]["vms"] >= 1) == (worker["memory_mib"], True)


def failed_step(server, name):
    def newest_build():
        return server.api(f"GET /templates/{name}")["builds"][0]

    wait_until(lambda: newest_build()["status"] == "failed", "the build has failed")
    build = newest_build()
    assert server.api(f"GET /templates/{name}/builds/{build['id']}")["failed_step"] == build["failed_step"]
    server.api(f"DELETE /templates/{name}", 204)
    return build["failed_step"]


def test_a_failed_build_of_the_sdk_names_its_step(server):
    with pytest.raises(BuildException, match="exit status 3"):
        building.build(server, building.from_base().set_envs({"A": "b"}).run_cmd("exit 3"), "fails")
    assert failed_step(server, "fails") == {"number": 2, "instruction": "RUN exit 3"}


def test_a_failed_build_of_a_dockerfile_names_its_step(server):
    dockerfile = {"text": "FROM e2bdev/base\n\nENV A=b\nRUN exit 3\n"}
    server.api("POST /templates/docker-fails/builds", 202, dockerfile=dockerfile, memory_mib=512)
    assert failed_step(server, "docker-fails") == {"number": 2, "instruction": "RUN exit 3"}
