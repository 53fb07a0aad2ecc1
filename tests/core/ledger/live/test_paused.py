"""A stream to a session that no worker holds, or that another than the caller thinks does."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_core.contract.live import Port
from goldcage_core.errors import SessionEnded, SessionPaused
from goldcage_core.ledger import Ledger
from tests.support.waiting import WAIT, until


@pytest.fixture
def refusals():
    return []


@pytest.fixture
def dial(savers, refusals):
    """Dials from a ledger of its own. Only the second worker answers, after its `refusals`."""

    def accept(*_):
        if refusals:
            raise refusals.pop()
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(b"two")
        return theirs

    def read(session, **how):
        with ledger.live.dial(session, Port(80), "client", **how) as stream:
            return stream.recv(3)

    for worker in savers:
        worker.says(streams=True)
    savers[1].ledger.live.listen("two", accept)
    with Ledger(savers[0].ledger.connection.settings) as ledger, ThreadPoolExecutor() as pool:
        yield lambda session, **how: pool.submit(read, session, **{"within": WAIT} | how)


@pytest.mark.parametrize("knows", [True, False])
def test_it_resumes_the_session_and_reaches_the_new_holder(savers, dial, refusals, knows):
    one, two = savers
    hold = one.open()
    held, paused = one.session(hold), one.release(hold)
    refusals.append(SessionPaused("it is still taking the session up"))
    stream = dial(paused if knows else held)
    two.resume()
    assert stream.result(WAIT) == b"two"


def test_unless_it_is_not_to_wake_it(savers, dial):
    one, _ = savers
    hold = one.open()
    with pytest.raises(SessionPaused, match="is paused"):
        dial(one.release(hold), wake=False).result(WAIT)
    assert not one.session(hold).resuming


def test_the_wait_ends_with_its_time_or_with_the_session(savers, dial):
    one, _ = savers
    hold = one.open()
    paused = one.release(hold)
    stream = dial(paused)
    until(lambda: one.session(hold).resuming)
    with pytest.raises(SessionPaused, match="no worker has taken it yet"):
        dial(paused, within=0).result(WAIT)
    one.ledger.sessions.close(paused.id)
    with pytest.raises(SessionEnded):
        stream.result(WAIT)
