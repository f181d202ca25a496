"""Checks the native API's replies against the document that the server itself serves."""

import json
import re
from contextlib import contextmanager
from functools import cache

import httpx
from jsonschema import Draft202012Validator

from tests.harness.waiting import PATIENCE_SECONDS


@cache
def document():
    from hullbox.api.app import ApiApp

    return json.loads(json.dumps(ApiApp(engine=None, domain="").openapi()))


def operations():
    return [(method.upper(), path, one) for path, item in document()["paths"].items() for method, one in item.items()]


def _validate(value, schema):
    Draft202012Validator(schema | {"components": document()["components"]}).validate(value)


def _described(reply):
    for method, path, operation in operations():
        pattern = re.sub(r"{\w+}", "[^/]+", path)
        if method == reply.request.method and re.fullmatch(pattern, reply.request.url.path):
            status = str(reply.status_code)
            return operation["responses"].get(status) or operation["responses"][f"{status[0]}XX"]
    return None


def check(reply):
    if reply.request.url.path.startswith("/v1/") and "e2b-sandbox-port" not in reply.request.headers:
        if (described := _described(reply)) is None:
            assert reply.status_code in (404, 405) or reply.request.url.path == "/v1/openapi.json"
        elif reply.status_code != 204:
            content = described["content"][reply.headers["content-type"]]
            if reply.headers["content-type"] == "application/json":
                _validate(reply.json(), content["schema"])
    return reply


@contextmanager
def following(server, path, *, key=None, last_id=None, **query):
    """Yields an iterator of each event's id, name and data. A message with only an id has no name."""

    def events():
        fields = {}
        for line in reply.iter_lines():
            if line:
                fields.update([line.partition(": ")[::2]])
                continue
            if name := fields.get("event"):
                _validate(data := json.loads(fields["data"]), schemas[name])
                yield fields.get("id"), name, data
            elif "id" in fields:
                yield fields["id"], None, None
            fields = {}

    headers = {"X-API-Key": key or server.key} | ({"Last-Event-ID": last_id} if last_id else {})
    with httpx.stream(
        "GET", server.url + path, params=query, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False
    ) as reply:
        assert reply.status_code == 200, reply.read()
        schemas = _described(reply)["content"]["text/event-stream"]["x-events"]
        yield events()
