"""The JSON of E2B's sandbox routes."""

import hashlib
import json
import re
import secrets
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandbox import Idempotency, Ingress, Sandbox, SandboxRequest
from hullbox.e2b.dispatch import ENVD_PORT

# Clients switch features on by this number.
ENVD_VERSION = "0.6.4"
_CLIENT_ID = "hullbox"
_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?")
_IDEMPOTENCY_KEY = re.compile(r"[!-~]{1,255}")

Json = dict[str, Any]
# Python code passes timeouts such as 600.0.
_WHOLE_FLOATS = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
Seconds = Annotated[int, Field(lt=2**63), _WHOLE_FLOATS]
Port = Annotated[int, Field(ge=1, le=65535)]


class Body(BaseModel):
    """Unknown fields are ignored. Known ones that we cannot honour are refused by name."""

    model_config = ConfigDict(strict=True)


class AutoResume(Body):
    enabled: bool = False


class Network(Body):
    public: Annotated[bool | None, Field(alias="allowPublicTraffic")] = None
    host_mask: Annotated[str | None, Field(alias="maskRequestHost", max_length=300)] = None
    loopback: Annotated[bool | None, Field(alias="exposeLocalhostPorts")] = None
    tls_ports: Annotated[list[Port] | None, Field(alias="httpsPorts", max_length=1000)] = None
    allow_out: Annotated[list[str] | None, Field(alias="allowOut")] = None
    deny_out: Annotated[list[str] | None, Field(alias="denyOut")] = None
    dns_servers: Annotated[list[str] | None, Field(alias="dnsServers")] = None
    egress_proxy: Annotated[Json | None, Field(alias="egressProxy")] = None
    rules: Json | None = None

    def to_ingress(self) -> Ingress:
        refuse_unsupported(
            {
                "network.allowOut": self.allow_out,
                "network.denyOut": self.deny_out,
                "network.dnsServers": self.dns_servers,
                "network.egressProxy": self.egress_proxy,
                "network.rules": self.rules,
            }
        )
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
    """Clients send true by default, so it cannot be refused. The detail says that there is none."""
    metadata: dict[str, str] | None = None
    env: Annotated[dict[str, str] | None, Field(alias="envVars")] = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None
    network: Network | None = None
    auto_pause: Annotated[bool | None, Field(alias="autoPause")] = None
    auto_resume: Annotated[AutoResume | None, Field(alias="autoResume")] = None
    paused_retention: Annotated[int | None, Field(alias="pausedRetentionSeconds")] = None
    mcp: Json | None = None
    iam: Json | None = None
    volume_mounts: Annotated[list[Json] | None, Field(alias="volumeMounts")] = None

    def to_request(self, idempotency_key: str | None) -> SandboxRequest:
        refuse_unsupported(
            {
                "autoPause": self.auto_pause,
                "autoResume": self.auto_resume and self.auto_resume.enabled,
                "pausedRetentionSeconds": self.paused_retention,
                "mcp": self.mcp is not None,
                "iam": self.iam and self.iam.get("tokens"),
                "volumeMounts": self.volume_mounts,
            }
        )
        ingress = (self.network or Network()).to_ingress()
        if ingress.token and not self.secure:
            raise InvalidError("network.allowPublicTraffic can be false only when secure is true")
        return SandboxRequest(
            template=self.template,
            lifetime_seconds=self.timeout,
            metadata=self.metadata or {},
            env=self.env or {},
            ingress=ingress,
            vcpus=self.vcpus,
            memory_mib=self.memory_mib,
            idempotency=None if idempotency_key is None else self._idempotency(idempotency_key),
        )

    def _idempotency(self, key: str) -> Idempotency:
        if not _IDEMPOTENCY_KEY.fullmatch(key):
            raise InvalidError("Idempotency-Key must be 1 to 255 visible ASCII characters")
        # Without the defaults, so that a field which a later release adds changes no digest.
        asked = json.dumps(self.model_dump(by_alias=True, exclude_defaults=True), sort_keys=True)
        return Idempotency(key, hashlib.sha256(asked.encode()).hexdigest())


class NewSandboxV2(NewSandbox):
    timeout: Seconds = 300
    secure: bool | None = True


class NewTimeout(Body):
    timeout: Seconds


class ConnectV2(Body):
    timeout: Seconds = 300
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None


class Refresh(Body):
    duration: Annotated[int, Field(ge=0, le=3600)] = 15


def refuse_unsupported(options: dict[str, object]) -> None:
    for name, used in options.items():
        if used:
            raise InvalidError(f"This server does not support the option {name}")


def sandbox_env(sandbox: Sandbox) -> dict[str, str]:
    return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sandbox.id, "E2B_TEMPLATE_ID": sandbox.template_id}


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _common(sandbox: Sandbox) -> Json:
    return {
        "sandboxID": sandbox.id,
        "templateID": sandbox.template_id,
        "alias": sandbox.template_name,
        "clientID": _CLIENT_ID,
        "envdVersion": ENVD_VERSION,
    }


def _access(sandbox: Sandbox, domain: str) -> Json:
    # Always with a token, even for `secure: false`: a reconnected client sends nothing else that names it.
    return {"domain": domain, "envdAccessToken": sandbox.access_token}


def connection(sandbox: Sandbox, domain: str) -> Json:
    traffic = {"trafficAccessToken": sandbox.ingress.token} if sandbox.ingress.token else {}
    return _common(sandbox) | _access(sandbox, domain) | traffic


def listed(sandbox: Sandbox) -> Json:
    return _common(sandbox) | {
        "startedAt": timestamp(sandbox.started_at),
        "endAt": timestamp(sandbox.expires_at),
        "cpuCount": sandbox.machine.size.vcpus,
        "memoryMB": sandbox.machine.size.memory_mib,
        "diskSizeMB": sandbox.disk_mib,
        "state": "running",
        "metadata": sandbox.metadata,
        "volumeMounts": [],
        # Newer clients raise if these two are absent.
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


def detail(sandbox: Sandbox, domain: str) -> Json:
    extra: Json = {"lifecycle": {"onTimeout": "kill", "autoResume": False}, "allowInternetAccess": False}
    if (ingress := sandbox.ingress) != Ingress():
        network = {
            "allowPublicTraffic": ingress.token is None,
            "exposeLocalhostPorts": ingress.loopback,
            "maskRequestHost": ingress.host_mask,
            "httpsPorts": ingress.tls_ports or None,
        }
        extra["network"] = {name: value for name, value in network.items() if value is not None}
    return listed(sandbox) | _access(sandbox, domain) | extra
