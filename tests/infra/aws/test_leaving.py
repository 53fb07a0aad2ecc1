"""Real workers with real jobs, told to leave."""

import json
import os
import signal

import psutil
import pytest

from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError
from goldcage_workers.aws import metadata
from goldcage_workers.aws.member import SPOT_MARGIN
from tests.infra.aws.cloud import Metadata
from tests.support.processes import answers, descendants, those
from tests.support.waiting import WAIT, until


def begun(cage, script, **options):
    job = cage.submit(Action.shell(script, timeout=600, **options))
    assert next(iter(job.logs(follow=True))).text.startswith("began")
    return job


class Held:
    """Keeps a job in mid-run for as long as a test needs, by stopping its sandbox."""

    def __init__(self, worker):
        self._processes = those(descendants(worker), lambda p: "runsc" in "".join(p.cmdline()[:1]))
        assert self._processes

    def __enter__(self):
        answers(self._processes, psutil.Process.suspend)

    def __exit__(self, *_):
        answers(self._processes, psutil.Process.resume)


@pytest.mark.needs_setup
def test_a_host_joins_and_is_protected_only_while_busy(aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host)
    assert worker.wait_for("hook completed")["hook"] == "joining"
    assert worker.id.startswith(host.id)
    assert not cloud.protected()

    job = begun(cage, "echo began; sleep 600")
    until(cloud.protected, "protection")
    job.cancel()
    until(lambda: not cloud.protected(), "the end of protection")


@pytest.mark.needs_setup
def test_a_job_claimed_with_no_protection_survives_scale_in(aws, cloud, cage):
    """The worst case: protection is throttled, and then the keys and the token expire."""
    host = aws.host(*cloud.make_groups(medium=1))
    cloud.throttled = {"SetInstanceProtection", "RecordLifecycleActionHeartbeat"}
    worker = aws.worker(host, grace=0)
    worker.wait_for("hook completed")
    job = begun(cage, "echo began; sleep 8; echo ended")  # Time enough to stop it in mid-run.
    with Held(worker):
        until(lambda: cloud.refused["Throttling"], "a throttled call")
        assert not cloud.protected()
        host.token = "another"
        cloud.expired.add("Medium-1")
        aws.terminate(host)
        assert worker.wait_for("draining")["running"] == 1
        later = cage.submit(Action.shell("true"))

        until(lambda: cloud.refused["ExpiredToken"], "a refusal of the old keys")
        aws.give_keys("Medium", 2)
        cloud.throttled = {"CompleteLifecycleAction"}
        until(lambda: len(cloud.made("RecordLifecycleActionHeartbeat")) >= 2, "heartbeats")
        assert cloud.hooks == {(host.id, "leaving")}
        cloud.refused.clear()

    result = job.result(wait=WAIT)
    assert (result.status, result.stdout) == ("succeeded", b"began\nended\n")
    assert len(result.attempts) == 1
    until(lambda: cloud.refused["Throttling"] > 2, "a throttled completion")
    cloud.throttled = set()
    assert worker.process.wait(WAIT) == 0
    assert not cloud.hooks
    assert later.state() == "queued"


@pytest.mark.needs_setup
def test_a_spot_notice_lets_short_jobs_end_and_hands_on_the_rest(aws, cloud, cage, fleet, tmp_path):
    from goldcage import Client

    policy = tmp_path / "policy.toml"
    policy.write_text('[profiles.online]\nhosts = ["api.example.com"]\n')
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, {"GOLDCAGE_POLICY": policy}, slots=3, grace=600)
    safe = begun(cage, "echo began; sleep 600")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_POLICY", str(policy))
        with Client(fleet.url) as granted:
            unsafe = cage.job(begun(granted, "echo began; sleep 600", profile="online").id)
    short = begun(cage, "echo began; sleep 2; echo ended")
    host.interrupt(SPOT_MARGIN + 12)
    worker.wait_for("draining")
    later = cage.submit(Action.shell("true"))

    assert worker.process.wait(WAIT) == 0
    assert short.result(wait=WAIT).stdout == b"began\nended\n"
    assert unsafe.result(wait=WAIT).status == "lost"
    assert (safe.state(), later.state()) == ("queued", "queued")
    fleet.start_worker(warm=0)
    assert later.result(wait=WAIT).status == "succeeded"
    until(lambda: safe.state() == "running", "the job to run again")


@pytest.mark.needs_setup
def test_a_worker_of_two_processes_is_one_member_whose_hook_waits_for_both(aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, processes=2, grace=0)
    job = begun(cage, "echo began; sleep 600")
    until(cloud.protected, "protection")
    aws.terminate(host)
    until(lambda: len(worker.events("draining")) == 2, "both to drain")
    until(lambda: len(psutil.Process(worker.pid).children()) == 1, "the idle one to end")
    assert (job.state(), cloud.hooks) == ("running", {(host.id, "leaving")})

    host.interrupt(SPOT_MARGIN)  # A later notice's deadline reaches it too.
    assert worker.process.wait(WAIT) == 0
    assert (job.state(), cloud.hooks) == ("queued", set())
    assert [each["hook"] for each in worker.events("hook completed")] == ["joining", "leaving"]


@pytest.mark.needs_setup
def test_a_signal_during_a_hook_begins_the_grace(aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, grace=0)
    job = begun(cage, "echo began; sleep 600")
    aws.terminate(host)
    worker.wait_for("draining")
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(WAIT) == 0
    assert job.state() == "queued"
    assert (host.id, "leaving") not in cloud.hooks


@pytest.mark.needs_setup
def test_a_worker_that_starts_on_a_leaving_host_claims_nothing(aws, cloud, cage, fleet):
    host = aws.host(*cloud.make_groups(medium=1))
    aws.terminate(host)
    job = cage.submit(Action.shell("true"))
    worker = fleet.start("worker", env=aws.worker_env(host))
    assert worker.process.wait(WAIT) == 0
    assert not worker.events("worker ready")
    assert job.state() == "queued"
    assert (host.id, "leaving") not in cloud.hooks


@pytest.mark.needs_setup
def test_a_broken_runtime_is_reported_but_a_redis_outage_is_not(
    aws, cloud, fleet, redis_server, tmp_path
):
    first, second = map(aws.host, cloud.make_groups(medium=2))
    runsc = tmp_path / "runsc"
    runsc.symlink_to(Settings.load().home / "bin" / "runsc")
    env = {"GOLDCAGE_GVISOR_RUNSC": runsc}
    worker = aws.worker(first, env)
    redis_server.kill()
    asked = first.asked
    until(lambda: first.asked > asked + 70, "more polls than a report takes")
    assert not cloud.made("SetInstanceHealth")
    redis_server.start()

    runsc.unlink()
    at_start = fleet.start("worker", env=aws.worker_env(second) | env)
    worker.wait_for("reported unhealthy")
    assert at_start.process.wait(WAIT) != 0
    assert [host["HealthStatus"].lower() for host in cloud.hosts()] == ["unhealthy"] * 2


@pytest.mark.needs_setup
def test_nothing_is_asked_without_a_fleet(aws, cloud, cage, fleet):
    host = aws.host("i-0")
    off = {"GOLDCAGE_AWS_FLEET": ""}
    fleet.start_control(env=aws.env("Control") | off)
    aws.worker(host, off)
    assert cage.run(Action.shell("true"), wait=WAIT).status == "succeeded"
    assert (host.asked, cloud.calls) == (0, [])


def test_a_disabled_metadata_service_is_not_asked():
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    with pytest.raises(ConfigError, match="unset that or AWS_EC2_METADATA_DISABLED"):
        metadata.endpoint()


def test_a_metadata_service_that_names_no_instance_is_explained(monkeypatch):
    with Metadata(None) as host:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", host.url + "/")
        with pytest.raises(metadata.AwsError, match="outside EC2, unset"):
            metadata.Metadata().instance_id()


@pytest.mark.parametrize(
    ("notice", "seconds"),
    [
        (json.dumps({"time": "1970-01-01T00:02:30Z"}), 50),
        (json.dumps({"time": "1970-01-01T00:00:00Z"}), 0),
        (json.dumps({"time": "2100-01-01T00:00:00Z"}), 120),
        *((junk, 120) for junk in ("", "[]", "{}", '{"time": 3}', "<html>")),
    ],
)
def test_a_spot_notice_gives_two_minutes_at_most(notice, seconds):
    assert metadata.seconds_left(notice, now=100) == seconds
