"""A tenant that asks a benchmark's gateway for too much, in one of seven ways.

It is a process of its own, so that its work is not timed as the other tenant's. It writes a line
once all its load is on, and keeps that up until it is killed. Being refused does not stop it.
"""

import asyncio
import json
import resource
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

MIB, DAY = 1 << 20, 86_400
BUILD_UP = 6.0
"""Seconds that it waits for answers which a gateway may rightly hold back."""


class Greedy:
    """The tenant. `share` scales the number of its requests."""

    def __init__(self, port: int, key: str, share: float) -> None:
        self._port, self._key, self._share = port, key, share
        self._open: list[asyncio.StreamWriter] = []
        self._tasks: list[asyncio.Future[Any]] = []
        self.answers: Counter[int] = Counter()

    async def results(self) -> None:
        action = {"shell": "head -c 60M /dev/urandom > out", "outputs": ["out"], "keep": 365 * DAY}
        await self._many(12, lambda: self._ask("POST /v1/jobs?wait=60", action))

    async def uploads(self) -> None:
        for _ in self._times(90):
            await self._ask(f"POST /v1/files?keep={7 * DAY}", bytes(2 * MIB))

    async def downloads(self) -> None:
        action = {"shell": "head -c 32M /dev/urandom > out", "outputs": ["out"]}
        job = await self._needed("POST /v1/jobs?wait=60", action)
        await self._many(200, lambda: self._begin(f"GET /v1/jobs/{job}/files/out"))

    async def batches(self) -> None:
        upload = await self._needed("POST /v1/files", bytes(4 * MIB))
        batch = {"actions": [{"shell": "true", "files": {"in": {"upload": upload}}}] * 1000}
        await self._many(40, lambda: self._ask("POST /v1/batches", batch), seconds=1)
        for writer in self._open:
            writer.transport.abort()

    async def followers(self) -> None:
        action = {"shell": "while :; do echo line; sleep 0.1; done", "timeout": 120}
        job = await self._needed("POST /v1/jobs", action)

        async def follow() -> None:
            stream = await self._begin(f"GET /v1/jobs/{job}/logs")
            self._tasks.append(asyncio.ensure_future(_drain(stream)))

        await self._many(2000, follow)

    async def memory(self) -> None:
        await self._ask("POST /v1/jobs?wait=1", {"shell": "sleep 60", "memory_mb": 1 << 20})

    async def sessions(self) -> None:
        await self._many(16, lambda: self._ask("POST /v1/sessions?wait=4", {"idle": 600}))

    def _times(self, count: int) -> Iterable[int]:
        return range(max(1, round(count * self._share)))

    async def _many(
        self, count: int, request: Callable[[], Awaitable[object]], seconds: float = BUILD_UP
    ) -> None:
        tasks = [asyncio.ensure_future(request()) for _ in self._times(count)]
        self._tasks += tasks
        await asyncio.wait(tasks, timeout=seconds)

    async def _needed(self, line: str, body: object) -> str:
        """Gives the id of something without which the case would test nothing."""
        answer = await self._ask(line, body)
        if "id" not in answer or answer.get("status") not in (
            None,
            "queued",
            "running",
            "succeeded",
        ):
            sys.exit(f"{line} answered {answer}")
        self.answers.clear()
        return str(answer["id"])

    async def _ask(self, line: str, body: object) -> dict[str, Any]:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError, ValueError):  # A refusal may come with the connection's end.
            stream = await self._begin(line, data)
            return dict(json.loads((await stream.read()).partition(b"\r\n\r\n")[2]))
        return {}

    async def _begin(self, line: str, body: bytes = b"") -> asyncio.StreamReader:
        """Sends a request, and reads its answer's first line. The rest is the caller's to read."""
        stream, writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._open.append(writer)
        writer.write(
            f"{line} HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {self._key}\r\n"
            f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        status = int((await stream.readline())[9:12])
        self.answers[status] += 1
        return stream


async def _drain(stream: asyncio.StreamReader) -> None:
    while await stream.read(MIB):
        await asyncio.sleep(0.5)  # Fewer, larger reads leave the cores to the fleet.


async def main(case: str, port: int, share: float) -> None:
    greedy = Greedy(port, input(), share)
    await getattr(greedy, case)()
    print(json.dumps(greedy.answers), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
