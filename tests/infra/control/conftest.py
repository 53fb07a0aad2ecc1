import pytest

from goldcage_infra.control.webhooks import sender
from tests.infra.control.support import Office


@pytest.fixture
def office(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_DELAY", 0.01)
    # Longer than any test waits, so a sender that is not woken fails it.
    monkeypatch.setattr(sender, "LOOK_AGAIN", 3600)
    with Office(ledger, tmp_path) as opened:
        yield opened
