"""A program that holds a placeholder and a trust file works in a copy, and after a move."""

from goldcage_workers.egress.tls import Authority
from tests.support.waiting import WAIT
from tests.workers.egress.support import VALUE, Server
from tests.workers.sessions.stored import drained, with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, RUNTIMES, python, ran, shell

POLICY = """
[profiles.tracker]
hosts = ["127.0.0.1:{port}"]
secrets.TOKEN = {{ from = "env:REAL_TOKEN", hosts = ["127.0.0.1:{port}"] }}
"""
CLIENT = """
import os, random, ssl, urllib.request as u
trust, token, calls = ssl.create_default_context(), os.environ["TOKEN"], []

def call():
    request = u.Request(os.environ["URL"], None, {"Authorization": token})
    calls.append(u.urlopen(request, context=trust).status)
    return len(calls), token == os.environ["TOKEN"]
"""


def test_a_session_forks_and_moves_between_two_workers_with_its_secret(tmp_path):
    authority, risk = Authority(), RISKS[-1]
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    env = {"GOLDCAGE_EGRESS_CA_FILE": tmp_path / "ca.pem", "REAL_TOKEN": VALUE}
    with (
        Server(authority.posing_as("127.0.0.1")) as server,
        with_a_store(risk, tmp_path, POLICY.format(port=server.port)) as rig,
    ):
        first = rig.worker(env, grace=FOREVER)
        parent = rig.session(profile="tracker", env={"URL": f"https://127.0.0.1:{server.port}/"})
        assert ran(parent, python(f"{CLIENT}\ncall()")).value == "(1, True)"
        waiting = parent.start(shell("read line; echo $line", timeout=FOREVER), tty=True)

        with parent.fork(1)[0] as copy:
            assert ran(copy, python("call()")).value == "(2, False)"
            ran(copy, shell('curl -fsS -H "Authorization: $TOKEN" $URL'))
            assert len({ran(each, python("random.random()")).value for each in (parent, copy)}) == 2

        second = rig.worker(env | {"REAL_TOKEN": "rotated"})
        drained(first)
        result = ran(parent, python("call()"))
        assert (result.value, result.runtime) == ("(2, True)", RUNTIMES[risk])
        assert (parent.info().worker, parent.info().memory_lost) == (second.id, None)
        waiting.write(b"moved\n")
        assert waiting.result(WAIT).stdout == b"moved\r\nmoved\r\n"
    assert [each.headers["Authorization"] for each in server.seen] == [*[VALUE] * 3, "rotated"]
