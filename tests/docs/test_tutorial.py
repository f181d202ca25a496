"""The tutorial's own code blocks work, and print what the page shows.

Step 3 sends a guest's traffic, so its test is in tests/egress/test_tutorial.py, in the sealed network.
"""

from tests.harness.example import follow_tutorial, tutorial_step


def test_a_first_sandbox_runs_a_command_and_is_deleted(server):
    before = set(server.sandbox_ids())

    outputs = follow_tutorial(tutorial_step(1), server)

    assert outputs == ["user in /home/user\n", "42\n"]
    assert set(server.sandbox_ids()) == before


def test_a_template_starts_with_its_web_server_running_and_is_deleted(server):
    build_output, _ = follow_tutorial(tutorial_step(2), server)

    assert build_output.endswith("Hello from my template\n")
    assert server.request("GET", "/v1/templates/my-site").status_code == 404


def test_a_process_outlives_a_pause_and_a_fork_diverges_from_its_source(server):
    before = set(server.sandbox_ids())

    pause_output, fork_output, removal_output = follow_tutorial(tutorial_step(4), server)

    assert pause_output.splitlines() == ["State: paused", "State: running", "Still running: sleep 3600"]
    assert fork_output.splitlines() == ["the original plan", "another plan", "sleep 3600"]
    assert removal_output.count("deleted") == 2
    assert set(server.sandbox_ids()) == before
