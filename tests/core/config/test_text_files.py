"""Saved bytes become the same text, whichever reader asks and however they were saved."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.config.text_files import as_text, open_text

WITH_A_MARK = ["utf-8-sig", "utf-16", "utf-32"]
WITHOUT = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("encoding", WITH_A_MARK + WITHOUT)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_like_a_clean_one(encoding, ending):
    text = "# καλή 🙂\n\nname = 'é'\n"
    raw = text.replace("\n", ending).encode(encoding)
    assert as_text(raw) == open_text(io.BytesIO(raw)).read() == text


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), st.sampled_from(WITH_A_MARK)
)
def test_any_text_survives_behind_a_byte_order_mark(text, encoding):
    raw = text.encode(encoding)
    assert as_text(raw) == open_text(io.BytesIO(raw)).read() == text


@pytest.mark.parametrize("encoding", WITH_A_MARK[1:])
def test_half_a_character_does_not_end_a_stream(encoding):
    text = "# cut \ud83d\nnext\n"
    assert open_text(io.BytesIO(text.encode(encoding, "surrogatepass"))).read() == text


def test_another_encoding_is_refused_and_never_guessed():
    with pytest.raises(UnicodeDecodeError):
        as_text("café".encode("cp1252"))
