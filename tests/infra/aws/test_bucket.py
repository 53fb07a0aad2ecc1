"""Real workers whose jobs' files are in the template's bucket, each process under its own role."""

import random

import pytest

from goldcage import Action, JobNotFound
from goldcage_workers.aws.member import SPOT_MARGIN
from tests.infra.aws import template
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup

DATA = random.Random(1).randbytes(9 << 20)
AUDIT_IN_STORE = {"GOLDCAGE_AUDIT_ARCHIVE": ""}


@pytest.fixture
def s3(aws, cloud, monkeypatch):
    """The operator's client. This process is a producer: ask for it before `cage`."""
    client = cloud.client("s3")
    client.create_bucket(Bucket="bucket")
    monkeypatch.setenv("GOLDCAGE_STORE", "s3://bucket/goldcage")
    monkeypatch.setenv("AWS_ENDPOINT_URL", cloud.url)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(aws.give_keys("Producer")))
    return client


def keys(s3, folder):
    found = s3.list_objects_v2(Bucket="bucket", Prefix=f"goldcage/v1/{folder}")
    return [each["Key"] for each in found.get("Contents", [])]


def copy(cage):
    return cage.submit(Action.shell("cp in out; echo copied", files={"in": DATA}, outputs=["out"]))


def half_uploaded(aws, cloud, cage, host):
    """A job that is held between the two parts of its output, and its worker."""
    job = copy(cage)
    cloud.throttled = {"UploadPart"}
    worker = aws.worker(host, AUDIT_IN_STORE, slots=1, grace=0)
    until(lambda: cloud.refused["SlowDown"], "the second part")
    return job, worker


def test_a_scale_in_waits_for_a_jobs_files(s3, aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    job, worker = half_uploaded(aws, cloud, cage, host)
    aws.terminate(host)
    assert worker.wait_for("draining")["running"] == 1
    until(lambda: cloud.made("RecordLifecycleActionHeartbeat"), "a heartbeat")
    assert (host.id, "leaving") in cloud.hooks
    cloud.throttled = set()

    assert worker.process.wait(WAIT) == 0
    assert not cloud.hooks
    result = job.result(0)
    assert (result.status, result.stdout, len(result.attempts)) == ("succeeded", b"copied\n", 1)
    assert result.files["out"] == DATA
    assert keys(s3, "audit/")


def test_a_spot_notice_hands_on_a_job_with_its_files(s3, aws, cloud, cage):
    first, second = map(aws.host, cloud.make_groups(medium=2))
    job, worker = half_uploaded(aws, cloud, cage, first)
    first.interrupt(SPOT_MARGIN)
    assert worker.process.wait(WAIT) == 0
    assert job.state() == "queued"
    assert keys(s3, "audit/")
    assert not s3.list_multipart_uploads(Bucket="bucket").get("Uploads")

    cloud.throttled = set()
    aws.worker(second, slots=1)
    result = job.result(WAIT)
    assert [attempt.ending for attempt in result.attempts] == ["lost", "succeeded"]
    assert (result.files["out"], result.stdout) == (DATA, b"copied\n")
    assert len([key for key in keys(s3, "jobs/") if "/archive/" not in key]) == 2


@pytest.mark.parametrize("why", ["scale-in", "spot"])
def test_a_host_leaves_once_its_session_is_saved(s3, aws, cloud, cage, why):
    first, second = map(aws.host, cloud.make_groups(medium=2))
    worker = aws.worker(first, AUDIT_IN_STORE, slots=1, grace=600)
    with cage.session(wait=WAIT) as session:
        session.run(Action.python("x = 41"), WAIT)
        if why == "spot":
            first.interrupt(120)
        else:
            aws.terminate(first)
        assert worker.process.wait(WAIT) == 0
        assert (first.id, "leaving") not in cloud.hooks
        assert session.info().paused

        aws.worker(second, slots=1)
        assert session.run(Action.python("x + 1"), WAIT).value == "42"


def test_each_grant_on_the_bucket_is_enough_and_is_needed(s3, aws, cloud, cage, ledger, hand):
    """The `cloud` fixture fails a test in which any call was denied."""
    s3.put_object(Bucket="bucket", Key="goldcage/v1/images/names/a/manifest.json", Body=b"{}")
    worker = aws.worker(aws.host(*cloud.make_groups(medium=1)), AUDIT_IN_STORE, slots=1)
    result = copy(cage).result(WAIT)
    assert result.files["out"] == DATA
    until(lambda: keys(s3, f"jobs/{result.job_id}/archive/"), "the worker's archive")
    with cage.session(wait=WAIT) as session:
        snapshot = session.snapshot()
    assert keys(s3, f"jobs/{snapshot.id}/")
    assert worker.stop() == 0
    s3.create_multipart_upload(Bucket="bucket", Key=f"goldcage/v1/jobs/{result.job_id}/out/left")
    aws.control()
    hand.submit(Action.shell("true"))  # With the worker gone, only control can archive it.
    hand.finish(claim := hand.begin(), stdout=DATA[:100_000])
    until(lambda: keys(s3, f"jobs/{claim.job.id}/"), "the archive")
    for job_id in (result.job_id, claim.job.id):
        ledger.admin.delete(job_id)
    assert cage.delete_snapshot(snapshot.id)
    for gone in (result.job_id, claim.job.id, snapshot.id):
        until(lambda gone=gone: not keys(s3, f"jobs/{gone}/"), "the sweep")
    with pytest.raises(JobNotFound, match="raise its `keep`"):
        result.files["out"]

    holders = {"Producer": "ProducerPolicy", "Medium": "MediumRole", "Control": "ControlRole"}
    granted = {
        (role, action, resource)
        for role, holder in holders.items()
        for action, resource in template.grants(template.load(), holder)
        if action.startswith("s3:")
    }
    # Whoever uploads in parts gives an upload up when it fails. An archive's volumes are small.
    aborts = {
        (role, "s3:AbortMultipartUpload", resource)
        for role, action, resource in cloud.used
        if action == "s3:PutObject" and "/archive/" not in resource
    }
    assert cloud.used | aborts == granted
