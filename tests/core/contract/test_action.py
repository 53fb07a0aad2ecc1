"""What an action accepts, and how it refuses the rest."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action, GoldcageError, InvalidAction
from goldcage_core.contract.action import KINDS, OPTIONS, ActionOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout: must be greater than or equal to 0.001, not 0"),
        ({"timeout": -1}, "timeout: must be greater"),
        ({"timeout": float("nan")}, "timeout: must be a finite number"),
        ({"timeout": True}, "timeout: must be a number"),
        ({"timout": 5}, "'timout' is not an option; did you mean 'timeout'"),
        ({"risk": "hihg"}, "risk: 'hihg' is not valid; did you mean 'high'"),
        ({"memory_mb": 1}, "memory_mb: must be greater than or equal to 16"),
        ({"retry_on": ["timeout"]}, "did you mean 'timed_out'"),
        ({"retry_on": ["succeeded"]}, "'succeeded' cannot be retried"),
        ({"files": {"../x": ""}}, "'../x' is not a path inside the working directory"),
        ({"files": {"/etc/x": ""}}, "not a path inside"),
        ({"files": {"a" * 256: ""}}, "too long"),
        ({"files": {"a": "", "./a": ""}}, "the same path"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": {"a": 3}}, "files.a: must be text, bytes"),
        ({"files": {str(number): "" for number in range(1001)}}, "at most 1000"),
        ({"outputs": ["a/../../b"]}, "not a path inside"),
        ({"outputs": [".", ""]}, "outputs.1: '' is not a path inside"),
        ({"outputs": "out.csv"}, "outputs: must be a list"),
        ({"args": ["a\0b"]}, "NUL"),
        ({"args": ["x" * 200_000]}, "128 KiB"),
        ({"args": ["x" * 100_000] * 11}, "exceed 1 MiB"),
        ({"env": {"A=B": "c"}}, "without ="),
        ({"image": "../x"}, "image: '../x' is not a valid name"),
        ({"stdin": {"base64": "?"}}, "stdin: is not valid base64"),
        ({"key": ""}, "key:"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(InvalidAction) as refusal:
        Action.python("pass", **options)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "is a JSON object"),
        ({}, "found none"),
        ({"python": "", "shell": ""}, "found python and shell"),
        ({"pyhton": ""}, "did you mean 'python'"),
        ({"command": "ls -l"}, "command: must be a list"),
        ({"wasm": "base"}, "name a registered module"),
        ({"command": []}, "name the program"),
        ({"shell": "", "Risk": "high", "risk": "low"}, "given twice"),
    ],
)
def test_bad_json_is_refused_by_name(value, message):
    with pytest.raises(InvalidAction, match=message):
        Action.from_json(value)


def test_json_as_people_write_it_reads_like_the_clean_form():
    loose = {"Python": "x", "RISK": " High", "timeout": "5", "memory_mb": 64.0, "key": None}
    assert Action.from_json(loose) == Action.python("x", risk="high", timeout=5, memory_mb=64)


def test_text_is_content_and_only_a_path_is_read(tmp_path):
    (path := tmp_path / "in").write_bytes(b"\xff")
    action = Action.shell("", files={"read": path, "text": str(path)}, stdin=path)
    assert action.files == {"read": b"\xff", "text": bytes(path)}
    assert action.stdin == b"\xff"


def test_a_path_that_is_no_regular_file_is_refused_without_hanging(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for name, message in [("fifo", "not a regular file"), ("absent", "No such file")]:
        with pytest.raises(InvalidAction, match=message):
            Action.shell("", files={"in": tmp_path / name})


def test_content_stays_out_of_reprs_and_refusals():
    assert "secret" not in repr(Action.shell("secret", env={"A": "secret"}, args=["secret"]))
    with pytest.raises(InvalidAction) as refusal:
        Action.shell("", env={"A": "secret\0"})
    assert "secret" not in str(refusal.value)


def test_the_typed_keywords_are_the_options():
    assert set(ActionOptions.__annotations__) == set(OPTIONS)


@given(st.sampled_from([Action.python, Action.shell, Action.wasm]), st.binary(), st.binary())
def test_any_bytes_survive_json(build, source, content):
    options = {"labels": ["tag"], "retries": 1, "retry_on": "lost"}
    action = build(source, stdin=content, files={"f": content}, **options)
    assert Action.from_json(json.loads(json.dumps(action.to_json()))) == action


ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=5)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("name", [*KINDS, *OPTIONS])
@given(value=ANY_JSON)
def test_any_json_is_an_action_or_one_of_our_errors(name, value):
    try:
        action = Action.from_json({name: value} if name in KINDS else {"shell": "", name: value})
    except GoldcageError as error:
        message = str(error)
    else:
        assert Action.from_json(json.loads(json.dumps(action.to_json()))) == action
        return
    assert message.isprintable()


def test_no_other_way_of_making_an_action_skips_the_checks():
    with pytest.raises(InvalidAction, match="timeout"):
        Action(kind="python", timeout=0)
    with pytest.raises(InvalidAction, match="timeout"):
        Action.shell("").model_copy(update={"timeout": 0})
    with pytest.raises(InvalidAction, match="not valid UTF-8"):
        Action.command(["echo", "\udcff"])
