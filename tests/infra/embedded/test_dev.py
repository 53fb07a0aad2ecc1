import os
import signal
import socket
import subprocess
import sys
from functools import partial
from itertools import chain
from pathlib import Path

import httpx2
import psutil
import pytest
import redis

from goldcage import Action, Client
from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_infra.embedded import gateway
from goldcage_infra.embedded.fleet import Fleet
from goldcage_servers.gateway.settings import GatewaySettings
from tests.servers.previews.support import PORT, serve_in
from tests.support.paths import CHECKOUT
from tests.support.processes import (
    alive,
    answers,
    child,
    children,
    descendants,
    mentioning,
    named,
    those,
    wait_until_gone,
)
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup

OWNER, STRANGER = 61001, 61002


def get(cli, path, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.get(cli.gateway + path, headers=headers, timeout=WAIT)


def test_accepted_jobs_survive_kill_9_of_the_whole_fleet(alone):
    with alone.dev() as dev, alone.client() as cage:
        alone("queues", "pause", "medium")
        fleet, server = descendants(dev), child(dev, "redis-server")
        jobs = [cage.submit(Action.command(["echo", str(number)])) for number in range(5)]
        # Frozen first, so that it can neither start Redis again nor let it save.
        dev.send_signal(signal.SIGSTOP)
        server.kill()
        dev.kill()
        dev.wait()
        wait_until_gone(fleet)
        old_link = alone.operator_key
        with alone.dev():
            assert get(alone, "/v1/whoami", old_link).status_code == 401
            alone("queues", "resume", "medium")
            assert [job.result(wait=60).stdout_text for job in jobs] == [f"{n}\n" for n in range(5)]


def test_children_that_die_are_started_again(alone):
    with alone.dev() as dev, alone.client() as cage:
        cage.delete_batch("none")  # A client waits only for a fleet that has answered it once.
        killed = children(dev)
        answers(killed, psutil.Process.kill)
        assert cage.run(Action.command(["echo", "alive"]), wait=90).stdout == b"alive\n"
        until(lambda: len(set(alive(children(dev))) - set(killed)) == len(killed))
        assert get(alone, "/v1/whoami", alone.operator_key).json()["operator"]


def test_stopping_lets_running_jobs_finish_and_leaves_nothing(alone):
    with alone.dev() as dev, alone.client() as cage:
        job = cage.submit(Action.shell("echo began; sleep 2; echo ended"))
        next(job.logs(follow=True))
        fleet = descendants(dev)
        dev.send_signal(signal.SIGINT)
        assert dev.wait() == 0
        wait_until_gone(fleet)
        assert not (alone.home / "dev.json").exists()
        assert not os.path.exists(alone.url.removeprefix("unix://"))
        with alone.dev():
            result = job.result(wait=0)
    assert (result.stdout, len(result.attempts)) == (b"began\nended\n", 1)


def test_a_restart_keeps_sessions_with_their_files_variables_and_steps(alone):
    with alone.dev() as dev, alone.client() as cage:
        whole, paused = cage.session(wait=WAIT), cage.session(wait=WAIT)
        for session in whole, paused:
            session.run(Action.python("x = 6; open('kept', 'w').write('file')"), wait=WAIT)
        paused.pause()
        gate = whole.start(Action.shell("read -r; touch open"))
        step = whole.submit(Action.shell("echo began; until [ -e open ]; do sleep 0.1; done"))
        next(step.logs(follow=True))
        fleet = descendants(dev)
        dev.send_signal(signal.SIGINT)
        assert dev.wait(WAIT) == 0
        wait_until_gone(fleet)
        with alone.dev():
            gate.write(b"\n")
            result = step.result(wait=WAIT)
            assert (result.status, result.stdout) == ("succeeded", b"began\n")
            assert paused.info().paused
            look = Action.python("open('kept').read(), globals().get('x')")
            seen = [each.run(look, wait=WAIT) for each in (whole, paused)]
    assert [(each.value, each.variables_lost) for each in seen] == [("('file', 6)", False)] * 2


def test_a_private_fleet_saves_no_session_as_it_stops(alone, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_HOME", str(alone.home))
    fleet = partial(Fleet, Settings.load(), durable=True, private=True)
    with fleet() as first, Client(first.url) as cage:
        assert not first.start_workers([Risk.MEDIUM])
        session = cage.session(wait=WAIT)
    with fleet() as second, Client(second.url) as cage:
        assert cage.attach(session.id).state() == "lost"


def test_a_second_ctrl_c_does_not_wait(alone):
    with alone.dev(env={"GOLDCAGE_WORKER_GRACE": "300"}) as dev, alone.client() as cage:
        next(cage.submit(Action.shell("echo began; sleep 300", timeout=300)).logs(follow=True))
        cage.session(wait=WAIT)
        fleet = descendants(dev)
        dev.send_signal(signal.SIGINT)
        until(lambda: "draining" in [worker["state"] for worker in workers(alone)])
        said = (alone.folder / "dev.log").read_text()
        assert "running jobs (1) to end and open sessions (1) to be saved; a second Ctrl-C" in said
        dev.send_signal(signal.SIGINT)
        dev.wait(60)
    wait_until_gone(fleet)


def workers(cli):
    return cli.json("queues", env={"GOLDCAGE_REDIS_URL": cli.url})["workers"]


def test_a_second_dev_is_refused_and_harms_nothing(cli):
    before = len(cli.json("jobs"))
    assert "already running" in cli.refusal("dev")
    assert cli("run", "echo", "fine").stdout == b"fine\n"
    assert len(cli.json("jobs")) == before + 1


def test_the_gateway_is_on_loopback_and_needs_the_printed_key_or_another(cli):
    links = answers(descendants(cli.dev_process), psutil.Process.net_connections)
    listening = {each.laddr.ip for each in chain(*links) if each.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}
    assert get(cli, "/v1/jobs").status_code == 401
    assert get(cli, "/v1/whoami", cli.operator_key).json()["operator"]
    assert "text/html" in get(cli, "/console").headers["content-type"]
    key = cli("keys", "create", "acme").stdout.decode().strip()
    assert get(cli, "/v1/whoami", key).json()["tenant"] == "acme"
    assert cli.operator_key not in (cli.folder / "dev.log").read_text()


def test_an_address_needs_no_set_up(cli):
    with cli.client() as cage, cage.session(wait=WAIT) as session:
        url = serve_in(session).url(PORT)
        fetch = ["curl", "-4fsS", "--noproxy", "*", url]
        assert b"Hello from a sandbox" in subprocess.check_output(fetch, timeout=WAIT)


def test_a_busy_port_is_refused_if_it_was_asked_for_and_else_avoided(alone, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port} is in use" in alone.refusal("dev", "--port", str(port))
        usual = GatewaySettings.model_construct(_fields_set=set(), port=port)
        with gateway.listen(usual) as listener:
            assert listener.getsockname()[1] != port
    assert "takes another" in capsys.readouterr().err


def test_a_private_fleet_has_no_gateway(alone):
    with alone.start("run", "--", "sh", "-c", "echo began; sleep 60") as run:
        assert run.stdout.readline() == b"began\n"
        assert not those(children(run), lambda each: "serve" in each.cmdline())


def test_redis_is_set_never_to_lose_a_job(cli):
    with redis.Redis.from_url(cli.url, decode_responses=True) as server:
        settings = server.config_get("*")
    assert (settings["appendonly"], settings["appendfsync"]) == ("yes", "always")
    assert settings["maxmemory-policy"] == "noeviction"
    assert int(settings["maxmemory"]) > 0


def test_only_the_user_who_ran_sudo_can_reach_redis(alone):
    def ping(user):
        argv = ["redis-cli", "-s", alone.url.removeprefix("unix://"), "ping"]
        done = subprocess.run(argv, user=user, group=OWNER, extra_groups=[], capture_output=True)
        return done.stdout + done.stderr

    with alone.dev(env={"SUDO_UID": str(OWNER)}) as dev:
        assert ping(OWNER) == b"PONG\n"
        assert b"Permission denied" in ping(STRANGER)
        server = child(dev, "redis-server")
        assert server.net_connections("inet") == []
        server.kill()
        wait_until_gone([server])
        until(lambda: ping(OWNER) == b"PONG\n")
    assert (alone.home / "dev").stat().st_mode & 0o077 == 0


def test_a_damaged_log_is_named_and_left_alone(alone):
    damaged = alone.home / "dev/redis/appendonly.aof"
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(b"not a log\r\n" * 10)
    assert "redis-check-aof" in alone.refusal("dev")
    (kept,) = alone.home.glob("dev/redis/**/appendonly.aof")
    assert kept.read_bytes() == b"not a log\r\n" * 10


def test_honcho_starts_the_procfile(alone, redis_server):
    tools = Path(sys.executable).parent
    alone.url = alone.env["GOLDCAGE_REDIS_URL"] = redis_server.url
    port = free_port()
    path = {"PATH": f"{tools}:{os.environ['PATH']}", "GOLDCAGE_GATEWAY_PORT": str(port)}
    with alone.start("start", program=[tools / "honcho"], cwd=CHECKOUT, env=path) as honcho:
        with alone.client() as cage:
            assert cage.run(Action.command(["echo", "hi"]), wait=60).stdout == b"hi\n"
        assert any(b"gateway ready" in line for line in honcho.stdout)
        assert httpx2.get(f"http://127.0.0.1:{port}/readyz", timeout=WAIT).status_code == 200
        fleet = descendants(honcho)
        assert mentioning(named(fleet, "goldcage"), "goldcage control")
    wait_until_gone(fleet)
