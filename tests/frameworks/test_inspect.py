"""Inspect runs evaluations through its E2B provider, `inspect-sandboxes`."""

import json

import pytest

pytestmark = pytest.mark.extended
FRAMEWORK = "inspect-sandboxes"
FAIL_ON_E2B_TOO = set()


def evaluate(framework, task):
    return json.loads(framework.run("python", "evaluate.py", task))


def test_a_sample_gets_its_files_and_runs_a_script(server, framework):
    assert evaluate(framework, "short") == [[3, "root\n", "set up\ngiven\n"]]
    assert server.sandbox_ids() == []


@pytest.mark.manual
def test_parallel_samples_each_build_the_same_dockerfile(server, framework):
    assert evaluate(framework, "dockerfile") == [[0, f"{number}\n", "built\n"] for number in range(3)]


@pytest.mark.manual
def test_inspects_own_checks_of_a_provider_pass(server, framework):
    (outcomes,) = evaluate(framework, "provider-checks")
    failures = {name: cause for name, cause in outcomes.items() if cause}
    assert (len(outcomes), set(failures)) == (50, FAIL_ON_E2B_TOO), json.dumps(failures, indent=1)
