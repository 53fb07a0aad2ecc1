"""A fleet with a store, whose sessions can be saved."""

import signal
from contextlib import contextmanager

import pytest

from tests.core.audit.support import entries
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import rigged

WAIT_FOR_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


@contextmanager
def with_a_store(risk, folder, policy=""):
    (folder / "store").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_STORE", str(folder / "store"))
        with rigged(risk, folder, policy) as rig:
            try:
                yield rig
            finally:  # Or the workers would save them on their way out.
                for each in rig.ledger.sessions.page(state="live").items:
                    rig.ledger.sessions.close(each.id)


def drained(worker):
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(WAIT) == 0


def paused(session):
    until(lambda: session.info().paused, "the session to be paused")


def events(rig, session, **facts):
    wanted = {"session": session.id, **facts}.items()
    return [each for each in entries(rig.folder) if wanted <= each.items()]
