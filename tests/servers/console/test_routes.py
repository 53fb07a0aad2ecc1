import re
from importlib.resources import files

import pytest

from goldcage import Cut, EgressDecision
from goldcage_servers.console import PUBLIC
from goldcage_servers.console.views import MAX_SOURCE
from tests.servers.console.support import Tenant, png

STATIC = files("goldcage_servers.console") / "static"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


def test_without_a_key_there_is_only_the_sign_in_page(gateway, tenant):
    anyone = gateway.http()
    page = anyone.get("/", follow_redirects=True)
    needed = {f"/{path}" for path in re.findall(r'(?:href|src)="(.*?)"', page.text)}
    assert needed | {"/", "/console", "/console/"} == PUBLIC
    assert {anyone.get(path, follow_redirects=True).status_code for path in PUBLIC} == {200}

    rest = [f"/console/app/{file.name}" for file in (STATIC / "app").iterdir()]
    assert {anyone.get(path).status_code for path in rest} == {401}
    assert {tenant.http.get(path).status_code for path in rest} == {200}
    assert tenant.http.get("/console/app/..%2F..%2Fpages.py").status_code == 404


def test_a_file_that_has_not_changed_is_not_sent_again(tenant):
    tag = tenant.http.get("/console/app/main.js").headers["etag"]
    assert tenant.http.get("/console/app/main.js", headers={"If-None-Match": tag}).content == b""
    assert tenant.http.get("/console/app/dom.js", headers={"If-None-Match": tag}).content


@pytest.mark.parametrize(
    "route",
    ["GET fleet", "GET fleet/history", "POST queues/low/pause", "POST queues/low/resume"],
)
def test_the_fleet_is_for_operators(gateway, tenant, route):
    method, path = route.split()
    operator = gateway.http(gateway.key(operator=True))
    assert tenant.http.request(method, f"/v1/{path}").status_code == 403
    assert operator.request(method, f"/v1/{path}").status_code == 200


def test_a_tenant_sees_only_its_own_storage_and_a_monitor_sees_nobodys(gateway, tenant):
    other = Tenant(gateway)
    for each in (tenant, other):
        each.finished(stdout=b"x" * 300_000)
    (own,) = tenant.http.get("/v1/storage").json()["holders"]
    assert own["tenant"] == tenant.name
    assert own["redis_bytes"] >= 300_000
    everyone = gateway.http(gateway.key(operator=True)).get("/v1/storage").json()["holders"]
    assert {tenant.name, other.name} <= {each["tenant"] for each in everyone}
    ready = gateway.http().get("/readyz")
    assert ready.json()["redis"]["used"] > 600_000
    assert tenant.name not in ready.text


@pytest.mark.parametrize("part", ["detail", "code", "output/stdout", "images/a.png", "figures/0"])
def test_another_tenants_job_is_not_found(gateway, tenant, part):
    path = f"/v1/jobs/{tenant.finished(files={'a.png': png()}, figures=[png()])}/{part}"
    assert tenant.http.get(path).status_code == 200
    assert Tenant(gateway).http.get(path).status_code == 404
    assert gateway.http(gateway.key(operator=True)).get(path).status_code == 200


def test_an_image_is_told_by_its_bytes(tenant):
    returned = {
        "plots/no-suffix": png(4, 5),
        "two\nlines": png(),
        "svg.png": SVG,
        "drawing.svg": SVG,
        "bomb.png": png(claims=(60000, 60000)),
        "huge.png": png() + bytes(8 << 20),
    }
    job = f"/v1/jobs/{tenant.finished(files=returned, figures=[SVG, png()])}"

    outcome = tenant.http.get(f"{job}/detail").json()["outcome"]
    shown = {file["name"]: file["image"] for file in outcome["files"] if file["image"]}
    assert shown.keys() == {"plots/no-suffix", "two\nlines"}
    assert shown["plots/no-suffix"] == {"width": 4, "height": 5}
    assert tenant.http.get(f"{job}/images/two%0Alines").content == png()
    assert outcome["figures"] == [None, {"width": 3, "height": 2}]

    image = tenant.http.get(f"{job}/images/plots/no-suffix")
    assert (image.content, image.headers["content-type"]) == (png(4, 5), "image/png")
    assert image.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in image.headers["content-security-policy"]
    refused = [f"images/{name}" for name in returned if name not in shown]
    for path in (*refused, "images/absent", "figures/0", "figures/2", "figures/-1"):
        assert tenant.http.get(f"{job}/{path}").status_code == 404, path


def test_code_comes_without_the_environments_values_and_within_a_limit(tenant):
    source = "#" + "é" * MAX_SOURCE
    job = tenant.finished(source, options={"env": {"TOKEN": "hush"}, "files": {"in.csv": "a,b"}})
    answer = tenant.http.get(f"/v1/jobs/{job}/code")

    code = answer.json()
    assert code["source"] == source[: MAX_SOURCE // 2]
    assert (code["cut"], code["size"]) == (True, len(source.encode()))
    assert (code["env"], code["files"]) == (["TOKEN"], [{"name": "in.csv", "size": 3}])
    assert "hush" not in answer.text + tenant.http.get(f"/v1/jobs/{job}/detail").text


def test_detail_follows_a_job_from_its_queue_to_its_end(tenant):
    waiting = tenant.http.get(f"/v1/jobs/{tenant.submit(delay=600)}/detail").json()
    assert (waiting["status"], waiting["outcome"], waiting["attempts"]) == ("queued", None, [])
    assert "no worker serves high risk" in waiting["waiting_for"]

    refused = EgressDecision(host="example.org", port=443, allowed=False, reason="not granted")
    ended = tenant.http.get(f"/v1/jobs/{tenant.finished(egress=[refused], value='42')}/detail")
    (attempt,), outcome = ended.json()["attempts"], ended.json()["outcome"]
    assert (attempt["runtime"], attempt["ending"]) == ("gvisor", "succeeded")
    assert (outcome["exit_code"], outcome["value"]) == (0, "42")
    assert outcome["egress"][0]["reason"] == "not granted"


def test_each_stream_is_saved_whole_and_exact(tenant):
    written = {"stdout": bytes(range(256)) * 10_000, "stderr": b"\xff<html>"}
    job = tenant.finished(**written)
    for stream, data in written.items():
        answer = tenant.http.get(f"/v1/jobs/{job}/output/{stream}")
        assert answer.content == data
        assert answer.headers["content-disposition"].startswith("attachment")


def test_a_part_of_a_stream_is_not_passed_off_as_the_whole(tenant):
    path = f"/v1/jobs/{tenant.submit()}/output/stdout"
    assert tenant.http.get(path).status_code == 409
    assert tenant.http.get(path, params={"so_far": True}).status_code == 200


def test_a_saved_stream_says_where_it_was_cut(tenant):
    job = tenant.finished(stdout=b"ab", cuts={"stdout": Cut(offset=1, size=7)})
    answer = tenant.http.get(f"/v1/jobs/{job}/output/stdout")
    assert answer.headers["goldcage-cut"] == "offset=1, size=7"


def test_a_dead_letter_is_replayed_once_and_only_by_its_tenant(gateway, tenant):
    replay = f"/v1/jobs/{tenant.dead()}/replay"
    assert Tenant(gateway).http.post(replay).status_code == 404
    first, second = (tenant.http.post(replay).json()["id"] for _ in range(2))
    assert first == second
    assert tenant.http.get(f"/v1/jobs/{first}/detail").json()["parent"] in replay
    assert tenant.http.post(f"/v1/jobs/{tenant.finished()}/replay").status_code == 409
