"""Sends the fleet's figures to CloudWatch, and lets surplus hosts go."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from goldcage_core.contract.status import Risk
from goldcage_core.ledger.jobs.admin import Admin
from goldcage_core.ledger.storage import Storage
from goldcage_infra.control.aws.demand import Demand, Group, surplus
from goldcage_workers.aws.api import Api, AwsError
from goldcage_workers.aws.settings import AwsSettings

log = logging.getLogger(__name__)

NAMESPACE = "Goldcage"
SLOTS_TAG = "goldcage:slots"
POLLS_BETWEEN_ROUNDS = 4
IDS_PER_CALL = 50
HOLDERS = 3
"""Tenants that have series of their own, each of which is billed."""
_UNITS = {
    "OldestWait": "Seconds",
    **dict.fromkeys(("Load", "RedisTaken", "StoreTaken"), "Percent"),
    **dict.fromkeys(("RedisBytes", "StoreBytes"), "Bytes"),
}


class Publisher:
    """Publishes the fleet's metrics at intervals, and lifts surplus hosts' protection."""

    def __init__(self, options: AwsSettings, admin: Admin, storage: Storage) -> None:
        self._options, self._admin, self._storage = options, admin, storage
        self._cloudwatch, self._autoscaling = Api("cloudwatch"), Api("autoscaling")
        self._demand = {risk: Demand() for risk in Risk}

    def run(self, stop: threading.Event) -> None:
        problem = None
        while True:
            try:
                self.publish()
                problem = None
            except Exception as error:  # The fleet cannot grow without this thread.
                if str(error) != problem:
                    log.warning("cannot publish", extra={"cause": str(error)})
                problem = str(error)
            if stop.wait(POLLS_BETWEEN_ROUNDS * self._options.poll):
                return

    def publish(self) -> None:
        """Publishes one round of metrics.

        It sends nothing that it could not find out, as a fleet would scale in on a false zero.
        """
        overview, workers = self._admin.overview(patience=0), self._admin.workers(patience=0)
        groups, fault = {}, None
        try:
            groups = self._groups()
        except AwsError as error:
            fault = error
        data = [self._datum("DeadLetters", overview.dead_letters), *self._room()]
        for queue in overview.queues:
            demand, group = self._demand[queue.risk], groups.get(queue.risk)
            figures = demand.metrics(time.monotonic(), queue, workers, group)
            data += [self._datum(*figure, Risk=queue.risk.value) for figure in figures.items()]
        self._cloudwatch.call("put_metric_data", Namespace=NAMESPACE, MetricData=data)
        if fault:
            raise fault
        for risk, group in groups.items():
            self._release(risk, surplus(group, workers))

    def _room(self) -> Iterator[dict[str, object]]:
        standing = self._storage.standing(HOLDERS, patience=0)
        yield self._datum("WaitingForRoom", standing.waiting)
        for name, room in (("Redis", standing.redis), ("Store", standing.store)):
            if room:
                yield self._datum(f"{name}Bytes", room.used)
            if room and room.capacity and room.free is not None:
                yield self._datum(f"{name}Taken", 100 * (1 - room.free / room.capacity))
        for holder in standing.holders:
            yield self._datum("RedisBytes", holder.redis_bytes, Tenant=holder.tenant)
            yield self._datum("StoreBytes", holder.store_bytes, Tenant=holder.tenant)

    def _datum(self, name: str, value: float, **dimensions: str) -> dict[str, object]:
        named = {"Fleet": self._options.fleet, **dimensions}
        return {
            "MetricName": name,
            "Dimensions": [{"Name": key, "Value": text} for key, text in named.items()],
            "Value": value,
            "Unit": _UNITS.get(name, "Count"),
        }

    def _groups(self) -> dict[Risk, Group]:
        risks = {self._options.group(risk): risk for risk in Risk}
        pages = self._autoscaling.pages(
            "describe_auto_scaling_groups", AutoScalingGroupNames=[*risks]
        )
        found = [group for page in pages for group in page["AutoScalingGroups"]]
        if not found:
            raise AwsError(
                f"there is no group {', '.join(risks)}; check [aws] fleet and the region"
            )
        return {risks[group["AutoScalingGroupName"]]: _read(group) for group in found}

    def _release(self, risk: Risk, hosts: list[str]) -> None:
        """The group then ends them through the termination hook, so their jobs finish first."""
        for start in range(0, len(hosts), IDS_PER_CALL):
            self._autoscaling.call(
                "set_instance_protection",
                AutoScalingGroupName=self._options.group(risk),
                InstanceIds=hosts[start : start + IDS_PER_CALL],
                ProtectedFromScaleIn=False,
            )
        if hosts:
            log.info("surplus hosts released", extra={"risk": risk.value, "count": len(hosts)})


def _read(group: dict[str, Any]) -> Group:
    slots = {tag["Key"]: tag["Value"] for tag in group.get("Tags", [])}.get(SLOTS_TAG, "").strip()
    if not slots.isdecimal() or not int(slots):
        name = group["AutoScalingGroupName"]
        raise AwsError(f"tag the group {name} with {SLOTS_TAG}, the slots of one host")
    hosts = group.get("Instances", [])
    return Group(
        slots_per_host=int(slots),
        desired=group["DesiredCapacity"],
        in_service={
            host["InstanceId"]: host["ProtectedFromScaleIn"]
            for host in hosts
            if host["LifecycleState"] == "InService"
        },
        instances=frozenset(host["InstanceId"] for host in hosts),
    )
