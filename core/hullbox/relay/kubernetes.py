"""Asks Kubernetes whether this worker's node is being drained.

The worker has to ask, because such a drain only cordons the node, and does not evict the pods of a DaemonSet.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path

import httpx

from hullbox.config.address import Address
from hullbox.config.tls import client_context
from hullbox.domain.errors import HostError

log = logging.getLogger(__name__)
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_POLL_INTERVAL_SECONDS = 5
# Autoscalers mark a node with these taints instead of cordoning it.
_DRAINING_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}


class KubernetesNode:
    """Reads one node's state from the Kubernetes API, as the pod's service account."""

    def __init__(self, name: str) -> None:
        try:
            server = Address(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
            self._tls_context = client_context(_SERVICE_ACCOUNT / "ca.crt")
        except (KeyError, ValueError, OSError):
            raise HostError("watch_node is set, and this is not a pod with a service account's token.") from None
        self._url = f"https://{server}/api/v1/nodes/{name}"

    async def watch(self, set_cordoned: Callable[[bool], None]) -> None:
        """Report for ever whether the node is cordoned. While Kubernetes does not answer, the last report stands."""
        is_failing = False
        async with httpx.AsyncClient(verify=self._tls_context, trust_env=False, timeout=10) as client:
            while True:
                try:
                    set_cordoned(await self._is_cordoned(client))
                    is_failing = False
                except (httpx.HTTPError, OSError, ValueError) as error:
                    if not is_failing:
                        first_line = str(error).partition("\n")[0]
                        log.warning("Cannot learn whether this node is being drained: %s", first_line or repr(error))
                    is_failing = True
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _is_cordoned(self, client: httpx.AsyncClient) -> bool:
        token = (_SERVICE_ACCOUNT / "token").read_text().strip()  # The kubelet replaces it from time to time.
        reply = await client.get(self._url, headers={"Authorization": f"Bearer {token}"})
        spec = reply.raise_for_status().json().get("spec", {})
        taints = {taint["key"] for taint in spec.get("taints", ())}
        return bool(spec.get("unschedulable") or taints & _DRAINING_TAINTS)
