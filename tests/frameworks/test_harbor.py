"""Harbor's oracle agent, which runs a task's own solution, solves a local task."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = [pytest.mark.manual, pytest.mark.timeout(2400)]
FRAMEWORK = "harbor"


def run_job(framework, name, *options):
    """Return the reward of each trial."""
    framework.run("harbor", "run", "--path=task", "--agent=oracle", "--env=e2b", f"--job-name={name}", *options)
    results = [json.loads(path.read_text()) for path in framework.folder.glob(f"jobs/{name}/*/result.json")]
    assert [result["exception_info"] for result in results if result["exception_info"]] == []
    return [result["verifier_result"]["rewards"]["reward"] for result in results]


def test_the_oracle_solves_a_local_task(server, framework):
    assert run_job(framework, "job") == [1]
    assert server.sandbox_ids() == []


def test_parallel_jobs_share_a_build_and_wait_for_the_quota(server, framework):
    server.api("PATCH /teams/default", quota={"running_sandboxes": 1})
    with ThreadPoolExecutor(2) as pool:
        rewards = list(pool.map(lambda name: run_job(framework, name, "--n-attempts=2"), ["one", "two"]))
    assert rewards == [[1, 1], [1, 1]]


def test_the_oracle_solves_a_task_whose_allowlist_holds(server, framework):
    with (framework.folder / "task/task.toml").open("a") as settings:
        settings.write('network_mode = "allowlist"\nallowed_hosts = ["a.test"]\n')
    with (framework.folder / "task/solution/solve.sh").open("a") as solution:
        solution.write("curl -sf https://a.test/allowed && ! curl -sf https://b.test/denied || rm sum.txt\n")
    assert run_job(framework, "job") == [1]
    assert [request.target for request in server.world.requests] == ["/allowed"]
    assert server.sandbox_ids() == []
