"""Live logs as server-sent events."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.result import STREAMS
from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.log_cursor import BadPosition, LogCursor
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.records import Report
from goldcage_servers.gateway.events import output_event, position_after
from goldcage_servers.gateway.problems import Problem
from tests.servers.gateway.support import events, problem, submit, write

EMOJI = "🙂".encode()


def read(client, job_id, last="", **params):
    headers = {"Last-Event-ID": last} if last else {}
    response = client.get(f"/v1/jobs/{job_id}/logs", headers=headers, params=params)
    assert response.headers["content-type"].startswith("text/event-stream")
    return list(events(response.iter_lines()))


def test_output_arrives_as_it_is_written_and_resumes_inside_a_character(acme, hand):
    job_id = submit(acme)
    with acme.stream("GET", f"/v1/jobs/{job_id}/logs", timeout=12) as response:
        live = events(response.iter_lines())
        assert "no worker serves" in next(live).data["waiting_for"]
        write(claim := hand.begin(), b"one" + EMOJI[:2])
        write(claim, b"\xff\n\nevent: end\n\n", "stderr")
        first, second = islice(live, 2)
    assert (first.name, first.data) == ("stdout", {"attempt": 1, "data": "one"})
    assert (second.name, second.content) == ("stderr", b"\xff\n\nevent: end\n\n")
    assert [each.data for each in read(acme, job_id, second.id, follow=False)] == [
        {"status": "running"}
    ]

    hand.finish(claim, "failed", stdout=EMOJI[2:] + EMOJI[:1])
    rest = read(acme, job_id, second.id)
    assert [each.content for each in rest[:-1]] == [EMOJI, EMOJI[:1]]
    assert rest[-1] == ("end", None, {"status": "failed"})
    assert read(acme, job_id, rest[-2].id) == rest[-1:]


def test_a_new_attempt_is_read_from_its_start(acme, hand):
    job_id = submit(acme, retries=1)
    write(claim := hand.begin(), b"the first attempt")
    last = read(acme, job_id, follow=False)[0].id
    hand.finish(claim, "failed")

    def fetch(real=hand.fetch):
        hand.beat()
        hand.ledger.reaper.reap()
        return real()

    hand.fetch = fetch
    hand.finish(hand.begin(), stdout=b"two")
    assert read(acme, job_id, last)[0].data == {"attempt": 2, "data": "two"}


def test_a_long_log_resumes_inside_the_part_that_is_in_the_store(acme, hand):
    job_id, pieces = submit(acme), [bytes([65 + number]) * 300_000 for number in range(24)]
    whole = b"".join(entry("stdout", piece) for piece in pieces)
    hand.begin().finish(Status.SUCCEEDED, Report(), began=True, exit_code=0, log=whole)
    assert hand.ledger.results.standing(job_id).job.stored_log
    *output, _ = read(acme, job_id)
    assert [each.content for each in output] == pieces
    for place in (2, 15, 22):
        assert read(acme, job_id, output[place].id)[:-1] == output[place + 1 :]


@pytest.mark.parametrize("last", ["nonsense", "1-7--", "1-99999999999999--"])
def test_an_id_that_is_not_ours_is_refused(acme, hand, last):
    job_id = submit(acme)
    hand.finish(hand.begin(), stdout=b"ab\x09\0\0\0\x01x")
    response = acme.get(f"/v1/jobs/{job_id}/logs", headers={"Last-Event-ID": last})
    assert "Last-Event-ID" in problem(response, 422, "invalid")


def played(log, last, step):
    cursor, chunks = LogCursor(position_after(last)), []
    while data := log[cursor.offset : cursor.offset + min(step, PIECE)]:
        chunks += cursor.feed(1, data)
    chunks += cursor.flush()
    return list(events("".join(output_event(*each) for each in chunks).split("\n")))


_BYTES = st.lists(st.sampled_from([*(bytes([b]) for b in EMOJI), b"a", b"\n", b"\xff", EMOJI]))


@given(st.lists(st.tuples(st.sampled_from(STREAMS), _BYTES.map(b"".join))), st.integers(1, 40))
def test_resuming_after_any_event_loses_and_repeats_nothing(writes, step):
    log = b"".join(entry(stream, data) for stream, data in writes)
    every = played(log, "", step)
    for stream in STREAMS:
        written = b"".join(data for name, data in writes if name == stream)
        assert b"".join(each.content for each in every if each.name == stream) == written
    for place, each in enumerate(every):
        assert played(log, each.id, step) == every[place + 1 :]


@given(st.from_regex(r"\A[01]-[0-9]{1,2}-(f0|9f)*-(e2)*\Z") | st.text(), st.binary())
def test_any_id_gives_events_or_a_refusal(last, data):
    try:
        found = played(entry("stdout", data), last, 7)
    except Problem as refusal:
        status = refusal.status_code
    except BadPosition:
        status = 422
    else:
        status = 200 if all(each.name in STREAMS for each in found) else None
    assert status in (200, 422)
