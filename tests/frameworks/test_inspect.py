"""Inspect runs evaluations through its E2B provider, `inspect-sandboxes`."""

import json

import pytest

pytestmark = pytest.mark.timeout(2400)
FRAMEWORK = "inspect-sandboxes"
# These checks contradict E2B's own behaviour, or the provider's, and so cannot pass on any compatible server.
FAIL_ON_E2B_TOO = {
    # File operations run as root, so no permission is ever refused.
    "test_read_file_not_allowed",
    "test_write_binary_file_without_permissions",
    "test_write_text_file_without_permissions",
    # The provider refuses to read or write as a given user.
    "test_read_file_as_user",
    "test_write_file_as_user",
    # The provider does not translate exit status 126, nor the error for an unknown user.
    "test_exec_permission_error",
    "test_exec_as_nonexistent_user",
    # A command is one argument to bash, which Linux limits to 128 KiB.
    "test_exec_large_command",
    # A process that a signal has ended has the exit code -1.
    "test_exec_timeout_not_raised_on_fast_signal_death",
}


def evaluate(framework, task):
    return json.loads(framework.run("python", "evaluate.py", task))


@pytest.mark.manual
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
