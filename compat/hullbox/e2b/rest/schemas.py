"""Defines the JSON of E2B's sandbox routes: first the request bodies, and then the functions that write replies."""

import re
import secrets
from typing import Annotated

from pydantic import BeforeValidator, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy, Memory, OnTimeout
from hullbox.domain.sandboxes.sandbox import Idempotency, Ingress, Sandbox, SandboxRequest
from hullbox.domain.sandboxes.sizes import SizeRange
from hullbox.e2b.dispatch import ENVD_PORT
from hullbox.e2b.rest.models import Json, RequestBody
from hullbox.e2b.rest.network.iam import IamOptions
from hullbox.e2b.rest.network.policy import EgressOptions, egress_fields
from hullbox.mcp_gateway import config as mcp_config
from hullbox.web.timestamps import timestamp

# Clients switch features on by this number.
ENVD_VERSION = "0.6.4"
_CLIENT_ID = "hullbox"
_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?")


def _accept_whole_float(value: object) -> object:
    """Turn a timeout such as 600.0, which Python code often passes, into an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Seconds = Annotated[int, Field(lt=2**63), BeforeValidator(_accept_whole_float)]
Port = Annotated[int, Field(ge=1, le=65535)]


class AutoResume(RequestBody):
    """Says whether a request to a paused sandbox wakes it."""

    enabled: bool = False


class VolumeMount(RequestBody):
    """Names a volume, and the path at which a new sandbox mounts it."""

    name: str
    path: str


class Network(EgressOptions):
    """Holds a new sandbox's egress options, and those for visitors of its ports."""

    public: Annotated[bool | None, Field(alias="allowPublicTraffic")] = None
    host_mask: Annotated[str | None, Field(alias="maskRequestHost", max_length=300)] = None
    loopback: Annotated[bool | None, Field(alias="exposeLocalhostPorts")] = None
    tls_ports: Annotated[list[Port] | None, Field(alias="httpsPorts", max_length=1000)] = None

    def to_ingress(self, private_by_default: bool) -> Ingress:
        if self.host_mask and not _HOST.fullmatch(self.host_mask.replace("${PORT}", "1")):
            raise InvalidError("network.maskRequestHost: expected an ASCII host with an optional port, as in a:${PORT}")
        if ENVD_PORT in (self.tls_ports or ()):
            raise InvalidError(f"network.httpsPorts: port {ENVD_PORT} is envd's")
        # The Python SDK adds `allowPublicTraffic: true` to any other option. Only by itself is that surely the user's.
        asks_for_public = self.public and self.model_fields_set == {"public"}
        is_private = self.public is False or (private_by_default and not asks_for_public)
        return Ingress(
            token=secrets.token_hex(32) if is_private else None,
            host_mask=self.host_mask or None,
            loopback=self.loopback is not False,
            tls_ports=tuple(self.tls_ports or ()),
        )


class NewSandbox(RequestBody):
    """Describes a sandbox to create."""

    template: Annotated[str, Field(alias="templateID", max_length=1024)]
    timeout: Seconds = 15
    secure: bool | None = None
    allow_internet_access: bool | None = None
    metadata: dict[str, str] | None = None
    env: Annotated[dict[str, str] | None, Field(alias="envVars")] = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None
    network: Network | None = None
    auto_pause: Annotated[bool | None, Field(alias="autoPause")] = None
    auto_pause_memory: Annotated[bool | None, Field(alias="autoPauseMemory")] = None
    auto_resume: Annotated[AutoResume | None, Field(alias="autoResume")] = None
    paused_retention: Annotated[int | None, Field(alias="pausedRetentionSeconds")] = None
    memory: bool | None = None
    """This field is Hullbox's own. If it is false, a sandbox that is made from a snapshot boots from its disk."""
    mcp: Json | None = None
    """This is only checked here. The client starts these servers itself, with a command in the new sandbox."""
    iam: IamOptions | None = None
    volume_mounts: Annotated[list[VolumeMount] | None, Field(alias="volumeMounts")] = None

    def to_request(self, idempotency_key: str | None, *, private_by_default: bool = False) -> SandboxRequest:
        try:
            mcp_config.check(self.mcp or {})
        except mcp_config.ConfigError as error:
            raise InvalidError(str(error)) from None
        identity_tokens = self.iam.to_audiences() if self.iam else {}
        network = self.network or Network()
        ingress = network.to_ingress(private_by_default)
        if network.public is False and not self.secure:
            raise InvalidError("network.allowPublicTraffic can be false only when secure is true")
        return SandboxRequest(
            template=self.template,
            policy=self._lifecycle_policy(),
            metadata=self.metadata or {},
            env=self.env or {},
            ingress=ingress,
            network=network.to_policy(self.allow_internet_access, NetworkPolicy(identity_tokens=identity_tokens)),
            vcpus=self.vcpus,
            memory_mib=self.memory_mib,
            memory=self.memory is not False,
            mounts=tuple((mount.path, mount.name) for mount in self.volume_mounts or ()),
            idempotency=self._idempotency(idempotency_key),
            mcp_servers=tuple(self.mcp or ()),
        )

    def _idempotency(self, key: str | None) -> Idempotency | None:
        if key is None:
            return None
        return Idempotency.of(key, self.model_dump(by_alias=True, exclude_defaults=True))

    def _lifecycle_policy(self) -> LifecyclePolicy:
        suspend = OnTimeout.SUSPEND_DISK if self.auto_pause_memory is False else OnTimeout.SUSPEND
        return LifecyclePolicy(
            lifetime_seconds=self.timeout,
            on_timeout=suspend if self.auto_pause else OnTimeout.DELETE,
            wake_on_traffic=self.auto_resume is not None and self.auto_resume.enabled,
            retention_seconds=self.paused_retention,
            suspend_mode=suspend,
        )


class NewSandboxV2(NewSandbox):
    """Describes a sandbox to create, with the defaults of the newer route."""

    timeout: Seconds = 300
    secure: bool | None = True


class NewTimeout(RequestBody):
    """Sets a sandbox's timeout, which counts from now."""

    timeout: Seconds


class Connect(RequestBody):
    """Asks to use a sandbox, which is woken if it is paused."""

    timeout: Seconds
    memory: bool | None = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None


class ConnectV2(Connect):
    """Asks to use a sandbox, with the default timeout of the newer route."""

    timeout: Seconds = 300


class Resume(Connect):
    """Asks to wake a paused sandbox, and may change what happens at its timeout."""

    timeout: Seconds = 15
    auto_pause: Annotated[bool | None, Field(alias="autoPause")] = None


class Pause(RequestBody):
    """Says how to pause a sandbox."""

    memory: bool | None = None
    require_healthy_guest: Annotated[bool | None, Field(alias="requireHealthyGuest")] = None


class Retention(RequestBody):
    """Sets how long a paused sandbox is kept."""

    seconds: Annotated[int | None, Field(alias="pausedRetentionSeconds")]


class Fork(RequestBody):
    """Says how many copies of a sandbox to make, and gives their timeout."""

    timeout: Seconds = 15
    count: int = 1


class NewSnapshot(RequestBody):
    """Describes a snapshot to take."""

    name: Annotated[str | None, Field(max_length=1024)] = None
    memory: bool | None = None


class Refresh(RequestBody):
    """Asks that a sandbox live for at least this many more seconds."""

    duration: Annotated[int, Field(ge=0, le=3600)] = 15


def sandbox_env(sandbox: Sandbox) -> dict[str, str]:
    """Return the environment variables that E2B sets in every sandbox."""
    return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sandbox.id, "E2B_TEMPLATE_ID": sandbox.template_id}


def sandbox_connection(sandbox: Sandbox, domain: str) -> Json:
    """Describe a sandbox in the reply to a create or a connect, with all that a client needs to use it."""
    reply = _identity_fields(sandbox) | _access_fields(sandbox, domain)
    if sandbox.ingress.token:
        reply["trafficAccessToken"] = sandbox.ingress.token
    return reply


def sandbox_summary(sandbox: Sandbox) -> Json:
    """Describe a sandbox in a list. To E2B's clients it is paused only if its owner has paused it."""
    owner_pause = sandbox.owner_pause
    return _identity_fields(sandbox) | {
        "startedAt": timestamp(sandbox.started_at),
        "endAt": timestamp(owner_pause.since if owner_pause else sandbox.expires_at),
        "diskSizeMB": sandbox.disk_mib,
        "state": "paused" if owner_pause else "running",
        "metadata": sandbox.metadata,
        "volumeMounts": [{"name": mount.name, "path": mount.path} for mount in sandbox.mounts],
        # Newer clients raise if these two are absent.
        "pausedRetentionSeconds": sandbox.policy.retention_seconds,
        "expiresAt": timestamp(owner_pause.delete_at) if owner_pause and owner_pause.delete_at else None,
    }


def sandbox_details(sandbox: Sandbox, domain: str) -> Json:
    """Describe a sandbox in full, in the reply to a GET of it."""
    reply = sandbox_summary(sandbox) | _access_fields(sandbox, domain) | size_range_fields(sandbox.size_range)
    on_timeout = "kill" if sandbox.policy.on_timeout == OnTimeout.DELETE else "pause"
    reply["lifecycle"] = {"onTimeout": on_timeout, "autoResume": sandbox.policy.wake_on_traffic}
    if sandbox.owner_pause and not sandbox.intent:
        reply["pauseMode"] = "full" if sandbox.owner_pause.memory == Memory.KEPT else "filesystem"
    reply["allowInternetAccess"] = sandbox.network.internet
    egress = egress_fields(sandbox.network)
    if egress or sandbox.ingress != Ingress():
        reply["network"] = _ingress_fields(sandbox.ingress) | egress
    return reply


def size_range_fields(size_range: SizeRange) -> Json:
    """Give the largest size of a sandbox, or of a template's sandboxes. A part of the size that is fixed has none."""
    fields = {"maxCpuCount": size_range.max_vcpus, "maxMemoryMB": size_range.max_memory_mib}
    return {name: value for name, value in fields.items() if value is not None}


def _identity_fields(sandbox: Sandbox) -> Json:
    fields = {
        "sandboxID": sandbox.id,
        "templateID": sandbox.template_id,
        "clientID": _CLIENT_ID,
        "envdVersion": ENVD_VERSION,
        "cpuCount": sandbox.machine.size.vcpus,
        "memoryMB": sandbox.machine.size.memory_mib,
    }
    if sandbox.template_name:
        fields["alias"] = sandbox.template_name
    return fields


def _access_fields(sandbox: Sandbox, domain: str) -> Json:
    # There is a token even for `secure: false`, since a reconnected client sends nothing else that names the sandbox.
    # A viewer's copy of the record has none.
    return {"domain": domain} | ({"envdAccessToken": sandbox.access_token} if sandbox.access_token else {})


def _ingress_fields(ingress: Ingress) -> Json:
    fields: Json = {"allowPublicTraffic": ingress.token is None, "exposeLocalhostPorts": ingress.loopback}
    if ingress.host_mask is not None:
        fields["maskRequestHost"] = ingress.host_mask
    if ingress.tls_ports:
        fields["httpsPorts"] = ingress.tls_ports
    return fields
