"""Applies the table of rights to a request, before its route reads a query or a body."""

from collections.abc import Iterable
from contextlib import suppress

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hullbox.domain.access.rights import Role
from hullbox.domain.errors import ForbiddenError, InvalidError, NotFoundError
from hullbox.domain.team import ApiKey
from hullbox.engine.engine import Engine
from hullbox.web.rights.kinds import Keyless, KeyRight, Reach, Right
from hullbox.web.rights.table import RIGHTS

_KEY_IN_SCOPE = "hullbox.key"
_UNLISTED = "This route has no entry in the server's table of rights, so nobody may use it"
_TEMPLATE_PARAMETERS = ("template", "reference", "id")


def right_of(method: str, path: str) -> Right | None:
    """Look a route up by its method and its path's pattern."""
    return RIGHTS.get(f"{'GET' if method == 'HEAD' else method} {path}")


async def authorise(engine: Engine, request: Request, path: str, key: ApiKey, *, takes_names: bool = False) -> None:
    """Raise unless the key may use the route with this pattern. `takes_names` lets a name stand for a sandbox's id."""
    request.scope[_KEY_IN_SCOPE] = key
    right = right_of(request.method, path)
    if not isinstance(right, KeyRight):
        raise ForbiddenError(_UNLISTED)
    if not key.role.includes(right.role):
        if right.role == Role.ADMIN:
            raise ForbiddenError("Only an admin key may do this. `hullbox env` on the server prints the first one.")
        raise ForbiddenError("A viewer's key only reads lists, states, logs and metrics. This needs a member's key.")
    if not key.scope.is_limited:
        return
    if right.reach == Reach.TEAM:
        raise ForbiddenError("This reaches what the whole team shares, so it needs a key without limits")
    if right.reach == Reach.SANDBOX:
        await _require_sandbox(engine, request, key, takes_names)
    elif right.reach == Reach.TEMPLATE:
        await _require_template(engine, request, key)


def key_of(request: Request) -> ApiKey:
    """Return the key that `authorise` has checked for this request, as it was then."""
    key: ApiKey = request.scope[_KEY_IN_SCOPE]
    return key


def keyless(routes: Iterable[Route]) -> list[Route]:
    """Return routes that take no API key. One that the table does not list as such refuses every request."""
    routes = list(routes)
    for route in routes:
        if not all(isinstance(right_of(method, route.path_format), Keyless) for method in route.methods or ["*"]):
            route.app = _refuse_unlisted
    return routes


async def _refuse_unlisted(scope: Scope, receive: Receive, send: Send) -> None:
    raise ForbiddenError(_UNLISTED)


async def _require_sandbox(engine: Engine, request: Request, key: ApiKey, takes_names: bool) -> None:
    asked_for = request.path_params["id"]
    sandbox_id = await engine.sandboxes.resolve(key.team_id, asked_for) if takes_names else asked_for
    await engine.sandboxes.require_within(key.scope, sandbox_id, asked_for)
    # The route gets the id, since the name may pass to another sandbox after this check.
    request.path_params["id"] = sandbox_id


async def _require_template(engine: Engine, request: Request, key: ApiKey) -> None:
    if key.scope.template_ids is None:
        return
    reference = next(request.path_params[name] for name in _TEMPLATE_PARAMETERS if name in request.path_params)
    with suppress(InvalidError, NotFoundError):
        if key.scope.includes_template(await engine.templates.id_of(key.team_id, reference.partition(":")[0])):
            return
    raise NotFoundError(f"Template {reference[:300]!r} was not found among those that this key is limited to")
