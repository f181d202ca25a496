"""Works out where Hullbox itself listens, which is where no named service may lead."""

from dataclasses import dataclass
from ipaddress import IPv4Address
from urllib.parse import urlsplit

from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import Settings


@dataclass(frozen=True)
class OwnListeners:
    """Holds the ports of Hullbox's own processes, and of whatever stands in front of them."""

    host_ports: frozenset[int] = frozenset()
    """These are Hullbox's at every address of this host."""
    cluster_ports: frozenset[int] = frozenset()
    """These are Hullbox's at any address at all, since a cluster's machines come and go."""
    public: Address | None = None

    @classmethod
    def of(cls, settings: Settings, endpoint: Endpoint, *, in_cluster: bool) -> "OwnListeners":
        public = _address_of(endpoint.url)
        host_ports = {public.port, _address_of(endpoint.local_url).port, *_ports_of(settings.metrics_listen)}
        if not in_cluster:
            return cls(frozenset(host_ports), public=public)
        return cls(frozenset(host_ports), cluster_ports(settings) | {_address_of(endpoint.local_url).port}, public)

    def include(self, address: IPv4Address, port: int, is_on_host: bool) -> bool:
        is_public = Address(str(address), port) == self.public
        return is_public or port in self.cluster_ports or (is_on_host and port in self.host_ports)


def cluster_ports(settings: Settings) -> frozenset[int]:
    """Return the ports that the settings of one of a cluster's machines name, apart from the API's."""
    return _ports_of(settings.cluster_listen, settings.api_address, settings.metrics_listen)


def _ports_of(*addresses: str | None) -> frozenset[int]:
    return frozenset(Address.parse(address).port for address in addresses if address)


def _address_of(url: str) -> Address:
    parts = urlsplit(url)
    return Address(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
