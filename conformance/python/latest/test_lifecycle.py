import uuid

import pytest
from e2b import SandboxNotRunningException

from support.target import URL


def test_a_repeated_create_returns_the_same_sandbox(sdk):
    key = str(uuid.uuid4())
    with sdk.create(idempotency_key=key) as first, sdk.create(idempotency_key=key) as second:
        assert second.sandbox_id == first.sandbox_id
        assert second.commands.run("echo $E2B_SANDBOX_ID").stdout == f"{first.sandbox_id}\n"


def test_the_templates_own_size_may_be_asked_for(sdk, sbx):
    usual = sbx.get_info()
    with sdk.create(cpu_count=usual.cpu_count, memory_mb=usual.memory_mb) as sized:
        info = sized.get_info()
        assert (info.cpu_count, info.memory_mb) == (usual.cpu_count, usual.memory_mb)


def test_file_urls_start_at_the_server_under_test(sbx):
    assert sbx.envd_direct_url == URL


def test_a_kill_ends_a_running_command_with_the_reason(sdk):
    with sdk.create() as sbx:
        handle = sbx.commands.run("sleep infinity", background=True)
        sbx.kill()
        with pytest.raises(SandboxNotRunningException):
            handle.wait()
        with pytest.raises(SandboxNotRunningException):
            sbx.commands.run("true")
