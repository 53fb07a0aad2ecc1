"""Redis is killed, and comes back with its append-only file."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from goldcage import AsyncClient
from tests.support.waiting import WAIT, until
from tests.system.faults.support import LONG_LEASE, endings, medium
from tests.system.faults.witness import held


def test_a_pending_retry_runs(fleet, cage, witness, redis_server, ledger):
    """The queue is paused meanwhile, so that the retry is still pending on any machine."""
    fleet.start_worker(lease=LONG_LEASE)
    job = cage.submit(held("job", "raise SystemExit(word == 'other')", retries=1))
    first = witness.next_run("job")
    ledger.admin.pause("medium")
    witness.tell(first, "other")
    until(lambda: job.state() == "queued", "the first attempt to fail")

    redis_server.restart()

    queue = medium(ledger)
    assert queue.delayed + queue.queued == 1
    ledger.admin.pause("medium", False)
    witness.tell(witness.next_run("job", first))
    assert endings(job.result(WAIT)) == ["failed", "succeeded"]


def test_every_way_of_waiting_survives(fleet, cage, witness, redis_server):
    """The jobs end while Redis is down, so no waiter can have been woken in the usual way."""
    worker = fleet.start_worker(slots=3, lease=LONG_LEASE)
    job = cage.submit(held("job", "print('end')"))

    async def wait_with_asyncio():
        async with AsyncClient(redis_server.url) as client:

            async def logs():
                return "".join([chunk.text async for chunk in client.job(job.id).logs(True)])

            async def mapped():
                return [result async for result in client.map([held("async-map")], WAIT)]

            await client.job(job.id)
            return await asyncio.gather(client.job(job.id).result(WAIT), logs(), mapped())

    threads = ThreadPoolExecutor(4)
    result = threads.submit(job.result, WAIT)
    logs = threads.submit(lambda: "".join(chunk.text for chunk in job.logs(follow=True)))
    mapped = threads.submit(list, cage.map([held("map")], WAIT))
    with_asyncio = threads.submit(asyncio.run, asyncio.wait_for(wait_with_asyncio(), 2 * WAIT))
    threads.shutdown(wait=False)
    runs = [witness.next_run(name) for name in ("job", "map", "async-map")]
    watchers = f"goldcage:job:{job.id}:watchers"
    until(lambda: redis_server.client.scard(watchers) == 2, "both clients to wait")

    redis_server.kill()
    for run in runs:
        witness.tell(run)
    until(lambda: not any(run.alive for run in runs), "the actions to end")
    redis_server.start()

    text = f"{runs[0].id}\nend\n"
    async_result, async_logs, (async_mapped,) = with_asyncio.result(WAIT)
    assert result.result(WAIT).stdout_text == async_result.stdout_text == text
    assert logs.result(WAIT) == async_logs == text
    assert runs[1].wrote(*mapped.result(WAIT))
    assert runs[2].wrote(async_mapped)
    assert worker.process.poll() is None
