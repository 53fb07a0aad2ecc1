"""Redraws leave what a terminal would show."""

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.mcp.screen import drawn

# Each move ends at the start of a line, as those of progress bars do.
PIECES = ["a", "bcd", "é", "\b", "\r", "\r\n", "\x1b[K", "\r\x1b[2K", "\x1b[31m", "\x1b[1G"]
PIECES += ["\r\x1b[A", "\x1b[2F", "\x1b[J", "\x1b[2D"]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_it_agrees_with_a_terminal_emulator(output):
    pyte.Stream(screen := pyte.Screen(130, 42)).feed(output)
    assert drawn(output).rstrip("\n") == "\n".join(map(str.rstrip, screen.display)).rstrip("\n")


@given(st.text(st.sampled_from("a\r\n\b\x1b[9;ABCDEFGHJK"), max_size=200))
def test_no_sequence_makes_the_text_longer(output):
    assert len(drawn(output)) <= len(output)


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("a 1%\nb 1%\n\x1b[2Aa 9%\nb 7%\ndone", "a 9%\nb 7%\ndone"),
        ("kept\n\x1b[H\x1b[2Jtoo", "kept\ntoo"),
        ("a\x1b[999999999C\x1b[999999999Bb", "ab"),
        ("saved\r\non Windows\r\n", "saved\non Windows\n"),
    ],
)
def test_examples(output, shown):
    assert drawn(output) == shown
