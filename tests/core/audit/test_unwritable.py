"""A worker that cannot keep its log runs nothing, and spoils no queue."""

import os
import shutil

import pytest

from goldcage import Action
from goldcage_core.config.settings import Settings
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup


def test_a_worker_that_cannot_write_stops_taking_jobs_until_it_can(cage, fleet, ledger, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    for name in ("images", "bin"):
        os.symlink(Settings.load().home / name, home / name)
    worker = fleet.start_worker(slots=1, env={"GOLDCAGE_HOME": home})
    (chain,) = (home / "audit" / "spool").iterdir()
    shutil.rmtree(chain)

    jobs = [cage.submit(Action.shell("echo ran")) for _ in range(4)]
    until(lambda: "audit log" in ledger.admin.workers()[0].problem, "the worker to say why")
    worker.wait_for("attempt ended")  # Until then the ledger takes it to have begun.
    attempts = [each for job in jobs for each in ledger.results.standing(job.id).job.attempts]
    assert [each.began for each in attempts] == [None]

    chain.mkdir()
    assert [job.result(WAIT).stdout for job in jobs] == [b"ran\n"] * 4
