"""A finished job leaves a stub in Redis, and reads as it did before."""

import random
import threading

import pytest

from goldcage import Action, GoldcageError, JobNotFound, KeyConflict, Unavailable
from goldcage_core.config.settings import Settings
from goldcage_core.contract.operations import Read, Write
from goldcage_core.contract.status import Risk, Status
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content import archiver
from goldcage_core.ledger.content.archiver import Archiver
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.reader import PIECE, split
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_core.ledger.paging import every
from tests.support.by_hand import POLICY, Hand
from tests.support.storage import MIB, archive_all, noise, objects, used


@pytest.fixture
def ledger(stored_or_not):
    return stored_or_not


def finished(hand, stdout=b"", files=None, ending="succeeded", **options):
    job = hand.submit(Action.shell("true", **options))
    claim = hand.begin()
    for at in range(0, len(stdout), 1 << 18):  # As a worker sends it, so that Redis grows it.
        rest = entry("stdout", stdout[at : at + (1 << 18)])
        while rest and (sent := claim.log(rest)):
            rest = rest[sent:]
        assert not rest
    hand.finish(claim, ending, files=files)
    return job


def everything(ledger, job):
    result = ledger.results.read(job).result.to_json()
    log = b"".join(data for page in ledger.results.log_pages(job) for _, data in page)
    listed = next(summarize(each) for each in ledger.admin.jobs() if each.id == job)
    whole = summarize(ledger.results.standing(job).job)
    return result, log, listed, whole, ledger.intake.action(job).to_json()


def test_a_job_reads_the_same_once_it_is_archived(ledger, hand, clock):
    files = {"empty": b"", "small": b"x", "piece": noise(MIB), "large": noise(3 * MIB + 5)}
    job = finished(hand, noise(2 * MIB + 7), files, "failed", stdin=noise(MIB), labels={"a": "b"})
    before = everything(ledger, job)
    assert archive_all(ledger, clock) == 1
    assert everything(ledger, job) == before


@pytest.mark.parametrize("stored_or_not", ["store"], indirect=True)
def test_a_log_that_overflowed_is_whole_once_archived(ledger, hand, clock):
    job, data = hand.submit(Action.shell("true", max_output=8 * MIB)), noise(7 * MIB + 9)
    hand.finish(hand.begin(), stdout=data)
    assert ledger.results.standing(job).job.stored_log
    assert archive_all(ledger, clock) == 1
    assert hand.result(job).stdout == data


def test_a_file_can_be_read_on_while_its_job_is_archived(ledger, hand, clock):
    files = {name: noise(MIB, seed) for seed, name in enumerate("abc")}
    result = hand.result(finished(hand, files=files))
    assert result.files["a"] == files["a"]
    assert archive_all(ledger, clock) == 1
    assert dict(result.files) == files


@pytest.mark.parametrize("stored_or_not", ["store"], indirect=True)
def test_with_a_store_a_finished_job_costs_redis_little(ledger, hand, clock, redis_server):
    def run(count):
        for number in range(count):
            options = {"key": f"key-{count}-{number}", "labels": {"run": "nightly"}}
            finished(hand, noise(20_000), {"out": noise(5_000)}, **options)
        archive_all(ledger, clock)
        return used(redis_server.client)

    # The first fill Redis's compact forms of an index, which would flatter the figure.
    before = run(150)
    assert (run(100) - before) / 100 <= 1500


@pytest.mark.parametrize("stored_or_not", ["no store"], indirect=True)
@pytest.mark.parametrize("size", [70_000, MIB // 2 + 1, MIB, MIB + 1, 4 * MIB])
@pytest.mark.parametrize("place", ["stdout", "file", "stdin"])
def test_without_a_store_content_costs_little_more_than_its_size(
    ledger, hand, clock, redis_server, place, size
):
    finished(hand)
    before, data = used(redis_server.client), noise(size)
    content = {"stdout": {"stdout": data}, "file": {"files": {"f": data}}, "stdin": {"stdin": data}}
    finished(hand, **content[place])
    archive_all(ledger, clock)
    assert size < used(redis_server.client) - before <= 1.2 * size


@pytest.mark.parametrize("seed", range(20))
def test_a_file_has_as_many_pieces_as_its_readers_count(seed):
    chance = random.Random(seed)
    size = max(0, chance.randrange(4) * PIECE + chance.choice([-17, -16, -1, 0, 1, 16, 17, 999]))
    data, step, pieces = noise(size), chance.choice([1 << 16, PIECE, 3 * PIECE]), {}
    split(0, (data[at : at + step] for at in range(0, size, step)), pieces.__setitem__)
    assert list(pieces) == [f"0:{number}" for number in range(-(-size // PIECE))]
    assert b"".join(pieces.values()) == data


@pytest.mark.parametrize("stored_or_not", ["store"], indirect=True)
class TestWithAStore:
    def test_lists_and_searches_mix_archived_jobs_with_the_rest(self, ledger, hand, clock):
        chance, jobs = random.Random(1), []
        for number in range(40):
            ending, labels = chance.choice(["succeeded", "failed"]), {"n": str(number % 3)}
            jobs.insert(0, (finished(hand, ending=ending, labels=labels), ending, labels["n"]))
            if number == 29:
                assert archive_all(ledger, clock) == 30

        def listed(**wanted):
            found, before = [], None
            while True:
                page = ledger.admin.page(before=before, limit=7, **wanted)
                found += [job.id for job in page.items]
                if not (before := page.next):
                    return found

        assert listed() == listed(risk=Risk.MEDIUM) == [job for job, *_ in jobs]
        assert listed(risk=Risk.HIGH) == []
        assert listed(status=Status.FAILED) == [job for job, end, _ in jobs if end == "failed"]
        assert listed(status=Status.FAILED, labels=["n=1"], tenant="default") == [
            job for job, *facts in jobs if facts == ["failed", "1"]
        ]
        assert len(list(every(ledger.admin.page, labels=["n"]))) == 40

    def test_a_key_still_belongs_to_its_action(self, ledger, hand, clock):
        job = finished(hand, key="k")
        archive_all(ledger, clock)
        assert hand.submit(Action.shell("true", key="k")) == job
        with pytest.raises(KeyConflict):
            hand.submit(Action.shell("false", key="k"))

    def test_an_archived_job_is_retried(self, ledger, hand, clock):
        job = finished(hand, stdin=b"input")
        archive_all(ledger, clock)
        child = ledger.retry(job, POLICY)
        assert ledger.intake.action(child).stdin == b"input"
        assert ledger.results.standing(job).job.child == child

    def test_a_finish_that_is_repeated_late_is_still_heard(self, ledger, hand, clock):
        hand.submit(Action.shell("true"))
        hand.finish(claim := hand.begin())
        archive_all(ledger, clock)
        assert hand.finish(claim) == "succeeded"

    def test_the_archive_goes_with_its_job(self, ledger, hand, clock):
        finished(hand, b"text", keep=100)
        archive_all(ledger, clock)
        assert objects(ledger)
        clock.advance(100)
        ledger.reaper.reap()
        ledger.sweeper.sweep()
        assert objects(ledger) == []
        assert ledger.storage.standing().holders == []
        assert list(ledger.admin.jobs()) == []

    def test_a_job_that_is_deleted_on_its_way_leaves_nothing(
        self, ledger, hand, clock, monkeypatch
    ):
        job, put = finished(hand, b"text"), ledger.connection.objects.put

        def late(*args):
            ledger.admin.delete(job)
            ledger.sweeper.sweep()
            put(*args)

        monkeypatch.setattr(ledger.connection.objects, "put", late)
        assert archive_all(ledger, clock) == 0
        ledger.sweeper.sweep()
        assert objects(ledger) == []

    def test_a_job_stays_whole_in_redis_while_the_store_is_away(
        self, ledger, hand, clock, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(archiver, "MEASURE_EVERY", float("inf"))
        job = finished(hand, b"text")
        (tmp_path / "store").rename(tmp_path / "away")
        with pytest.raises(Unavailable):
            archive_all(ledger, clock)
        assert hand.result(job).stdout == b"text"
        (tmp_path / "away").rename(tmp_path / "store")
        assert archive_all(ledger, clock) == 1

    def test_lists_and_states_need_no_store(self, ledger, hand, clock, tmp_path):
        job = finished(hand, b"text")
        archive_all(ledger, clock)
        (tmp_path / "store").rename(tmp_path / "away")
        assert [each.exit_code for each in ledger.admin.jobs()] == [0]
        assert ledger.results.stub(job).state == "succeeded"
        with pytest.raises(Unavailable):
            hand.result(job)

    def test_a_damaged_archive_is_not_handed_over(self, ledger, hand, clock, tmp_path):
        job = finished(hand, b"the right text")
        archive_all(ledger, clock)
        (volume,) = (tmp_path / "store").rglob("*.zip")
        volume.write_bytes(volume.read_bytes().replace(b"right", b"wrong"))
        with pytest.raises(GoldcageError, match="damaged"):
            hand.result(job)

    def test_a_producer_with_no_store_can_still_read_its_jobs(self, ledger, clock, redis_server):
        with Ledger(Settings.load(redis_url=redis_server.url)) as plain:
            job = Hand(plain).submit(Action.shell("text"))
            Hand(ledger).echo()
            archive_all(ledger, clock)
            assert Hand(plain).result(job).stdout == b"text"

    def test_archivers_side_by_side_do_each_job_once(self, ledger, hand, clock):
        jobs = [finished(hand, str(number).encode()) for number in range(40)]
        clock.advance(2)
        counts = []
        threads = [
            threading.Thread(target=lambda: counts.append(Archiver(ledger.connection).archive()))
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sum(counts) == 40
        assert [int(hand.result(job).stdout) for job in jobs] == list(range(40))


@pytest.mark.parametrize("size", [200_000, 5 * MIB])
def test_a_sessions_transfers_are_gone_once_delivered(ledger, holder, redis_server, size):
    session, data = holder.open().job.id, noise(size)
    before = used(redis_server.client)
    holder.step(session, Write.of("f", data))
    holder.finish(holder.steps.begin())
    read = holder.step(session, Read.of("f", None))
    holder.finish(holder.steps.begin(), files={"content": data})
    result = holder.result(read)
    assert result.files["content"] == data

    ledger.results.delivered(read)
    ledger.sweeper.sweep()
    assert used(redis_server.client) - before < 20_000
    assert objects(ledger) == []
    (held,) = ledger.storage.standing().holders
    assert held.redis_bytes + held.store_bytes < 20_000
    assert holder.result(read).status == "succeeded"
    assert not holder.result(read).files


def test_only_a_read_is_dropped_on_delivery(ledger, hand):
    job = finished(hand, files={"content": b"kept"})
    ledger.results.delivered(job)
    assert hand.result(job).files["content"] == b"kept"
    ledger.admin.delete(job)
    with pytest.raises(JobNotFound):
        hand.result(job)
