"""Every route that the app has, found by asking it, so that a new one cannot be forgotten."""

import json
import re

import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import WebSocketRoute

from goldcage_core.config.settings import Settings
from goldcage_servers.app import PUBLIC, create_app
from tests.servers.gateway.support import problem
from tests.servers.gateway.things import CANARY, Things

OPEN = {"/healthz", "/readyz", "/openapi.json"}
SIGN_IN_PAGE = {"/", "/console", "/console/"}
SIGN_IN_FILES = {"base.css", "icon.svg", "sign-in.js"}
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
NOBODYS = "0" * 24


@pytest.fixture(scope="module")
def app(shared):
    app = create_app(Settings.load(redis_url=shared.redis.url))
    yield app
    app.state.gateway.close()


@pytest.fixture(scope="module")
def routes(app):
    """Removals come last. A route with no methods of its own takes any."""
    found = [
        (method, route.path_format)
        for route in iter_route_contexts(app.routes)
        if not isinstance(route.original_route, WebSocketRoute)  # test_streams.py tries those.
        for method in sorted((route.methods or set(METHODS)) - {"HEAD"})
    ]
    assert {("POST", "/v1/jobs"), ("POST", "/mcp"), ("GET", "/v1/fleet")} <= set(found)
    return sorted(found, key=lambda route: route[0] == "DELETE")


@pytest.fixture
def things(acme, hand):
    return Things(acme, hand)


def send(client, app, method, path, things, job_id=None):
    """A request that would work for the things' owner."""
    operation = app.openapi()["paths"].get(path, {}).get(method.lower(), {})
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json")
    body = None
    if schema:
        name = schema["schema"].get("$ref", "").rpartition("/")[2]
        known = app.openapi()["components"]["schemas"].get(name, schema["schema"])
        example = schema.get("example") or known["examples"][0]
        body = json.dumps(example).replace(NOBODYS, job_id or things.queued)
    query = {"follow": False, "wait": 0, "path": "a", "tenant": "acme", "all_tenants": True}
    query |= {"name": "a", "destination": "b", "number": 15, "cols": 80, "rows": 24, "tty": True}
    query |= {"seconds": 600}
    names = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"}
    query = {name: value for name, value in query.items() if name in names}
    url = path.format_map(things.parameters(path) | ({"id": job_id} if job_id else {}))
    return client.request(method, url, content=body, params=query)


def test_no_route_but_the_open_ones_works_without_a_key_in_force(site, app, routes, things):
    browser, key = site.http(), site.key("acme", operator=True)
    browser.post("/v1/sign-in", headers={"Authorization": f"Bearer {key}"}).raise_for_status()
    browser.headers["Origin"] = site.url
    site.revoke(key)
    before = things.snapshot(site)
    for client in (site.http(), site.http(key), browser):
        for method, path in routes:
            response = send(client, app, method, path, things)
            if path in OPEN | SIGN_IN_PAGE:
                assert response.status_code in (200, 307), path
                assert CANARY not in response.text
            else:
                assert response.status_code == 401, (method, path)
                problem(response, 401, "unauthenticated")
    assert things.snapshot(site) == before


def test_of_the_consoles_files_only_the_sign_in_pages_are_open(site):
    assert OPEN | SIGN_IN_PAGE | {f"/console/{name}" for name in SIGN_IN_FILES} == PUBLIC
    for path in ("/console/base.css/../app/main.js", "/healthz/", "//healthz", "/nothing"):
        assert site.http().get(site.url + path.replace("..", "%2E%2E")).status_code == 401
    assert site.http().post("/healthz").status_code == 401


def test_another_tenant_sees_and_changes_nothing(site, app, routes, things, zenith):
    before = things.snapshot(site)
    for method, path in routes:
        about_jobs = path.startswith(("/v1/jobs/", "/v1/batches"))
        for job_id in (things.finished, things.queued) if about_jobs else (None,):
            response = send(zenith, app, method, path, things, job_id)
            assert response.status_code < 500
            assert CANARY not in response.text, (method, path)
            if "{id}" in path:
                assert response.status_code in (403, 404), (method, path)
                # Nor can it tell that the id exists.
                unknown = send(zenith, app, method, path, things, NOBODYS)
                assert re.sub("[0-9a-f]{24}", NOBODYS, response.text) == unknown.text
    assert things.snapshot(site) == before


def test_those_same_requests_find_the_things_for_an_operator(app, routes, things, operator):
    """So the refusals above are for the key, not for a wrong path."""
    for method, path in routes:
        if "{id}" in path:
            response = send(operator, app, method, path, things)
            assert response.status_code not in (401, 403, 404, 422, 500), (path, response.text)


def test_only_an_operator_sees_or_steers_the_fleet(app, routes, things, acme):
    guarded = [each for each in routes if each[1].startswith(("/v1/fleet", "/v1/queues"))]
    assert len(guarded) >= 4
    for method, path in guarded:
        problem(send(acme, app, method, path, things), 403, "forbidden")
