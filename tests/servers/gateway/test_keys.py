"""Keys and sign-ins: making them, ending them, and keeping them secret."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger.access.keys import id_of
from goldcage_servers.gateway import callers
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway as State
from tests.servers.gateway.support import (
    HELLO,
    events,
    problem,
    raw,
    status_of,
    submit,
    watched,
    write,
)
from tests.support.waiting import WAIT, until

VERSION_1 = {
    "version": 1,
    "id": "0123456789ab",
    "tenant": "acme",
    "operator": False,
    "note": "",
    "sha256": "bfd36a4d1c323f1be181fb762e9c529651ca491920c95a59d457cfae426965ff",
    "created": 1798188000000,
}


def keys(site, *arguments):
    argv = [sys.executable, "-m", "goldcage_infra", "keys", *arguments]
    env = os.environ | {"GOLDCAGE_REDIS_URL": site.redis.url}
    return subprocess.run(argv, env=env, capture_output=True, text=True)


def signed_in(site, key):
    browser = site.http()
    response = browser.post("/v1/sign-in", headers={"Authorization": f"Bearer {key}"})
    assert response.status_code == 200
    return browser


def test_the_commands_make_list_and_revoke_a_key(site):
    (key,) = keys(site, "create", "acme", "--note", "billing").stdout.splitlines()
    made = json.loads(keys(site, "create", "--operator", "--json").stdout)
    identity = {"tenant": "acme", "operator": False, "key_id": id_of(key)}
    assert site.http(key).get("/v1/whoami").json() == identity
    assert site.http(made["key"]).get("/v1/whoami").json()["operator"]

    assert keys(site, "revoke", key).stdout == f"{id_of(key)} revoked\n"
    problem(site.http(key).get("/v1/whoami"), 401, "unauthenticated")
    listed = json.loads(keys(site, "list", "--json").stdout)
    assert [(each["note"], bool(each["revoked_at"])) for each in listed] == [
        ("billing", True),
        ("", False),
    ]
    assert "operator" in keys(site).stdout.splitlines()[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["create"], "give a TENANT"),
        (["create", "a:b"], "not a valid name"),
        (["create", "a", "--expires", "soon"], "write such as"),
        (["create", "a", "--expires", "2001-01-01"], "in the future"),
        (["revoke", "0123456789ab"], "no key has that id"),
    ],
)
def test_a_command_that_fails_prints_no_key(site, arguments, words):
    done = keys(site, *arguments)
    assert (bool(done.returncode), done.stdout) == (True, "")
    assert words in done.stderr


@pytest.mark.parametrize(("version", "status"), [(1, 200), (2, 200), (3, 401)])
def test_a_stored_key_of_this_version_works_and_a_later_one_does_not(site, version, status):
    record = json.dumps(VERSION_1 | {"version": version})
    site.redis.client.hset("goldcage:apikeys", VERSION_1["id"], record)
    assert site.http(f"gck_{VERSION_1['id']}_{'0' * 48}").get("/v1/whoami").status_code == status


def test_only_the_whole_key_works(site):
    key = site.key()
    token = signed_in(site, key).cookies["goldcage"]
    digest = site.keys.list()[0].sha256
    near = key[:-1] + ("0" if key[-1] != "0" else "1")
    for wrong in (near, key[:-1], token, f"gck_{id_of(key)}_{digest[:48]}", "é".encode().hex()):
        problem(refused := site.http(wrong).get("/v1/whoami"), 401, "unauthenticated")
        assert refused.headers["www-authenticate"] == "Bearer"
    other = f"gcs_{id_of(site.key(operator=True))}_{token[-48:]}"
    for cookie in (key, "gcs" + key[3:], other):
        assert site.http().get("/v1/whoami", headers={"Cookie": f"goldcage={cookie}"}).is_error
    assert site.http().get("/v1/whoami", headers={"Authorization": f"bearer  {key}"}).is_success


@pytest.mark.parametrize("by", ["key", "cookie", "signing out"])
def test_an_ending_cuts_open_waits_and_streams_at_once(site, hand, by):
    key, other = site.key(), site.http(site.key())
    client = site.http(key) if by == "key" else signed_in(site, key)
    job_id, waited_for = submit(other), submit(other)
    write(claim := hand.begin(), b"before")
    with (
        ThreadPoolExecutor() as threads,
        client.stream("GET", f"/v1/jobs/{job_id}/logs") as ended,
        other.stream("GET", f"/v1/jobs/{job_id}/logs") as spared,
    ):
        waiting = threads.submit(client.get, f"/v1/jobs/{waited_for}?wait=600")
        watched(site.redis, waited_for)
        if by == "signing out":
            client.post("/v1/sign-out", headers={"Origin": site.url})
        else:
            site.revoke(key)
        problem(waiting.result(), 401, "unauthenticated")
        hand.finish(claim, stdout=b"after")
        assert [each.content for each in events(ended.iter_lines())] == [b"before"]
        assert [each.name for each in events(spared.iter_lines())] == ["stdout", "stdout", "end"]
    problem(client.get("/v1/whoami"), 401, "unauthenticated")


def test_a_gateway_hears_of_a_revocation_without_looking(site, monkeypatch):
    monkeypatch.setattr(callers, "RECHECK", 10 * WAIT)
    key = site.key()
    gateway = State(Settings.load(redis_url=site.redis.url), GatewaySettings())

    async def revoked_under_a_request():
        known, cut, looks = callers.Callers(gateway), asyncio.Event(), asyncio.Queue()
        find = known.find

        async def noted(credential):
            looks.put_nowait(found := await find(credential))
            return found

        known.find = noted
        watch = asyncio.create_task(known.watch())
        await asyncio.sleep(0)
        with known.watching(callers.Credential(id_of(key), key, False), cut.set):
            assert await looks.get()  # The look that a new subscription causes.
            site.revoke(key)
            await cut.wait()
        watch.cancel()

    with closing(gateway):
        asyncio.run(asyncio.wait_for(revoked_under_a_request(), WAIT))


def test_a_revocation_that_nobody_announced_still_cuts_an_upload(site):
    with raw(site, "POST /v1/files", site.key(), Content_Length=9 << 20) as connection:
        connection.sendall(bytes(3 << 20))
        until(lambda: site.redis.client.exists("goldcage:files:acme"))
        site.redis.client.delete("goldcage:apikeys")
        assert status_of(connection) == 401
    until(lambda: not site.redis.client.exists("goldcage:files:acme"))


def test_the_cookie_is_kept_from_scripts_other_sites_and_plain_http(site):
    def cookie(**headers):
        return site.http(site.key()).post("/v1/sign-in", headers=headers).headers["set-cookie"]

    assert {"httponly", "samesite=strict"} <= set(cookie().lower().split("; "))
    assert "Secure" not in cookie()
    assert "Secure" in cookie(**{"X-Forwarded-Proto": "https"})
    assert "Secure" in cookie(Origin="https://goldcage.example")


def test_a_write_with_the_cookie_must_come_from_the_same_origin(site):
    browser = signed_in(site, site.key())
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site", "Origin": site.url},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        problem(browser.post("/v1/jobs", json=HELLO, headers=headers), 403, "forbidden")
    assert browser.get("/v1/jobs").json()["jobs"] == []
    for headers in ({"Origin": site.url}, {"Sec-Fetch-Site": "same-origin"}):
        assert browser.post("/v1/jobs", json=HELLO, headers=headers).status_code == 201
    problem(browser.post("/v1/sign-in", headers={"Origin": site.url}), 403, "forbidden")


def test_no_key_is_in_redis_and_no_key_or_payload_is_in_the_log(site):
    key = site.key()
    token, client = signed_in(site, key).cookies["goldcage"], site.http(key)
    client.post("/v1/jobs", json={"python": "canary", "env": {"A": "canary"}, "key": "canary"})
    client.post("/v1/jobs", json={"python": "1", "canary": "canary"})
    client.post("/v1/jobs", content=b'{"canary')
    client.get(f"/canary?key={key}")
    client.get(f"/v1/jobs/{key}/files/canary?label=canary")
    site.http(key + "canary").get("/v1/jobs")
    with raw(site, f"canary {key}") as connection:
        assert status_of(connection) == 400
    client.get("/v1/whoami")
    until(
        lambda: any(
            e["key_id"] == id_of(key) and e["route"] == "/v1/whoami"
            for e in site.process.events("request")
        )
    )

    written = b"".join(path.read_bytes() for path in site.redis.folder.rglob("*.aof"))
    assert id_of(key).encode() in written
    for secret in (key[-48:], token[-48:]):
        assert secret.encode() not in written
        assert secret not in site.process.log
    assert "canary" not in site.process.log


def test_a_key_that_expires_is_one_that_the_first_release_refuses(site):
    lasting, made = (
        site.key(),
        json.loads(keys(site, "create", "a", "--expires", "90m", "--json").stdout),
    )
    first, second = site.keys.list()
    assert (first.id, first.version, first.expires) == (id_of(lasting), 1, None)
    assert (second.version, second.expires - second.created) == (2, 5_400_000)
    assert made["expires_at"]
    assert site.http(made["key"]).get("/v1/whoami").is_success


def test_a_key_may_expire_at_a_given_time(site):
    made = json.loads(keys(site, "create", "a", "--expires", "2099-01-31T18:01Z", "--json").stdout)
    assert made["expires_at"].startswith("2099-01-31T18:0")


def test_expiry_ends_a_key_with_its_sign_ins_and_open_requests(site):
    def ends_in(milliseconds):
        now = site.redis.client.time()[0] * 1000
        stored = made.model_copy(update={"expires": now + milliseconds}).model_dump_json(
            exclude_none=True
        )
        site.redis.client.hset("goldcage:apikeys", made.id, stored)

    made, key = site.keys.create("acme", expires_in=3600)
    browser, client = signed_in(site, key), site.http(key)
    job_id = submit(client)
    ends_in(1500)
    problem(client.get(f"/v1/jobs/{job_id}?wait=600"), 401, "unauthenticated")
    ends_in(0)
    for each in (client, browser):
        assert "expired" in problem(each.get("/v1/whoami"), 401, "unauthenticated")


def test_last_use_is_noted_without_a_write_for_each_request(site):
    key = site.key()
    site.http(key[:-1] + ("0" if key[-1] != "0" else "1")).get("/v1/whoami")
    assert site.keys.list()[0].used is None
    site.http(key).get("/v1/whoami")
    used = site.keys.list()[0].used
    assert used
    for ago, noted in ((1, False), (60_000, True)):
        site.redis.client.hset("goldcage:apikeys:used", id_of(key), used - ago)
        site.http(key).get("/v1/whoami")
        assert (site.keys.list()[0].used >= used) == noted
    assert json.loads(keys(site, "list", "--json").stdout)[0]["used_at"]
