"""The route for a sandbox's changes: which disks it has compared, and how it passes the result on."""

import pytest

from hullbox.rpc.generated import worker_pb2 as pb


@pytest.fixture
def sandbox_id(admin, runner):
    return runner.run(admin.expect(201, "POST /v1/sandboxes"))["id"]


async def test_a_list_joins_the_workers_batches_and_keeps_hostile_names_as_text(admin, worker, sandbox_id):
    route = f"GET /v1/sandboxes/{sandbox_id}/changes"
    assert await admin.expect(200, route) == {"changes": [], "truncated": False}
    worker.comparison = [
        pb.CompareReply(changes=[pb.FileChange(path=b"/a\n\x1b", change="added", type="file", size_bytes=0)]),
        pb.CompareReply(changes=[pb.FileChange(path=b"/\xff", change="removed", type="directory")]),
        pb.CompareReply(is_truncated=True),
    ]
    assert await admin.expect(200, route) == {
        "changes": [
            {"path": "/a\n\x1b", "path_base64": None, "change": "added", "type": "file", "size_bytes": 0},
            {"path": "/\ufffd", "path_base64": "L/8=", "change": "removed", "type": "directory", "size_bytes": None},
        ],
        "truncated": True,
    }


@pytest.mark.parametrize(("form", "media_type"), [("diff", "text/x-diff; charset=utf-8"), ("tar", "application/x-tar")])
async def test_a_diff_or_an_archive_is_passed_on_with_its_type(admin, worker, sandbox_id, form, media_type):
    worker.comparison = [pb.CompareReply(data=b"one"), pb.CompareReply(data=b"two"), pb.CompareReply()]
    reply = await admin.request(f"GET /v1/sandboxes/{sandbox_id}/changes?format={form}")
    assert (reply.content, reply.headers["content-type"]) == (b"onetwo", media_type)
    assert (worker.compare_requests[0].format, worker.compare_requests[0].limit) == (form, 100_000)


async def test_repeated_filters_reach_the_worker_one_by_one(admin, worker, sandbox_id):
    await admin.expect(200, f"GET /v1/sandboxes/{sandbox_id}/changes?path=a,b&path=/c&path=&exclude=*.pyc")
    (request,) = worker.compare_requests
    assert (request.paths, request.excludes, request.user, request.limit) == (["a,b", "/c"], ["*.pyc"], "user", 10_000)
    assert (request.old_snapshot_id, request.new_snapshot_id, request.is_template) == ("", "", True)


async def test_checkpoints_name_the_two_disks_and_a_suspended_sandbox_stays_so(admin, worker, sandbox_id):
    path = f"/v1/sandboxes/{sandbox_id}"
    for name in ("first", "second"):
        worker.vms[sandbox_id].disk = name
        checkpoint = await admin.expect(201, f"POST {path}/checkpoints", json={"name": name})
    await admin.expect(200, f"POST {path}/suspend")
    await admin.expect(200, f"GET {path}/changes?since=first&until={checkpoint['id']}")
    (request,) = worker.compare_requests
    disks = [worker.snapshots[snapshot_id].disk for snapshot_id in (request.old_snapshot_id, request.new_snapshot_id)]
    assert (disks, request.is_template, worker.state_of(sandbox_id)) == (["first", "second"], False, "suspended")


async def test_a_sandbox_from_a_snapshot_is_compared_with_it_until_that_is_deleted(admin, worker, sandbox_id):
    worker.vms[sandbox_id].disk = "saved"
    await admin.expect(201, f"POST /v1/sandboxes/{sandbox_id}/snapshots", json={"name": "made"})
    copy = await admin.expect(201, "POST /v1/sandboxes", json={"template": "made"})
    route = f"GET /v1/sandboxes/{copy['id']}/changes"
    await admin.expect(200, route)
    assert worker.snapshots[worker.compare_requests[0].old_snapshot_id].disk == "saved"
    await admin.expect(204, "DELETE /v1/templates/made")
    assert "Compare with a checkpoint instead" in (await admin.expect(409, route))["message"]


async def test_an_unknown_checkpoint_or_another_sandboxes_is_not_found(admin, worker, sandbox_id):
    other = await admin.expect(201, "POST /v1/sandboxes")
    checkpoint = await admin.expect(201, f"POST /v1/sandboxes/{other['id']}/checkpoints")
    for query in ("since=unknown", f"since={checkpoint['id']}", f"until={checkpoint['id']}", "since=%00"):
        error = await admin.expect(404, f"GET /v1/sandboxes/{sandbox_id}/changes?{query}")
        assert "has no checkpoint" in error["message"]
    assert worker.compare_requests == []


@pytest.mark.parametrize(
    "query", ["format=zip", "limit=0", "limit=100001", "path=a%00", "path=" + "a" * 4097, "exclude=a&" * 101, "paths=a"]
)
async def test_a_bad_parameter_is_named(admin, sandbox_id, query):
    error = await admin.expect(400, f"GET /v1/sandboxes/{sandbox_id}/changes?{query}")
    assert error["message"].startswith(query.partition("=")[0] + ":")
