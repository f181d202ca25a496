"""E2B's API reports an error as the native one does, except where E2B's clients expect another status or wording."""

import json

import pytest
from connectrpc.code import Code as RpcCode
from starlette.requests import ClientDisconnect

from hullbox.api import errors as native
from hullbox.domain import errors
from hullbox.e2b import errors as e2b
from hullbox.guest.protocol import Code, RefusedError


@pytest.mark.parametrize(
    ("error", "native_status", "native_code", "e2b_status", "rpc_code"),
    [
        (errors.SandboxPausedError("a"), 409, "conflict", 409, RpcCode.FAILED_PRECONDITION),
        (errors.UnusableSnapshotError("a"), 409, "unusable_snapshot", 409, RpcCode.FAILED_PRECONDITION),
        (errors.SandboxNotFoundError("a"), 404, "not_found", 404, RpcCode.UNAVAILABLE),
        (errors.TooManyBuildsError("a"), 400, "invalid", 429, RpcCode.RESOURCE_EXHAUSTED),
        (errors.TooManyCredentialsError("a"), 400, "invalid", 409, RpcCode.RESOURCE_EXHAUSTED),
        (errors.UnknownOutcomeError("a"), 409, "conflict", 422, RpcCode.FAILED_PRECONDITION),
        (errors.NoRoomForVmError("a"), 429, "no_capacity", 429, RpcCode.RESOURCE_EXHAUSTED),
        (errors.NoSpaceError("a"), 507, "no_space", 507, RpcCode.RESOURCE_EXHAUSTED),
        (errors.BusyError("a"), 503, "unavailable", 503, RpcCode.UNAVAILABLE),
        (errors.VmError("a"), 500, "failed", 500, RpcCode.INTERNAL),
        (ClientDisconnect(), 400, "invalid", 400, RpcCode.CANCELED),
        (RefusedError(Code.EXISTS, "a"), 409, "conflict", 409, RpcCode.ALREADY_EXISTS),
        (RefusedError(Code.UNKNOWN_USER, "a"), 400, "invalid", 401, RpcCode.UNAUTHENTICATED),
        (RefusedError(Code.NO_SPACE, "a"), 507, "no_space", 507, RpcCode.INTERNAL),
    ],
)
def test_an_error_has_a_status_in_each_api(error, native_status, native_code, e2b_status, rpc_code):
    reply = native.error_response(error)
    assert (reply.status_code, json.loads(reply.body)["code"]) == (native_status, native_code)
    assert e2b.error_response(error).status_code == e2b_status
    assert e2b.rpc_error(error).code == rpc_code


@pytest.mark.parametrize("code", Code)
def test_every_refusal_of_the_agent_reaches_the_client_with_its_message(code):
    error = RefusedError(code, "a {name} with a lone \ud800")
    messages = {native.error_body(error).message, e2b.error_body(error)["message"], e2b.rpc_error(error).message}
    assert messages == {"a {name} with a lone ?"}


def test_e2bs_words_come_before_our_own_message():
    message = e2b.error_body(errors.TooManyBuildsError("Wait for {one}."))["message"]
    assert message == "You have reached the maximum number of concurrent template builds. Wait for {one}."


def test_only_an_error_that_e2b_has_a_code_for_carries_one():
    assert e2b.error_body(errors.KeyReusedError("a"))["error_code"] == "idempotency_request_mismatch"
    assert e2b.error_body(errors.InvalidError("a")) == {"code": 400, "message": "a"}
