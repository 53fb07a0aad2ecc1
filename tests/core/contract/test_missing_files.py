"""A result says why it lacks a file."""

import pickle

import pytest

from goldcage import Files, Result, Risk, Status


def result(status=Status.SUCCEEDED):
    return Result(
        job_id="j",
        status=status,
        risk=Risk.MEDIUM,
        files=Files({"t/a": lambda: [b"a"]}),
        file_errors={"big": "it is too large", "*.png": "no such file was written"},
        skipped_files=["t/.env", "t/sub/"],
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("big", "too large"),
        ("a.png", "no such file was written"),
        ("t/.env", "leading dot"),
        ("t/sub/a", "no folder"),
        ("t", "it is a folder"),
        ("other", "nothing in `outputs`"),
    ],
)
def test_a_missing_name_raises_a_key_error_with_the_reason(name, words):
    for files in result().files, pickle.loads(pickle.dumps(result())).files:
        assert files.get(name) is None
        for read in files.__getitem__, files.open:
            with pytest.raises(KeyError, match=words) as raised:
                read(name)
            assert raised.value.args[0] == name


def test_a_job_that_never_ran_says_so():
    with pytest.raises(KeyError, match="ended denied"):
        result(Status.DENIED).files["other"]
