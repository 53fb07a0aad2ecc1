"""Many followers of one log."""

import asyncio
from contextlib import AsyncExitStack, aclosing, closing
from unittest.mock import Mock

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger.content.log_cursor import START
from goldcage_servers.gateway import followers
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway as State
from goldcage_servers.gateway.visits import Visit
from tests.servers.gateway.support import events, submit, write
from tests.servers.gateway.test_large_results import finish
from tests.support.waiting import WAIT


@pytest.fixture
def state(site):
    settings = Settings.load(redis_url=site.redis.url, store=str(site.store))
    with closing(State(settings, GatewaySettings(max_followers=50, buffer_mb=1))) as gateway:
        yield gateway


def run(work):
    return asyncio.run(asyncio.wait_for(work, WAIT))


def output(text):
    return b"".join(each.content for each in events(text.decode().split("\n")) if each.id)


async def read_to(stream, end):
    text = b""
    while end not in text:
        text += await anext(stream)
    return text


def test_followers_of_one_job_share_each_read_and_encoding(state, acme, hand, monkeypatch):
    monkeypatch.setattr(followers, "output_event", encode := Mock(wraps=followers.output_event))
    job_id, claim, everyone = submit(acme), hand.begin(), followers.Followers(state)

    async def follow():
        streams = [everyone.events("acme", job_id, START, True) for _ in range(50)]
        for stream in streams:
            await anext(stream)
        for line in (b"one", b"two", b"three"):  # Half of them fall behind.
            write(claim, line)
            heard = await asyncio.gather(*(read_to(each, line) for each in streams[:25]))
            assert set(map(output, heard)) == {line}
        hand.finish(claim, stdout=b"four")
        return [output(b"".join([text async for text in each])) for each in streams]

    assert run(follow()) == [b"four"] * 25 + [b"onetwothreefour"] * 25
    assert encode.call_count == 4


def test_followers_at_any_pace_lose_nothing_when_room_is_short(state, acme, hand):
    job_id, everyone = submit(acme), followers.Followers(state)
    finish(hand.begin(), written := b"0123456789" * 300_000)

    async def follow(number):
        text = b""
        async for piece in everyone.events("acme", job_id, START, bool(number % 3)):
            text += piece
            await asyncio.sleep(number / 200)
        return output(text) == written

    async def crowd():
        return await asyncio.gather(*map(follow, range(6)))

    assert all(run(crowd()))
    assert state.buffers.outgoing.take("", 1 << 40)  # Only a first may be of any size.


def test_a_tenants_followers_are_bounded(state, acme):
    job_id, everyone = submit(acme), followers.Followers(state)

    async def join(stack, account):
        with Visit(state.buffers, account=account).begun():
            stream = aclosing(everyone.events(account, job_id, START, True))
            await anext(await stack.enter_async_context(stream))

    async def crowd():
        for _ in range(2):  # Those who left count no more.
            async with AsyncExitStack() as stack:
                for _ in range(50):
                    await join(stack, "acme")
                with pytest.raises(Problem, match=r"429.*50 log streams"):
                    await join(stack, "acme")
                await join(stack, "an operator")

    run(crowd())


def test_a_tenant_past_its_rate_of_sends_waits_for_the_next(state, acme, hand, monkeypatch):
    monkeypatch.setattr(followers, "SENDS", 0.2)
    job_id, claim = submit(acme), hand.begin()
    write(claim, b"one")

    async def follow():
        async with aclosing(followers.Followers(state).events("acme", job_id, START, True)) as live:
            await read_to(live, b"one")
            write(claim, b"two")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(live), 0.2)

    run(follow())


def test_a_backlog_holds_room_until_its_follower_leaves(state, acme, hand):
    job_id, room = submit(acme), state.buffers.outgoing
    finish(hand.begin(), b"x" * 200_000)

    async def follow():
        async with aclosing(followers.Followers(state).events("acme", job_id, START, True)) as live:
            await anext(live)
            assert not room.fits("", 1 << 40)
        await room.ask("", 1 << 40)

    run(follow())
