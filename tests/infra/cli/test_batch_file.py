import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.action import Action
from goldcage_core.errors import InvalidAction
from goldcage_core.policy import Policy
from goldcage_infra.cli import batch_file

CLEAN = '{"python": "print(\'é\u2028\')"}\n{"shell": "true", "timeout": 5}\n'
ACTIONS = [Action.python("print('é\u2028')"), Action.shell("true", timeout=5)]


def read(data):
    with batch_file.read_batch(io.BytesIO(data), "in.jsonl", Policy()) as batch:
        actions = list(batch)
        assert batch.count == len(actions)
        return actions


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n", " \t\n\n", "\n\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    assert read(CLEAN.replace("\n", newline).encode(encoding)) == ACTIONS


def test_the_ends_of_a_file_may_be_untidy():
    assert read(b"\n\n" + CLEAN.encode().rstrip()) == ACTIONS
    assert read(CLEAN.encode() + b"\x1a") == ACTIONS
    assert read(f"```jsonl\n// a note\n# another\n{CLEAN}```".encode()) == ACTIONS
    assert read(b"") == []


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (b'{"python": "x"', "not valid JSON"),
        (b'{"python": "x", "timeuot": 1}', "did you mean 'timeout'"),
        (b'{"python": "x", "timeout": NaN}', "timeout"),
        (b'{"python": "x", "python": "y"}', "'python' is given twice"),
        (b'{"python": "caf\xe9"}', "column 16 is not UTF-8"),
        (b'{"python": "x", "profile": "absent"}', "no profile 'absent'"),
        (b'[{"python": "x"}]', "jq -c"),
        (b'{\n  "python": "x"\n}', "jq -c"),
        (b'{"env": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"timeout": ' + b"9" * 10_000 + b"}", "too many digits"),
        (b"7", "is a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_refused_with_its_line(row, fault):
    with pytest.raises(InvalidAction, match=f"^in.jsonl, line 4: .*{fault}"):
        read(CLEAN.encode() + b"\n" + row + b"\n")


def test_a_line_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(batch_file, "MAX_LINE", 1 << 20)
    source = io.BytesIO(b"x" * (8 << 20))
    with (
        pytest.raises(InvalidAction, match="line 1: longer than 1 MiB"),
        batch_file.read_batch(source, "in.jsonl", Policy()),
    ):
        pass
    assert source.tell() < 2 << 20


def test_a_compressed_file_is_recognised():
    with pytest.raises(InvalidAction, match="zcat"):
        read(gzip.compress(CLEAN.encode()))


@given(st.lists(st.binary()), st.booleans())
def test_any_script_survives_the_file(scripts, escaped):
    actions = [Action.python(script) for script in scripts]
    rows = (json.dumps(action.to_json(), ensure_ascii=escaped) for action in actions)
    assert read("\n".join(rows).encode()) == actions


@given(st.sampled_from([b"", b"\xff\xfe", b"\0\0", b'{"python":']), st.binary(), st.text())
def test_any_bytes_are_read_or_refused_in_one_line(start, junk, text):
    try:
        outcome = f"{len(read(start + junk + text.encode()))} actions"
    except InvalidAction as error:
        outcome = str(error)
    assert "\n" not in outcome
