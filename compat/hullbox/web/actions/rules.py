"""Defines the entries of the table in `routes`, and picks the values that they name out of a request.

A value is named by a source and a path in it, as in `body.quota.vcpus`. These are the sources:

    path   The parameters in the request's path.
    body   The fields that the client has set in the validated body, under their names in Python.
    reply  The JSON of a successful reply.
    noted  What the engine has noted, by kind. See `hullbox.engine.actions.notes`.

`*` stands for every field of a body's model or of a note, and for every item of a list. Only single values and lists
of them are ever taken, so a mapping such as a sandbox's variables cannot be recorded by mistake.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from hullbox.domain.actions import safe_text, safe_unknown_text
from hullbox.web.timestamps import timestamp

MAX_LIST_ITEMS = 100
_MAX_NUMBER = 2**63
_ABSENT = object()
_SET_FIELDS = "fields"


@dataclass(frozen=True)
class Target:
    """Says where to find the id and the name of what a route acts on. The first place that has a value counts."""

    ids: Sequence[str] = ()
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Rule:
    """Says how a route's requests are recorded."""

    action: str
    """Both APIs use the same name for the same change. Users filter by it, so it never changes."""
    target: Target = Target()
    details: Sequence[str] = ()
    """This is the allowlist. An entry is a place, as in `body.role`, or `name=place` to record it under that name.

    `fields` records the names of the fields that the body has set, without their values.
    """


class Values:
    """Holds the sources of one request, and reads a rule's values from them.

    Unless the request has succeeded, nothing says that its text is what it should be. Text from its body is then left
    out, and text from its path is masked more widely.
    """

    def __init__(self, sources: Mapping[str, object], *, has_succeeded: bool) -> None:
        self._sources = sources
        self._has_succeeded = has_succeeded

    def target(self, target: Target) -> tuple[str | None, str | None]:
        """Return the id and the name. What was not found has the text of the request in place of an id."""
        target_id = self._first_text(target.ids)
        name = self._first_text(target.names)
        return target_id, None if name == target_id else name

    def details(self, entries: Sequence[str]) -> dict[str, Any]:
        details: dict[str, Any] = {}
        for entry in entries:
            if entry == _SET_FIELDS:
                if isinstance(body := self._sources.get("body"), BaseModel):
                    details[_SET_FIELDS] = sorted(body.model_fields_set & type(body).model_fields.keys())
                continue
            given_name, _, place = entry.rpartition("=")
            for name, value in self._read(place):
                name = given_name or name
                if isinstance(value, list) and len(value) > MAX_LIST_ITEMS:
                    details[f"{name}.count"] = len(value)
                    value = value[:MAX_LIST_ITEMS]
                details[name] = value
        return details

    def _first_text(self, places: Sequence[str]) -> str | None:
        texts = (value for place in places for _, value in self._read(place) if isinstance(value, str) and value)
        return next(texts, None)

    def _read(self, place: str) -> Iterator[tuple[str, object]]:
        """Yield each safe value in a place. Its name is its path without the source, or its own name in a note."""
        source, *path = place.split(".")
        for steps, value in _walk(self._sources.get(source, _ABSENT), path, is_note=source == "noted"):
            safe = self._safe(value, source)
            if safe is not _ABSENT:
                yield steps[-1] if source == "noted" else ".".join(steps), safe

    def _safe(self, value: object, source: str) -> object:
        match value:
            case None:
                return None
            case int() | float() if abs(value) < _MAX_NUMBER:  # This includes the flags, and leaves out NaN.
                return value
            case datetime():
                return timestamp(value)
            case str() if self._has_succeeded or source == "noted":
                return safe_text(str(value))
            case str() if source == "path":
                return safe_unknown_text(value)
            case list() | tuple():
                items = [self._safe(item, source) for item in value]
                return _ABSENT if _ABSENT in items else items
        return _ABSENT


def _walk(value: object, path: Sequence[str], *, is_note: bool) -> Iterator[tuple[tuple[str, ...], object]]:
    if not path:
        yield (), value
    elif isinstance(value, list) and path[0] == "*":
        yield (), [found for item in value for _, found in _walk(item, path[1:], is_note=is_note)]
    else:
        may_list = is_note or isinstance(value, BaseModel)  # Any other mapping may be one of the user's.
        if isinstance(value, BaseModel):
            value = {name: getattr(value, name) for name in type(value).model_fields if name in value.model_fields_set}
        if isinstance(value, dict):
            for name in value if path[0] == "*" and may_list else value.keys() & {path[0]}:
                for steps, found in _walk(value[name], path[1:], is_note=is_note):
                    yield (name, *steps), found
