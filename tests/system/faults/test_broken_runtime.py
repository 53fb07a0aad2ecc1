"""A host on which sandboxes do not start."""

from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.system.faults.support import check, endings
from tests.system.faults.witness import BROKEN, witnessed


def test_a_worker_does_not_start_on_it(fleet, cage, witness, ledger):
    job = cage.submit(witnessed("job"))
    witness.break_runtime()

    worker = fleet.start("worker", "--risk", "medium")

    assert worker.process.wait(WAIT) != 0
    assert BROKEN in worker.log
    assert "Traceback" not in worker.log
    assert ledger.results.standing(job.id).job.attempts == []


def test_a_running_worker_stands_aside_until_it_is_mended(fleet, cage, witness, ledger):
    port = free_port()
    worker = fleet.start_worker(port=port)
    assert check(port, "/healthz") == check(port, "/readyz") == (200, "ok\n")

    witness.break_runtime()
    first = cage.submit(witnessed("first", repeatable=False))

    assert BROKEN in worker.wait_for("the runtime is broken")["cause"]
    for path in ("/healthz", "/readyz"):
        status, text = check(port, path)
        assert (status, BROKEN in text) == (503, True)
    until(lambda: [each.state for each in ledger.admin.workers()] == ["broken"], "its report")
    second = cage.submit(witnessed("second"))
    # The worker looks again every few seconds, and lets both jobs lie all that while.
    looks = witness.refusals()
    until(lambda: witness.refusals() > looks, "another look at the runtime")
    assert ledger.results.standing(second.id).job.attempts == []
    assert "no worker serves" in ledger.results.standing(second.id).waiting_for()

    witness.break_runtime(False)

    assert endings(first.result(WAIT)) == ["error", "succeeded"]
    assert endings(second.result(WAIT)) == ["succeeded"]
    assert check(port, "/healthz") == check(port, "/readyz") == (200, "ok\n")
    assert len(witness.runs("first")) == 1
