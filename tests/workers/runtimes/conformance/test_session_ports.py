"""Connections to a session's ports."""

import errno
import hashlib
import random
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from goldcage_core.errors import StreamBroken
from goldcage_core.policy.variables import PROXY_PORT
from goldcage_workers.agent_link import tunnel_ends
from goldcage_workers.guest.network import ROUTES
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.stepping import Stepping

ECHO_SERVER = """
    import socket, sys, threading
    def echo(connection):
        with connection:
            connection.sendall(b"hello")
            while data := connection.recv(1 << 16):
                connection.sendall(data)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("listening")
    while True:
        threading.Thread(target=echo, args=[listener.accept()[0]]).start()
"""
ONE_CLIENT = """
    import socket, struct, sys, time
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("listening")
    client = listener.accept()[0]
    exec(sys.argv[2])
"""


@contextmanager
def served(session, port, code):
    """Gives a server that runs `code` for its one client, and that client."""
    server = session.start("python", ONE_CLIENT, args=[str(port), code]).hears("listening")
    with session.stepper.connect(port) as connection:
        connection.settimeout(WAIT)
        yield server, connection
    server.process.cancel()
    server.result()


@shows(Feature.SESSIONS)
def test_a_sessions_end_ends_its_processes_and_connections(sandboxes):
    with Stepping(sandboxes) as session:
        server = session.start("python", ECHO_SERVER, args=["8200"]).hears("listening")
        connection = session.stepper.connect(8200)
    with connection:
        connection.settimeout(WAIT)
        with pytest.raises(StreamBroken):
            connection.makefile("rb").read()
    assert server.result().status == "lost"
    with pytest.raises(ConnectionResetError, match="has ended"):
        session.stepper.connect(8200)


@shows(Feature.SESSIONS)
def test_a_port_carries_bytes_both_ways_past_a_stalled_connection(session, monkeypatch):
    monkeypatch.setattr(tunnel_ends, "MAX_PORT_CONNECTIONS", 2)
    server = session.start("python", ECHO_SERVER, args=["8201"]).hears("listening")
    content = random.Random(2).randbytes(3 << 20)
    with ExitStack() as stack:
        stack.callback(server.process.cancel)
        stalled, lively = (stack.enter_context(session.stepper.connect(8201)) for _ in range(2))
        with pytest.raises(OSError, match="may have 2 connections") as refusal:
            session.stepper.connect(8201)
        assert refusal.value.errno == errno.EMFILE
        stalled.settimeout(0.3 * SLOWNESS)
        with pytest.raises(TimeoutError):
            stalled.sendall(bytes(256 << 20))

        def send():
            lively.sendall(content)
            lively.shutdown(socket.SHUT_WR)

        lively.settimeout(WAIT)
        stack.enter_context(ThreadPoolExecutor()).submit(send)
        echoed = lively.makefile("rb").read()
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(b"hello" + content).digest()
    server.result()


@shows(Feature.SESSIONS)
def test_a_closed_port_and_the_proxys_are_refused(session):
    with pytest.raises(ConnectionRefusedError):
        session.stepper.connect(8202)
    with pytest.raises(PermissionError, match="egress proxy"):
        session.stepper.connect(PROXY_PORT)


@shows(Feature.SESSIONS)
def test_a_servers_reset_is_not_a_clean_end(session):
    code = (
        "client.sendall(b'half'); client.recv(1); "
        "client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); "
        "client.close()"
    )
    with served(session, 8203, code) as (_, connection):
        assert connection.recv(4) == b"half"
        connection.sendall(b"!")
        with pytest.raises(StreamBroken, match="reset"):
            connection.recv(1)


@shows(Feature.SESSIONS)
def test_a_clients_broken_stream_is_a_reset_to_the_server(session):
    with served(session, 8204, "print(client.recv(4)); client.recv(1)") as (server, connection):
        connection.sendall(b"half")
        server.hears("half")
        connection.finish("the gateway has gone")
        assert "ConnectionResetError" in server.result().stderr


@shows(Feature.SESSIONS)
@pytest.mark.parametrize("stuck", [False, True], ids=["silent", "stuck"])
def test_a_client_that_has_gone_frees_its_connection_whatever_the_server_does(session, stuck):
    code = "client.sendall(bytes(1 << 28))" if stuck else "client.recv(1); print('end'); input()"
    with served(session, 8205 + stuck, code) as (server, connection):
        if stuck:
            connection.settimeout(0.3 * SLOWNESS)
            with pytest.raises(TimeoutError):
                connection.sendall(bytes(256 << 20))
        else:
            connection.shutdown(socket.SHUT_WR)
            server.hears("end")
        connection.close()
        until(lambda: not session.stepper._ports.tunnels, seconds=WAIT / 2)


@pytest.fixture
def granted(sandboxes):
    routes = {ROUTES: b"localhost 8207\napi.test 443\n"}
    with Stepping(sandboxes, egress=lambda end: end.close(), network_files=routes) as session:
        yield session


@shows(Feature.SESSIONS, Feature.EGRESS)
def test_a_port_that_stands_in_for_a_granted_host_is_refused(granted):
    with pytest.raises(PermissionError):
        granted.stepper.connect(8207)


@shows(Feature.SESSIONS, Feature.EGRESS)
def test_a_granted_host_is_reached_while_a_folder_is_being_laid(granted):
    script = "read; : <>/dev/tcp/api.test/443 && echo reached; echo tried"
    client = granted.start("shell", script)
    until(lambda: client.process.pid)

    def archive():
        yield bytes(tarfile.TarInfo("laid").tobuf()) * 1024
        client.write(b"\n")
        client.hears("tried")
        yield bytes(1024)

    granted.shell("true", files={"folder": archive}, unpack=["folder"])
    assert client.result().stdout == "reached\ntried\n"
