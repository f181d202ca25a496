"""The agent's background work survives its own failures."""

from hullbox.guest import threads


def test_failed_work_runs_again_and_a_repeated_failure_is_reported_once(monkeypatch, capsys):
    monkeypatch.setattr(threads, "_RETRY_SECONDS", 0)
    failures = [KeyError("first"), KeyError("repeated"), ValueError("different")]

    def work():
        if failures:
            raise failures.pop(0)

    threads.run_until_done(work)

    assert failures == []
    reports = [line for line in capsys.readouterr().err.splitlines() if line.startswith(("KeyError", "ValueError"))]
    assert reports == ["KeyError: 'first'", "ValueError: different"]
