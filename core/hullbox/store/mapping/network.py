"""Converts network policies to columns and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from hullbox.domain.network.egress import NetworkPolicy

_NETWORK = TypeAdapter(NetworkPolicy)
_EXTENDED_FIELDS = {"proxy", "identity_tokens", "dns_servers"}


def network_columns(policy: NetworkPolicy) -> dict[str, Any]:
    """Return the values of the two columns that hold a sandbox's network policy.

    During a cluster's upgrade, replicas of the first release still enforce and rewrite `network`, and drop the fields
    that they do not know. A policy with such fields is therefore kept whole in `extended_network`. If it has a proxy,
    which those replicas would bypass, then `network` allows nothing.
    """
    is_extended = policy.proxy or policy.identity_tokens or policy.dns_servers is not None
    basic = policy.closed() if policy.proxy else policy
    whole = _NETWORK.dump_python(policy, mode="json", exclude={"proxy": {"password"}}) if is_extended else None
    return {"network": _NETWORK.dump_python(basic, mode="json", exclude=_EXTENDED_FIELDS), "extended_network": whole}


def network_from_columns(network: dict[str, Any] | None, extended_network: dict[str, Any] | None) -> NetworkPolicy:
    # A sandbox that was stored without a network policy has had no network, and must not gain one.
    basic = _NETWORK.validate_python(network or {"internet": False})
    if not extended_network:
        return basic
    extended = extended_network_from_json(extended_network)
    if extended.version == basic.version:
        return extended
    # A replica of the first release has changed the rules since.
    return replace(basic, proxy=extended.proxy, identity_tokens=extended.identity_tokens)


def extended_network_from_json(stored: Mapping[str, Any]) -> NetworkPolicy:
    return _NETWORK.validate_python(stored)
