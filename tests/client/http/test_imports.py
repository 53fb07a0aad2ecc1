"""A client of a gateway loads neither Redis nor any server code."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.by_hand import Holder
from tests.support.waiting import WAIT

PLAIN = """
from goldcage import Action, Client

with Client(sys.argv[1], key=sys.argv[2]) as cage:
    print(cage.run(Action.shell("run")).stdout_text)
    for result in cage.map([Action.shell("map")]):
        print(*(chunk.text for chunk in cage.job(result.job_id).logs()))
    with cage.session() as session:
        print(session.run(Action.shell("step")).stdout_text, session.read("a").decode())
    print(session.state())
"""
ASYNCHRONOUS = """
import asyncio
from goldcage import Action, AsyncClient

async def main():
    async with AsyncClient(sys.argv[1], key=sys.argv[2]) as cage:
        print((await cage.run(Action.shell("run"))).stdout_text)
        async for result in cage.map([Action.shell("map")]):
            print(*[chunk.text async for chunk in cage.job(result.job_id).logs()])
        async with cage.session() as session:
            step = await session.run(Action.shell("step"))
            print(step.stdout_text, (await session.read("a")).decode())
        print(await session.state())

asyncio.run(main())
"""
UNWANTED = (
    *(
        "redis",
        "hiredis",
        "dramatiq",
        "fastapi",
        "starlette",
        "uvicorn",
        "goldcage._backends.redis",
    ),
    *("goldcage_core.ledger", "goldcage_servers", "goldcage_workers", "goldcage_infra"),
)


@pytest.mark.parametrize("program", [PLAIN, ASYNCHRONOUS], ids=["Client", "AsyncClient"])
def test_jobs_batches_and_sessions_load_none_of_it(door, ledger, program):
    def play_the_worker():
        holder.echo()
        holder.echo()
        holder.finish(holder.begin())
        holder.steps.echo()
        holder.finish(holder.steps.begin(), files={"content": b"read"})

    (holder := Holder(ledger)).beat()
    script = f"import sys\n{program}\nprint(*sys.modules)"
    command = [sys.executable, "-c", script, door.served.url, door.served.key()]
    with ThreadPoolExecutor() as threads:
        threads.submit(play_the_worker)
        done = subprocess.run(command, capture_output=True, text=True, timeout=WAIT)
    assert done.returncode == 0, done.stderr
    *said, loaded = map(str.split, done.stdout.splitlines())
    assert said == [["run"], ["map"], ["step", "read"], ["closed"]]
    assert "goldcage._backends.http.sessions" in loaded
    assert [name for name in UNWANTED if name in loaded] == []
