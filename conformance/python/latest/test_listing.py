from datetime import timedelta

from e2b import SandboxQuery

from support.target import labelled, unique


def test_order_start_time_and_template_narrow_the_list(sdk):
    group = {"group": unique()}

    def listed(order=None, **query):
        pages = sdk.Sandbox.list(SandboxQuery(metadata=labelled(group), **query), limit=1, order=order)
        found = []
        while pages.has_next:
            found += [row.sandbox_id for row in pages.next_items()]
        return found

    with sdk.create(metadata=group) as older, sdk.create(metadata=group) as newer:
        both, info = [newer.sandbox_id, older.sandbox_id], newer.get_info()
        assert (listed("desc"), listed("asc")) == (both, both[::-1])
        assert listed(started_after=info.started_at) == [newer.sandbox_id]
        assert listed(started_after=info.started_at + timedelta(hours=1)) == []
        assert listed(template="base") == listed(template=info.template_id) == both
        assert listed(template=f"missing-{unique()}") == []
