"""Mutual TLS between the API's replicas and the workers. The name in a certificate gives its holder's role."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from hullbox.domain.errors import HostError
from hullbox.rpc import wire

API, WORKER = "api.hullbox.internal", "worker.hullbox.internal"
LEASE_HEADER = "hullbox-lease"
_OPTIONS = {
    **dict(wire.CHANNEL_OPTIONS),
    # A peer that has vanished is noticed within half a minute.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.ping_timeout_ms": 20_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    # A fixed window, so that a stream which nobody reads holds this much and no more.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1024 * 1024,
    "grpc.max_reconnect_backoff_ms": 1_000,
    "grpc.min_reconnect_backoff_ms": 5_000,  # Despite its name, how long one attempt may take.
    "grpc.dns_min_time_between_resolutions_ms": 1_000,
    "grpc.lb_policy_name": "round_robin",
    "grpc.use_local_subchannel_pool": 1,
    "grpc.so_reuseport": 0,
}


@dataclass(frozen=True)
class TlsCredentials:
    """In PEM."""

    authority: str
    certificate: str
    key: str = field(repr=False)

    @classmethod
    def read(cls, folder: Path) -> "TlsCredentials":
        """Its files are named as in a Kubernetes secret."""
        authority, certificate, key = paths = [folder / name for name in ("ca.crt", "tls.crt", "tls.key")]
        try:
            papers = cls(*(path.read_text(errors="replace") for path in paths))
            context = ssl.create_default_context(cafile=authority)
            context.load_cert_chain(certificate, key, password=b"")
        except OSError as error:
            cause = f"cannot read {error.filename}" if error.filename else "they are not PEM, or the key does not fit"
            raise HostError(f"cluster_tls_dir must hold ca.crt, tls.crt and tls.key, and {cause}.") from None
        return papers

    def channel(self, address: str, role: str) -> grpc.aio.Channel:
        credentials = grpc.ssl_channel_credentials(
            self.authority.encode(), self.key.encode(), self.certificate.encode()
        )
        options = _OPTIONS | {"grpc.ssl_target_name_override": role}
        return grpc.aio.secure_channel(f"dns:///{address}", credentials, list(options.items()))

    def server(self, address: str) -> grpc.aio.Server:
        server = grpc.aio.server(options=list(_OPTIONS.items()))
        pair = (self.key.encode(), self.certificate.encode())
        try:
            server.add_secure_port(address, grpc.ssl_server_credentials([pair], self.authority.encode(), True))
        except RuntimeError:
            raise HostError(f"Cannot listen on {address}. Check the setting cluster_listen.") from None
        return server


async def require_role(context: "grpc.aio.ServicerContext[Any, Any]", role: str) -> None:
    if role.encode() not in context.auth_context().get("x509_subject_alternative_name", ()):
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"This needs a certificate for {role}")


class _Stamped:
    def __init__(self, channel: grpc.aio.Channel, lease: int) -> None:
        self._channel = channel
        self._headers = ((LEASE_HEADER, str(lease)),)

    def __getattr__(self, kind: str) -> Callable[..., object]:
        return lambda *given, **named: partial(getattr(self._channel, kind)(*given, **named), metadata=self._headers)


def stamped(channel: grpc.aio.Channel, lease: int) -> grpc.aio.Channel:
    """For making stubs, whose every call then names the lease. An address may have passed to another worker."""
    return cast(grpc.aio.Channel, _Stamped(channel, lease))
