"""Control outlasts what stalls, and says when it cannot make progress."""

import threading
import urllib.error
import urllib.request

from tests.support.redis_server import free_port
from tests.support.waiting import until


def test_a_name_server_that_stalls_holds_no_try_past_its_timeout(office):
    receiver, answers = office.receiver(), threading.Event()
    office.allow(f"hooks.example:{receiver.port}")

    class Names:
        def get(self, *_):
            answers.wait()
            return ["127.0.0.1"]

    office.names = Names()
    office.callback(answers.set)
    office.start(timeout=0.5)
    job_id = office.finished(f"http://hooks.example:{receiver.port}/")
    assert "not resolved in time" in until(lambda: office.delivery(job_id).error)
    answers.set()
    assert office.ended(job_id).state == "delivered"


def unready(port):
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz").close()
    except urllib.error.HTTPError as error:
        with error:
            return error.read().decode()
    return None


def test_control_says_when_it_cannot_sweep_or_send(fleet, redis_server, tmp_path):
    store, port = tmp_path / "store", free_port()
    control = fleet.start_control(
        "--port", port, env={"GOLDCAGE_STORE": store, "GOLDCAGE_REDIS_PATIENCE": 0}
    )
    redis_server.client.zadd("goldcage:sweep", {"0" * 24: 0})
    control.wait_for("cannot sweep the store")
    assert str(store) in until(lambda: unready(port))
    store.mkdir()
    until(lambda: not unready(port))

    redis_server.client.execute_command("ACL", "SETUSER", "default", "-evalsha", "-eval")
    redis_server.client.client_kill_filter(_type="pubsub")  # That wakes the sender.
    control.wait_for("cannot send webhooks")
    until(lambda: unready(port))
    redis_server.client.execute_command("ACL", "SETUSER", "default", "+@all")
    until(lambda: not unready(port))
