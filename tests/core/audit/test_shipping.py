"""The spool reaches an archive that is away or hung, and the writer is not held up by it."""

import math
import os
import threading

import pytest

from goldcage_core.audit import AuditLog, archive, writer
from goldcage_core.audit.shipping import ship_what_is_left
from goldcage_core.config.settings import Settings
from tests.core.objectstore.conftest import moto  # noqa: F401
from tests.support.waiting import WAIT, until


@pytest.fixture(autouse=True)
def archive_in_the_store(monkeypatch):
    monkeypatch.delenv("GOLDCAGE_AUDIT_ARCHIVE", raising=False)
    monkeypatch.delenv("GOLDCAGE_AUDIT_SPOOL", raising=False)
    monkeypatch.setattr("goldcage_core.audit.shipping.AGAIN", 0.01)


def spooled(home):
    return [path.name for path in (home / "audit/spool").iterdir()]


def test_what_is_left_is_tried_until_it_is_archived(moto, home):  # noqa: F811
    settings = Settings.load(home=home)
    moto.fault = lambda request: (503, "ServiceUnavailable")
    for name in ("earlier", "last"):
        AuditLog(settings, name).close()
    assert len(spooled(home)) == 2
    assert not ship_what_is_left(settings, lambda: False)

    enough = moto.refused + 6
    moto.fault = lambda request: moto.refused < enough and (503, "ServiceUnavailable")
    assert ship_what_is_left(settings, lambda: True)
    assert not spooled(home)
    assert len(list(moto.store.list("audit/"))) == 2


def test_a_refusal_is_tried_again_only_if_the_host_is_going(moto, home):  # noqa: F811
    settings = Settings.load(home=home)
    moto.fault = lambda request: moto.refused < 8 and (403, "AccessDenied")
    AuditLog(settings, "last").close()
    assert not ship_what_is_left(settings, lambda: True)
    assert ship_what_is_left(settings, lambda: True, insist=True)


def test_a_hung_archive_stops_neither_the_syncing_nor_the_closing(home, monkeypatch):
    stuck, back, syncs = threading.Event(), threading.Event(), []
    monkeypatch.setenv("GOLDCAGE_AUDIT_SEGMENT_SECONDS", "0.01")
    monkeypatch.setattr(writer, "SYNC_SECONDS", 0.01)
    monkeypatch.setattr(archive, "_copy", lambda *_: (stuck.set(), back.wait(WAIT), 1 / 0))
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", math.inf)
    monkeypatch.setattr("goldcage_core.patience.FRESH_TRY", math.inf)
    log = AuditLog(Settings(home=home), "worker")
    assert stuck.wait(WAIT)
    monkeypatch.setattr(os, "fsync", syncs.append)
    log._append(b'{"event":"resumed"}')
    until(lambda: syncs, "a sync")
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 0.2)
    monkeypatch.setattr(archive, "SYNC_SECONDS", 0)
    log.close()
    assert spooled(home) == [log.chain]
    back.set()
