"""What real sessions' snapshots cost in the store."""

from goldcage import Action, Client
from tests.support.storage import MIB

PREPARE = "import os\nheld = os.urandom(8 << 20)\nopen('file', 'wb').write(os.urandom(8 << 20))"
LOOK = Action.python("print(len(held), os.path.getsize('file'))")
WHOLE = b"8388608 8388608\n"


def test_snapshots_share_their_pages_and_none_needs_another(site, terms):
    def charged():
        return site.ledger.storage.standing(tenant="other").holders[0].store_bytes

    with Client(site.fleet.url, tenant="other") as cage, cage.session(**terms) as session:
        before = charged()
        assert session.run(Action.python(PREPARE)).exit_code == 0
        first = session.snapshot()
        second = session.snapshot()
        with cage.session(snapshot=second.id) as copy:
            third = copy.snapshot()
        assert first.stored_bytes > 16 * MIB
        assert max(second.stored_bytes, third.stored_bytes) < first.stored_bytes / 4

        (fork,) = session.fork()
        with fork:
            for each in (first, second, third):
                cage.delete_snapshot(each.id)
            assert charged() < before + 1.25 * first.stored_bytes
            site.ledger.sweeper.sweep()
            shared = fork.snapshot()
            assert shared.stored_bytes < first.stored_bytes / 4
            cage.delete_snapshot(shared.id)
            assert charged() < before + MIB
            site.ledger.sweeper.sweep()
            last = fork.snapshot()
        with cage.session(snapshot=last.id) as copy:
            assert copy.run(LOOK).stdout == WHOLE
        cage.delete_snapshot(last.id)
