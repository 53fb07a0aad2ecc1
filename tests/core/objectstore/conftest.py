"""GOLDCAGE_TEST_S3 names an endpoint to use instead of moto, with the usual AWS_ keys."""

import os
import secrets
import threading

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import open_store
from tests.support.environment import DUMMY_AWS_KEYS, keep_aws_on_loopback


class Moto:
    """S3 on loopback. `fault` may answer a request with a status and a code instead."""

    def __init__(self):
        self.fault, self.refused = lambda request: None, 0
        self._app = create_backend_app("s3")
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def _answer(self, request, start):
        if not (fault := self.fault(request)):
            return self._app(request, start)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        self.refused += 1
        start(f"{fault[0]} No", [])
        return [f"<Error><Code>{fault[1]}</Code></Error>".encode()]


def use_bucket(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    bucket = f"goldcage-test-{secrets.token_hex(6)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    monkeypatch.setenv("GOLDCAGE_STORE", f"s3://{bucket}/fleet")
    return open_store(Settings.load())


@pytest.fixture
def moto(monkeypatch):
    server = Moto()
    keep_aws_on_loopback(monkeypatch, **DUMMY_AWS_KEYS)
    server.store = use_bucket(monkeypatch, f"http://127.0.0.1:{server.server.port}")
    yield server
    server.server.shutdown()


@pytest.fixture(params=["s3", "folder"])
def store(request, monkeypatch, tmp_path):
    """Ask for it first, so that clients and workers find it set."""
    if request.param == "folder":
        (tmp_path / "store").mkdir()
        monkeypatch.setenv("GOLDCAGE_STORE", str(tmp_path / "store"))
        return open_store(Settings.load())
    if endpoint := os.environ.get("GOLDCAGE_TEST_S3"):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        return use_bucket(monkeypatch, endpoint)
    return request.getfixturevalue("moto").store
