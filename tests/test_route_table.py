from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from openapi_spec_validator import OpenAPIV31SpecValidator

from fiscalstream.filters import AppFilter
from fiscalstream.models import ROLES
from fiscalstream.settings import Settings
from streams.web.access.tokens import Tokens
from streams.web.api.access import ADMIN, OPERATOR, WORKERS
from streams.web.api.context import WORKER
from streams.web.api.contracts import openapi
from streams.web.api.routes import Route, check_access
from tests.support.access import bearer, token_named
from tests.support.stack import API_TOKEN
from tests.support.table import ListLog, waiting_worker


async def echo(request, wanted):
    return web.Response(text=f"{request.method} {wanted.app}")


TABLE = [
    Route("GET", "/v1/things", echo, AppFilter, "listThings", "Lists"),
    Route("POST", "/v1/things", echo, AppFilter, "addThing", "Adds", access=OPERATOR),
    Route("DELETE", "/v1/things", echo, AppFilter, "removeThing", "Removes", access=ADMIN),
    Route("POST", "/internal/things", echo, AppFilter, access=WORKERS),
]


async def test_each_method_of_a_path_takes_its_own_role_or_a_higher_and_any_other_needs_a_token():
    app = web.Application(middlewares=[check_access])
    worker = app[WORKER] = waiting_worker(Settings(api_token=API_TOKEN))
    worker.start(None, None, Tokens(ListLog()))
    app.add_routes(route.for_aiohttp() for route in TABLE)
    secrets = {role: await worker.tokens.create(token_named(role, role=role)) for role in ROLES}
    asked = [(route.method, route.path) for route in TABLE] + [("PUT", "/v1/things")]
    async with TestClient(TestServer(app)) as client:
        answers = {
            name: [(await client.request(*one, headers=bearer(secret))).status for one in asked]
            for name, secret in (secrets | {"API_TOKEN": API_TOKEN, "nobody": "wrong"}).items()
        }
        assert await (await client.post("/v1/things?app=shop", headers=bearer(API_TOKEN))).text() == "POST shop"
    assert answers == {
        "nobody": [401, 401, 401, 401, 401],
        "reader": [200, 403, 403, 401, 405],
        "operator": [200, 200, 403, 401, 405],
        "admin": [200, 200, 200, 401, 405],
        "API_TOKEN": [200, 200, 200, 200, 405],
    }


def test_openapi_has_each_method_with_its_role():
    document = openapi.document(TABLE[:3])
    OpenAPIV31SpecValidator(document).validate()
    operations = document["paths"]["/v1/things"]
    assert {method: (one["security"], "403" in one["responses"]) for method, one in operations.items()} == {
        "get": ([{"apiToken": ["reader"]}], False),
        "post": ([{"apiToken": ["operator"]}], True),
        "delete": ([{"apiToken": ["admin"]}], True),
    }
