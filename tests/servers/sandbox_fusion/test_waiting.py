"""Keys, refusals and waits, with a worker that is played by hand."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from goldcage import Status
from goldcage_core.ledger.records import Report
from tests.servers.gateway.support import raw, watched
from tests.servers.sandbox_fusion.support import post, refusal
from tests.support.by_hand import Hand
from tests.support.collector import Collector
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

POLICY = """
[profiles.graded]
hosts = ["listed.example"]
max_timeout = 20
max_memory_mb = 256

[tenants.small]
max_jobs = 1
max_keep = 60

[[rules]]
name = "no-such-words"
text = ["forbidden-word"]
deny = true
"""
LAST = {"ticket": f"{'a' * 24}-20"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run_code")
    (folder / "policy.toml").write_text(POLICY)
    env = {
        "GOLDCAGE_POLICY": folder / "policy.toml",
        "GOLDCAGE_LOG_LEVEL": "debug",
        "GOLDCAGE_RUN_CODE_PROFILE": "graded",
        "GOLDCAGE_RUN_CODE_ANSWER_WITHIN": 0.3,
    }
    with (
        Collector() as collector,
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder) as fleet,
        Gateway(fleet, env | collector.env) as gateway,
    ):
        gateway.redis, gateway.fleet, gateway.collector = redis, fleet, collector
        yield gateway


@pytest.fixture
def site(shared):
    shared.redis.client.flushall()
    return shared


@pytest.fixture
def hand(site):
    return Hand(site.ledger)


@pytest.fixture
def key(site):
    return site.key()


def again(gateway, redirect):
    """Follows one redirect."""
    assert redirect.status_code == 307, redirect.text
    address = f"/run_code{redirect.headers['location']}"
    return gateway.http().post(address, content=redirect.request.content)


def output(response):
    assert response.json()["status"] == "Success", response.text
    return response.json()["run_result"]["stdout"]


def states(site):
    return [job.state for job in site.ledger.admin.jobs()]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"language": "go"}, "language: 'go' is not supported; use python, bash, cpp, nodejs"),
        ({"language": "cpp"}, "[run_code] cpp_image: no worker has 'coding'"),
        ({"run_timout": 1}, "did you mean 'run_timeout'"),
        ({"run_timeout": 0}, "run_timeout: must be"),
        ({"run_timeout": 25}, "run_timeout: "),
        ({"memory_limit_MB": 1024}, "memory_limit_MB: "),
        ({"files": {"a": "?"}}, "files.a: must be the file's content in base64"),
        ({"files": {"../a": ""}}, "is not a path inside the working directory"),
        ({"files": {"__main__.js": ""}}, "'__main__.js' is kept for the code"),
        ({"fetch_files": ["/etc/passwd"]}, "fetch_files.0: '/etc/passwd' is not a path inside"),
        ({"query": {"ticket": "mine"}}, "ticket: is not one that a gateway gave"),
        ({"query": {"wait": 1}}, "no parameter but `key`"),
        ({"code": "# forbidden-word"}, "no-such-words"),
        ({"code": "// forbidden-word", "language": "nodejs"}, "no-such-words"),
        ({"code": "// forbidden-word", "language": "cpp"}, "no-such-words"),
    ],
)
def test_what_cannot_run_is_refused_by_name(site, key, fields, words):
    assert words in refusal(post(site, key, **fields, follow=False), 422)
    assert not states(site)


def test_the_key_is_checked_and_never_shown(site, hand, key):
    revoked, body = site.key(), {"code": "", "language": "python"}
    site.revoke(revoked)
    refused = [
        (site.http().post("/run_code", json=body), 401),
        (post(site, revoked), 401),
        (post(site, f"{key}x"), 401),
        (post(site, key, language="go"), 422),
        (post(site, key, query={key: ""}), 422),
        (post(site, key, query={"ticket": key}), 422),
        (site.http().get("/run_code", params={"key": key}), 405),
        (waiting := post(site, key, follow=False), 307),
    ]
    shown = [refusal(*each) for each in refused]
    hand.echo(claim := hand.begin())
    shown += [again(site, waiting).text, repr(hand.result(claim.job.id).to_json())]
    site.process.wait_for("request", route="/run_code", status=200, tenant="acme")
    trace = bytes.fromhex(hand.result(claim.job.id).trace_id)
    until(lambda: any(span.trace_id == trace for _, span in site.collector.spans()), "its span")
    shown.append(repr(site.collector.bodies))
    for secret in (key, revoked):
        assert secret[-20:] not in "".join([*shown, site.process.log])


def test_the_key_may_be_a_header(site, hand, key):
    body = {"code": "mine", "language": "bash"}
    waiting = site.http(key).post("/run_code", json=body)
    assert key not in (address := waiting.headers["location"])
    hand.echo()
    assert output(site.http(key).post(f"/run_code{address}", json=body)) == "mine"


def test_a_ticket_picks_up_its_own_job_and_no_other_calls(site, hand, key):
    waiting = post(site, key, "same", follow=False)
    assert "no worker serves medium risk" in refusal(waiting, 307)
    hand.echo()
    assert output(again(site, waiting)) == "same"
    ticket = {"ticket": waiting.headers["location"].partition("ticket=")[2]}
    refusal(post(site, site.key("zenith"), "same", query=ticket, follow=False), 307)
    refusal(post(site, key, "same", follow=False), 307)
    assert states(site) == ["queued", "queued", "succeeded"]


def test_a_call_past_its_quota_waits_for_its_turn(site, hand):
    key = site.key("small")
    first, second = (post(site, key, code, follow=False) for code in ("first", "second"))
    assert "unfinished" in refusal(second, 307)
    assert states(site) == ["queued"]
    hand.echo()
    second = again(site, second)
    hand.echo()
    assert [output(again(site, each)) for each in (first, second)] == ["first", "second"]


def test_the_last_turn_ends_in_504_and_leaves_no_job(site, key):
    assert "send the request again" in refusal(post(site, key, query=LAST), 504)
    assert states(site) == ["cancelled"]


def test_a_lost_attempt_is_tried_again_even_with_a_network(site, hand, key):
    waiting = post(site, key, "twice", follow=False)
    (claim := hand.take()).begin(repeatable=False)
    hand.finish(claim, "lost")
    refusal(again(site, waiting), 307)
    assert states(site) == ["queued"]


def test_a_job_that_the_fleet_fails_is_504(site, hand, key):
    waiting = post(site, key, follow=False)
    hand.finish(hand.take(), "expired", began=False)
    assert "ended as expired" in refusal(again(site, waiting), 504)


def test_a_program_that_is_starved_twice_is_504(site, hand, key):
    response = post(site, key, follow=False)
    for _ in range(2):
        hand.begin().finish(Status.TIMED_OUT, Report(limit="wall"), began=True, exit_code=None)
        response = again(site, response)
    assert "too crowded" in refusal(response, 504)


def test_an_outage_is_waited_out_and_in_the_end_is_504(site, hand, key):
    site.redis.kill()
    try:
        waiting, last = post(site, key, "later", follow=False), post(site, key, query=LAST)
    finally:
        site.redis.start()
    assert "cannot use its Redis" in refusal(waiting, 307)
    assert "cannot use its Redis" in refusal(last, 504)
    until(lambda: "no worker" in again(site, waiting).text, "the job")
    hand.echo()
    assert output(again(site, waiting)) == "later"


def test_a_call_past_the_rate_limit_is_sent_round_again(fleet):
    with Gateway(fleet, rate=1) as gateway:
        # It is refused before its body is read, and that must not break the connection.
        ask = partial(post, gateway, gateway.key(), "x" * 4_000_000, "go", follow=False)
        with ThreadPoolExecutor(12) as pool:
            responses = list(pool.map(lambda _: ask(), range(12)))
    assert {each.status_code for each in responses} == {422, 307}
    assert any("requests a second" in each.text for each in responses)


def test_a_hang_up_or_a_stop_leaves_no_job(site, key):
    body = json.dumps({"code": "", "language": "python"}).encode()

    def awaited():
        (job,) = until(lambda: list(site.ledger.admin.jobs(status="queued")), "a job")
        watched(site.redis, job.id)

    with Gateway(site.fleet) as gateway, ThreadPoolExecutor(1) as pool:
        with raw(gateway, "POST /run_code", key, Content_Length=len(body)) as connection:
            connection.sendall(body)
            awaited()
        until(lambda: states(site) == ["cancelled"], "the cancellation")
        asked = pool.submit(post, gateway, key)
        awaited()
        gateway.process.stop()
        assert "stopping" in refusal(asked.result(), 504)
    assert states(site) == ["cancelled"] * 2
