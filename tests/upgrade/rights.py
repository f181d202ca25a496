"""Finds out what a key may do, with requests that change nothing and that every release knows."""

import httpx

from tests.harness.waiting import PATIENCE_SECONDS

# Each change names something that does not exist, or has a body that is refused once the key has been accepted.
_FOR_EVERY_KEY = (
    "GET /v1/sandboxes",
    "GET /v1/sandboxes/{id}",
    "GET /v1/sandboxes/{id}/commands",
    "GET /v1/sandboxes/{id}/files?path=/etc/hostname",
    "GET /sandboxes/{id}",
    "POST /sandboxes/{id}/timeout",
    "POST /sandboxes",
    "POST /v3/templates",
    "DELETE /v1/templates/missing",
    "GET /v1/credentials",
    "POST /v1/credentials",
    "GET /volumes",
    "POST /volumes",
    "GET /v1/audit",
    "GET /v1/pools",
)
FOR_ADMINS = ("GET /v1/keys", "DELETE /v1/keys/missing", "POST /v1/teams", "GET /v1/workers", "PUT /v1/pools/base")


def _client(server, key):
    """This checks no reply against today's OpenAPI document, which has fields that the first release lacks."""
    return httpx.Client(base_url=server.url, headers={"X-API-Key": key}, timeout=PATIENCE_SECONDS, trust_env=False)


def create_keys(server):
    """Create the team `neighbour`, and return an admin key and an ordinary key of the first team."""
    with _client(server, server.key) as http:
        http.post("/v1/teams", json={"name": "neighbour"}).raise_for_status()
        return {
            role: http.post("/v1/keys", json={"admin": role == "admin"}).json()["key"] for role in ("admin", "member")
        }


def probe_rights(server, key, sandbox_id):
    """Return the status of each request. The last one acts as the team `neighbour`."""
    with _client(server, key) as http:
        statuses = {
            route: http.request(*route.format(id=sandbox_id).split()).status_code
            for route in (*_FOR_EVERY_KEY, *FOR_ADMINS)
        }
        statuses["as another team"] = http.get("/v1/me", headers={"Hullbox-Team": "neighbour"}).status_code
    return statuses
