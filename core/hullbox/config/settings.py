"""Defines and loads the settings. A flag overrides a HULLBOX_* variable, which overrides the TOML file."""

import difflib
import os
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hullbox.config import validators
from hullbox.config.address import Address
from hullbox.config.endpoint import parse_public_url
from hullbox.config.layout import Layout
from hullbox.config.toml_file import read_toml
from hullbox.domain.errors import HostError
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.domain.templates.image import parse_registry

ENV_PREFIX = "HULLBOX_"
CONFIG_VARIABLE = "HULLBOX_CONFIG"
CLIENT_VARIABLES = ("HULLBOX_URL", "HULLBOX_API_KEY", "HULLBOX_TEAM", "HULLBOX_SOURCE_KEY")
"""The command line reads these, and they are not settings."""
DEFAULT_CONFIG = Path("/etc/hullbox/hullbox.toml")

_LIST = BeforeValidator(validators.string_list)
Prefixes = Annotated[dict[str, str], NoDecode, BeforeValidator(validators.image_prefix_map)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
# A file that is read again keeps its symbolic links, since certbot and Kubernetes replace it by changing those.
WatchedPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Listen = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
Url = Annotated[str, AfterValidator(validators.http_url)]
Networks = Annotated[tuple[IPv4Network | IPv6Network, ...], NoDecode, BeforeValidator(validators.networks)]
ProcessCount = Annotated[int, Field(ge=1, le=32)]
Delays = Annotated[
    tuple[Annotated[int, Field(ge=1, le=86400)], ...],
    Field(max_length=20),
    NoDecode,
    BeforeValidator(validators.split_list),
]


def _built_in_name(name: str) -> str:
    if name not in BUILT_IN_TEMPLATES:
        raise ValueError(f"{name!r} is not a built-in template. Those are {', '.join(BUILT_IN_TEMPLATES)}")
    return name


def _default_process_count() -> int:
    """Return one process for each 8 cores, and at most 8. The other cores are left to the guests."""
    return max(1, min(8, len(os.sched_getaffinity(0)) // 8))


BuiltInName = Annotated[str, AfterValidator(_built_in_name)]


class Settings(BaseSettings):
    """Holds every setting. docs/settings.md describes each one, and a test keeps the two in step."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    # The server
    listen: Listen = "localhost:4855"
    public_url: Annotated[str, AfterValidator(parse_public_url)] | None = None
    tls_cert_path: WatchedPath | None = None
    tls_key_path: WatchedPath | None = None
    data_dir: AbsolutePath = Path("/var/lib/hullbox")
    cache_dir: AbsolutePath = Path("/var/cache/hullbox")
    database_url: Annotated[Annotated[str, AfterValidator(validators.database_url)] | None, Field(repr=False)] = None
    user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$")] = "hullbox"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    metrics_listen: Listen | None = None
    shutdown_grace_seconds: Annotated[int, Field(ge=0, le=3600)] = 20
    front_end_processes: ProcessCount | None = None
    gateway_processes: ProcessCount | None = None

    # VMs
    vmm: Literal["auto", "firecracker", "qemu"] = "auto"
    firecracker_path: AbsolutePath | None = None
    jailer_path: AbsolutePath | None = None
    qemu_path: AbsolutePath | None = None
    kernel_path: AbsolutePath | None = None
    boot_timeout_seconds: Annotated[int, Field(ge=1, le=3600)] = 120
    hang_timeout_seconds: Annotated[int, Field(ge=0, le=86400)] = 30
    disk_mib_per_second: Annotated[int, Field(ge=1, le=1_000_000)] = 512
    disk_operations_per_second: Annotated[int, Field(ge=1, le=100_000_000)] = 20_000

    # Downloads during set-up
    downloads_dir: AbsolutePath | None = None
    debian_mirror: Url | None = None
    debian_security_mirror: Url | None = None
    firecracker_url: Url | None = None

    # Capacity and lifetimes
    storage_size_gib: Annotated[int, Field(ge=4, le=16_000)] | None = None
    min_free_disk_mib: Annotated[int, Field(ge=0)] = 1024
    min_free_memory_mib: Annotated[int, Field(ge=0)] | None = None
    max_sandboxes: Annotated[int, Field(ge=1)] = 1000
    memory_overcommit: Annotated[float, Field(gt=0, le=100)] = 1.5
    max_disk_mib: Annotated[int, Field(ge=1, le=4 * 1024 * 1024)] = 1024 * 1024
    max_checkpoints: Annotated[int, Field(ge=1, le=10_000)] = 100
    max_lifetime_seconds: Annotated[int, Field(ge=1, le=10 * 365 * 86400)] = 7 * 86400
    idle_suspend_seconds: Annotated[int, Field(ge=0, le=10 * 365 * 86400)] = 6 * 3600

    # Warm VMs, templates and volumes
    pool_size: Annotated[int, Field(ge=0, le=10_000)] = 2
    pool_max_size: Annotated[int, Field(ge=0, le=10_000)] = 16
    pool_idle_seconds: Annotated[int, Field(ge=1, le=30 * 86400)] = 300
    max_size_snapshots: Annotated[int, Field(ge=1, le=10_000)] = 16
    preload_templates: Annotated[tuple[BuiltInName, ...], NoDecode, _LIST] = ()
    code_interpreter: Literal["full", "small"] = "full"
    mcp_catalog_path: AbsolutePath | None = None
    max_builds: Annotated[int, Field(ge=1)] = 4
    build_step_timeout_seconds: Annotated[int, Field(ge=1, le=86400)] = 3600
    build_ready_timeout_seconds: Annotated[int, Field(ge=1, le=86400)] = 600
    build_max_archive_mib: Annotated[int, Field(ge=1, le=1024 * 1024)] = 20 * 1024
    registry_allow: Annotated[tuple[Annotated[str, AfterValidator(parse_registry)], ...], NoDecode, _LIST] = ()
    registry_mirrors: Prefixes = {}
    registry_auth_path: AbsolutePath | None = None
    image_rewrites: Prefixes = {}
    volume_quota_mib: Annotated[int, Field(ge=1, le=2**30)] = 100 * 1024

    # Egress
    egress_deny: Annotated[tuple[str, ...], NoDecode, validators.destination_list()] = ()
    egress_allow_private: Annotated[tuple[str, ...], NoDecode, validators.destination_list(names=False)] = ()
    egress_tls_passthrough: Annotated[tuple[str, ...], NoDecode, validators.destination_list(addresses=False)] = ()
    egress_resolvers: Annotated[tuple[str, ...], NoDecode, validators.destination_list(names=False)] = ()
    egress_extra_roots_path: AbsolutePath | None = None
    egress_proxy: Annotated[str, AfterValidator(validators.proxy_url)] | None = None
    egress_mib_per_second: Annotated[int, Field(ge=1, le=1_000_000)] = 2048
    identity_issuer_url: Annotated[str, AfterValidator(validators.issuer_url)] | None = None
    audit_retention_days: Annotated[int, Field(ge=1, le=36_500)] = 30
    audit_max_records: Annotated[int, Field(ge=1)] = 1_000_000

    # Usage
    usage_retention_days: Annotated[int, Field(ge=1, le=36_500)] = 400

    # Timelines
    timeline_retention_days: Annotated[int, Field(ge=1, le=36_500)] = 30
    timeline_max_mib: Annotated[int, Field(ge=1, le=1024 * 1024)] = 1024

    # The action log
    action_retention_days: Annotated[int, Field(ge=1, le=36_500)] = 365
    action_max_records: Annotated[int, Field(ge=1, lt=2**31)] = 1_000_000
    action_max_refusals: Annotated[int, Field(ge=1, lt=2**31)] = 100_000
    trusted_proxies: Networks = ()

    # Events and webhooks
    event_retention_days: Annotated[int, Field(ge=1, le=366)] = 7
    event_max_records: Annotated[int, Field(ge=1, lt=2**31)] = 1_000_000
    webhook_allow_private: Annotated[tuple[str, ...], NoDecode, validators.destination_list(names=False)] = ()
    webhook_retry_seconds: Delays = (10, 10, 10)

    # Traces
    tracing_endpoint: Annotated[str, AfterValidator(validators.collector_url)] | None = None
    tracing_sample_ratio: Annotated[float, Field(ge=0, le=1)] = 1

    # Clusters
    role: Literal["all", "api"] = "all"
    cluster_listen: Listen = "0.0.0.0:4856"
    cluster_tls_dir: AbsolutePath | None = None
    lease_seconds: Annotated[int, Field(ge=12, le=3600)] = 120
    s3_url: Annotated[str, AfterValidator(validators.s3_url)] | None = None
    s3_endpoint: Url | None = None
    volumes_dir: AbsolutePath | None = None
    api_address: Listen | None = None
    worker_host: Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]{1,253}$")] | None = None
    worker_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$")] | None = None
    watch_node: bool = False
    drain_timeout_seconds: Annotated[int, Field(ge=0, le=86400)] = 600
    snapshot_cache_mib: Annotated[int, Field(ge=0)] = 50 * 1024

    def require(self, purpose: str, *names: str) -> None:
        """Raise `HostError` unless all those settings are set. `purpose` is the subject of its message."""
        missing = [f"{name} ({_variable_name(name)})" for name in names if getattr(self, name) is None]
        if missing:
            raise HostError(f"{purpose} needs these settings: {', '.join(missing)}. docs/settings.md describes them.")

    @property
    def front_end_count(self) -> int:
        return self.front_end_processes or _default_process_count()

    @property
    def gateway_count(self) -> int:
        return self.gateway_processes or _default_process_count()

    @property
    def volumes(self) -> Path:
        return self.volumes_dir or Layout(self.data_dir).volumes

    @property
    def gateway_user(self) -> str:
        """The gateway has an account of its own, which cannot read the database, since it parses what guests send."""
        return f"{self.user[:24]}-gateway"

    @property
    def volume_space_limits(self) -> tuple[int, int]:
        """These are a volume's quota, and the space that it must leave free on the host."""
        return self.volume_quota_mib << 20, self.min_free_disk_mib << 20

    @property
    def address(self) -> Address:
        return Address.parse(self.listen)

    @property
    def downloads(self) -> Path:
        return self.downloads_dir or self.cache_dir / "downloads"


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Read the settings, or raise `HostError` for one that is unknown or wrong. A flag that is None was not given."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(ENV_PREFIX) and value}
    path_in_variable = variables.pop(CONFIG_VARIABLE, None)
    named_path = config or path_in_variable
    path = Path(named_path or DEFAULT_CONFIG)
    _refuse_unknown(variables, [*map(_variable_name, Settings.model_fields), *CLIENT_VARIABLES], "the environment")
    # Only the default file may be missing.
    in_file = read_toml(path, "settings file") if named_path or os.path.exists(path) else {}
    _refuse_unknown(in_file, list(Settings.model_fields), str(path))

    # Settings reads the environment itself, but lets these values override it.
    values = {name: value for name, value in in_file.items() if _variable_name(name) not in variables}
    values |= {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        cause = first["msg"].removeprefix("Value error, ")
        got = "" if first["type"] == "value_error" else f", not {first['input']!r}"
        raise HostError(f"The setting {name} ({_variable_name(name)}) is wrong: {cause}{got}.") from None


def _variable_name(name: str) -> str:
    return ENV_PREFIX + name.upper()


def _refuse_unknown(names: Iterable[str], known: list[str], source: str) -> None:
    for name in names:
        if name not in known:
            without_prefix = name.lower().removeprefix(ENV_PREFIX.lower())
            close = difflib.get_close_matches(name, known, 1) or difflib.get_close_matches(without_prefix, known, 1)
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
            raise HostError(f"{name!r} in {source} is not a setting. {hint}")
