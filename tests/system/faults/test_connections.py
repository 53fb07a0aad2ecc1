"""Connections that are cut, reset, or lose a reply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client
from goldcage_core.ledger.content.reader import PIECE
from tests.support.waiting import WAIT, until
from tests.system.faults.support import (
    FILE_PIECE,
    LEASE,
    call_of,
    endings,
    final_results,
    medium,
    through,
)
from tests.system.faults.witness import held, witnessed


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_worker_cut_off_for_too_long_kills_its_sandbox(fleet, cage, witness, proxy, fault):
    worker = fleet.start_worker(env=through(proxy), lease=LEASE, max_outage=1)
    job = cage.submit(held("job"))
    first = witness.next_run("job")

    getattr(proxy, fault)()

    until(lambda: not first.alive, "the sandbox to die")
    assert (worker.process.poll(), job.state()) == (None, "running")
    proxy.mend()
    proxy.reset()
    second = witness.next_run("job", first)
    witness.tell(second)
    result = job.result(WAIT)
    assert (result.attempts[0].ending, result.status) == ("lost", "succeeded")
    assert second.wrote(result)


def test_a_lease_lost_while_files_are_collected_gives_no_partial_result(
    fleet, cage, witness, proxy
):
    size = 4 * PIECE
    fleet.start_worker(env=through(proxy), lease=LEASE, max_outage=1)
    upload = proxy.hold_reply(FILE_PIECE, b"ok")
    job = cage.submit(witnessed("job", f"open('f', 'wb').write(bytes({size}))", outputs=["f"]))
    upload.wait()
    first = witness.next_run("job")

    proxy.cut()
    upload.release()
    until(lambda: not first.alive, "the sandbox to die")
    proxy.mend()

    result = job.result(WAIT)
    assert (result.status, result.file_errors) == ("succeeded", {})
    assert result.files["f"] == bytes(size)


@pytest.mark.parametrize("size", [0, 2 * PIECE], ids=["small", "uploaded"])
def test_a_submit_whose_reply_is_dropped_makes_one_job(proxy, redis_server, ledger, size):
    trap = proxy.drop_reply(call_of("submit", redis_server), b"created")

    with Client(proxy.url) as cage:
        job = cage.submit(Action.python("", stdin=bytes(size)))

    assert trap.sprung.is_set()
    assert [record.id for record in ledger.admin.jobs()] == [job.id]
    assert medium(ledger).queued == 1
    assert ledger.intake.action(job.id).stdin == bytes(size)


def test_a_repeated_submit_does_not_revive_a_job_that_has_ended(proxy, redis_server, ledger):
    trap = proxy.hold_reply(call_of("submit", redis_server), b"created")
    with Client(proxy.url) as cage, ThreadPoolExecutor(1) as threads:
        submit = threads.submit(cage.submit, Action.python(""))
        trap.wait()
        (record,) = ledger.admin.jobs()
        ledger.admin.cancel(record.id)

        proxy.reset()

        assert submit.result(WAIT).state() == "cancelled"
    assert medium(ledger).queued == 0


def test_no_reply_that_a_worker_loses_makes_a_second_attempt(
    fleet, cage, witness, proxy, redis_server, ledger
):
    message = proxy.drop_reply(b"BLPOP", b"mq:medium")
    fleet.start_worker(env=through(proxy))
    traps = [
        message,
        proxy.drop_reply(call_of("claim", redis_server), b"claimed"),
        proxy.drop_reply(call_of("begin", redis_server)),
        proxy.drop_reply(call_of("write", redis_server)),
    ]
    code = "print('end'); open('f', 'w').write('content')"
    job = cage.submit(held("job", code, outputs=["f"], repeatable=False))
    run = witness.next_run("job")
    traps[-1].wait()
    traps += [proxy.drop_reply(FILE_PIECE), proxy.drop_reply(call_of("finish", redis_server))]
    witness.tell(run)

    result = job.result(WAIT)

    for trap in traps:
        trap.wait()
    assert fleet.processes[0].wait_for("attempt ended")["state"] == "succeeded"
    assert (endings(result), witness.runs()) == (["succeeded"], [run])
    assert (result.stdout_text, result.files["f"]) == (f"{run.id}\nend\n", b"content")
    assert final_results(ledger) == {"succeeded": 1}


def test_work_goes_on_while_connections_are_reset_again_and_again(fleet, witness, proxy, ledger):
    fleet.start_worker(env=through(proxy))
    actions = [witnessed(f"job-{number}", repeatable=False) for number in range(8)]

    with Client(proxy.url) as cage:
        results, resets = [], 0
        for result in cage.map(actions, WAIT, window=3):
            results.append(result)
            resets += proxy.reset()
        after = cage.run(witnessed("after"), WAIT)

    assert resets >= len(actions)
    for number, result in enumerate(results):
        (run,) = witness.runs(f"job-{number}")
        assert run.wrote(result)
    assert after.status == "succeeded"
    assert final_results(ledger) == {"succeeded": len(actions) + 1}
