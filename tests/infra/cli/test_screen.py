"""What passes between the user's terminal and a sandbox's, with no sandbox."""

import re

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_infra.cli.keyboard import Escape
from goldcage_infra.cli.screen import Screen

PARTS = [bytes([each]) for each in b"\x1b\x1b\x1b[]P_^Xk\\\a\n\r\0\x05\x18?;52mhti%@(\xc2\x9d\x9b"]
pieces = st.lists(st.lists(st.sampled_from(PARTS), max_size=8).map(b"".join))


def filtered(filter, pieces):
    return b"".join(map(filter.filter, pieces))


@given(pieces)
def test_only_drawing_passes_however_the_output_is_split(pieces):
    passed = filtered(Screen(), pieces)
    assert passed == Screen().filter(b"".join(pieces))
    text = re.sub(r"\x1b(\[[0-?]*[ -/]*[@-hj-su-~]|\([0-~])", "", passed.decode())
    assert not re.search("[\x1b\x05\x80-\x9f]", text)


@pytest.mark.parametrize(
    "sequence",
    [b"\x1b]52;c;eA==\a", b"\x1b]0;title\x1b\\", b"\x1bP$qm\x1b\\", b"\x1b[21t", b"\x1b[5i"],
)
def test_what_reaches_past_the_screen_is_dropped_whole(sequence):
    assert Screen().filter(b"a" + sequence + b"b") == b"ab"


def test_drawing_passes_exactly_byte_by_byte():
    drawn = "\x1b[2J\x1b[1;31m日本\x1b[m\x1b(0q\x1b(B\x1b7\x1b[2 q\x1b[6n\a\b\r\n".encode()
    assert filtered(Screen(), (bytes([each]) for each in drawn)) == drawn


def test_a_string_that_never_ends_holds_no_memory_and_hides_only_its_line():
    screen = Screen()
    assert filtered(screen, [b"\x1b]", *[b"x" * 1000] * 100]) == b""
    assert len(screen._held) == 2
    assert screen.filter(b"\nshown") == b"\nshown"


def test_only_what_a_program_left_changed_is_put_back():
    screen, terminal = Screen(), pyte.Screen(80, 24)
    screen.filter(b"\x1b[?1049h\x1b[?1049l")
    assert screen.undo() == b""
    usual = set(terminal.mode), terminal.cursor.attrs
    drawn = screen.filter(b"\x1b[?1049;1000h\x1b[?25l\x1b[?7l\x1b[8;31m")
    pyte.ByteStream(terminal).feed(drawn + screen.undo())
    assert (terminal.mode, terminal.cursor.attrs) == usual


@pytest.mark.parametrize(
    ("typed", "sent", "left"),
    [
        (b"~.", b"", True),
        (b"ls\r~.rest", b"ls\r", True),
        (b"cd ~.\r", b"cd ~.\r", False),
        (b"\r~~.", b"\r~.", False),
        (b"~/bin\r~\r~.", b"~/bin\r~\r", True),
    ],
)
def test_a_tilde_and_a_dot_leave_only_at_the_start_of_a_line(typed, sent, left):
    for pieces in [typed], [bytes([key]) for key in typed]:
        escape = Escape()
        assert (filtered(escape, pieces), escape.left) == (sent, left)
