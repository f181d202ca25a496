"""The native API's OpenAPI document is valid, and describes every route."""

import inspect

from fastapi.routing import iter_route_contexts
from openapi_spec_validator import validate

from hullbox.api.app import ApiApp
from hullbox.api.request_checks import ApiRoute
from tests.harness import contract


async def test_the_document_is_served_without_a_key_and_is_valid(anonymous):
    document = await anonymous.expect(200, "GET /v1/openapi.json")
    assert document == contract.document()
    validate(document)


def test_every_operation_has_a_plain_id_a_summary_and_our_own_errors():
    for _, path, operation in contract.operations():
        assert "_v1_" not in operation["operationId"]
        assert operation["summary"], path
        assert {"4XX", "5XX"} <= operation["responses"].keys()
        assert "422" not in operation["responses"]


def test_schemas_have_the_names_of_their_classes():
    """If two classes have one name, FastAPI lengthens both, which would rename them in generated clients."""
    assert [name for name in contract.document()["components"]["schemas"] if "__" in name] == []


def test_every_route_but_the_document_checks_the_key_and_runs_on_the_event_loop():
    for context in iter_route_contexts(ApiApp(engine=None, domain="").routes):
        route = context.original_route
        assert isinstance(route, ApiRoute) or route.path == "/v1/openapi.json"
        assert inspect.iscoroutinefunction(route.endpoint), route.path
