"""Writing the log: in threads, in segments, on a full disk, and across a kill."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import ConfigError, EgressDecision, GoldcageError
from goldcage_core.audit import writer
from goldcage_core.audit.archive import Folder
from tests.core.audit.support import entries, entry, segments, verdict
from tests.support.paths import CHECKOUT
from tests.support.waiting import until

ENDLESS = """
import itertools
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from tests.core.audit.support import entry

log = AuditLog(Settings.load(), "doomed")
for number in itertools.count():
    log.record(entry(number))
    print(number, flush=True)
"""


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(writer, "SYNC_SECONDS", 0.01)


def test_threads_share_one_chain_in_bounded_segments(home, open_log, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_AUDIT_SEGMENT_MB", str(1 / 64))
    with open_log("../a b") as log, ThreadPoolExecutor(8) as threads:
        list(threads.map(log.record, map(entry, range(400))))
    found = entries(home)
    assert (found[0]["writer"], found[-1]["event"]) == ("../a b", "closed")
    assert sorted(int(each["job_id"], 16) for each in found[1:-1]) == list(range(400))
    sizes = [each.stat().st_size for each in segments(home, "archive")]
    assert len(sizes) > 5
    assert max(sizes) <= 16 << 10
    assert not list((home / "audit/spool").iterdir())
    with pytest.raises(GoldcageError, match="closed"):
        log.record(entry())


def test_an_idle_writer_archives_in_time(home, open_log, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_AUDIT_SEGMENT_SECONDS", "0.01")
    with open_log() as log:
        log.record(entry())
        until(lambda: not segments(home, "spool"), "the spool to empty")
        assert [each["event"] for each in entries(home)] == ["opened", "began"]


def test_a_host_that_an_action_chose_stays_inside_its_entry(home, open_log):
    host = 'x\n{"event":"closed"},"hash":"' + "0" * 64 + '"}\r\u2028'
    with open_log() as log:
        log.record(entry(egress=[EgressDecision(host=host, port=1, allowed=False, reason="no")]))
    assert [each["egress"][0]["host"] for each in entries(home)[1:-1]] == [host]


def test_a_killed_writer_loses_nothing_that_it_recorded(home, open_log):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS],
        env=os.environ | {"GOLDCAGE_HOME": str(home)},
        cwd=CHECKOUT,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            told = [process.stdout.readline() for _ in range(200)]
        finally:
            process.kill()
        last = int([*told, *process.stdout][-1])
    [segment] = segments(home, "spool")
    with segment.open("ab") as file:
        file.write(b'{"version":1,"chain":"')
    left = segment.read_bytes()

    with open_log():
        until(lambda: not segment.parent.exists(), "the dead writer's chain to be archived")
    assert (home / "audit/archive" / segment.parent.name / segment.name).read_bytes() == left
    assert f"{last:024x}" in {each.get("job_id") for each in entries(home)}
    found = verdict(home)
    assert (len(found.torn), found.heads[segment.parent.name].closed) == (1, False)


def test_a_living_writers_chain_is_left_to_it(home, open_log):
    with open_log() as first:
        open_log("second").close()
        first.record(entry())
    assert len(entries(home)) == 5


def test_a_full_disk_refuses_the_entry_and_leaves_the_chain_whole(home, open_log, monkeypatch):
    write = os.write

    def full(descriptor, data):
        write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_log() as log:
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            with pytest.raises(GoldcageError, match=r"cannot write the audit log.*No space"):
                log.record(entry(1))
        log.record(entry(2))
    assert [int(each["job_id"], 16) for each in entries(home)[1:-1]] == [2]


def test_staged_entries_share_a_write_and_its_failure(home, open_log, monkeypatch):
    write, writes = os.write, []

    def full(descriptor, data):
        writes.append(write(descriptor, data[:-20]))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_log() as log:
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            for staged in [log.stage(entry(number)) for number in range(3)]:
                with pytest.raises(GoldcageError, match="No space"):
                    log.confirm(staged)
        first, too_long = log.stage(entry(3)), log.stage(entry(4, reason="x" * (4 << 20)))
        log.record(entry(5))
        log.confirm(first)
        with pytest.raises(GoldcageError, match="4 MiB"):
            log.confirm(too_long)
    assert len(writes) == 1
    assert [int(each["job_id"], 16) for each in entries(home)[1:-1]] == [3, 5]


def test_a_staged_entry_is_written_though_its_caller_is_held_up(home, open_log):
    with open_log() as log:
        log.stage(entry(event="ended"))
        until(lambda: b'"ended"' in segments(home, "spool")[0].read_bytes(), "the entry")


def test_a_writer_notices_that_its_segment_is_gone(home, open_log):
    with open_log() as log:
        segments(home, "spool")[0].unlink()
        with pytest.raises(GoldcageError, match="was removed"):
            log.record(entry())


def test_entries_wait_in_the_spool_while_the_archive_is_away(home, open_log, caplog):
    (home / "audit").mkdir()
    (home / "audit/archive").touch()
    with open_log() as log:
        log.record(entry())
    assert "wait in the spool" in caplog.text
    (home / "audit/archive").unlink()
    open_log().close()
    assert (len(entries(home)), segments(home, "spool")) == (5, [])


def test_the_archive_never_replaces_a_segment(tmp_path):
    archive, segment = Folder(tmp_path / "archive"), tmp_path / "000000000001.jsonl"
    segment.write_text("first")
    archive.put("chain", segment)
    archive.put("chain", segment)
    segment.write_text("other")
    with pytest.raises(FileExistsError):
        archive.put("chain", segment)
    assert (archive.path / "chain" / segment.name).read_text() == "first"


def test_a_log_that_could_keep_nothing_does_not_open(home, open_log, monkeypatch):
    (home / "audit").touch()
    with pytest.raises(GoldcageError, match="cannot write the audit log"):
        open_log()
    monkeypatch.setenv("GOLDCAGE_AUDIT_ARCHIVE", str(home / "audit/spool"))
    with pytest.raises(ConfigError, match="cannot be in the spool"):
        open_log()
