"""Serves E2B's REST API, with which clients manage sandboxes, templates, snapshots, volumes and secrets.

`router` has the table of all routes, and checks the API key. Each row names a method of a class such as
`sandboxes.SandboxRoutes`, which takes the request and the caller's team, calls the engine, and returns the reply. To
add a route, add a method to such a class and a row to the table.

The request bodies and replies of sandboxes are in `schemas` and `network`, and `models` has their base. `listing` has
the filters and the paging of lists, and `idempotency` makes a route safe to repeat. The packages `templates` and
`events` have the routes for templates, and for events, webhooks and team metrics.

These routes use Starlette without FastAPI, because E2B's own document defines them, and none is generated here.
"""
