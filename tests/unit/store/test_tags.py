"""Tests the history of tags, and the records of requests with an idempotency key, on both databases."""

from datetime import UTC, datetime

from hullbox.domain.idempotency import KeyedRequest, RequestKey, SavedReply
from hullbox.domain.templates.tags import TagQuery
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.store import idempotency
from hullbox.store.idempotency import KeyedRequestStore
from hullbox.store.rules import builds as build_rules
from hullbox.store.tags import TagStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from tests.harness.records import MACHINE, NOW


def test_a_tag_keeps_its_latest_assignments_and_loses_them_with_the_tag(on_database, monkeypatch):
    monkeypatch.setattr(build_rules, "MAX_ASSIGNMENTS_PER_TAG", 3)

    async def scenario(database, *_):
        templates, tags = TemplateStore(database), TagStore(database)
        for name, wanted in (("1", ("a_b", "axb")), ("2", ("a_b", "axb")), ("3", ("a_b",)), ("4", ("a_b",))):
            build = Build(name, "", BuildStatus.READY, MACHINE, wanted, NOW, disk_id=name, memory_id=name)
            template, build = await templates.add_build("t", "app", build)
        await templates.add_build("t", "app", Build("5", "", BuildStatus.WAITING, MACHINE, ("next",), NOW))

        async def histories(**query):
            by_tag = await tags.assignments_by_tag(template.id, TagQuery(limit=9, **query), 9)
            return [(tag, "".join(each.build_id for each in assignments)) for tag, assignments in by_tag.items()]

        assert await histories() == [("a_b", "432"), ("axb", "21")]
        assert await histories(search="_") == [("a_b", "432")]
        assert await tags.count(template.id) == 2
        (newest,) = await tags.assignments(template.id, "a_b", 1)
        (earlier,) = await tags.assignments(template.id, "a_b", 1, before=newest.assigned_at)
        assert (earlier.build_id, earlier.build_created_at) == ("3", NOW)

        await templates.untag(template.id, ["axb"])
        await templates.tag(build, ["axb", "a_b"])
        assert dict(await histories(by_name=True)) == {"a_b": "443", "axb": "4"}
        assert (await tags.assignments(template.id, "a_b", 2))[1].id == newest.id
        await templates.remove(template.id)
        assert await histories() == []

    on_database(scenario)


def test_a_key_is_kept_until_it_is_old_or_one_too_many_or_its_team_is_deleted(on_database, monkeypatch):
    monkeypatch.setattr(idempotency, "MAX_KEYS_PER_TEAM", 2)

    async def scenario(database, *_):
        store = KeyedRequestStore(database)
        first, second, third = (RequestKey("t", "fork", key) for key in "123")
        assert [await store.begin(key, "digest") for key in (first, second, third)] == [None] * 3
        await store.save_reply(third, SavedReply(202, b""))
        assert await store.begin(third, "other") == KeyedRequest("digest", SavedReply(202, b""))
        assert await store.begin(second, "other") == KeyedRequest("digest", None)
        cutoff = datetime.now(UTC)
        assert await store.begin(first, "again") is None

        await store.remove_before(cutoff)
        assert await store.begin(third, "again") is None
        assert await store.begin(first, "again") == KeyedRequest("again", None)
        await TeamStore(database).remove("t")
        assert await TeamStore(database).teams() == []

    on_database(scenario)
