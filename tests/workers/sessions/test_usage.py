"""What a real session uses, in its steps and between them."""

from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.collector import Collector, attributes
from tests.support.usage import summed
from tests.support.waiting import until
from tests.workers.egress.support import Server
from tests.workers.sessions.support import RISKS, ran, rigged, shell

BURN = """
cat >burn.py <<'END'
import os, urllib.request
urllib.request.urlopen(os.environ["URL"]).read()
sum(range(40_000_000))
urllib.request.urlopen(os.environ["URL"]).read()
END
python3 burn.py >/dev/null 2>&1 &
"""


def test_background_processes_count_in_steps_and_after_them(tmp_path):
    with Server() as server, Collector() as collector:
        policy = f'[profiles.online]\nmin_risk = "low"\nhosts = ["127.0.0.1:{server.port}"]\n'
        env = {"URL": f"http://127.0.0.1:{server.port}/"}
        with rigged(RISKS[-1], tmp_path, policy) as rig:
            rig.worker(env=collector.env)
            with rig.session(profile="online", env=env, memory_mb=256) as session:
                by_the_kernel = Cgroup(rig.sandbox(session)).cpu_seconds
                marks = [by_the_kernel()]
                steps = [ran(session, shell(f"{BURN}\nwait"))]
                marks.append(by_the_kernel())
                steps.append(ran(session, shell(BURN)))
                marks.append(by_the_kernel())
                until(lambda: server.connections == 4, "the second loop to end")
                marks.append(by_the_kernel())
            entries = rig.audit(session)
            own = rig.ledger.sessions.get(session.id).usage
            total = rig.ledger.usage.report().total

            def spans():
                found = [span for _, span in collector.spans()]
                names = [span.name.split()[0] for span in found]
                return "session" in names and names.count("process") == 3 and found

            traced = [attributes(span) for span in until(spans, "the session's span")]

    inside, after = (step.attempts[0].usage for step in steps)
    assert inside == steps[0].usage
    assert inside.cpu_seconds > (marks[1] - marks[0]) / 2
    assert after.cpu_seconds < marks[2] - marks[1] + 0.001
    assert total.cpu_seconds > (marks[3] - marks[0]) * 0.9
    assert own.cpu_seconds > 0
    assert own.memory_mb_seconds == round(256 * own.session_seconds, 3) > 0
    reached = [each for entry in entries for each in entry.get("egress", ())]
    sizes = [each.get("bytes_sent", 0) + each.get("bytes_received", 0) for each in reached]
    assert 0 < inside.egress_bytes < total.egress_bytes <= sum(sizes)

    counted = summed(total) | {"stored_bytes": 0}  # Only the steps' scripts were stored.
    assert counted == summed(inside, after, own)
    assert counted == summed(*(entry.get("usage", {}) for entry in entries))
    figures = [
        {name.removeprefix("goldcage.usage."): each[name] for name in each} for each in traced
    ]
    assert counted == summed(*figures)
