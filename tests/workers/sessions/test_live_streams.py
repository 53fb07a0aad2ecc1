"""What a session's life means for the streams into it, in a real sandbox."""

import os
import time

import pytest

from goldcage_core.errors import SessionEnded, StreamBroken
from tests.support.streams import echoed, read_all, read_exactly
from tests.support.waiting import SLOWNESS
from tests.workers.sessions.support import python, ran

PORT = 7000
SERVER = f"""
import socket, threading
listening = socket.create_server(("127.0.0.1", {PORT}))
def echo(connection):
    with connection:
        while data := connection.recv(1 << 18):
            connection.sendall(data)
def serve():
    while True:
        threading.Thread(target=echo, args=[listening.accept()[0]], daemon=True).start()
threading.Thread(target=serve, daemon=True).start()
"""


def test_closing_a_session_breaks_its_streams_and_refuses_more(session):
    ran(session, python(SERVER))
    data = os.urandom(2 << 20)
    with session.connect(PORT) as whole, session.connect(PORT) as stream:
        assert echoed(whole, data) == data

        session.close()

        with pytest.raises(StreamBroken, match="has ended"):
            read_all(stream)
    with pytest.raises(SessionEnded):
        session.connect(PORT)


def test_traffic_keeps_a_session_from_idling_and_an_open_stream_does_not(rig):
    rig.worker(lease=3 * SLOWNESS)
    session = rig.session(idle=(idle := 3 * SLOWNESS))
    ran(session, python(SERVER))
    with session.connect(PORT) as stream:
        ends = time.monotonic() + 2 * idle
        while time.monotonic() < ends:
            stream.sendall(b"x")
            assert read_exactly(stream, 1) == b"x"

        with pytest.raises(StreamBroken, match="has ended"):
            read_all(stream)
    assert session.state() == "expired"
