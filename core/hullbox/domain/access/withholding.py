"""Takes out of a record what a viewer may not see: tokens, environment values, and text that could repeat them.

Text that a guest has written is left out instead of masked, because masking misses values that are short, cut off,
or no longer known.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from hullbox.domain.events.webhook import Webhook
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.domain.templates.template import Build, LogLine
from hullbox.domain.timeline.entries import Entry, EntryKind

WITHHELD = "[withheld]"

_PROCESS_MESSAGES = ("Process started", "Process ended")
_PROCESS_FIELDS = ("pid", "user", "exit_code")
_OUTPUT_FIELDS = ("stdout", "stderr", "results", "traceback")
_SOURCE_FIELDS = ("command", "code")
_START_OF_CAUSE = re.compile(r"[:.]\s")
_INSTRUCTION_NAME = re.compile(
    r"(?:ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL|USER"
    r"|VOLUME|WORKDIR)\b",
    re.IGNORECASE,
)
_STEP_TITLE = re.compile(
    r"(?:CACHED )?\[(?:[0-9]{1,5}/|line )[0-9]{1,5}\]" + f"(?: {_INSTRUCTION_NAME.pattern})?", re.IGNORECASE
)


def sandbox_for_viewer(sandbox: Sandbox) -> Sandbox:
    """Empty the tokens and the variables, and hide the values of header rules and the proxy's login."""
    network = sandbox.network
    headers = {host: dict.fromkeys(rules, WITHHELD) for host, rules in network.headers.items()}
    proxy = network.proxy and replace(network.proxy, username=network.proxy.username and WITHHELD)
    return replace(
        sandbox,
        env={},
        access_token="",
        # An empty token still says that the ports are private.
        ingress=replace(sandbox.ingress, token=sandbox.ingress.token and ""),
        network=replace(network, headers=headers, proxy=proxy),
    )


def event_for_viewer(event: Event) -> Event:
    """Cut the cause off one of the server's warnings and errors, since it may quote the guest's console."""
    return replace(event, message=_without_cause(event.level, event.message))


def guest_event_for_viewer(event: Event) -> Event:
    """Keep of a guest's event only that a process has started or ended, without its command line."""
    if event.message not in _PROCESS_MESSAGES:
        return replace(event, message=WITHHELD, fields={})
    return replace(event, fields={name: value for name, value in event.fields.items() if name in _PROCESS_FIELDS})


def entry_for_viewer(entry: Entry) -> Entry:
    """Leave the output out of a timeline's entry, and hide its command or code, which may set a variable."""
    fields = {name: value for name, value in entry.fields.items() if name not in _OUTPUT_FIELDS}
    if len(fields) < len(entry.fields):
        fields["output_withheld"] = "viewer"
    fields |= {name: WITHHELD for name in _SOURCE_FIELDS if fields.get(name)}
    if "message" in fields:
        fields["message"] = _without_cause(fields.get("level", "error"), fields["message"])
    if entry.kind in (EntryKind.EGRESS, EntryKind.CREDENTIAL, EntryKind.POLICY):
        fields = audit_details_for_viewer(fields)
    return replace(entry, fields=fields)


def audit_details_for_viewer(details: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the path of a guest's request, where some APIs take their token."""
    return {name: value for name, value in details.items() if name != "path"}


def build_for_viewer(build: Build) -> Build:
    """Keep of a build's failure only its step's number and instruction name, since the message quotes its output."""
    if build.failure is None:
        return build
    message = f"The build failed at step {build.failure.step}. A member's key shows why."
    name = _INSTRUCTION_NAME.match(build.failure.instruction)
    return replace(build, failure=replace(build.failure, message=message, instruction=name[0] if name else ""))


def step_line_for_viewer(line: LogLine) -> LogLine:
    """Keep of a line that announces a build's step only the step's number and its instruction's name."""
    title = _STEP_TITLE.match(line.message)
    return replace(line, message=title[0] if title else WITHHELD)


def webhook_for_viewer(webhook: Webhook) -> Webhook:
    """Keep of a webhook's URL only its origin, since many receivers have their secret in the path."""
    url = urlsplit(webhook.url)
    return replace(webhook, url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}")


def _without_cause(level: str, message: str) -> str:
    return _START_OF_CAUSE.split(message, maxsplit=1)[0] if level in ("warn", "error") else message
