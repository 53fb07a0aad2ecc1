"""What control publishes."""

import pytest

from goldcage import Action
from goldcage_core.contract.status import Status
from goldcage_core.ledger.jobs.admin import QueueStanding
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_infra.control.aws.demand import Demand, Group, surplus
from tests.infra.aws import template
from tests.support.waiting import WAIT, until


def published(cloud):
    """The latest value of each series, as moto stored it."""
    from moto.cloudwatch.models import cloudwatch_backends

    with cloud.lock:  # It stores a call's figures one by one.
        data = list(cloudwatch_backends["123456789012"]["us-east-1"].metric_data)
    return {
        (
            each.namespace,
            each.name,
            frozenset((d.name, d.value) for d in each.dimensions),
        ): each.value
        for each in data
    }


def latest(cloud, name):
    dimensions = frozenset({"Fleet": template.FLEET, "Risk": "medium"}.items())
    return published(cloud).get(("Goldcage", name, dimensions))


def test_every_alarm_and_policy_names_a_published_series(aws, cloud, redis_server):
    redis_server.client.config_set("maxmemory", "256mb")
    cloud.make_groups()
    aws.control()
    until(lambda: len(cloud.made("PutMetricData")) > 1, "metrics")
    resources = template.load()
    readers = [*template.of_type(resources, "CloudWatch::Alarm").values()] + [
        policy["TargetTrackingConfiguration"]["CustomizedMetricSpecification"]
        for policy in template.of_type(resources, "AutoScaling::ScalingPolicy").values()
        if policy["PolicyType"] == "TargetTrackingScaling"
    ]
    named = {
        (
            r["Namespace"],
            r["MetricName"],
            frozenset((d["Name"], d["Value"]) for d in r["Dimensions"]),
        )
        for r in readers
        if not r["Namespace"].startswith("AWS/")
    }
    assert len(named) == 12
    # Each group comes on a page of its own, so this fails if one page is not read.
    assert named <= published(cloud).keys()
    assert {name for (_, name, _), value in published(cloud).items() if value} == {
        "RedisBytes",
        "RedisTaken",
    }


def test_the_room_and_its_largest_holder_are_published(aws, cloud, hand, redis_server):
    redis_server.client.config_set("maxmemory", "64mb")
    hand.submit(Action.shell("true", stdin=bytes(12 << 20)), "acme")
    cloud.make_groups()
    aws.control()

    def figure(name, **more):
        dimensions = frozenset({"Fleet": template.FLEET, **more}.items())
        return until(lambda: published(cloud).get(("Goldcage", name, dimensions)), name)

    assert 25 < figure("RedisTaken") < 80
    assert figure("RedisBytes", Tenant="acme") >= 12 << 20


@pytest.mark.needs_setup
def test_from_zero_and_back_to_zero(aws, cloud, cage, fleet):
    cloud.make_groups()
    aws.control()
    job = cage.submit(Action.shell("true"))
    until(lambda: latest(cloud, "HostsShort") == 1, "a call for the first host")
    assert latest(cloud, "Queued") == 1
    assert latest(cloud, "Load") > 0

    cloud.client("autoscaling").set_desired_capacity(
        AutoScalingGroupName="cage-medium", DesiredCapacity=1
    )
    until(lambda: latest(cloud, "HostsShort") == 0, "the host on its way to count")
    aws.worker(aws.host(cloud.hosts()[0]["InstanceId"]), slots=3)
    assert job.result(wait=WAIT).status == "succeeded"
    until(lambda: (latest(cloud, "Load"), latest(cloud, "Slots")) == (0, 3), "no load")


def test_control_outlasts_faults_and_sends_no_false_zero(aws, cloud, redis_server):
    cloud.make_groups()
    cloud.throttled = {"DescribeAutoScalingGroups"}
    control = aws.control()
    assert "Throttling" in control.wait_for("cannot publish")["cause"]
    assert (latest(cloud, "Queued"), latest(cloud, "Load")) == (0, None)

    def fails_with(words):
        until(lambda: words in control.events("cannot publish")[-1]["cause"], words)

    cloud.throttled = {"PutMetricData"}
    fails_with("put_metric_data answered Throttling")
    cloud.throttled, cloud.expired = set(), {"Control-1"}
    fails_with("ExpiredToken")
    aws.give_keys("Control", 2)
    until(lambda: latest(cloud, "Load") == 0, "metrics with the new keys")

    redis_server.kill()
    fails_with("Redis")
    sent = len(cloud.made("PutMetricData"))
    with pytest.raises(AssertionError):
        until(lambda: len(cloud.made("PutMetricData")) > sent, seconds=1.5)
    redis_server.start()
    until(lambda: len(cloud.made("PutMetricData")) > sent, "metrics again")


def test_control_lets_the_surplus_go_fifty_at_a_time(aws, cloud):
    from moto.autoscaling.models import autoscaling_backends

    hosts = cloud.make_groups(medium=53)
    group = autoscaling_backends["123456789012"]["us-east-1"].autoscaling_groups["cage-medium"]
    for state in group.instance_states:
        state.protected_from_scale_in = True
    group.desired_capacity = 2
    assert aws.control().wait_for("surplus hosts released")["count"] == 51
    assert cloud.protected() == set(hosts[-2:])
    assert len(cloud.made("SetInstanceProtection")) == 2


def standing(queued=0, running=0, finished=0, paused=False):
    totals = {Status.SUCCEEDED: finished}
    figures = {"queued": queued, "running": running, "paused": paused, "totals": totals}
    return QueueStanding(risk="medium", delayed=5, oldest_wait=9, **figures)


def worker(host, busy=0):
    known = {"queue": "medium", "runtime": "gvisor", "state": "ready", "slots": 10}
    return WorkerInfo(id=f"{host}-1-abcd", busy=busy, **known)


def group(desired, **protected):
    return Group(10, desired, protected, frozenset(protected))


def test_running_work_is_load():
    figures = Demand().metrics(0, standing(running=15), [worker("a")], group(2, a=True, b=True))
    assert (figures["Load"], figures["HostsShort"]) == (75, 0)


def test_a_paused_queue_asks_for_nothing():
    assert Demand().metrics(0, standing(500, paused=True), [], group(0))["Load"] == 0


def test_workers_outside_the_group_take_their_share():
    workers = [worker("a"), worker("on-premises")]
    assert Demand().metrics(0, standing(running=15), workers, group(1, a=True))["Load"] == 50


@pytest.mark.parametrize(("job_seconds", "hosts"), [(1, 2), (60, 61), (3000, 601)])
def test_a_backlog_weighs_what_its_jobs_take(job_seconds, hosts):
    demand = Demand()
    for now in range(0, 6000, 20):
        queue = standing(6000, running=10, finished=10 * now // job_seconds)
        figures = demand.metrics(now, queue, [], group(0))
    assert figures["Load"] / 100 == pytest.approx(hosts, rel=0.05)


def test_a_hosts_processes_count_as_one_host():
    def process(host, number, **figures):
        return worker(host).model_copy(update={"id": f"{host}-1-abcd.{number}", **figures})

    halves = [process("a", number, sessions=1, session_room=1) for number in range(4)]
    figures = Demand().metrics(0, standing(), halves, group(1, a=True))
    assert (figures["Load"], figures["Slots"]) == (50, 40)
    workers = [process("a", 1, busy=9), process("a", 2), worker("b", 1)]
    assert surplus(group(1, a=True, b=True), workers) == ["b"]


def test_the_least_busy_hosts_are_the_surplus_and_idle_ones_go_first():
    workers = [worker("a", 9), worker("b", 1), worker("c", 5)]
    hosts = {"a": True, "b": True, "c": True, "idle": False}
    assert surplus(group(3, **hosts), workers) == []
    assert surplus(group(1, **hosts), workers) == ["b", "c"]
