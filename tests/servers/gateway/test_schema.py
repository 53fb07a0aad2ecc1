"""/openapi.json is true: schemathesis finds no 5xx, and no answer that departs from it.

GOLDCAGE_TEST_FUZZ=N makes N examples for each operation, for a longer search.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from fastapi.routing import iter_route_contexts
from starlette.routing import WebSocketRoute

from goldcage_core.config.settings import Settings
from goldcage_servers.app import create_app
from tests.servers.gateway.things import Things
from tests.tiers import scaled

EXAMPLES = int(os.environ.get("GOLDCAGE_TEST_FUZZ", "0"))
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "allow_header_conformance",
)


def test_every_route_of_the_api_is_in_the_schema_under_its_own_name(site):
    paths = site.http().get("/openapi.json").json()["paths"]
    app = create_app(Settings.load(redis_url=site.redis.url))
    app.state.gateway.close()
    routes = {
        route.path_format
        for route in iter_route_contexts(app.routes)
        if not isinstance(route.original_route, WebSocketRoute)  # OpenAPI cannot describe one.
    }
    assert {path for path in routes if path.startswith("/v1/")} <= set(paths)
    names = [each["operationId"] for methods in paths.values() for each in methods.values()]
    assert len(names) == len(set(names))


def test_a_request_has_its_defaults_in_words_so_that_no_generator_demands_them(site):
    document = site.http().get("/openapi.json").json()
    named = document["components"]["schemas"]
    bodies = [
        operation.get("requestBody")
        for methods in document["paths"].values()
        for operation in methods.values()
    ]
    assert '"default":' not in json.dumps([bodies, named["Action"], named["AddressRequest"]])
    assert named["Action"]["properties"]["timeout"]["description"] == "The default is `60`."
    expires = named["AddressRequest"]["properties"]["expires"]
    assert expires["description"] == "Seconds from now. The default is `3600`."


def test_schemathesis_finds_nothing(site, acme, hand, tmp_path):
    things, paths = Things(acme, hand), acme.get("/openapi.json").json()["paths"]
    key = site.key("acme", operator=True)
    env = {
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py")),
        "REAL_PARAMETERS": json.dumps({path: things.parameters(path) for path in paths}),
        "NO_PROXY": "*",
    }
    argv = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {key}", "--checks", ",".join(CHECKS)),
        *("--phases", "examples,coverage,fuzzing,stateful" if EXAMPLES else "examples,fuzzing"),
        *("--seed", "1", "--max-examples", str(EXAMPLES or scaled(2))),
        *("--generation-database", "none"),
        *("--suppress-health-check", "all", "--request-timeout", "60", "--max-redirects", "0"),
        *("--report", "junit", "--report-junit-path", "report.xml", "--no-color", "--no-shrink"),
    ]
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    tried = {
        case.get("name") for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    }
    assert tried >= {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert not site.process.events("a request failed")
