"""Asks Kubernetes whether this worker's node is being drained. A drain cordons the node, and evicts no DaemonSet."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable
from pathlib import Path

import httpx

from hullbox.config.address import Address
from hullbox.domain.errors import HostError

log = logging.getLogger(__name__)
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LOOK_SECONDS = 5
# Autoscalers mark a node with these instead.
_DRAINING_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}


class KubernetesNode:
    def __init__(self, name: str) -> None:
        try:
            server = Address(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
            self._trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        except (KeyError, ValueError, OSError):
            raise HostError("watch_node is set, and this is not a pod with a service account's token.") from None
        self._url = f"https://{server}/api/v1/nodes/{name}"

    async def follow(self, tell: Callable[[bool], None]) -> None:
        """While Kubernetes does not answer, its last word stands."""
        was_heard = True
        async with httpx.AsyncClient(verify=self._trust, trust_env=False, timeout=10) as client:
            while True:
                try:
                    token = (ACCOUNT / "token").read_text().strip()  # The kubelet replaces it.
                    reply = await client.get(self._url, headers={"Authorization": f"Bearer {token}"})
                    spec = reply.raise_for_status().json().get("spec", {})
                    taints = {taint["key"] for taint in spec.get("taints", ())}
                    tell(bool(spec.get("unschedulable") or taints & _DRAINING_TAINTS))
                    was_heard = True
                except (httpx.HTTPError, OSError, ValueError) as error:
                    if was_heard:
                        log.warning(
                            "Cannot learn whether this node is being drained: %s",
                            str(error).partition("\n")[0] or repr(error),
                        )
                    was_heard = False
                await asyncio.sleep(_LOOK_SECONDS)
