"""How many sessions are saved at once."""

import threading

from goldcage_workers.sessions.pacing import Pacing
from tests.support.waiting import WAIT


def saving(pacing):
    """Gives an event that is set once another thread has had a place."""
    placed = threading.Event()

    def save():
        with pacing.place():
            placed.set()

    threading.Thread(target=save, daemon=True).start()
    return placed


def test_a_save_waits_for_a_place():
    pacing = Pacing(2, 10 * WAIT)
    with pacing.place(), pacing.place():
        placed = saving(pacing)
        assert not placed.wait(0.05)
    assert placed.wait(WAIT)


def test_saves_that_stall_do_not_keep_their_places():
    pacing = Pacing(2, 0.05)
    with pacing.place(), pacing.place():
        assert saving(pacing).wait(WAIT)
