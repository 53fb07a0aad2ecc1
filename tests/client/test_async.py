"""`AsyncClient` has the same calls."""

import asyncio
import inspect

import pytest

from goldcage import Action, AsyncClient, AsyncJob, Client, Job, JobNotFound, WaitTimeout
from tests.support.waiting import WAIT, until


@pytest.fixture
def run(door):
    async def with_client(scenario):
        async with AsyncClient(**door.way()) as cage:
            return await scenario(cage)

    return lambda scenario: asyncio.run(with_client(scenario))


@pytest.mark.parametrize(("plain", "asynchronous"), [(Client, AsyncClient), (Job, AsyncJob)])
def test_the_calls_take_the_same_arguments(plain, asynchronous):
    def calls(kind):
        public = {name: call for name, call in vars(kind).items() if not name.startswith("_")}
        return {
            name: [
                (each.name, each.default) for each in inspect.signature(call).parameters.values()
            ]
            for name, call in public.items()
        }

    assert calls(plain) == calls(asynchronous)


def test_each_call_works(run, echoing):
    async def actions():
        for number in range(5):
            yield Action.shell(str(number))

    async def scenario(cage):
        assert (await cage.run(Action.shell("run"), WAIT)).stdout == b"run"
        job = await cage.submit(Action.shell("submit"))
        assert [chunk.text async for chunk in job.logs(follow=True)] == ["submit"]
        assert (await cage.job(job.id).result(WAIT)).stdout == b"submit"
        assert [each.stdout_text async for each in cage.map(actions(), WAIT)] == list("01234")
        waiting = await cage.submit(Action.shell("", risk="high"))
        with pytest.raises(WaitTimeout):
            await waiting.result(0.01)
        await waiting.cancel()
        assert await waiting.state() == "cancelled"
        with pytest.raises(JobNotFound):
            await cage.job("0" * 24)

    run(scenario)


def test_many_waiters_share_a_handful_of_connections(run, hand, door, redis_server):
    count, handful = {"redis": (1000, 6), "http": (100, 24)}[door.transport]

    def connections():
        if door.transport == "http":
            return len({port for *_, port in door.served.requests})
        return redis_server.client.info("stats")["total_connections_received"]

    def serve():
        until(lambda: hand.ledger.admin.overview().queues[1].queued == count)
        for _ in range(count):
            hand.echo()

    async def scenario(cage):
        calls = (cage.run(Action.shell(str(number)), 2 * WAIT) for number in range(count))
        return (await asyncio.gather(asyncio.to_thread(serve), *calls))[1:]

    hand.beat()
    before = connections()
    assert [int(result.stdout) for result in run(scenario)] == list(range(count))
    assert connections() - before <= handful


def test_cancelling_the_task_of_a_map_cancels_its_jobs(run, hand, ledger):
    async def scenario(cage):
        task = asyncio.ensure_future(anext(cage.map([Action.shell("")] * 3, WAIT)))
        await asyncio.to_thread(until, lambda: ledger.admin.overview().queues[1].queued == 3)
        task.cancel()
        await asyncio.wait([task])

    run(scenario)
    assert [record.state for record in ledger.admin.jobs()] == ["cancelled"] * 3


def test_the_next_action_of_a_map_may_depend_on_the_last_result(run, echoing):
    async def scenario(cage):
        queue, seen = asyncio.Queue(), []

        async def actions():
            while script := await queue.get():
                yield Action.shell(script, risk="high" if script == "stuck" else None)

        async def follow():
            async for result in cage.map(actions(), wait=3):
                seen.append(result.stdout_text)
                queue.put_nowait(seen[-1] + "x" if len(seen) < 3 else "stuck")

        queue.put_nowait("x")
        with pytest.raises(WaitTimeout, match="no worker serves high"):
            await asyncio.wait_for(follow(), 20)
        return seen

    assert run(scenario) == ["x", "xx", "xxx"]


def test_cancelling_a_run_cancels_its_job(run, ledger):
    async def scenario(cage):
        task = asyncio.ensure_future(cage.run(Action.shell(""), WAIT))
        await asyncio.to_thread(until, lambda: list(ledger.admin.jobs()))
        task.cancel()
        await asyncio.wait([task])

    run(scenario)
    assert [record.state for record in ledger.admin.jobs()] == ["cancelled"]
