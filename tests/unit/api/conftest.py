"""Fixtures that send requests to both APIs, in process, over the in-memory installation."""

import logging

import httpx
import pytest

from hullbox.api.app import ApiApp
from hullbox.api.discovery import discovery
from hullbox.domain.access.rights import Role
from hullbox.e2b.app import E2bApp
from hullbox.web.serving.request_tracking import RequestTracker
from tests.harness import contract
from tests.harness.asynchronous import entered
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM

DOMAIN = "hullbox.test"


class Client:
    """Sends requests with one API key, and checks each reply of the native API against its OpenAPI document."""

    def __init__(self, app, http, key):
        self.app = app
        self.http = http
        self.key = key

    def with_key(self, key):
        return Client(self.app, self.http, key)

    async def request(self, route, headers=None, **options):
        """Send a request for a route such as `GET /v1/me`. The options are those of httpx."""
        method, path = route.split(" ", 1)
        key_header = {"X-API-Key": self.key} if self.key else {}
        return contract.check(await self.http.request(method, path, headers=key_header | (headers or {}), **options))

    async def expect(self, status, route, **options):
        """Send a request, check the reply's status, and return its JSON."""
        reply = await self.request(route, **options)
        assert reply.status_code == status, (route, reply.text)
        return reply.json() if reply.content else None


@pytest.fixture(scope="session")
def _native_app():
    """FastAPI analyses the routes anew for each application, which is slow, so all tests share one."""
    return ApiApp(engine=None, domain=DOMAIN)


@pytest.fixture
def observed():
    """This lists the method, the route and the status with which each request was counted for the metrics."""
    return []


@pytest.fixture
def anonymous(_native_app, installation, runner, observed):
    """A client without a key."""

    def observe(method, route, status, seconds):
        observed.append((method, route, status))

    _native_app.state.engine = installation.engine
    others = {"v1": _native_app, ".well-known": discovery(installation.engine)}
    app = RequestTracker(E2bApp(installation.engine, DOMAIN, None, others), observe, logging.DEBUG)
    with entered(runner, httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=f"http://{DOMAIN}")) as http:
        yield Client(app, http, key=None)


async def _new_key(engine, team_id, *, is_admin):
    team = await engine.teams.get(team_id)
    _, secret = await engine.teams.create_key(team, "test", None, role=Role.ADMIN if is_admin else Role.MEMBER)
    return secret


@pytest.fixture
def admin(anonymous, installation, runner):
    """A client with an admin's key, of the team `default`."""
    return anonymous.with_key(runner.run(_new_key(installation.engine, TEAM, is_admin=True)))


@pytest.fixture
def other_team(anonymous, installation, runner):
    """A client with an ordinary key, of the team `other`."""
    return anonymous.with_key(runner.run(_new_key(installation.engine, OTHER_TEAM, is_admin=False)))
