"""Serves the native API under /v1, as a FastAPI application.

Each module in `routes` has an `APIRouter` for one kind of resource, with the models of its bodies and replies.

To add a route:

1. Copy one in `routes`, where `network.py` is a short example. A new module's router also goes into `app.ROUTERS`.
2. Give it a right in `web/rights/table.py`. If it changes anything, give it an action in `web/actions/routes.py`.
3. Test it in tests/unit/api/test_routes.py, with the fixture `admin`, which is a client with an admin's key.
4. If it is under /v1/sandboxes/{id} and needs a body, add one to `valid_bodies` in
   tests/unit/api/test_authentication.py. That test tries every such route with another team's key.
5. Describe it in docs/api.md.

The other modules serve all routes:

- `request_checks` has the route class that every router uses. It checks the API key before anything else is read.
- `dependencies` has what a route can ask for, such as the engine and the caller.
- `base_models` has the base classes of bodies, queries and replies, and `streams` has the replies that are streamed.
- `websockets` has the reply that turns a connection into a tunnel, and `ssh` is the SSH server behind one of those.
- `errors` gives errors their JSON shape. A route raises an error from `hullbox.domain.errors`, never an HTTP status.
- `openapi` completes the document that FastAPI generates for /v1/openapi.json.
- `monitoring` serves the Prometheus metrics and the probes, which are outside /v1 and do not use FastAPI.

Every route and dependency is `async def`. FastAPI would run a plain `def` in a thread, and the engine belongs to the
event loop.
"""
