"""The API client, against a peer that says what each test wants."""

import itertools
import json
import socket
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker.api import MAX_REPLY_BYTES, Api, Deadline


def call(reply):
    """Makes one call that is answered with `reply`, and returns the request."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(reply)
        theirs.shutdown(socket.SHUT_WR)
        Api(ours, Deadline(60)).put("/vsock", guest_cid=3)
        return theirs.recv(4096)


def refusal(body):
    return b"HTTP/1.1 400 \r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def test_a_call_is_json_over_http():
    head, _, body = call(b"HTTP/1.1 204 \r\nServer: Firecracker API\r\n\r\n").partition(b"\r\n\r\n")
    assert head == b"PUT /vsock HTTP/1.1\r\nContent-Length: %d" % len(body)
    assert json.loads(body) == {"guest_cid": 3}


def test_a_refusal_names_the_call_and_the_fault_on_one_plain_line():
    with pytest.raises(SandboxStartError, match=r"PUT /vsock: 'no\\n\\x1b\[2Jway'"):
        call(refusal(json.dumps({"fault_message": "no\n\x1b[2Jway"}).encode()))


@pytest.mark.parametrize("body", [b"[" * 50_000, b"[]", b"\xff", b"{}"], ids=range(4))
def test_a_refusal_that_is_not_the_documented_json_is_still_a_refusal(body):
    with pytest.raises(SandboxStartError, match="refused") as caught:
        call(refusal(body))
    assert len(str(caught.value)) < 400


def test_an_endless_reply_is_refused():
    with pytest.raises(SandboxStartError, match="oversized"):
        call(refusal(b"x" * (MAX_REPLY_BYTES + 8192)))


def test_a_reply_that_trickles_in_cannot_outlast_the_deadline():
    ours, theirs = socket.socketpair()
    over = threading.Event()

    def trickle():
        with suppress(OSError):
            while not over.wait(0.02):
                theirs.send(b"x")

    thread = threading.Thread(target=trickle)
    with ours, theirs:
        thread.start()
        try:
            with pytest.raises(TimeoutError):
                Api(ours, Deadline(0.3)).put("/actions")
        finally:
            over.set()
            thread.join()


def test_time_for_which_the_vm_is_suspended_does_not_count():
    ours, theirs = socket.socketpair()
    looks = itertools.count()

    def stopped_clock():
        if next(looks) == 10:  # By now several waits have run out.
            theirs.sendall(b"HTTP/1.1 200 \r\nContent-Length: 2\r\n\r\n{}")
        return 0

    with ours, theirs:
        assert Api(ours, Deadline(0.001, stopped_clock)).get("/") == b"{}"


pieces = st.sampled_from([b"HTTP/1.1 ", b"204", b"400", b"\r\n", b"Content-Length: ", b"-1", b"9"])


@settings(derandomize=True, deadline=None)
@given(st.lists(pieces | st.binary(max_size=8)).map(b"".join))
def test_only_a_well_formed_success_counts_as_one(reply):
    try:
        call(reply)
    except (SandboxStartError, ConnectionError):
        return
    assert reply.startswith(b"HTTP/1.1 2")
