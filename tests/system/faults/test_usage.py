"""Usage under lost replies and a killed worker."""

import pytest

from goldcage import Action, Client, InvalidAction
from tests.support.usage import summed
from tests.support.waiting import WAIT, until
from tests.system.faults.support import LEASE, audited, call_of, endings, through
from tests.system.faults.witness import held

FAILS = Action.shell("echo 12345; echo 1 >f; exit 1", outputs=["f"], retries=1)


def test_usage_is_the_sum_over_the_attempts(fleet, witness, proxy, redis_server, ledger):
    def drop(script, reply):
        return proxy.drop_reply(call_of(script, redis_server), reply)

    traps = [drop("submit", b"created"), drop("finish", b"ok")]
    worker = fleet.start_worker(env=through(proxy), lease=3 * LEASE)
    with Client(proxy.url) as cage:
        job = cage.submit(held("killed"))
        first = witness.next_run("killed")
        drop("heartbeat", b'"ok"').wait()
        until(lambda: ledger.usage.report().total.cpu_seconds, "a heartbeat's figures")
        worker.kill()
        fleet.start_worker(env=through(proxy), lease=600)
        witness.tell(witness.next_run("killed", first))
        killed, retried = job.result(WAIT), cage.run(FAILS, WAIT)

    assert all(trap.sprung.is_set() for trap in traps)
    assert (endings(killed), endings(retried)) == (["lost", "succeeded"], ["failed"] * 2)
    usages = [each.usage for each in killed.attempts + retried.attempts]
    assert all(each.cpu_seconds and each.memory_mb_seconds for each in usages)
    assert [each.stored_bytes for each in usages[2:]] == [8, 8]

    inputs = {each["job_id"]: each["input_bytes"] for each in audited(fleet) if "digest" in each}
    total = ledger.usage.report().total
    assert (total.jobs, total.attempts) == (2, 4)
    assert summed(total) == summed({"stored_bytes": sum(inputs.values())}, *usages)


def test_a_worker_writes_what_the_ledger_saw_to_its_audit_log(fleet, cage, ledger):
    with pytest.raises(InvalidAction):
        cage.submit(Action.shell("true", profile="unknown"))
    job = cage.submit(FAILS)
    job.cancel()
    ledger.admin.delete(job.id)

    fleet.start_worker()

    def carried():
        return {each["event"] for each in audited(fleet)} >= {"refused", "deleted"}

    until(carried, "the refusal and the deletion to be on record")
