import pytest
from e2b import AuthenticationException, SandboxQuery

from support.target import WRONG_API_KEY, labelled


def test_a_wrong_key_creates_and_lists_nothing(sdk):
    with pytest.raises(AuthenticationException):
        sdk.create(api_key=WRONG_API_KEY)
    with pytest.raises(AuthenticationException):
        sdk.Sandbox.list(SandboxQuery(metadata=labelled()), api_key=WRONG_API_KEY).next_items()


def test_a_wrong_key_cannot_touch_a_sandbox(sdk, sbx):
    for call in (sdk.Sandbox.get_info, sdk.Sandbox.connect, sdk.Sandbox.kill):
        with pytest.raises(AuthenticationException):
            call(sbx.sandbox_id, api_key=WRONG_API_KEY)
    with pytest.raises(AuthenticationException):
        sdk.Sandbox.set_timeout(sbx.sandbox_id, 1, api_key=WRONG_API_KEY)
    assert sbx.is_running() is True
