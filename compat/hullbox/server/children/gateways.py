"""Describes a machine's gateway processes to the supervisor, and prepares each of them to run."""

from contextlib import AbstractAsyncContextManager

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.host import privileges
from hullbox.server.children.protocol import ChildConfig
from hullbox.server.children.supervisor import ChildProcess


def gateway_children(settings: Settings, config: ChildConfig) -> list[ChildProcess]:
    return [
        ChildProcess("gateway", config.model_copy(update={"number": number}))
        for number in range(settings.gateway_count)
    ]


def prepare_gateway(settings: Settings, config: ChildConfig) -> AbstractAsyncContextManager[None]:
    """Prepare a gateway, which parses what guests send and therefore has an account of its own."""
    from hullbox.gateway import daemon
    from hullbox.gateway.proxy.upstream import UpstreamDialer

    dialer = UpstreamDialer(settings)
    privileges.drop_root(settings.gateway_user, [Layout(settings.data_dir).gateway_state])
    in_cluster = config.membership is not None
    return daemon.running(
        settings, dialer, config.endpoint, config.port, config.tls_pem, in_cluster=in_cluster, number=config.number
    )
