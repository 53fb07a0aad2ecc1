"""A fleet, minute by minute, under the real metric code and the template's own rules.

Auto Scaling itself is modelled from its guide.
To print the table: `python -m tests.infra.aws.simulation`.
"""

import math
import random
from collections import deque

from goldcage_core.contract.status import Status
from goldcage_core.ledger.jobs.admin import QueueStanding
from goldcage_infra.control.aws.demand import Demand, Group
from tests.infra.aws import template

BOOT, NOTICE, JOB_MINUTES, SETTLE = 10, 2, 2, 90
RISE, FALL = 3, 15  # Minutes that target tracking looks before it acts.
CPU_OF_A_JOB = 0.8  # Of its slot. Well above the target below, so that CPU can work at all.
CPU_TARGET = 60

# Minutes, jobs that arrive in each, and the minute at which half of the hosts get a notice.
SCENARIOS = {
    "burst": (120, lambda minute: 100_000 if minute == 30 else 0, None),
    "daily cycle": (1440, lambda minute: 2900 * (1 - math.cos(minute * math.tau / 1440)), None),
    "Spot wave": (360, lambda minute: 5000 * min(1, minute / 180), 270),
}


def step_for(resources, figures):
    alarm = resources["MediumShortAlarm"]["Properties"]
    breach = figures[alarm["MetricName"]] - alarm["Threshold"]
    for step in resources[alarm["AlarmActions"][0]]["Properties"]["StepAdjustments"]:
        if step["MetricIntervalLowerBound"] <= breach < step.get("MetricIntervalUpperBound", 1e99):
            return step["ScalingAdjustment"]
    return 0


def simulate(scenario, on_cpu=False, seed=1):
    minutes, rate, wave = SCENARIOS[scenario]
    resources, chance, demand = template.load(MediumMaxHosts=1000), random.Random(seed), Demand()
    group = resources["MediumGroup"]["Properties"]
    tracking = resources["MediumTracking"]["Properties"]["TargetTrackingConfiguration"]
    slots = group["Tags"][0]["Value"]
    target = CPU_TARGET if on_cpu else tracking["TargetValue"]
    least = 1 if on_cpu else group["MinSize"]  # No host, no CPU figure.
    hosts = desired = peak = least
    booting, queue, waits, seen = [], deque(), {}, deque(maxlen=FALL)
    running = finished = submitted = idle = doomed = 0

    for now in range(minutes + SETTLE):
        hosts += booting.count(now)
        booting = [ready for ready in booting if ready > now]
        if now == wave:  # They claim no more, and their replacements are asked for at once.
            doomed, hosts = running // 2, hosts - hosts // 2
            running -= doomed
        ended, ended_too = (round(count / JOB_MINUTES) for count in (running, doomed))
        ended = max(ended, min(running, 1))
        running, doomed, finished = (
            running - ended,
            doomed - ended_too,
            finished + ended + ended_too,
        )
        if wave and now == wave + NOTICE:
            queue.appendleft([now, doomed])
            doomed = 0
        mean = rate(now) if now < minutes else 0
        if arrived := max(0, round(chance.gauss(mean, math.sqrt(mean)))):
            queue.append([now, arrived])
            submitted += arrived
        while queue and running < hosts * slots:
            since, count = queue[0]
            taken = min(count, hosts * slots - running)
            running, queue[0][1] = running + taken, count - taken
            waits[now - since] = waits.get(now - since, 0) + taken
            if taken == count:
                queue.popleft()
        idle += (hosts + len(booting) - running / slots) / 60

        standing = QueueStanding(
            risk="medium",
            queued=sum(count for _, count in queue),
            delayed=0,
            running=running + doomed,
            oldest_wait=60 * (now - queue[0][0]) if queue else 0,
            paused=False,
            totals={Status.SUCCEEDED: finished},
        )
        serving = dict.fromkeys(map(str, range(hosts)), True)
        figures = demand.metrics(
            60 * now, standing, [], Group(slots, desired, serving, frozenset())
        )
        load = figures[tracking["CustomizedMetricSpecification"]["MetricName"]]
        seen.append(100 * CPU_OF_A_JOB * running / max(1, hosts * slots) if on_cpu else load)
        tracked = math.ceil(hosts * seen[-1] / target)
        if len(seen) >= RISE and min(list(seen)[-RISE:]) > target:
            desired = max(desired, tracked)
        elif len(seen) == FALL and max(seen) < 0.9 * target and not booting:
            desired = min(desired, tracked)
        if not on_cpu:  # The less eager reading: hosts on their way count against a step.
            desired = (
                max(desired, hosts + step) if (step := step_for(resources, figures)) else desired
            )
        desired = min(max(desired, least), group["MaxSize"])
        booting += [now + BOOT] * (desired - hosts - len(booting))
        # A host that leaves stays until its jobs have ended.
        hosts = max(min(hosts, desired), min(hosts, math.ceil(running / slots)))
        peak = max(peak, hosts)

    started, share = sum(waits.values()), 0
    slow = next(w for w in sorted(waits) if (share := share + waits[w]) >= 0.99 * started)
    return {
        "mean wait": round(sum(wait * count for wait, count in waits.items()) / started, 1),
        "p99 wait": slow,
        "idle host-hours": round(idle),
        "peak hosts": peak,
        "last hosts": hosts,
        "unfinished": submitted - finished,
    }


if __name__ == "__main__":
    for name in SCENARIOS:
        print(name, "on backlog:", simulate(name))
        print(name, "on CPU:    ", simulate(name, on_cpu=True))
