import os
from datetime import timedelta

import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxState, TimeoutException

from support.target import LIFETIME_SECONDS, UNKNOWN_SANDBOX, URL, labelled, unique, wait_for


def test_info_describes_what_was_created(sdk):
    metadata = {"owner": "Zoë", "a b": "x&y=z"}
    with sdk.create(template="base", metadata=metadata) as sbx:
        info = sbx.get_info()
        assert (info.sandbox_id, info.state, info.metadata) == (
            sbx.sandbox_id,
            SandboxState.RUNNING,
            labelled(metadata),
        )
        assert info.name == "base"
        assert round((info.end_at - info.started_at) / timedelta(minutes=1)) == round(LIFETIME_SECONDS / 60)
        assert int(sbx.commands.run("nproc").stdout) == info.cpu_count
        assert sdk.Sandbox.get_info(sbx.sandbox_id) == info


def test_the_client_talks_only_to_the_server_under_test(sbx):
    assert (sbx.connection_config.api_url, sbx.envd_api_url) == (URL, URL)
    assert sbx.connection_config.domain == os.environ["E2B_DOMAIN"]
    assert sbx.get_host(3000) == f"3000-{sbx.sandbox_id}.{sbx.sandbox_domain}"


def test_a_killed_sandbox_is_gone_for_every_call(sdk):
    with sdk.create() as sbx:
        assert sbx.is_running() is True
        assert sbx.kill() is True
        assert sbx.is_running() is False
        assert sdk.Sandbox.kill(sbx.sandbox_id) is False
        for call in (sbx.get_info, sbx.connect, lambda: sbx.set_timeout(60)):
            with pytest.raises(SandboxNotFoundException):
                call()
        for call in (sbx.commands.run, sbx.files.exists, sbx.files.read):
            with pytest.raises(TimeoutException, match="was not found"):
                call("true")


def test_a_command_says_that_its_sandbox_was_killed_or_timed_out(sdk):
    for end in (lambda sbx: sbx.kill(), lambda sbx: sbx.set_timeout(1)):
        with sdk.create() as sbx:
            command = sbx.commands.run("sleep infinity", background=True, timeout=0)
            end(sbx)
            with pytest.raises(TimeoutException, match="sandbox was killed or reached its end of life"):
                command.wait()


def test_leaving_a_with_block_kills(sdk):
    with sdk.create() as sbx:
        pass
    assert sbx.is_running() is False


def test_an_unknown_sandbox_is_not_found(sdk):
    assert sdk.Sandbox.kill(UNKNOWN_SANDBOX) is False
    for call in (sdk.Sandbox.connect, sdk.Sandbox.get_info):
        with pytest.raises(SandboxNotFoundException):
            call(UNKNOWN_SANDBOX)


def test_an_unknown_template_is_refused(sdk):
    with pytest.raises(SandboxException, match=r"^404"):
        sdk.create(template=f"missing-{unique()}")


def test_connecting_by_id_reaches_the_same_machine(sdk, sbx, folder):
    again = sdk.Sandbox.connect(sbx.sandbox_id)
    assert again.is_running() is True
    assert again.commands.run(f"cd {folder} && echo $E2B_SANDBOX_ID").stdout == f"{sbx.sandbox_id}\n"


def test_connect_only_extends_and_set_timeout_also_shortens(sdk):
    with sdk.create() as sbx:
        original = sbx.get_info().end_at
        sbx.connect(timeout=60)
        assert sbx.get_info().end_at == original
        sbx.connect(timeout=LIFETIME_SECONDS + 300)
        assert sbx.get_info().end_at > original
        sdk.Sandbox.set_timeout(sbx.sandbox_id, LIFETIME_SECONDS // 2)
        assert sbx.get_info().end_at < original
        assert sbx.commands.run("echo alive").stdout == "alive\n"


def test_a_sandbox_ends_at_its_timeout(sdk):
    with sdk.create() as sbx:
        sbx.set_timeout(1)
        wait_for(lambda: not sbx.is_running(), "the sandbox to expire")
        with pytest.raises(SandboxNotFoundException):
            sbx.get_info()


def test_an_unsecured_sandbox_works_after_reconnecting(sdk):
    # Older SDKs have a second way to create, which newer ones dropped.
    create = sdk.Sandbox.beta_create if hasattr(sdk.Sandbox, "beta_create") else sdk.Sandbox.create
    with create(secure=False, metadata=labelled(), timeout=LIFETIME_SECONDS) as sbx:
        assert sdk.Sandbox.connect(sbx.sandbox_id).commands.run("echo $E2B_SANDBOX_ID").stdout == f"{sbx.sandbox_id}\n"
