"""`sessions forward`, `url` and `show`, and the logs of a process."""

import json
import os
import socket
from contextlib import closing
from urllib.parse import urlsplit

import httpx2
import pytest

from goldcage import Action
from tests.support.waiting import WAIT

REVERSES = """
import socket
with socket.create_server(("127.0.0.1", 7000)) as listener:
    print("listening", flush=True)
    while True:
        with listener.accept()[0] as peer:
            peer.sendall(peer.makefile("rb").read()[::-1])
"""


def serving(session, action):
    process = session.start(action)
    with closing(process.logs(follow=True)) as chunks:
        next(chunks)
    return process


def answer(port, data):
    with socket.create_connection(("127.0.0.1", port), WAIT) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_ports_are_forwarded_until_the_session_ends(cli, way, session):
    serving(session, Action.python(REVERSES))
    arguments = ("sessions", "forward", session.id, "0:7001", "0:7000", "--json")
    with cli.start(*arguments, env=way) as forward:
        closed, served = (json.loads(forward.stdout.readline()) for _ in range(2))
        assert (served["address"], served["port"]) == ("127.0.0.1", 7000)

        with (
            pytest.raises(ConnectionResetError),
            socket.create_connection(("127.0.0.1", closed["local"]), WAIT) as refused,
        ):
            refused.recv(1)
        assert b"7001" in forward.stderr.readline()
        with socket.create_connection(("127.0.0.1", served["local"]), WAIT) as first:
            first.sendall(b"ab")
            first.shutdown(socket.SHUT_WR)
            assert first.makefile("rb").read() == b"ba"
        data = os.urandom(3 << 20)
        assert answer(served["local"], data) == data[::-1]

        session.close()
        assert forward.wait(WAIT) == 1
        assert b"was closed" in forward.stderr.read()


def test_a_connection_that_is_cut_short_gets_a_reset_and_not_an_end(cli, session):
    holds = REVERSES.replace("peer.sendall(", "peer.sendall(b'a'); peer.sendall(")
    serving(session, Action.python(holds))
    with cli.start("sessions", "forward", session.id, "0:7000") as forward:
        port = int(forward.stdout.readline().split()[0].rpartition(b":")[2])
        with socket.create_connection(("127.0.0.1", port), WAIT) as connection:
            assert connection.recv(1) == b"a"
            forward.terminate()
            with pytest.raises(ConnectionResetError):
                connection.recv(1)


def test_what_cannot_be_forwarded_is_refused_at_once(cli, session):
    forward = ("sessions", "forward", session.id)
    assert "8080:80" in cli.refusal(*forward, "80:70000", code=2)
    assert "--address" in cli.refusal(*forward, "0:80", "--address", "", code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli.refusal(*forward, "0:80", f"{taken.getsockname()[1]}:80")


def test_a_policy_that_forbids_ports_ends_the_command(cli, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_POLICY", cli.env["GOLDCAGE_POLICY"])
    with (
        cli.client() as cage,
        cage.session(profile="brief") as session,
        cli.start("sessions", "forward", session.id, "0:7000", "--json") as forward,
        socket.create_connection(("127.0.0.1", json.loads(forward.stdout.readline())["local"])),
    ):
        assert forward.wait(WAIT) == 1
        assert b"'brief'" in forward.stderr.read()


def test_a_url_serves_the_sandboxs_page(cli, way, session):
    session.write("index.html", "a page")
    serving(session, Action.command(["python3", "-u", "-m", "http.server", "8000"]))
    url = urlsplit(cli("sessions", "url", session.id, "8000", env=way).stdout.decode().strip())
    on_loopback = url._replace(netloc=f"127.0.0.1:{url.port}").geturl()
    assert httpx2.get(on_loopback, headers={"Host": url.netloc}, trust_env=False).text == "a page"


def test_a_process_is_shown_and_its_logs_flow_past_what_its_job_keeps(cli, way, session):
    script = "echo began; read go; seq 100000; read go"
    process = serving(session, Action.shell(script, max_output=1000, labels={"a": "\x1b[2J"}))
    (shown,) = cli.json("sessions", "show", session.id)["processes"]
    assert (shown["id"], shown["pid"]) == (process.id, process.pid)
    table = cli("sessions", "show", session.id).stdout
    assert b"PID" in table
    assert b"\x1b" not in table

    with cli.start("jobs", "logs", "-f", process.id, env=way) as logs:
        assert logs.stdout.readline() == b"began\n"
        process.write(b"\n")
        assert [int(logs.stdout.readline()) for _ in range(100_000)] == [*range(1, 100_001)]
        process.close_stdin()
        assert (logs.wait(WAIT), logs.stderr.read()) == (0, b"")
