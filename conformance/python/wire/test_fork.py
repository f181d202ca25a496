import uuid
from datetime import datetime

from support.copies import mark, marks
from support.target import LIFETIME_SECONDS
from support.wire import Box, body, refusal


def test_forks_have_their_own_ids_tokens_and_timeout_and_outlive_the_source(copies):
    timeout = LIFETIME_SECONDS // 2
    with Box.create() as source:
        mark(source, "forked")
        end = source.detail()["endAt"]
        once = {"Idempotency-Key": str(uuid.uuid4())}
        results = body(copies.post_fork(source, count=2, timeout=timeout, headers=once), 201)
        assert body(copies.post_fork(source, count=2, timeout=timeout, headers=once), 201) == results
        assert body(copies.post_fork(source, headers=once), 409)["error_code"] == "idempotency_request_mismatch"
        assert [result.get("error") for result in results] == [None, None]
        one, other = [Box(result["sandbox"]) for result in results]
        assert len({source.id, one.id, other.id}) == len({source.token, one.token, other.token}) == 3
        assert one.request("GET", "/envs", headers={"X-Access-Token": source.token}).status_code == 401
        found = source.detail()
        assert (found["state"], found["endAt"]) == ("running", end)
    mark(one, "changed")
    assert marks(other) == ["forked", "forked"]
    found = other.detail()
    lifetime = datetime.fromisoformat(found["endAt"]) - datetime.fromisoformat(found["startedAt"])
    assert round((lifetime.total_seconds() - timeout) / 60) == 0


def test_a_fork_needs_a_count_in_range_and_a_running_source(copies):
    with Box.create() as source:
        assert [refusal(copies.post_fork(source, count=count)) for count in (-1, 0, 101)] == [400] * 3
        source.pause()
        assert refusal(copies.post_fork(source)) == 409
        assert source.detail()["state"] == "paused"
    assert refusal(copies.post_fork(source)) == 404
