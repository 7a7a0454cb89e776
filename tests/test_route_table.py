from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from openapi_spec_validator import OpenAPIV31SpecValidator

from fiscalstream.filters import AppFilter
from streams.web.api.access import Access
from streams.web.api.contracts import openapi
from streams.web.api.routes import Route, check_access


async def echo(request, wanted):
    return web.Response(text=f"{request.method} {wanted.app}")


ANYONE, NOBODY = Access("anyone", lambda _: None), Access("nobody", lambda _: web.Response(status=403))
TABLE = [
    Route("POST", "/v1/things", echo, AppFilter, "addThing", "Adds", access=ANYONE),
    Route("DELETE", "/v1/things", echo, AppFilter, "removeThing", "Removes", access=NOBODY),
]


async def test_each_method_of_a_path_has_its_own_access_rule_and_any_other_needs_the_token():
    app = web.Application(middlewares=[check_access])
    app.add_routes(route.for_aiohttp() for route in TABLE)
    async with TestClient(TestServer(app)) as client:
        assert await (await client.post("/v1/things?app=shop")).text() == "POST shop"
        assert (await client.delete("/v1/things")).status == 403
        assert (await client.get("/v1/things")).status == 401


def test_openapi_has_each_method_with_its_access_rule():
    document = openapi.document(TABLE)
    OpenAPIV31SpecValidator(document).validate()
    security = {method: operation["security"] for method, operation in document["paths"]["/v1/things"].items()}
    assert security == {"post": [{"anyone": []}], "delete": [{"nobody": []}]}
