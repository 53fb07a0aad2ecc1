"""Stored forms: what version 1 wrote must open in every later release."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action, GoldcageError
from goldcage_core.contract.characters import WholeCharacters
from goldcage_core.contract.result import STREAMS
from goldcage_core.ledger.content.log import LogReader, entry

# Never regenerate this file: it stands for the Redis of someone who is upgrading.
STORED = Path(__file__).with_name("redis_version_1.json")
KEYED = Action.shell("cat in", files={"in": "data"}, key="order-17", labels={"team": "a"})


@pytest.fixture
def upgraded(redis_server):
    stored = json.loads(STORED.read_text())
    for command in stored["commands"]:
        redis_server.client.execute_command(*(part.encode("latin-1") for part in command))
    return stored


def test_a_finished_job_of_version_1_opens_whole(upgraded, cage):
    result = cage.job(upgraded["finished"]).result(0)
    assert (result.status, result.stdout, result.files) == (
        "succeeded",
        b"\xff\n",
        {"out": b"file"},
    )
    assert [attempt.worker for attempt in result.attempts] == ["hand"]


def test_queued_jobs_of_version_1_run_and_keep_their_keys(upgraded, cage, hand):
    assert cage.submit(KEYED).id == upgraded["keyed"]
    assert [hand.echo() for _ in range(3)] == ["cat in", "second", "held back"]


def test_a_record_from_a_later_format_is_refused_by_name(cage, hand, redis_server):
    job = cage.submit(Action.shell("true"))
    name = f"goldcage:job:{job.id}"
    redis_server.client.set(
        name, json.dumps(json.loads(redis_server.client.get(name)) | {"version": 99})
    )
    with pytest.raises(GoldcageError, match="newer Goldcage"):
        job.state()
    with pytest.raises(ValueError, match="unknown format"):
        hand.take().spec()


def test_a_damaged_file_is_not_handed_over(cage, hand, redis_server):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), files={"out": b"right"})
    redis_server.client.hset(f"goldcage:job:{job.id}:out", "0:0", b"wrong")
    with pytest.raises(GoldcageError, match="damaged"):
        job.result(0).files["out"]


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(st.lists(st.tuples(st.sampled_from(STREAMS), st.binary(min_size=1))), st.integers(1, 20))
def test_a_log_reads_the_same_however_it_is_cut(written, size):
    reader, log = LogReader(), b"".join(entry(*each) for each in written)
    assert [each for piece in pieces(log, size) for each in reader.feed(piece)] == written


@given(st.lists(st.text().map(str.encode) | st.binary()).map(b"".join), st.integers(1, 7))
def test_chunks_keep_every_byte_and_split_no_character(data, size):
    characters = WholeCharacters()
    chunks = [*map(characters.feed, pieces(data, size)), characters.held]
    assert b"".join(chunks) == data
    assert "".join(each.decode(errors="replace") for each in chunks) == data.decode(
        errors="replace"
    )
