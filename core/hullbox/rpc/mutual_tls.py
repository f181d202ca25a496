"""Secures the calls between replicas and workers with mutual TLS. The name in a certificate is its holder's role."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from hullbox.domain.errors import HostError
from hullbox.rpc import interceptors, wire

# These are the two roles, as the names in the certificates of replicas and of workers.
API = "api.hullbox.internal"
WORKER = "worker.hullbox.internal"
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
    # The window is fixed, so that a stream which nobody reads holds this much and no more.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1024 * 1024,
    "grpc.max_reconnect_backoff_ms": 1_000,
    "grpc.min_reconnect_backoff_ms": 5_000,  # Despite its name, this is how long one attempt may take.
    "grpc.dns_min_time_between_resolutions_ms": 1_000,
    "grpc.lb_policy_name": "round_robin",
    "grpc.use_local_subchannel_pool": 1,
    "grpc.so_reuseport": 0,
}


@dataclass(frozen=True)
class TlsCredentials:
    """Holds the CA bundle, the certificate and the private key with which one process joins the cluster, as PEM."""

    ca_bundle: str
    certificate: str
    key: str = field(repr=False)

    @classmethod
    def read(cls, directory: Path) -> "TlsCredentials":
        """Read and check the credentials in a directory whose files are named as in a Kubernetes secret."""
        ca_path = directory / "ca.crt"
        certificate_path = directory / "tls.crt"
        key_path = directory / "tls.key"
        try:
            credentials = cls(
                ca_bundle=ca_path.read_text(errors="replace"),
                certificate=certificate_path.read_text(errors="replace"),
                key=key_path.read_text(errors="replace"),
            )
            # Loading them here finds a mistake at once, and with a clear message.
            context = ssl.create_default_context(cafile=ca_path)
            context.load_cert_chain(certificate_path, key_path, password=b"")
        except OSError as error:
            cause = f"cannot read {error.filename}" if error.filename else "they are not PEM, or the key does not fit"
            raise HostError(f"cluster_tls_dir must hold ca.crt, tls.crt and tls.key, and {cause}.") from None
        return credentials

    def channel(self, address: str, role: str) -> grpc.aio.Channel:
        """Make a channel that accepts only a peer whose certificate has that role."""
        credentials = grpc.ssl_channel_credentials(
            root_certificates=self.ca_bundle.encode(),
            private_key=self.key.encode(),
            certificate_chain=self.certificate.encode(),
        )
        options = _OPTIONS | {"grpc.ssl_target_name_override": role}
        return grpc.aio.secure_channel(
            f"dns:///{address}", credentials, list(options.items()), interceptors=interceptors.for_channels
        )

    def server(self, address: str) -> grpc.aio.Server:
        """Make a server that accepts any of the cluster's certificates. Each handler has to call `require_role`."""
        server = grpc.aio.server(options=list(_OPTIONS.items()))
        credentials = grpc.ssl_server_credentials(
            [(self.key.encode(), self.certificate.encode())],
            root_certificates=self.ca_bundle.encode(),
            require_client_auth=True,
        )
        try:
            server.add_secure_port(address, credentials)
        except RuntimeError:
            raise HostError(f"Cannot listen on {address}. Check the setting cluster_listen.") from None
        return server


async def require_role(context: "grpc.aio.ServicerContext[Any, Any]", role: str) -> None:
    """Abort the call unless the caller's certificate has that role."""
    if role.encode() not in context.auth_context().get("x509_subject_alternative_name", ()):
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"This needs a certificate for {role}")


def with_lease_header(channel: grpc.aio.Channel, lease: int) -> grpc.aio.Channel:
    """Wrap a channel so that every call of a stub made from it names the lease. The result is only for making stubs.

    An address may have passed to another worker, whose relay then refuses the call.
    """
    return cast(grpc.aio.Channel, _ChannelWithLeaseHeader(channel, lease))


class _ChannelWithLeaseHeader:
    def __init__(self, channel: grpc.aio.Channel, lease: int) -> None:
        self._channel = channel
        self._headers = ((LEASE_HEADER, str(lease)),)

    def __getattr__(self, name: str) -> Callable[..., object]:
        """Stand in for `unary_unary`, `unary_stream` and the like, with which a stub makes each of its methods."""

        def make_method(*arguments: object, **options: object) -> object:
            method = getattr(self._channel, name)(*arguments, **options)
            return partial(method, metadata=self._headers)

        return make_method
