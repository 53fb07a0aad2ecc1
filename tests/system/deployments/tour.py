"""Uses every room of the ledger once, so that a set-up that lacks something shows it."""

from goldcage import Action, Client
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.policy import Policy
from tests.support.waiting import WAIT, until
from tests.system.faults.witness import held


def tour(url, fleet):
    worker = fleet.start_worker(env={"GOLDCAGE_REDIS_URL": url})
    large = bytes(range(256)) * (PIECE // 128)
    with Client(url) as cage, Ledger(Settings.load(redis_url=url)) as ledger:
        copy = Action.shell("tee f", stdin=large, outputs=["f"], max_output=len(large), key="k")
        result = cage.run(copy, WAIT)
        assert result.stdout == result.files["f"] == large

        job = cage.submit(held("cancelled", labels=["tour"]))
        assert next(job.logs(follow=True)).stream == "stdout"
        job.cancel()
        assert job.result(WAIT).status == "cancelled"

        (mapped,) = cage.map([Action.shell("exit 7", delay=0.01)], WAIT, name="tour")
        assert mapped.exit_code == 7
        assert cage.delete_batch("tour")

        ledger.admin.pause("medium")
        retried = ledger.retry(job.id, Policy())
        assert [record.id for record in ledger.admin.jobs(labels=["tour"])] == [retried, job.id]
        assert sum(queue.queued for queue in ledger.admin.overview().queues) == 1
        ledger.admin.delete(job.id)
        assert ledger.admin.warnings() == []
        assert [each.id for each in ledger.admin.workers()] == [worker.id]
        assert not worker.events("cannot reap")
        assert worker.stop() == 0
        until(lambda: not ledger.admin.workers(), "the worker to be struck off")
    return worker
