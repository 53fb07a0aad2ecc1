"""What the host makes of any answer to the calls that describe, make, move and remove."""

import errno
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.operations import MakeFolder, Move, Remove, Stat, Walk
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.test_hostile_session import stepping
from tests.workers.support import Recorder

DONE = frame(p.DONE, b"\0")
NUMBERS = struct.Struct(">BHIIQqI")


def answered(operation, *pieces):
    with stepping(pieces) as stepper:
        return stepper.perform(operation, Recorder(), 20)


def description(path, *attributes, kind=0):
    return bytes([kind]) + bytes(NUMBERS.size - 1) + b"\0".join([path, b"", b"", b"", *attributes])


def entry(path, *attributes, kind=0):
    return frame(p.ENTRY, description(path, *attributes, kind=kind))


def test_a_walks_paths_begin_with_the_folder_that_was_asked_for():
    sink, said = Recorder(), [entry(b"a", kind=1), entry(b"a/\xff", b"user.\xff", b"00ff"), DONE]
    with stepping(said) as stepper:
        stepper.perform(Walk("./b//../c/", 2), sink, 20, cwd="/")
    found = [(each["path"], each["attributes"]) for each in json.loads(sink.files["content"])]
    assert found == [("/b/../c/a", {}), ("/b/../c/a/\\xff", {"user.\\xff": "\0\\xff"})]


def test_a_walk_that_is_too_large_to_keep_fails_and_keeps_the_session():
    large = [entry(b"%04d" % n, b"user.a", b"01" * 4090) for n in range(700)]
    with stepping([*large, DONE, DONE]) as stepper:
        assert stepper.perform(Walk("a"), sink := Recorder(), 20).errno == errno.E2BIG
        assert not sink.files
        assert stepper.perform(Walk("a"), sink, 20).status == "succeeded"


@given(st.binary(min_size=NUMBERS.size - 1, max_size=NUMBERS.size - 1), st.binary(max_size=9))
def test_any_numbers_and_names_make_a_description(numbers, name):
    texts = b"\0".join([name.replace(b"\0", b"")] * 4)
    outcome = answered(Stat("a"), frame(p.DATA, b"\0" + numbers + texts), DONE)
    assert FileStat.model_validate_json(outcome.value).kind == "file"


@pytest.mark.parametrize(
    ("operation", "pieces"),
    [
        (Stat("a"), []),
        (Stat("a"), [frame(p.DATA, b"short")]),
        (Stat("a"), [frame(p.DATA, b"\4" + bytes(NUMBERS.size + 2))]),
        (Stat("a"), [frame(p.DATA, bytes(NUMBERS.size + 4))]),
        (Stat("a"), [frame(p.DATA, description(b"a", b"user.a"))]),
        (Stat("a"), [frame(p.DATA, description(b"a", b"user.a", b"not hex"))]),
        (Stat("a"), [frame(p.DATA, description(b"a", b"trusted.a", b""))]),
        (Stat("a"), [frame(p.DATA, description(b"a", b"user.a", b"00" * 4091))]),
        (Stat("a"), [frame(p.DATA, description(b"a", *[b"user.a", b""] * 129))]),
        *((Walk("a", 9), [entry(name)]) for name in (b"", b"..", b"/a", b"a/b", b"a" * 256)),
        (Walk("a", 9), [entry(b"a", kind=1), entry(b"a/..")]),
        (Walk("a", 9), [entry(b"a", kind=2), entry(b"a/b")]),
        (Walk("a", 1), [entry(b"a", kind=1), entry(b"a/b")]),
        (Walk("a"), [entry(b"b"), entry(b"a")]),
        (Walk("a"), [entry(b"a"), entry(b"a")]),
        (Walk("a"), [entry(b"%05d" % n) for n in range(p.MAX_FILES + 1)]),
        (Walk("a"), [frame(p.ENTRY, b"short")]),
        (MakeFolder("a"), [frame(p.DATA, b"made")] * 2),
        (Move("a", "b"), [frame(p.DATA)]),
        (Remove("a"), [frame(p.NO_FILE, b"\6a")] * (p.MAX_SKIPPED + 1)),
    ],
)
def test_an_answer_that_no_agent_gives_costs_the_session(operation, pieces):
    assert answered(operation, *pieces, DONE).status == "lost"
