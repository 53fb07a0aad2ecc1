"""The stored form of a session's operations, which must stay as 926f843 wrote it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import FileInfo, Files, GoldcageError, InvalidAction, Result, Risk, Status
from goldcage_core.contract.operation_jobs import answer, as_action, file_operation, listing
from goldcage_core.contract.operations import (
    List,
    MakeFolder,
    Move,
    Open,
    Pause,
    Read,
    Remove,
    Stat,
    StopInterpreter,
    TakeSnapshot,
    Walk,
    Watch,
    Write,
)
from goldcage_core.ledger.content.packing import Packed

UNUSUAL = {"env": {"A": "1"}, "labels": ["x"], "key": "k", "risk": "high", "memory_mb": 64}

# The digests are those that 926f843 gave. Idempotency keys and audit logs hold them.
RELEASED = [
    (Open.of(), "session --idle=600 --lifetime=3600", "3610a8af9ef25dfb"),
    (
        Open.of(idle=1.5, lifetime=604800, **UNUSUAL),
        "session --idle=1.5 --lifetime=604800",
        "abf8af3bed756cae",
    ),
    (Read.of("a b"), "read a b", "dabe7ac846ed7838"),
    (Read.of("a b", 0), "read a b 0", "75029fd9df0782d0"),
    (Write.of("ü", b"\xff"), "write ü", "3395b7ac7fc069ef"),
    (Write.of("ü", b""), "write ü", "9fd0fecff110a662"),
    (List.of("."), "list .", "8be359922005c3c9"),
]

PATHS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20)
OPERATIONS = st.one_of(
    st.builds(Read.of, PATHS, st.none() | st.integers(0, (1 << 63) - 1)),
    st.builds(Write.of, PATHS, st.binary(max_size=8)),
    st.builds(Write.of, PATHS, st.just(b""), st.dictionaries(PATHS.map("user.".__add__), PATHS)),
    st.builds(Walk.of, PATHS, st.integers(1, 1 << 32)),
    st.builds(List.of, PATHS),
    st.builds(MakeFolder.of, PATHS),
    st.builds(Move.of, PATHS, PATHS),
    st.builds(Pause),
    st.builds(StopInterpreter.of, st.sampled_from([None, "a"])),
    st.builds(
        TakeSnapshot.of, st.sampled_from([None, "a", "7"]), st.none() | st.integers(1, 31_536_000)
    ),
    *(st.builds(each.of, PATHS, st.booleans()) for each in (Stat, Remove, Watch)),
)


def ended(status, content=b"", **more):
    files = Files({"content": lambda: [content]})
    return Result(job_id="j", status=status, risk=Risk.MEDIUM, files=files, **more)


@pytest.mark.parametrize(("operation", "command", "digest"), RELEASED)
def test_each_has_the_released_command_and_digest(operation, command, digest):
    action = as_action(operation)
    assert " ".join(action.argv) == command
    assert Packed(action, has_store=False).digest[:16] == digest


@given(OPERATIONS)
def test_a_file_operation_reads_back_as_it_was(operation):
    action = as_action(operation)
    assert file_operation(operation.name, action.argv, action.stdin, action.files) == operation


@pytest.mark.parametrize(
    ("op", "argv"),
    [
        ("chmod", ["chmod", "a"]),
        ("remove", ["remove", "a", "forcibly"]),
        ("write", ["read", "a"]),
        ("write", ["write", "a", "attributes"]),
        ("read", ["read"]),
        ("read", ["read", "a", "-1"]),
        ("list", ["list", "a", "--recursive"]),
    ],
)
def test_a_job_that_asks_for_anything_else_is_not_guessed_at(op, argv):
    with pytest.raises(ValueError, match="not a file operation"):
        file_operation(op, argv, None)


@pytest.mark.parametrize(
    "attributes",
    [
        ["secret"],
        {"trusted.a": "secret"},
        {"user.": "secret"},
        {"user.\0": "secret"},
        {7: "secret"},
        {"user.a": b"secret"},
        {"user.a": "secret\udcff"},
        {"user." + "a" * 251: "secret"},
        {"user.a": "secret".ljust(4091)},
        {f"user.{n}": "secret" for n in range(129)},
    ],
)
def test_wrong_attributes_are_refused_and_no_value_is_quoted(attributes):
    for make in (
        lambda: Write.of("a", b"", attributes),
        lambda: as_action(Write("a", b"", attributes=attributes)),
    ):
        with pytest.raises(InvalidAction, match=r"^attributes: ") as raised:
            make()
        assert "secret" not in str(raised.value)


def test_attributes_are_stored_as_content_and_not_in_the_spec():
    write = Write.of("a", b"", {"user.a": "secret".ljust(4090)})
    fields = Packed(as_action(write), has_store=False).fields
    assert [name for name, value in fields.items() if b"secret" in value] == ["2:0"]
    assert "secret" not in repr(write)


def test_a_result_gives_what_its_operation_is_for():
    assert answer(Read("a"), ended(Status.SUCCEEDED, b"\xff")) == b"\xff"
    assert answer(Write("a", b""), ended(Status.SUCCEEDED)) is None
    assert listing([("a", "file", 2)]) == b'[["a", "file", 2]]'
    listed = ended(Status.SUCCEEDED, b'[["a", "file", 2], ["b", "socket", 0, "later"]]')
    assert answer(List("."), listed) == [FileInfo("a", "file", 2), FileInfo("b", "socket", 0)]


def test_a_job_that_did_not_succeed_raises_why():
    with pytest.raises(FileNotFoundError) as raised:
        answer(Read("a"), ended(Status.FAILED, exit_code=2))
    assert raised.value.filename == "a"
    with pytest.raises(InvalidAction, match="cannot list 'a': denied by rule 1"):
        answer(List("a"), ended(Status.DENIED, error="denied by rule 1"))
    with pytest.raises(GoldcageError, match="cannot write 'a': its job ended evicted"):
        answer(Write("a", b""), ended(Status.unlisted("evicted", final=True)))


@pytest.mark.parametrize(
    ("field", "make"),
    [
        ("path", lambda: List.of(None)),
        ("limit", lambda: Read.of("a", True)),
        ("limit", lambda: Read.of("a", 1 << 63)),
        ("content", lambda: Write.of("a", 7)),
        ("depth", lambda: Walk.of("a", 0)),
        ("depth", lambda: Walk.of("a", True)),
        ("idle", lambda: Open.of(idle=0)),
        ("env", lambda: Open.of(env={"A=": "1"})),
    ],
)
def test_a_wrong_argument_is_the_errors_field(field, make):
    with pytest.raises(InvalidAction) as raised:
        make()
    assert raised.value.field == field


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: TakeSnapshot.of("0" * 24), "name"),  # It could stand in for another's id.
        (lambda: TakeSnapshot.of("-"), "name"),
        (lambda: TakeSnapshot.of(3600), "name"),
        *((lambda n=n: TakeSnapshot.of(keep=n), "keep") for n in (0, True, "1", float("nan"), 1e9)),
        (lambda: Open.of(on_idle="sleep"), "on_idle"),
        (lambda: Open.of(durable="no"), "durable"),
    ],
)
def test_a_wrong_way_to_save_a_session_is_refused_by_name(make, field):
    with pytest.raises(InvalidAction) as refusal:
        make()
    assert refusal.value.field == field


def test_a_key_tells_a_session_that_is_saved_from_one_that_is_not():
    ways = [{}, {"durable": True}, {"on_idle": "Pause"}, {"snapshot": "a"}]
    assert len({Packed(as_action(Open.of(**way)), has_store=False).digest for way in ways}) == 4
