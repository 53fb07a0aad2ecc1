"""Measures what the gateway adds to a job, and whether it holds a crowd."""

import asyncio
import json
import resource
import time
from collections.abc import Iterator

import psutil

from benchmarks.bench import SLOTS, Bench
from benchmarks.measures import SETTLE, latencies, queued
from benchmarks.rows import Broken, Row, at_least, at_most, mib, ms, percentile
from goldcage import Action, Client
from tests.support.gateway import Gateway
from tests.support.waiting import until


def overhead(bench: Bench) -> Iterator[Row]:
    """Measures the latency that the gateway adds.

    The same programs go by both ways, in turn, so that a change of load falls on both.
    """
    with (
        bench.serving() as rig,
        Gateway(rig.fleet) as gateway,
        Client(gateway.url, key=gateway.key()) as remote,
    ):
        time.sleep(SETTLE)
        actions = [Action.python(program) for program in bench.programs(bench.size(60, 2))]
        times = latencies([rig.cage, remote], actions, alternate=True)
    direct, through = (percentile(seconds, 50) for seconds in times)
    yield Row(
        "Submit to result through the gateway, p50",
        f"{ms(through)}, and {ms(direct)} directly",
        100 * (through / direct - 1),
        unit="%",
        against="added",
        must=at_most(25),
    )


def crowd(bench: Bench) -> Iterator[Row]:
    """Measures one gateway under many waiting clients.

    Each client has its own connection and job. The worker starts once all are waiting.
    """
    clients, most = bench.size(1000, 8), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with bench.rig() as rig, Gateway(rig.fleet) as gateway:
        key, process = gateway.key(), psutil.Process(gateway.process.pid)

        def start_when_all_wait() -> str:
            until(lambda: queued(gateway.ledger) == clients, "every client's job")
            held = f"{mib(process.memory_info().rss)}, {process.num_threads()} threads"
            rig.fleet.start_worker(slots=SLOTS, warm=SLOTS, env=bench.env)
            return held

        async def everyone() -> tuple[str, list[bool]]:
            asking = (_own_result(gateway.port, key, number) for number in range(clients))
            return await asyncio.gather(
                asyncio.to_thread(start_when_all_wait), asyncio.gather(*asking)
            )

        held, answered = asyncio.run(everyone())
    yield Row(
        f"{clients:,} clients waiting at once on one gateway",
        held,
        100 * sum(answered) / clients,
        unit="%",
        against="got their results",
        must=at_least(100),
    )


async def _own_result(port: int, key: str, number: int) -> bool:
    """One request, with no second try."""
    body = json.dumps({"shell": f"echo {number}"})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(
            f"POST /v1/jobs?wait=900 HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {key}\r\n"
            f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        job = json.loads((await reader.read()).partition(b"\r\n\r\n")[2] or b"{}")
    finally:
        writer.close()
    if job.get("attempts") and job["status"] != "succeeded":
        raise Broken(f"a measured job ended {job['status']}: {job['error']}")
    return job.get("stdout") == f"{number}\n"
