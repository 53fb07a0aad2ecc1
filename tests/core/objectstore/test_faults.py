"""S3 throttles, pages, and goes away, and credentials expire."""

import itertools
import os
from functools import partial

import boto3
import pytest

from goldcage import Action, Unavailable
from goldcage_core.patience import patience
from tests.support.waiting import WAIT, until

DATA = bytes(range(256)) * (9 << 12)


@pytest.mark.needs_setup
def test_throttling_and_an_outage_cost_a_job_nothing(moto, fleet, cage):
    turns = itertools.cycle([(503, "SlowDown"), None])
    moto.fault = lambda request: next(turns)
    job = cage.submit(Action.shell("cp in out", files={"in": DATA}, outputs=["out"]))
    for method in ("GET", "POST"):  # While its input is loaded, then while its file is kept.
        moto.fault = lambda request, method=method: (
            request["REQUEST_METHOD"] == method
            and "/jobs/" in request["PATH_INFO"]
            and (503, "ServiceUnavailable")
        )
        moto.refused = 0
        if method == "GET":
            worker = fleet.start_worker(slots=1, env={"GOLDCAGE_REDIS_PATIENCE": 0})
        until(lambda: moto.refused > 3)
    waits = partial(worker.events, "waiting for the store", job_id=job.id)
    until(lambda: any("ServiceUnavailable" in each["cause"] for each in waits()), "the cause")
    moto.fault = lambda request: next(turns)
    result = job.result(WAIT)
    assert result.files["out"] == DATA
    assert len(result.attempts) == 1


def test_a_log_is_whole_though_the_store_is_away(moto, cage, hand):
    job = cage.submit(Action.shell("true"))
    moto.fault = lambda request: (503, "ServiceUnavailable")
    hand.finish(hand.begin(), stdout=DATA)
    assert moto.refused
    assert job.result(0).stdout == DATA


def test_expired_credentials_are_read_afresh(moto, monkeypatch):
    moto.fault = lambda request: (
        "=new/" not in request["HTTP_AUTHORIZATION"]
        and (
            400,
            "ExpiredToken",
        )
    )
    with patience(0), pytest.raises(Unavailable, match="expired") as caught:
        moto.store.put("a/b", [b"kept"])
    assert caught.value.public_message == "the credentials for the store expired; renew them"
    with patience(WAIT, lambda: monkeypatch.setenv("AWS_ACCESS_KEY_ID", "new")):
        moto.store.put("a/b", [b"kept"])
    assert list(moto.store.get("a/b")) == [b"kept"]


def test_every_page_and_unfinished_upload_is_removed(moto, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    client, bucket = boto3.Session().client("s3"), os.environ["GOLDCAGE_STORE"].split("/")[2]
    client.create_multipart_upload(Bucket=bucket, Key="fleet/v1/a/unfinished")
    for key in ["ab/other", *(f"a/{number}" for number in range(5))]:
        moto.store.put(key, [b"x"])
    assert client.list_objects_v2(Bucket=bucket)["IsTruncated"]
    moto.store.remove("a/")
    assert [key for key, _ in moto.store.list("")] == ["ab/other"]
    assert not client.list_multipart_uploads(Bucket=bucket).get("Uploads")
