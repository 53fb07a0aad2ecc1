"""The way from an action to the worker's proxy. The test's own threads stand for the proxy."""

import hashlib
import random
import select
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain, count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.policy.variables import PROXY_PORT, TRUST_PATH
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from goldcage_workers.guest.tunnels import KINDS, MAX_CONNECTIONS, WINDOW, Tunnels
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.support import run, say

ONE = b"\0\0\0\1"
DIAL = f"""
import hashlib, random, socket, threading
def dial(): return socket.create_connection(("127.0.0.1", {PROXY_PORT}))
"""


def in_threads(handle):
    def work(connection):
        with connection, suppress(OSError):
            handle(connection)

    return lambda connection: threading.Thread(target=work, args=[connection], daemon=True).start()


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def test_bytes_pass_both_ways_at_once_also_in_a_kept_sandbox(gvisor, shape):
    script = f"""{DIAL}
stream = dial()
def send():
    stream.sendall(random.Random(1).randbytes(3 << 20))
    stream.shutdown(socket.SHUT_WR)
threading.Thread(target=send).start()
print(hashlib.sha256(stream.makefile("rb").read()).hexdigest(), open("{TRUST_PATH}").read())
"""
    digest = hashlib.sha256(random.Random(1).randbytes(3 << 20)).hexdigest()
    sandbox = gvisor.start(replace(shape, shared=True))
    for trust in "first", "second":
        said = say(sandbox, script, egress=in_threads(echo), trust=trust.encode())
        assert said.split() == [digest, trust]

    outcome, sink = run(
        sandbox, f"{DIAL}\nimport os; print(os.path.exists('{TRUST_PATH}')); dial()"
    )
    assert (outcome.exit_code, sink.streams["stdout"]) == (1, b"False\n")
    assert b"ConnectionRefusedError" in sink.streams["stderr"]


def test_a_reader_that_stalls_holds_up_nobody_and_its_closing_is_passed_on(gvisor, shape):
    sent, cut_off = [], threading.Event()

    def handle(connection):
        if connection.recv(1) == b"?":
            connection.sendall(b"%d" % cut_off.wait(0))
            return
        with suppress(BrokenPipeError, ConnectionResetError):
            while True:
                sent.append(connection.send(bytes(1 << 16)))
        cut_off.set()

    script = f"""{DIAL}
def ask():
    with dial() as stream:
        stream.sendall(b"?")
        return int(stream.recv(1))
stalled = dial(); stalled.sendall(b"!"); stalled.recv(1)
print(sum(ask() for _ in range(20)))
stalled.close()
while not ask(): pass
"""
    assert say(gvisor.start(shape), script, egress=in_threads(handle)) == "0\n"
    assert sum(sent) < 16 << 20


def test_connections_past_the_limit_wait_their_turn(gvisor, shape):
    script = f"""{DIAL}
streams = [dial() for _ in range({MAX_CONNECTIONS} + 10)]
for stream in streams:
    with stream:
        stream.sendall(b"x")
        print(stream.recv(1).decode(), end="")
"""
    said = say(gvisor.start(shape), script, egress=in_threads(echo))
    assert said == "x" * (MAX_CONNECTIONS + 10)


def test_a_refusal_arrives_though_the_proxy_reads_nothing(gvisor, shape):
    script = f"exec 5<>/dev/tcp/127.0.0.1/{PROXY_PORT}; echo request >&5; head -1 <&5"
    refuse = in_threads(lambda connection: connection.sendall(b"no\n"))
    assert say(gvisor.start(shape), script, "shell", egress=refuse) == "no\n"


def run_scripted(pieces, **options):
    with ExitStack() as stack:
        taken = []

        def take(connection):
            taken.append(stack.enter_context(connection))

        sandbox = stack.enter_context(Scripted(chain([READY], pieces)))
        outcome, _ = run(sandbox, "", **{"egress": take, **options})
        assert all(select.select([connection], [], [], 0)[0] for connection in taken)
    return outcome, len(taken)


def test_an_action_with_no_grant_cannot_open_a_tunnel():
    assert run_scripted([frame(p.OPEN, ONE), EXIT, DONE], egress=None)[0].status == "lost"


@pytest.mark.parametrize(
    "lies",
    [
        [frame(p.CARRY, ONE + bytes(60_000))] * 100,
        [frame(p.GRANT, ONE + b"\1")],
        [frame(p.OPEN, ONE)],
        [frame(p.FINISH, ONE), frame(p.CARRY, ONE + b"late")],
    ],
)
def test_an_agent_that_breaks_the_tunnels_rules_is_lost(lies):
    outcome, _ = run_scripted([frame(p.OPEN, ONE), *lies, EXIT, DONE])
    assert (outcome.status, outcome.error) == ("lost", "the sandbox broke the protocol")


def test_connections_without_end_are_bounded(monkeypatch):
    monkeypatch.setattr("goldcage_workers.agent_link.link._MAX_UNSENT", 10_000)
    outcome, taken = run_scripted(frame(p.OPEN, number.to_bytes(4)) for number in count())
    assert (outcome.error, taken) == ("the sandbox stopped reading", 2 * MAX_CONNECTIONS)


@given(st.lists(st.tuples(st.sampled_from((p.OPEN, *KINDS)), st.binary(max_size=4)), max_size=9))
def test_any_tunnel_frames_end_cleanly(frames):
    pieces = [frame(p.OPEN, ONE), *(frame(kind, ONE + data) for kind, data in frames)]
    assert run_scripted([*pieces, EXIT, DONE])[0].status in ("succeeded", "lost")


@given(st.randoms(use_true_random=False), st.integers(0, 4 * WINDOW))
def test_two_ends_deliver_every_byte_in_order_under_any_schedule(chance, size):
    content = random.Random(size).randbytes(size)
    boxes = [bytearray(), bytearray()]
    ends = [Tunnels(box) for box in boxes]
    (writer, near), (reader, far) = socket.socketpair(), socket.socketpair()
    ends[0].add(ONE, near), ends[1].add(ONE, far)
    writer.setblocking(False), reader.setblocking(False), reader.shutdown(socket.SHUT_WR)
    pace = random.Random(chance.random())
    sent, received = 0, b""
    with writer, reader:
        while len(ends[0]) or len(ends[1]) or len(received) < size:
            side = pace.randrange(2)
            with suppress(BlockingIOError, BrokenPipeError):
                sent += writer.send(content[sent : sent + pace.randrange(1 << 16)])
                if sent == size:
                    writer.shutdown(socket.SHUT_WR)
            for fd in ends[side].interest():
                ends[side].ready(fd)
            if box := boxes[pace.randrange(2)]:
                end = p.HEADER_BYTES + p.header(box)[2]
                ends[box is boxes[0]].accept_frame(box[0], bytes(box[p.HEADER_BYTES : end]))
                del box[:end]
            with suppress(BlockingIOError):
                received += reader.recv(pace.randrange(1, 1 << 15))
    assert received == content
