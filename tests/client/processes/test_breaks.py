"""Streams that break, and what is left when a client closes."""

import asyncio
import gc
import json
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest
import uvloop

from goldcage import Action, AsyncClient, Client, GoldcageError, StreamBroken, Unavailable
from tests.client.processes.support import CAT, check_places, numbers, read_until, whole
from tests.support.proxy import Proxy
from tests.support.waiting import WAIT, until


@pytest.fixture
def through(way):
    """A proxy, and a client's arguments for the way through it."""
    url = urlsplit(way["url"])
    with Proxy(url.port) as proxy:
        yield proxy, way | {"url": proxy.url.replace("redis", url.scheme)}


@pytest.fixture
def to_gateway(site):
    with Proxy(site.second.port) as proxy:
        yield proxy, {"url": proxy.url.replace("redis", "http"), "key": site.key}


def sockets():
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            found.add(os.readlink(f"/proc/self/fd/{name}"))
    return {each for each in found if each.startswith("socket:")}


def test_resets_repeat_no_output_and_apply_no_input_twice(here, through):
    (proxy, way), sent = through, random.Random(2).randbytes(3 << 20)
    with Client(**way) as cage, ThreadPoolExecutor() as pool:
        process = cage.attach(here.id).start(CAT)
        writing = pool.submit(lambda: (process.write(sent), process.close_stdin()))
        received, resets = bytearray(), 0
        for chunk in process.logs(follow=True, lossless=True):
            assert (chunk.offset, chunk.dropped) == (len(received), 0)
            received += chunk.data
            if len(received) > resets << 19 and resets < 4:
                resets += bool(proxy.reset())
        writing.result(WAIT)
    assert (received, resets) == (sent, 4)


def test_a_gateway_that_stops_and_comes_back_is_attached_to_again(site, far):
    process = far.start(CAT)
    logs = process.logs(follow=True)
    process.write("one\n")
    read_until(logs, b"one\n")
    site.second.process.stop()
    with ThreadPoolExecutor() as pool:
        writing, reading = pool.submit(process.write, "two\n"), pool.submit(whole, logs)
        site.second.start()
        writing.result(WAIT)
        process.close_stdin()
        assert reading.result(WAIT) == b"two\n"
    assert process.result(WAIT).stdout == b"one\ntwo\n"


def test_a_follower_that_was_away_at_the_end_goes_on_from_the_log(here, to_gateway):
    proxy, way = to_gateway
    process = here.start(Action.shell("seq 10; read -r _; seq 11 5000", max_output=4096))
    with Client(**way) as cage:
        logs = cage.attach(here.id).process(process.id).logs(follow=True)
        chunks = [next(logs)]
        proxy.cut()
        process.write("\n")
        cut = process.result(WAIT).cuts["stdout"]
        proxy.mend()
        chunks += logs
    check_places(chunks, numbers(5000))
    assert sum(chunk.dropped for chunk in chunks) == cut.size


def test_past_the_clients_patience_a_call_raises_and_its_input_never_arrives(
    here, to_gateway, monkeypatch
):
    proxy, way = to_gateway
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", "0.2")
    with Client(**way) as cage:
        process = cage.attach(here.id).start(CAT)
        logs = process.logs(follow=True)
        process.write("one\n")
        read_until(logs, b"one\n")
        proxy.cut()
        for call in (lambda: next(logs), lambda: process.write("lost\n")):
            with pytest.raises(Unavailable):
                call()
        proxy.mend()
        process.write("two\n")
        process.close_stdin()
        assert process.result(WAIT).stdout == b"one\ntwo\n"


def test_keystrokes_share_one_connection_until_it_is_let_go(here, to_gateway):
    proxy, way = to_gateway
    with Client(**way) as cage:
        process = cage.attach(here.id).start(CAT, tty=True)
        idle = sockets()
        process.write("a")
        attached = sockets()
        request = proxy.hold_reply(b"HTTP/1.1")
        request.release()
        for key in "bcd":
            process.write(key)
        process.resize(90, 30)
        assert sockets() <= attached
        assert not request.sprung.is_set()

        process.detach()
        until(lambda: not sockets() & (attached - idle) & own(), "the stream to close")
        process.write("e")
        assert request.sprung.is_set()
        del process
        until(lambda: not own() - idle, "a forgotten process's stream to close")


def own():
    """This process's unix sockets, of which its streams are made."""
    with open("/proc/net/unix") as table:
        return sockets() & {f"socket:[{line.split()[6]}]" for line in table}


def test_closing_the_client_ends_its_calls_and_leaves_nothing_open(here, way):
    started = here.start(Action.shell("echo up; head -c 1 >/dev/null; echo fed; exec sleep 9999"))
    gc.collect()
    before, threads = sockets(), set(threading.enumerate())
    with ThreadPoolExecutor() as pool, Client(**way) as cage:
        process = cage.attach(here.id).process(started.id)
        paused, followed = process.logs(follow=True), process.logs(follow=True)
        next(paused)
        calls = [pool.submit(process.write, bytes(4 << 20))]
        read_until(followed, b"fed")
        calls.append(pool.submit(list, followed))
    for call in (*(each.result for each in calls), lambda: process.write("late")):
        with pytest.raises(GoldcageError, match="the client is closed"):
            call()
    until(lambda: sockets() <= before, "its sockets to close")
    until(lambda: set(threading.enumerate()) <= threads, "its threads to end")
    assert started.state() == "running"


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_ports_reader_tells_a_break_from_an_end(here, to_gateway, run):
    proxy, way = to_gateway
    script = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(f"{server.getsockname()[1]}\\n", end="", flush=True)
for peer, _ in iter(server.accept, None):
    with peer:
        while data := peer.recv(99):
            peer.sendall(data)
"""
    port = int(read_until(here.start(Action.python(script)).logs(follow=True), b"\n"))

    async def main():
        async with AsyncClient(**way) as cage:
            session = await cage.attach(here.id)
            reader, writer = await session.connect(port)
            with closing(writer):
                writer.write(b"one")
                writer.write_eof()
                assert await reader.read() == b"one"

            reader, writer = await session.connect(port)
            proxy.reset()
            with closing(writer), pytest.raises(StreamBroken):
                await reader.read()

    run(main())


def test_a_forked_child_writes_for_itself_and_spares_its_parents_stream(here, way):
    script = """
import json, os, sys
from goldcage import Action, Client

with Client(**json.loads(sys.argv[1])) as cage:
    process = cage.attach(sys.argv[2]).start(Action.command(["cat"]))
    process.write("parent ")
    if not os.fork():
        process.write("child ")
        cage.close()
        os._exit(0)
    os.wait()
    process.write("again")
    process.close_stdin()
    print(process.result().stdout_text)
"""
    argv = [sys.executable, "-c", script, json.dumps(way), here.id]
    assert subprocess.check_output(argv, timeout=WAIT) == b"parent child again\n"
