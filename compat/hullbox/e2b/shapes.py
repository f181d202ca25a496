"""The JSON of E2B's sandbox routes."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandbox import Sandbox, SandboxRequest

# Clients switch features on by this number.
ENVD_VERSION = "0.5.7"
_CLIENT_ID = "hullbox"

Json = dict[str, Any]
Seconds = Annotated[int, Field(lt=2**63)]


class Body(BaseModel):
    """Unknown fields are ignored. Known ones that we cannot honour are refused by name."""

    model_config = ConfigDict(strict=True)


class AutoResume(Body):
    enabled: bool = False


class NewSandbox(Body):
    template: Annotated[str, Field(alias="templateID", max_length=1024)]
    timeout: Seconds = 15
    metadata: dict[str, str] | None = None
    env: Annotated[dict[str, str] | None, Field(alias="envVars")] = None
    auto_pause: Annotated[bool | None, Field(alias="autoPause")] = None
    auto_resume: Annotated[AutoResume | None, Field(alias="autoResume")] = None
    network: Json | None = None
    mcp: Json | None = None
    iam: Json | None = None
    volume_mounts: Annotated[list[Json] | None, Field(alias="volumeMounts")] = None

    def to_request(self) -> SandboxRequest:
        refuse_unsupported(
            {
                "autoPause": self.auto_pause,
                "autoResume": self.auto_resume and self.auto_resume.enabled,
                "network": self.network,
                "mcp": self.mcp is not None,
                "iam": self.iam,
                "volumeMounts": self.volume_mounts,
            }
        )
        return SandboxRequest(self.template, self.timeout, self.metadata or {}, self.env or {})


class NewTimeout(Body):
    timeout: Seconds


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


def connection(sandbox: Sandbox, domain: str) -> Json:
    # Always with a token, even for `secure: false`: a reconnected client sends nothing else that names it.
    return _common(sandbox) | {"domain": domain, "envdAccessToken": sandbox.access_token}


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
    }


def detail(sandbox: Sandbox, domain: str) -> Json:
    lifecycle = {"onTimeout": "kill", "autoResume": False}
    return listed(sandbox) | connection(sandbox, domain) | {"lifecycle": lifecycle}
