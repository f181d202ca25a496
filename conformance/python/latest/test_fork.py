import pytest
from e2b import SandboxException, SandboxNotFoundException

from support.copies import mark, marks


def test_a_running_sandbox_forks_into_copies_that_diverge_and_a_paused_one_does_not(sdk, copies):
    with sdk.create(envs={"KEPT": "variable"}) as source:
        mark(source, "forked")
        process = source.commands.run("exec sleep infinity", background=True, timeout=0)
        process.disconnect()
        one, other = copies.fork(source, count=2)
        mark(one, "changed")
        assert marks(source) == marks(other) == ["forked", "forked"]
        assert [each.commands.kill(process.pid) for each in (source, one, other)] == [True] * 3
        assert other.commands.run("echo $KEPT $E2B_SANDBOX_ID").stdout == f"variable {other.sandbox_id}\n"

        source.pause()
        with pytest.raises(SandboxException, match=r"^409"):
            copies.fork(source)
    with pytest.raises(SandboxNotFoundException):
        sdk.Sandbox.fork(source.sandbox_id)
