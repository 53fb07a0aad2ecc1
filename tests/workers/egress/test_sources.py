"""Where a secret's value comes from."""

import json
import os
import sys
from contextlib import closing

import pytest

from goldcage_core.errors import ConfigError
from goldcage_workers.egress import secrets_manager, sources
from goldcage_workers.egress.sources import read_secret
from tests.support.environment import DUMMY_AWS_KEYS, keep_aws_on_loopback
from tests.workers.egress.support import VALUE, leaks

RAW = VALUE.encode()


def fault(source):
    with pytest.raises(ConfigError, match="the secret TOKEN") as caught:
        read_secret("TOKEN", source)
    assert not leaks(str(caught.value).encode())
    assert f"from {source}" not in caught.value.public_message
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "token").write_text(f"\n {VALUE}\r\n\r\n", encoding)
    assert read_secret("TOKEN", f"file:{tmp_path}/token") == RAW


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"\n", "empty"), (RAW + b"\r\nX: y", "one line"), (RAW * 9999, "longer than 8 KiB")],
    ids=["empty", "lines", "long"],
)
def test_a_value_that_fits_no_header_is_refused_unquoted(tmp_path, content, words):
    (tmp_path / "token").write_bytes(content)
    assert words in fault(f"file:{tmp_path}/token")


def test_a_missing_value_is_named(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "set its variable" in fault("env:GOLDCAGE_TEST_UNSET")
    assert "No such file" in fault(f"file:{tmp_path}/absent")
    assert "not a regular file" in fault(f"file:{tmp_path}/pipe")
    assert "install goldcage[aws]" in fault("aws:token")


@pytest.fixture
def manager(monkeypatch):
    """moto's Secrets Manager on loopback, and an environment that leads nowhere else."""
    import boto3
    from moto.server import ThreadedMotoServer

    keep_aws_on_loopback(monkeypatch, **DUMMY_AWS_KEYS)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.setattr(sources, "_aws_kept", {})
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    with closing(boto3.client("secretsmanager", region_name="eu-west-1")) as client:
        yield client
    server.stop()


def test_secrets_manager(manager, monkeypatch):
    arn = manager.create_secret(Name="text", SecretString=VALUE)["ARN"]
    manager.create_secret(Name="binary", SecretBinary=RAW)
    manager.create_secret(Name="pairs", SecretString=json.dumps({"token": VALUE, "n": 1}, indent=1))
    assert read_secret("TOKEN", f"aws:{arn}") == RAW
    assert "set AWS_REGION" in fault("aws:text")

    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for place in "text", "binary", "pairs#token":
        assert read_secret("TOKEN", f"aws:{place}") == RAW
    assert "ResourceNotFoundException" in fault("aws:absent")
    for place in "pairs#absent", "pairs#n", "text#token":
        assert "not a JSON object with text" in fault(f"aws:{place}")

    manager.put_secret_value(SecretId="text", SecretString="rotated")
    assert read_secret("TOKEN", "aws:text") == RAW
    later = secrets_manager.monotonic() + secrets_manager.KEPT_SECONDS
    monkeypatch.setattr(secrets_manager, "monotonic", lambda: later)
    assert read_secret("TOKEN", "aws:text") == b"rotated"


def test_bytes_that_are_not_text_go_as_they_are_but_half_a_character_is_refused(tmp_path):
    (path := tmp_path / "secret").write_bytes(b"caf\xe9\n")
    assert read_secret("TOKEN", f"file:{path}") == b"caf\xe9"
    path.write_bytes("token".encode("utf-16")[:-1])
    with pytest.raises(ConfigError, match="cut short"):
        read_secret("TOKEN", f"file:{path}")
