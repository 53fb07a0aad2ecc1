"""Visitors, connections and agents see a delay when their session is paused or moves."""

import http.client
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from goldcage import AsyncClient, Client
from goldcage.inspect_ai.config import Config
from goldcage.inspect_ai.provider import GoldcageSandbox
from tests.servers.mcp.test_commands import job_in, read_until
from tests.servers.previews.support import PORT, Visitor, serve_in
from tests.support.agent_fixtures import anyio_backend as anyio_backend
from tests.support.agents import Conversation, over_http, say
from tests.support.waiting import WAIT
from tests.workers.sessions.support import shell


def drain(site):
    assert site.workers[-1].stop() == 0


def replace(site):
    site.worker(slots=2, grace=WAIT)


def fetched(session, meanwhile=lambda: None):
    web = http.client.HTTPConnection("localhost", PORT)
    with session.connect(PORT) as web.sock:
        meanwhile()
        web.request("GET", "/seen")
        return web.getresponse().status


def test_a_visit_and_a_connection_resume_a_session_and_wait_through_a_move(site, terms):
    gateway = site.gateway
    with (
        site.cage.session(**terms) as session,
        Client(gateway.url, key=gateway.key("default")) as remote,
        Visitor(gateway, serve_in(session).url(PORT)) as visitor,
        ThreadPoolExecutor() as pool,
    ):
        assert fetched(session, lambda: session.fork()[0].close()) == 200  # A parent keeps its own.
        ways = (
            lambda: visitor.get("/seen").status_code,
            lambda: fetched(session),
            lambda: fetched(remote.attach(session.id)),
        )
        for reach in ways:
            session.pause()
            assert reach() == 200

        drain(site)
        assert session.info().resuming
        answers = [pool.submit(reach) for reach in ways]
        replace(site)
        assert [each.result(WAIT) for each in answers] == [200] * 3
        assert session.info().moves == 1


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore::goldcage.NoPoolWarning")
async def test_the_agents_of_mcp_and_inspect_work_on_through_a_move(site, terms):
    waiting = "touch began; until [ -e go ]; do sleep 0.05; done; echo went"
    async with (
        over_http(site.gateway.url, site.gateway.key("default")) as client,
        AsyncClient(site.fleet.url) as cage,
        cage.session(**terms) as session,
    ):
        model = await Conversation.open(client)
        await say(model, "run_python", code="x = 6")
        await say(model, "run_shell", command="cd /tmp")
        said = await say(model, "run_shell", command="read -r n; echo got $n", background=True)

        sample, results = GoldcageSandbox(session, Config()), []

        async def execute():
            results.append(await sample.exec(["sh", "-c", waiting]))

        async with anyio.create_task_group() as group:
            group.start_soon(execute)
            await session.run(shell("until [ -e began ]; do sleep 0.05; done"))
            await anyio.to_thread.run_sync(drain, site)
            assert "It is running" in await say(model, "check_job", wait=0, **job_in(said))
            await anyio.to_thread.run_sync(replace, site)
            await sample.write_file("go", "")
        assert [(each.returncode, each.stdout) for each in results] == [(0, "went\n")]

        assert await say(model, "run_python", code="x * 7") == "[value]\n42"
        assert await say(model, "run_shell", command="pwd") == "/tmp"
        said = await say(model, "check_job", input="7\n", wait=0, **job_in(said))
        await read_until([model], said, "got 7")
        await say(model, "close_sandbox")
