"""Puts a grant into a request for a gateway, in such a way that a gateway which is too old for it fails closed.

A cluster's replicas are upgraded before some of its workers. A gateway ignores the fields of a grant that it does not
know, so it would, for example, send traffic past a sandbox's proxy. A request therefore lists the features that its
grant needs, and also holds a grant that allows nothing, for a gateway that lacks one of them.

Add a feature whenever ignoring a new field would allow or reveal something. A grant's services need none. A gateway
that ignores them treats their names as those of any host, which no public DNS server knows and no public authority
certifies. So only the services are out of reach there, and its reply shows that.
"""

from collections.abc import Collection

from pydantic import TypeAdapter

from hullbox.domain.errors import TooLargeError
from hullbox.domain.network.egress import Grant
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.rpc.generated import gateway_pb2 as pb

# Processes of different releases exchange these values, so they never change.
_EGRESS_PROXY = "egress-proxy"
_TOKEN_MASKING = "token-masking"
SERVICES = "services"
FEATURES = frozenset({_EGRESS_PROXY, _TOKEN_MASKING, SERVICES})
"""This release's gateway has these features."""

_MAX_GRANT_BYTES = 8 * 1024 * 1024
_GRANT = TypeAdapter(Grant)
SERVICE_TARGET = TypeAdapter(ServiceTarget)


def attach_request(sandbox_id: str, parent_id: str, grant: Grant) -> pb.AttachRequest:
    encoded = _GRANT.dump_json(grant)
    if len(encoded) > _MAX_GRANT_BYTES:
        raise TooLargeError(f"Its policy and credentials come to over {_MAX_GRANT_BYTES} bytes")
    features = _features_needed_by(grant)
    if not features:
        return pb.AttachRequest(sandbox_id=sandbox_id, parent_id=parent_id, grant=encoded)
    closed = _GRANT.dump_json(Grant(grant.team_id, grant.policy.closed()))
    return pb.AttachRequest(
        sandbox_id=sandbox_id, parent_id=parent_id, grant=closed, extended_grant=encoded, features=features
    )


def read_request(request: pb.AttachRequest, features: Collection[str] = FEATURES) -> tuple[Grant, pb.AttachReply]:
    """Return the grant that a gateway with those features must enforce, and its reply."""
    uses_extended_grant = bool(request.features) and all(feature in features for feature in request.features)
    grant = _GRANT.validate_json(request.extended_grant if uses_extended_grant else request.grant)
    return grant, pb.AttachReply(used_extended_grant=uses_extended_grant, knows_services=SERVICES in features)


def _features_needed_by(grant: Grant) -> list[str]:
    features = []
    if grant.policy.proxy:
        features.append(_EGRESS_PROXY)
    injections = [injection for of_host in grant.rules.values() for injection in of_host]
    if any(credential.token_prefix for injection in injections for credential in injection.secrets):
        features.append(_TOKEN_MASKING)
    return features
