"""The whole way: a producer, Redis, a worker with a warm pool, and a restored VM."""

import glob
import json
import subprocess
import sys

from goldcage import Action
from goldcage_workers.runtimes.firecracker import host
from tests.support.remains import remains
from tests.support.waiting import WAIT, until


def test_a_high_risk_job_runs_in_a_restored_vm(runtime, settings, fleet, cage):
    """`runtime` is here for its template, which the worker must find and use."""

    def restored():
        # Unlike `Path.glob`, this passes over a jail that goes while it looks.
        links = glob.glob("run/firecracker/*/*/firecracker/*/root/memory", root_dir=settings.home)
        return {link.split("/")[-3] for link in links} - others

    others = set()
    others = restored()
    worker = fleet.start_worker("high", slots=1, warm=1)
    script = "sort <in >out; echo $HOSTNAME; ls /sys/bus/virtio/drivers"
    action = Action.shell(script, risk="high", files={"in": "b\na\n"}, outputs=["out"])
    result = cage.run(action, wait=WAIT)
    assert (result.status, result.runtime, result.risk) == ("succeeded", "firecracker", "high")
    assert result.files["out"] == b"a\nb\n"
    assert result.stdout.split() == [b"sandbox", b"virtio_blk", b"vmw_vsock_virtio_transport"]

    running = cage.submit(Action.shell("echo began; sleep 3000", risk="high", timeout=3000))
    assert next(iter(running.logs(follow=True))).data == b"began\n"
    until(lambda: len(restored()) == 2, "a spare VM to wait beside the busy one")
    vms = restored()
    worker.kill()
    until(lambda: not any(remains(vm) for vm in vms), "the dead worker's VMs to go")


def test_doctor_proves_the_host_by_running_a_vm(runtime):
    argv = [sys.executable, "-m", "goldcage_infra", "doctor", "--risk", "high", "--json"]
    (finding,) = json.loads(subprocess.run(argv, capture_output=True, timeout=WAIT).stdout)["risks"]
    assert (finding["ok"], finding["runtime"]) == (True, "firecracker"), finding["problem"]
    assert finding["advice"] == host.advice()
