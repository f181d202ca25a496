import pytest
from e2b import SandboxException, SandboxNotFoundException

from support.copies import mark, marks
from support.target import UNKNOWN_SANDBOX, unique


def test_snapshots_are_listed_started_from_and_deleted(sdk, copies):
    with sdk.create() as source:
        mark(source, "taken")
        first = copies.snapshot(source)
        second = copies.snapshot(source, name=f"conformance-{unique()}")

        pages = source.list_snapshots(limit=1)
        [one] = pages.next_items()
        assert pages.has_next is True
        resumed = sdk.Sandbox.list_snapshots(sandbox_id=source.sandbox_id, next_token=pages.next_token)
        [other] = pages.next_items()
        assert (resumed.next_items(), pages.has_next, pages.next_token) == ([other], False, None)
        assert [one, other] in ([first, second], [second, first])

        with sdk.create(template=first.snapshot_id) as copy:
            assert marks(copy) == ["taken", "taken"]

        for taken in (first, second):
            assert [sdk.Sandbox.delete_snapshot(taken.snapshot_id) for _ in range(2)] == [True, False]
            with pytest.raises(SandboxException, match=r"^404"):
                sdk.create(template=taken.snapshot_id)
        assert source.list_snapshots().next_items() == []


def test_an_unknown_sandbox_has_no_snapshots_and_gives_none(sdk):
    assert sdk.Sandbox.list_snapshots(sandbox_id=UNKNOWN_SANDBOX).next_items() == []
    with pytest.raises(SandboxNotFoundException):
        sdk.Sandbox.create_snapshot(UNKNOWN_SANDBOX)
