"""The JSON of E2B's sandbox routes."""

import re
import secrets
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import InvalidError
from hullbox.domain.lifecycle import LifecyclePolicy, OnTimeout
from hullbox.domain.sandbox import Idempotency, Ingress, Sandbox, SandboxRequest
from hullbox.domain.template import TaggedBuild
from hullbox.e2b.dispatch import ENVD_PORT
from hullbox.e2b.errors import refuse_unsupported
from hullbox.e2b.rest.network import EgressOptions, described
from hullbox.web.bodies import Body, timestamp

# Clients switch features on by this number.
ENVD_VERSION = "0.6.4"
_CLIENT_ID = "hullbox"
_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?")

Json = dict[str, Any]
# Python code passes timeouts such as 600.0.
_WHOLE_FLOATS = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
Seconds = Annotated[int, Field(lt=2**63), _WHOLE_FLOATS]
Port = Annotated[int, Field(ge=1, le=65535)]


class AutoResume(Body):
    enabled: bool = False


class VolumeMount(Body):
    name: str
    path: str


class Network(EgressOptions):
    public: Annotated[bool | None, Field(alias="allowPublicTraffic")] = None
    host_mask: Annotated[str | None, Field(alias="maskRequestHost", max_length=300)] = None
    loopback: Annotated[bool | None, Field(alias="exposeLocalhostPorts")] = None
    tls_ports: Annotated[list[Port] | None, Field(alias="httpsPorts", max_length=1000)] = None

    def to_ingress(self) -> Ingress:
        if self.host_mask and not _HOST.fullmatch(self.host_mask.replace("${PORT}", "1")):
            raise InvalidError("network.maskRequestHost: expected an ASCII host with an optional port, as in a:${PORT}")
        if ENVD_PORT in (self.tls_ports or ()):
            raise InvalidError(f"network.httpsPorts: port {ENVD_PORT} is envd's")
        return Ingress(
            token=secrets.token_hex(32) if self.public is False else None,
            host_mask=self.host_mask or None,
            loopback=self.loopback is not False,
            tls_ports=tuple(self.tls_ports or ()),
        )


class NewSandbox(Body):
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
    """Not E2B's."""
    mcp: Json | None = None
    iam: Json | None = None
    volume_mounts: Annotated[list[VolumeMount] | None, Field(alias="volumeMounts")] = None

    def to_request(self, idempotency_key: str | None) -> SandboxRequest:
        refuse_unsupported(
            {
                "mcp": self.mcp is not None,
                "iam": self.iam and self.iam.get("tokens"),
            }
        )
        network = self.network or Network()
        ingress = network.to_ingress()
        if ingress.token and not self.secure:
            raise InvalidError("network.allowPublicTraffic can be false only when secure is true")
        asked = self.model_dump(by_alias=True, exclude_defaults=True)
        return SandboxRequest(
            template=self.template,
            policy=self._policy(),
            metadata=self.metadata or {},
            env=self.env or {},
            ingress=ingress,
            network=network.to_policy(self.allow_internet_access, NetworkPolicy()),
            vcpus=self.vcpus,
            memory_mib=self.memory_mib,
            memory=self.memory is not False,
            mounts=tuple((mount.path, mount.name) for mount in self.volume_mounts or ()),
            idempotency=None if idempotency_key is None else Idempotency.of(idempotency_key, asked),
        )

    def _policy(self) -> LifecyclePolicy:
        suspend = OnTimeout.SUSPEND_DISK if self.auto_pause_memory is False else OnTimeout.SUSPEND
        return LifecyclePolicy(
            lifetime_seconds=self.timeout,
            on_timeout=suspend if self.auto_pause else OnTimeout.DELETE,
            wake_on_traffic=self.auto_resume is not None and self.auto_resume.enabled,
            retention_seconds=self.paused_retention,
        )


class NewSandboxV2(NewSandbox):
    timeout: Seconds = 300
    secure: bool | None = True


class NewTimeout(Body):
    timeout: Seconds


class Connect(Body):
    timeout: Seconds
    memory: bool | None = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None


class ConnectV2(Connect):
    timeout: Seconds = 300


class Resume(Connect):
    timeout: Seconds = 15
    auto_pause: Annotated[bool | None, Field(alias="autoPause")] = None


class Pause(Body):
    memory: bool | None = None
    require_healthy_guest: Annotated[bool | None, Field(alias="requireHealthyGuest")] = None


class Retention(Body):
    seconds: Annotated[int | None, Field(alias="pausedRetentionSeconds")]


class Fork(Body):
    timeout: Seconds = 15
    count: int = 1


class NewSnapshot(Body):
    name: Annotated[str | None, Field(max_length=1024)] = None
    memory: bool | None = None


class Refresh(Body):
    duration: Annotated[int, Field(ge=0, le=3600)] = 15


def sandbox_env(sandbox: Sandbox) -> dict[str, str]:
    return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sandbox.id, "E2B_TEMPLATE_ID": sandbox.template_id}


def _common(sandbox: Sandbox) -> Json:
    return {
        "sandboxID": sandbox.id,
        "templateID": sandbox.template_id,
        "clientID": _CLIENT_ID,
        "envdVersion": ENVD_VERSION,
    } | ({"alias": sandbox.template_name} if sandbox.template_name else {})


def _access(sandbox: Sandbox, domain: str) -> Json:
    # Always with a token, even for `secure: false`: a reconnected client sends nothing else that names it.
    return {"domain": domain, "envdAccessToken": sandbox.access_token}


def connection(sandbox: Sandbox, domain: str) -> Json:
    traffic = {"trafficAccessToken": sandbox.ingress.token} if sandbox.ingress.token else {}
    return _common(sandbox) | _access(sandbox, domain) | traffic


def listed(sandbox: Sandbox) -> Json:
    parked = sandbox.owner_pause
    return _common(sandbox) | {
        "startedAt": timestamp(sandbox.started_at),
        "endAt": timestamp(parked.since if parked else sandbox.expires_at),
        "cpuCount": sandbox.machine.size.vcpus,
        "memoryMB": sandbox.machine.size.memory_mib,
        "diskSizeMB": sandbox.disk_mib,
        "state": "paused" if parked else "running",
        "metadata": sandbox.metadata,
        "volumeMounts": [{"name": mount.name, "path": mount.path} for mount in sandbox.mounts],
        # Newer clients raise if these two are absent.
        "pausedRetentionSeconds": sandbox.policy.retention_seconds,
        "expiresAt": timestamp(parked.delete_at) if parked and parked.delete_at else None,
    }


def detail(sandbox: Sandbox, domain: str) -> Json:
    on_timeout = "kill" if sandbox.policy.on_timeout == OnTimeout.DELETE else "pause"
    lifecycle = {"onTimeout": on_timeout, "autoResume": sandbox.policy.wake_on_traffic}
    extra: Json = {"lifecycle": lifecycle, "allowInternetAccess": sandbox.network.internet}
    ingress, egress = sandbox.ingress, described(sandbox.network)
    if egress or ingress != Ingress():
        network = {
            "allowPublicTraffic": ingress.token is None,
            "exposeLocalhostPorts": ingress.loopback,
            "maskRequestHost": ingress.host_mask,
            "httpsPorts": ingress.tls_ports or None,
        }
        extra["network"] = {name: value for name, value in network.items() if value is not None} | egress
    return listed(sandbox) | _access(sandbox, domain) | extra


def snapshot_info(snapshot: TaggedBuild) -> Json:
    template = snapshot.template
    names = [f"{template.team_name}/{template.name}"] if template.name else []
    return {"snapshotID": f"{names[0] if names else template.id}:{snapshot.tag}", "names": names}
