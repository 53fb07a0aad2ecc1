"""While Redis is paused, a caller who stays loses nothing, and one who leaves is let go.

Patience and Redis's socket timeout outlast every test, so only `wait` or a cancel can end a call.
"""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import anyio
import httpx2
import pytest

from goldcage import Action, AsyncClient, Client, Unavailable, WaitTimeout
from goldcage.adapter_tools import cancelled_if_left
from goldcage_core.contract.operation_jobs import CONTENT
from tests.support.by_hand import Holder
from tests.support.doors import TRANSPORTS, Door
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.filterwarnings("ignore::goldcage.NoPoolWarning")

ACTION = Action.shell("kept")


@pytest.fixture(params=TRANSPORTS)
def door(redis_server, request, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", str(10 * WAIT))
    with Door(f"{redis_server.url}?socket_timeout={10 * WAIT}", request.param) as opened:
        yield opened


@pytest.fixture
def paused(redis_server, monkeypatch):
    @contextmanager
    def pause():
        with monkeypatch.context() as patch:
            patch.setattr("goldcage_core.ledger.redis.silence.LEAST_SILENCE", 0.2)
            patch.setattr("goldcage._backends.leaving.LINGER", 0.1)
            redis_server.process.send_signal(signal.SIGSTOP)
            # So that a call which hangs fails its test, by succeeding.
            (alarm := threading.Timer(WAIT, resume)).start()
            try:
                yield patch
                assert alarm.is_alive(), "a call was held until Redis came back"
            finally:
                alarm.cancel()
                resume()

    def resume():
        redis_server.process.send_signal(signal.SIGCONT)

    return pause


@pytest.fixture
def holder(ledger):
    return Holder(ledger)


@pytest.fixture
def session_id(holder):
    return holder.open().job.id


def test_every_wait_ends(door, session_id, paused):
    cage = Client(**door.way())
    job, session = cage.submit(ACTION), cage.attach(session_id)
    with paused(), cage:
        for call in (job.result, lambda wait: next(cage.map([ACTION], wait))):
            with pytest.raises(WaitTimeout):
                call(0.1)
        for call in (cage.run, session.run, lambda _, wait: cage.session(wait=wait)):
            with pytest.raises(Unavailable):
                call(ACTION, wait=0.1)


def test_ctrl_c_leaves_a_session_which_is_closed_when_redis_is_back(door, holder, ledger, paused):
    with Client(**door.way()) as cage, ThreadPoolExecutor() as threads:
        threads.submit(lambda: holder.finish(holder.begin()))
        session = cage.session()
        interrupt = [threading.get_ident(), signal.SIGINT]
        threads.submit(lambda: holder.steps.begin() and signal.pthread_kill(*interrupt))
        with pytest.raises(KeyboardInterrupt):
            session.run(ACTION)
        with paused(), pytest.raises(KeyboardInterrupt), session:  # noqa: PT012
            threading.Timer(0.1, signal.pthread_kill, interrupt).start()
            session.read("any")
        until(lambda: ledger.sessions.get(session.id).state == "closed")


def test_a_cancelled_task_is_let_go_and_patient_ones_hold_up_no_wait(door, session_id, paused):
    async def main():
        cage = AsyncClient(**door.way())
        job, session = await cage.submit(ACTION), await cage.attach(session_id)
        with paused():
            calls = [cage.run(ACTION), session.read("a"), cage.session(), anext(cage.map([ACTION]))]
            tasks = [*map(asyncio.ensure_future, calls + [job.state() for _ in range(20)])]
            await asyncio.sleep(0)
            with pytest.raises(WaitTimeout):
                await job.result(0.1)
            assert all(task.cancel() for task in tasks)
            await asyncio.wait(tasks)
            with anyio.move_on_after(0.1):
                async with cancelled_if_left(job):
                    await session.submit(ACTION)
            await cage.close()

    asyncio.run(main())


def test_a_step_whose_submit_is_cancelled_holds_up_no_other(door, ledger, session_id, paused):
    def dealt_with():
        record = ledger.sessions.get(session_id)
        return (record.steps, record.unfinished) == (1, 0)

    async def main():
        async with AsyncClient(**door.way()) as cage:
            session = await cage.attach(session_id)
            with paused(), anyio.move_on_after(0.1):
                await session.submit(ACTION)
            await asyncio.to_thread(until, dealt_with)

    asyncio.run(main())


def test_those_who_stay_lose_nothing(door, holder, session_id, paused):
    with Client(**door.way()) as cage, ThreadPoolExecutor() as threads:
        session, job = cage.attach(session_id), cage.submit(ACTION)
        with paused():
            step = threads.submit(session.run, ACTION)
            read = threads.submit(session.read, "a")
            mapped = threads.submit(list, cage.map([ACTION]))
            result = threads.submit(job.result)
            for _ in range(2):
                with suppress(WaitTimeout):
                    job.result(0.3)
        for hand in (holder, holder, holder.steps, holder.steps):
            hand.finish(hand.begin(), stdout=b"kept", files={CONTENT: b"kept"})
        results = [step.result(WAIT), result.result(WAIT), *mapped.result(WAIT)]
        assert {read.result(WAIT), *(each.stdout for each in results)} == {b"kept"}


@pytest.mark.parametrize("door", ["http"], indirect=True)
def test_a_gateway_refuses_new_requests_without_asking_a_silent_redis(door, paused):
    headers = {"Authorization": f"Bearer {door.served.key()}"}
    with httpx2.Client(base_url=door.served.url, headers=headers, timeout=WAIT) as http:
        with paused() as patch:
            assert http.get("/readyz").status_code == 503
            patch.setattr("goldcage_core.ledger.redis.silence.LEAST_SILENCE", 10 * WAIT)
            assert {http.get("/v1/jobs").status_code for _ in range(20)} == {503}
        until(lambda: http.get("/v1/jobs").is_success)
