import asyncio
import re
import subprocess
from pathlib import Path

import orjson
import pytest
from jsonschema import Draft202012Validator, ValidationError
from openapi_spec_validator import OpenAPIV31SpecValidator

from streams.web.api import contracts, routes
from streams.web.api.contracts.openapi import OPERATIONS
from tests.support.access import call, new_token
from tests.support.stack import API_TOKEN

ROOT = Path(__file__).parents[2]
PARSER = "@asyncapi/parser@3.6.6"
# Prints the faults of each file, as the official parser sees them.
PARSE = """
const { Parser } = require("@asyncapi/parser");
Promise.all(process.argv.slice(1).map(async (path) => {
  const { diagnostics } = await new Parser().parse(require("fs").readFileSync(path, "utf8"));
  return diagnostics.filter(({ severity }) => severity < 2).map(({ message }) => message);
})).then((faults) => console.log(JSON.stringify(faults)));
"""


def contract(path):
    return orjson.loads(contracts.files()[path])


def validator(schema):
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def with_more_fields(value):
    if isinstance(value, dict):
        return {name: with_more_fields(item) for name, item in value.items()} | {"added_later": 1}
    return [with_more_fields(item) for item in value] if isinstance(value, list) else value


def test_the_committed_contracts_are_those_of_the_models():
    folder = ROOT / "contracts"
    committed = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.json")}
    assert committed == contracts.files(), "run: python -m streams.web.api.contracts"


def test_openapi_is_valid_and_has_the_routes_that_exist():
    OpenAPIV31SpecValidator(contract("openapi.json")).validate()
    described = {re.sub(r"/{app}/.*", "/", path) for path in contract("openapi.json")["paths"]}
    assert described == {re.sub(r"{subject.*", "", route.path) for route in routes.routes if "/v1/" in route.path}


def test_the_manual_names_every_request_and_filter():
    manual = "".join(
        (ROOT / f"docs/{page}.md").read_text() for page in ("api", "books", "access", "following", "actions")
    )
    for operation in OPERATIONS:
        assert operation.path.partition("{")[0].removesuffix("/") in manual
        assert [name for name in operation.filters.model_fields if f"`{name}`" not in manual] == []


def test_asyncapi_is_valid_by_the_official_parser(node, request, tmp_path):
    home = request.config.cache.mkdir(re.sub(r"\W", "", PARSER))
    if not (home / "installed").exists():
        install = ["npm", "install", "--prefix", home, "--ignore-scripts", "--no-audit", "--no-fund", PARSER]
        subprocess.run(install, check=True, timeout=300)
        (home / "installed").touch()
    (ours := tmp_path / "ours.json").write_bytes(contracts.files()["asyncapi.json"])
    (broken := tmp_path / "broken.json").write_bytes(ours.read_bytes().replace(b'"send"', b'"shout"'))

    printed = subprocess.check_output(["node", "-e", PARSE, ours, broken], cwd=home, timeout=120)
    our_faults, its_faults = orjson.loads(printed)
    assert our_faults == []
    assert its_faults


async def test_a_worker_serves_the_contracts_without_a_token(cluster):
    for path in contracts.files():
        assert await cluster.get(cluster.worker, f"/{path}", headers={}) == (200, contract(path))
    assert (await cluster.get(cluster.worker, "/schemas/..%2Fopenapi.json", headers={}))[0] == 404


@pytest.mark.parametrize(("topic", "name"), [("status", "status-event"), ("notices", "notice-event")])
async def test_real_records_fit_their_schema_which_allows_new_fields_but_no_missing_one(cluster, topic, name):
    schema = validator(contract(f"schemas/{name}.json"))
    events = [orjson.loads(record.value) for record in await cluster.read(getattr(cluster.topics, topic))]
    for event in events:
        schema.validate(event)
        schema.validate(with_more_fields(event))
    for field in events[0]["data"]:
        with pytest.raises(ValidationError):
            schema.validate(events[0] | {"data": {k: v for k, v in events[0]["data"].items() if k != field}})


async def test_real_answers_fit_openapi_and_have_no_field_that_the_models_lack(cluster):
    spec, published = contract("openapi.json"), (await cluster.documents()).values()
    by_id = next(d for d in published if d["id"] and d["subject"].endswith(d["id"]))
    by_key = next(d for d in published if not d["id"])
    await new_token(cluster, "listed", issuer_tax_ids=[by_key["issuer_tax_id"]], expires_at="2999-01-01")
    entry, book = (await cluster.listing("/v1/attention"))[0], (await cluster.listing("/v1/months/2026-12?app=shop"))[0]
    void = {
        "app": "shop",
        "issuer_tax_id": book["issuer_tax_id"],
        "kind": "nfe",
        "series": "999",
        "first": 1,
        "last": 1,
    }
    for name, body in {
        "dismissals": {"subject": entry["subject"], "note": "seen"},
        "voids": void | {"protocol": "135"},
        "expected": {"app": "shop", "kind": "nfe", "company_id": "1", "id": "1", "submitted_at": "2026-12-01"},
    }.items():
        assert (await call(cluster, "POST", f"/v1/{name}", body))[0] == 201
    for operation in (one for one in OPERATIONS if one.method == "GET" and not isinstance(one.answer, str)):
        names = by_key if "{access_key}" in operation.path else by_id
        query = f"?access_keys={by_key['access_key']}" if operation.path == "/v1/keys" else ""
        status, answer = await cluster.view(operation.path.format(**names | {"month": "2026-12"}) + query)
        assert status == 200
        schema = spec["paths"][operation.path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        validator(schema | {"components": spec["components"]}).validate(answer)
        items = answer["items"] if operation.is_list else [answer]
        assert items or operation.path == "/v1/imports"  # test_package.py has a batch
        assert [operation.answer.model_validate(item).model_dump(mode="json") for item in items] == items


@pytest.mark.parametrize("is_scoped", [False, True], ids=["API_TOKEN", "a scoped admin"])
async def test_schemathesis_finds_no_fault_in_the_running_api(schemathesis, cluster, tmp_path, is_scoped):
    issuers = (await cluster.view("/v1/issuers?app=shop"))[1]["items"][:1]
    token = await new_token(cluster, "fuzzed", "admin", issuer_tax_ids=issuers, app="shop") if is_scoped else API_TOKEN
    # Or it would draw waits of up to a minute, and revoke the very token that it uses.
    fixed = "wait = 0.01\n" + ('"path.name" = "another"\n' if is_scoped else "")
    (tmp_path / "schemathesis.toml").write_text("[parameters]\n" + fixed)
    command = [*schemathesis, "run", f"{cluster.worker.url}/openapi.json"]
    command += ["--url", cluster.worker.url, "--header", f"Authorization: Bearer {token}"]
    # The coverage phase tries each filter's bounds, which are checked before the scope matters.
    phases, examples = ("examples,fuzzing", "3") if is_scoped else ("examples,coverage,fuzzing", "6")
    command += ["--seed", "1", "--max-examples", examples, "--phases", phases, "--no-color"]
    command += ["--generation-database", "none"]
    # A cursor, a tax id and a time are strings of which the schema cannot tell the good from the bad.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(OPERATIONS)}" in done.stdout
    assert (await cluster.view("/v1/documents", headers={"Authorization": f"Bearer {token}"}))[0] == 200
