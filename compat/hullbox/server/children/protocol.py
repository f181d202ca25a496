"""Defines what the supervisor and one of its child processes say to each other.

The supervisor writes a `ChildConfig` to the child's standard input, as one line of JSON, and keeps the pipe open. The
child writes `READY` to its standard output once it has started. If it cannot start, it writes the reason and exits.
"""

from typing import Any, Literal

from pydantic import BaseModel

from hullbox.config.endpoint import Endpoint
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.siblings.mailbox import MailboxAddress

Role = Literal["worker", "gateway", "front", "relay", "watchdog"]
READY = b"ready\n"


class ChildConfig(BaseModel):
    """Holds all that a child process needs in order to start. Each role reads only some of the fields."""

    settings: dict[str, Any]
    number: int = 0
    """Which of its role's processes this is, counted from 0."""
    endpoint: Endpoint
    first_key: tuple[str, str] = ("", "")
    """The hash and the hint of the installation's first API key, which the front end registers."""
    port: int
    """The port on which this machine serves the API, or on a cluster's worker the relay. The gateway needs it."""
    listeners: list[int] = []
    """The inherited descriptors on which the front end serves the APIs."""
    metrics_listeners: list[int] = []
    """The inherited descriptors on which the front end serves metrics, or the relay serves health probes."""
    tls_pem: str = ""
    """The gateway gets the egress certificate authority here. The worker gets it without its key."""
    mailbox: MailboxAddress | None = None
    """The inherited descriptors through which a front end reaches its siblings. It is None if there are none."""
    run_id: str = ""
    """This differs at each start of the siblings."""
    certificate_file: int = -1
    """The inherited descriptor of the `SharedCertificate`. Only the front end has one."""
    membership: Membership | None = None
    """The cluster that this machine belongs to. It is None on a standalone server."""
    lease_file: int = -1
    """The inherited descriptor of the lease file. Only a cluster's worker has one."""


def settings_for_children(settings: Settings) -> dict[str, Any]:
    """Return the settings with the numbers of processes filled in, on which a child that starts later must agree."""
    counts = {"front_end_processes": settings.front_end_count, "gateway_processes": settings.gateway_count}
    return settings.model_dump(mode="json") | counts


def settings_without_database(settings: Settings) -> dict[str, Any]:
    """Return the settings for a child that must not learn the database's URL, which is all but the front end."""
    return settings_for_children(settings) | {"database_url": None}
