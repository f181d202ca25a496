"""Builds templates through the pinned SDK, or as any client could."""

import hashlib
from urllib.parse import unquote

from e2b import Template

from tests.harness.sealed import web
from tests.harness.waiting import wait_until


def from_base(**options):
    return Template(**options).from_base_image()


def build(server, template, name="made", **options):
    """Returns the log. At this size a build from `base` begins with a restore, and not a boot."""
    lines = []
    with server.as_default():
        Template.build(
            template, name, on_build_logs=lambda entry: lines.append(entry.message), **{"memory_mb": 512} | options
        )
    return lines


class RawBuild:
    def __init__(self, server, name="made", **fields):
        self._server = server
        reply = server.request("POST", "/v3/templates", json={"name": name, "memoryMB": 512} | fields).json()
        self.template_id, self.id = reply["templateID"], reply["buildID"]
        self._path = f"/templates/{self.template_id}/builds/{self.id}"

    def upload(self, content):
        """Returns the COPY step for it, and the reply to the upload."""
        digest = hashlib.sha256(content).hexdigest()
        url = self._server.request("GET", f"/templates/{self.template_id}/files/{digest}").json()["url"]
        reply = self._server.request("PUT", url.removeprefix(self._server.url), key=None, content=content)
        return {"type": "COPY", "args": [".", "/srv/"], "filesHash": digest}, reply

    def start(self, *steps, expect=202, **fields):
        """A step that is text is a RUN."""
        listed = [{"type": "RUN", "args": [step]} if isinstance(step, str) else step for step in steps]
        self.reply = self._server.request("POST", f"/v2{self._path}", json={"steps": listed} | fields)
        assert self.reply.status_code == expect, self.reply.text
        return self

    def status(self):
        return self._server.request("GET", f"{self._path}/status").json()

    def lines(self):
        return [entry["message"] for entry in self.status()["logEntries"]]

    def await_line(self, line):
        wait_until(lambda: line in self.lines(), f"the build says {line}")
        return self

    def outcome(self):
        """The failing step and the cause, or None."""
        wait_until(lambda: self.status()["status"] != "building", "the build has ended")
        reason = self.status().get("reason")
        return reason and (reason["step"], reason["message"])


def mirror_debian(world, repository):
    """Serves a folder of packages in the sealed network, and returns the line with which apt finds it."""

    def page(request):
        path = repository / unquote(request.target).rpartition("/")[2]
        return web.Reply(body=path.read_bytes()) if path.is_file() else web.Reply(404)

    world.pages["/debian/"] = page
    return "deb [trusted=yes] http://files.test/debian ./"
