"""The gateway as the driver of the clients' calls, in this process and on a real Redis."""

import asyncio
from contextlib import aclosing, closing

import pytest

from goldcage import Action, Unavailable
from goldcage.server_api import Deadline, Sleep
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.log_cursor import START
from goldcage_servers.gateway import followers
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway, Stopping
from tests.support.by_hand import Hand
from tests.support.waiting import WAIT

ACTION = Action.shell("true")


@pytest.fixture
def hand(redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url)) as ledger:
        yield Hand(ledger)


@pytest.fixture
def driver(redis_server):
    settings = Settings.load(redis_url=redis_server.url, redis_patience=0.05)
    with closing(Gateway(settings, GatewaySettings())) as gateway:
        yield gateway


def run(work):
    return asyncio.run(asyncio.wait_for(work, WAIT))


def waiting(driver, method, jobs, deadline, asleep=lambda: None):
    """Drives one of the backend's waits, and calls `asleep` on the loop as it first sleeps."""

    async def wait():
        loop = asyncio.get_running_loop()

        def call(inbox):
            waits = getattr(driver.backend("default"), method)(jobs, deadline, inbox, tenant=None)
            first = next(waits)
            loop.call_soon_threadsafe(loop.call_later, 0.01, asleep)
            yield first
            yield (yield from waits)

        return await driver.one(call, None, deadline)

    return run(wait())


def test_stopping_ends_a_wait_with_what_is_known(driver, hand):
    done, queued = hand.submit(ACTION), hand.submit(ACTION)
    hand.echo()
    states = waiting(driver, "wait_for_states", [done, queued], Deadline(600), driver.begin_closing)
    assert states == {done: "succeeded", queued: "queued"}
    assert waiting(driver, "wait_for_job", queued, Deadline(600)).job.state == "queued"


def test_stopping_breaks_off_a_call_that_has_no_deadline(driver, hand):
    job = driver.client("default").job(hand.submit(ACTION))
    driver.begin_closing()
    with pytest.raises(Stopping):
        run(job.result(600))


@pytest.mark.parametrize("method", ["wait_for_job", "wait_for_states"])
def test_an_outage_is_waited_out_until_the_deadline(driver, hand, redis_server, method):
    job_id, deadline = hand.submit(ACTION), Deadline(600)
    driver.ledger.results.standing(job_id)
    redis_server.kill()
    with pytest.raises(Unavailable):
        waiting(driver, method, job_id if "job" in method else [job_id], deadline, deadline.expire)
    assert deadline.passed


def test_a_call_that_is_left_is_closed(driver):
    closed = []

    def call(inbox):
        try:
            yield "first"
            yield Sleep(600)
        finally:
            closed.append(True)

    async def leave():
        async with aclosing(driver.drive(lambda _: running)) as values:
            return await anext(values)

    running = call(None)  # Held here, so that the collector cannot be what closes it.
    assert run(leave()) == "first"
    driver.close()
    assert closed


def test_an_idle_log_carries_comments_even_in_an_outage(driver, hand, redis_server, monkeypatch):
    monkeypatch.setattr(followers, "HEARTBEAT", 0.01)
    job_id = hand.submit(ACTION)

    def follow():
        return followers.Followers(driver).events("default", job_id, START, True)

    async def listen():
        async with aclosing(follow()) as pieces:
            heard = [await anext(pieces) + await anext(pieces), await anext(pieces)]
            redis_server.kill()
            return [*heard, await anext(pieces)]

    opening, *idle = run(listen())
    assert opening.startswith(b"retry: 1000\n\n")
    assert idle == [b":\n\n"] * 2
    with pytest.raises(Unavailable):  # A stream that has not begun is refused instead.
        run(anext(follow()))
