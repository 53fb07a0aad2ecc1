"""What the host makes of any answer to the calls that describe, make, move and remove."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.operations import MakeFolder, Move, Remove, Stat
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.test_hostile_session import stepping
from tests.workers.support import Recorder

DONE = frame(p.DONE, b"\0")
NUMBERS = struct.Struct(">BHIIQqI")


def answered(operation, *pieces):
    with stepping(pieces) as stepper:
        return stepper.perform(operation, Recorder(), 20)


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
        (MakeFolder("a"), [frame(p.DATA, b"made")] * 2),
        (Move("a", "b"), [frame(p.DATA)]),
        (Remove("a"), [frame(p.NO_FILE, b"\6a")] * (p.MAX_SKIPPED + 1)),
    ],
)
def test_an_answer_that_no_agent_gives_costs_the_session(operation, pieces):
    assert answered(operation, *pieces, DONE).status == "lost"
