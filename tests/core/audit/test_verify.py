"""Whatever is done to the log shows."""

import hashlib
import io
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.audit import chain, reader
from goldcage_core.audit.verifier import verify
from tests.core.audit.support import entry, segments, verdict


def forge(numbers, start=1, prev=chain.ORIGIN):
    made = []
    for seq, number in enumerate(numbers, start):
        fields = entry(number).model_dump_json(exclude_defaults=True).encode()
        line, prev = chain.seal("c", seq, prev, fields)
        made.append(line)
    return made


def check(lines, checkpoint=None):
    file = io.BytesIO(b"".join(lines))
    return verify(reader._lines(file, "log", may_be_torn=True), checkpoint)


LOG = forge(range(5))
CHECKPOINT = check(LOG).checkpoint()


def after(line, numbers):
    last = json.loads(line)
    return forge(numbers, last["seq"] + 1, last["hash"])


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ([*LOG[:4], LOG[4].replace(b"default", b"someone")], "log:5: entry 5 was edited"),
        ([LOG[0], *after(LOG[0], [9]), *LOG[2:]], "log:3: entry 3 does not follow"),
        (LOG[:2] + LOG[3:], "log:3: entry 4 stands where 3 should"),
        (LOG[1:], "log:1: entry 2 stands where 1 should"),
        ([LOG[0], LOG[2], LOG[1], *LOG[3:]], "log:2: entry 3 stands where 2 should"),
        ([*LOG, LOG[4]], "log:6: entry 5 stands where 6 should"),
        ([*LOG[:4], LOG[4][:50] + b"\n"], "log:5: is not an audit entry"),
        ([b"x" * (9 << 20), *LOG], "log:1: is not an audit entry"),
        ([b"[" * 100_000 + LOG[0]], "log:1: is not an audit entry"),
        ([LOG[0].replace(b'"version":1', b'"version":2')], "log:1: is of version 2"),
    ],
    ids=range(10),
)
def test_a_change_shows_without_a_checkpoint(lines, fault):
    assert check(lines).faults[0].startswith(fault)


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (LOG[:4], "was cut: it ends at entry 4, and the checkpoint has 5"),
        ([*LOG[:4], LOG[4][:50]], "was cut"),
        ([], "is gone"),
        ([LOG[0], *after(LOG[0], range(10, 20))], "the chain was rewritten"),
    ],
)
def test_a_cut_or_rewritten_chain_shows_against_a_checkpoint(lines, fault):
    assert check(lines).faults == []
    [found] = check(lines, CHECKPOINT).faults
    assert fault in found


def test_a_chain_may_grow_past_its_checkpoint_but_not_past_its_end():
    assert check(LOG + after(LOG[4], [5]), CHECKPOINT).faults == []
    end, _ = chain.seal("c", 6, json.loads(LOG[4])["hash"], b'{"event":"closed"}')
    assert "added after" in check([*LOG, end, *after(end, [6])]).faults[0]


@given(st.integers(0, len(b"".join(LOG)) - 2), st.integers(1, 255))
def test_any_changed_byte_shows(position, flip):
    data = bytearray(b"".join(LOG))
    data[position] ^= flip
    assert check([data], CHECKPOINT).faults


@given(st.lists(st.integers(0, 4), max_size=7))
def test_no_other_order_or_choice_of_entries_passes(order):
    assert bool(check([LOG[each] for each in order], CHECKPOINT).faults) == (order != [*range(5)])


def test_an_export_verifies_after_windows_has_had_it():
    lines = [b"\xef\xbb\xbf", *(line[:-1] + b"\r\n\r\n" for line in LOG[:4]), LOG[4][:-1]]
    assert check(lines, CHECKPOINT).faults == []


def test_version_1_stays_readable_and_its_hash_is_as_the_manual_says():
    path = Path(__file__).with_name("version_1.jsonl")
    found = verify(reader.from_export(path))
    assert (found.entries, found.faults) == (3, [])
    for line in path.read_bytes().splitlines():
        body = line.rpartition(b',"hash":"')[0]
        assert hashlib.sha256(body).hexdigest() == json.loads(line)["hash"]


@pytest.fixture
def written(home, open_log, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_AUDIT_SEGMENT_MB", "0.001")
    for name in ("one", "two"):
        with open_log(name) as log:
            for number in range(6):
                log.record(entry(number))
    return segments(home, "archive")


def test_only_a_chains_last_line_may_be_torn(home, written):
    written[0].write_bytes(written[0].read_bytes() + b'{"vers')
    assert "is not an audit entry" in verdict(home).faults[0]


def test_the_commands_catch_a_missing_segment_and_a_cut_tail(cli, home, written):
    (cli.folder / "kept.json").write_bytes(cli("audit", "checkpoint").stdout)
    (cli.folder / "log.jsonl").write_bytes(cli("audit", "export").stdout)
    against = ("--checkpoint", "kept.json")
    found = cli.json("audit", "verify", "log.jsonl", *against)
    assert (found["intact"], found["entries"], found["chains"]) == (True, 16, 2)

    written[-1].unlink()
    assert b"a cut tail or a chain rewritten whole would not show" in cli("audit", "verify").stdout
    assert b"was cut" in cli("audit", "verify", home / "audit/archive", *against, code=1).stdout
    written[1].unlink()
    assert "removed or reordered" in cli.refusal("audit", "checkpoint")
    assert b"NOT INTACT" in cli("audit", "report", code=1).stdout
    assert "is not a checkpoint" in cli.refusal("audit", "verify", "--checkpoint", "log.jsonl")

    shutil.rmtree(home / "audit")
    assert "no audit entry" in cli.refusal("audit", "verify")
    assert b"is gone" in cli("audit", "verify", *against, code=1).stdout
