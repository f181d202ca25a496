"""The templates that sandboxes start from: the built-in ones, and those of teams, with their names and tags."""

from collections.abc import Sequence
from contextlib import suppress

from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.template import DEFAULT_TAG, Build, Origin, Reference, Tagged, Template
from hullbox.engine.built_in import BASE, BUILT_IN
from hullbox.engine.saved import SavedVms
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore

_MAX_TAGS_AT_ONCE = 100


class Templates:
    def __init__(self, store: TemplateStore, teams: TeamStore, saved: SavedVms) -> None:
        self._store = store
        self._teams = teams
        self._saved = saved
        self.built = store.built
        self.of_team = store.of_team
        self.builds = store.builds
        self.count_builds = store.count_builds
        self.tagged = store.tagged

    async def resolve(self, team_id: str, text: str) -> Origin:
        """`text` is a name or an id, with an optional `team/` and `:tag`. Only `base` cannot be a team's own."""
        with suppress(InvalidError):
            given = Reference.parse(text)
            tag = given.tag or DEFAULT_TAG
            built_in = BUILT_IN.get(given.name) if (given.team, tag) == (None, DEFAULT_TAG) else None
            if built_in is not BASE and (template := await self._store.get(team_id, given, or_public=True)):
                for found in await self._store.tagged(template, tag):
                    return origin_of(found)
                if not built_in:
                    raise NotFoundError(f"Template {text!r} was not found: it has no finished build tagged {tag}")
            if built_in:
                return built_in
        raise NotFoundError(
            f"Template {text[:300]!r} was not found. This server has {', '.join(BUILT_IN)} and your team's own."
        )

    async def get(self, team_id: str, text: str, *, or_public: bool = False) -> Template:
        """Whatever its tag."""
        with suppress(InvalidError):
            if template := await self._store.get(team_id, Reference.parse(text), or_public=or_public):
                return template
        if text.strip().lower().partition(":")[0] in BUILT_IN:
            raise InvalidError(
                f"The template {text.strip()} is built in, so it has no builds, and cannot be changed or deleted"
            )
        raise NotFoundError(f"Template {text[:300]!r} was not found")

    async def any_tagged(self, team_id: str, text: str) -> Tagged | None:
        with suppress(InvalidError, NotFoundError):
            return next(iter(await self._store.tagged(await self.get(team_id, text, or_public=True))), None)
        return None

    async def own_name(self, team_id: str, text: str) -> Reference:
        """For something new."""
        reference = Reference.parse(text)
        if reference.name == BASE.name:
            raise InvalidError(f"The name {BASE.name} is the built-in template's")
        if reference.team not in (None, await self._teams.name_of(team_id)):
            raise InvalidError(f"{reference.team!r} is not the name of your team")
        return reference

    async def publish(self, template: Template, is_public: bool) -> None:
        await self._store.publish(template.id, is_public)

    async def assign_tags(self, team_id: str, target: str, tags: Sequence[str]) -> tuple[Build, tuple[str, ...]]:
        wanted, template = checked_tags(tags), await self.get(team_id, target)
        if not (found := await self._store.tagged(template, Reference.parse(target).tag or DEFAULT_TAG)):
            raise NotFoundError(f"Template {target!r} was not found: no finished build has that tag")
        await self._store.tag(found[0].build, wanted)
        self._saved.collect_soon()
        return found[0].build, wanted

    async def remove_tags(self, team_id: str, text: str, tags: Sequence[str]) -> None:
        """A build goes with its last tag."""
        if DEFAULT_TAG in (doomed := checked_tags(tags)):
            raise InvalidError(f"The tag {DEFAULT_TAG} cannot be removed. Delete the template, or move the tag.")
        await self._store.untag((await self.get(team_id, text)).id, doomed)
        self._saved.collect_soon()


def origin_of(found: Tagged) -> Origin:
    build = found.build
    return Origin(
        *(build.template_id, found.template.name or "", build.machine, build.context, build.startup),
        saved_id=build.memory_id or build.disk_id,
        disk_mib=build.disk_mib,
        source_id=build.source_id,
        tagged=found,
    )


def checked_tags(tags: Sequence[str]) -> tuple[str, ...]:
    if not 0 < len(tags) <= _MAX_TAGS_AT_ONCE:
        raise InvalidError(f"Give from 1 to {_MAX_TAGS_AT_ONCE} tags")
    try:
        return tuple(dict.fromkeys(Reference.parse(f"a:{tag.strip()}").tag or "" for tag in tags))
    except InvalidError:
        raise InvalidError("A tag has 1 to 128 letters, digits, dots, dashes and underscores, and is no UUID") from None
