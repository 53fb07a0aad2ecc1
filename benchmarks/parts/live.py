"""Measures live streams through the gateway: a keystroke's echo, and a port's throughput."""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial

import psutil
from redis import Redis

from benchmarks.bench import WAIT, Bench, succeeded
from benchmarks.measures import SETTLE
from benchmarks.rows import Broken, Row, at_least, at_most, mib, ms, number, percentile
from goldcage import Action, Client, LogChunk, Session
from tests.support.gateway import Gateway

PORT = 8000
PIECE = 1 << 20
PAUSE = 0.1
"""Seconds between keys, as a quick typist leaves."""

SERVER = f"""
import socket, struct
piece = bytearray({PIECE})
with socket.create_server(("127.0.0.1", {PORT})) as listener:
    print("listening", flush=True)
    while True:
        with listener.accept()[0] as peer:
            (wanted,) = struct.unpack(">Q", peer.recv(8, socket.MSG_WAITALL))
            taken = 0
            while count := peer.recv_into(piece):
                taken += count
            for _ in range(wanted // len(piece)):
                peer.sendall(piece)
            peer.sendall(struct.pack(">Q", taken))
"""
"""Reads a size and then all else. It answers with that many bytes, and the count that it read."""


def live(bench: Bench) -> Iterator[Row]:
    with (
        bench.serving() as rig,
        Gateway(rig.fleet) as gateway,
        Client(gateway.url, key=gateway.key()) as cage,
        cage.session(wait=WAIT) as session,
        Redis.from_url(rig.redis.url) as redis,
    ):
        time.sleep(SETTLE)
        echoes, steps = _echoes_and_steps(session, bench.size(100, 3))
        echo, step = percentile(echoes, 50), percentile(steps, 50)
        yield Row(
            "Through the gateway, p50: a keystroke's echo, and a shell step",
            f"{ms(echo)}, {ms(step)}",
            echo / step,
            against="the step's",
            must=at_most(0.33),
        )
        yield Row("A keystroke's echo, p99", ms(percentile(echoes, 99)))
        size = bench.size(512, 4) * PIECE
        yield from _port(session, size, psutil.Process(gateway.process.pid), redis)


def _echoes_and_steps(session: Session, rounds: int) -> tuple[list[float], list[float]]:
    """Times a key at bash's prompt and a step, in turn. A first round warms up."""
    bash = session.start(Action.command(["bash", "--norc"], env={"PS1": "ready>"}), tty=True)
    echoes, steps = [], []
    with closing(bash.logs(follow=True)) as chunks:
        _expect(chunks, b"ready>")
        for _ in range(rounds + 1):
            time.sleep(PAUSE)
            began = time.perf_counter()
            bash.write(b"x")
            _expect(chunks, b"x")
            echoes.append(time.perf_counter() - began)
            time.sleep(PAUSE)
            began = time.perf_counter()
            result = session.run(Action.shell("echo hello"), WAIT)
            steps.append(time.perf_counter() - began)
            succeeded(result)
    bash.cancel()
    return echoes[1:], steps[1:]


def _expect(chunks: Iterator[LogChunk], wanted: bytes) -> None:
    seen = b""
    for chunk in chunks:
        if wanted in (seen := seen + chunk.data):
            return
    raise Broken(f"a process ended without writing {wanted!r}: {seen[-300:]!r}")


def _port(session: Session, size: int, gateway: psutil.Process, redis: Redis) -> Iterator[Row]:
    with closing(session.start(Action.python(SERVER)).logs(follow=True)) as chunks:
        _expect(chunks, b"listening")
    _transfer(session, PIECE, PIECE)
    before = peak = gateway.memory_info().rss
    # A rewrite would shrink the file, and hide its growth.
    redis.config_set("auto-aof-rewrite-percentage", 0)
    logged = _log_size(redis)
    for way, sizes in ("into", (size, 0)), ("out of", (0, size)):
        seconds, most = _watching(gateway, partial(_transfer, session, *sizes))
        rate, peak = size / seconds / 1e6, max(peak, most)
        yield Row(
            f"A port's throughput {way} a sandbox, through the gateway",
            f"{number(rate)} MB/s",
            rate,
            unit=" MB/s",
            must=at_least(30),
        )
    yield Row(
        f"The gateway's memory before those {mib(2 * size)}, and at its peak",
        f"{mib(before)}, {mib(peak)}",
        peak / before,
        against="as much",
        must=at_most(1.25),
    )
    grown = _log_size(redis) - logged
    yield Row(
        "Growth of Redis's append-only file meanwhile",
        f"{number(grown / 1024)} KiB",
        100 * grown / (2 * size),
        unit="%",
        against="of the traffic",
        must=at_most(1),
    )


def _transfer(session: Session, sent: int, wanted: int) -> float:
    """Gives the seconds from connecting until the server has accounted for every byte."""
    piece, received, last = bytes(PIECE), 0, b""
    began = time.perf_counter()
    with session.connect(PORT) as connection:
        connection.settimeout(WAIT)
        connection.sendall(struct.pack(">Q", wanted))
        for _ in range(sent // PIECE):
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        while data := connection.recv(PIECE):
            received, last = received + len(data), (last + data[-8:])[-8:]
        seconds = time.perf_counter() - began
    if (received, last) != (wanted + 8, struct.pack(">Q", sent)):
        raise Broken("a port lost or gained bytes")
    return seconds


def _watching(process: psutil.Process, work: Callable[[], float]) -> tuple[float, int]:
    """Gives what `work` gave, and the most memory that the process was seen to hold meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        working, peak = thread.submit(work), 0
        while wait([working], 0.02).not_done:
            peak = max(peak, process.memory_info().rss)
        return working.result(), max(peak, process.memory_info().rss)


def _log_size(redis: Redis) -> int:
    return int(redis.info("persistence")["aof_current_size"])
