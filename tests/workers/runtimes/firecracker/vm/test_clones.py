"""VMs cloned from one template are as unlike as VMs booted apart."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import WAIT
from tests.workers.runtimes.firecracker.vm.support import Run, vmm_of

FACTS = """
import json, os, random, time
marks = [f"{folder}/mark" for folder in ("/work", "/home/sandbox", "/tmp", "/var/tmp", "/dev/shm")]
found = [mark for mark in marks if os.path.exists(mark)]
for mark in marks:
    with open(mark, "w") as file:
        file.write("tenant" + "-data")
os.sync()
chance = {
    "kernel": os.urandom(16).hex(),
    "random": random.getrandbits(128),
    "hash": hash("goldcage"),
    "addresses": open("/proc/self/maps").read(),
    "boot": open("/proc/sys/kernel/random/boot_id").read(),
}
print(json.dumps({"found": found, "chance": chance, "time": time.time()}))
"""


def test_clones_differ_in_their_random_numbers_share_no_file_and_know_the_time(start):
    first, second = start(), start()
    assert first.origin == "template"
    assert (first.jail.root / "memory").samefile(second.jail.root / "memory")
    facts = []
    for vm in (first, second):
        before = time.time()
        run = Run(vm, FACTS, "python")
        assert run.status == "succeeded", run.text
        facts.append(json.loads(run.text))
        assert before - 1 < facts[-1]["time"] < time.time() + 1
        assert facts[-1]["found"] == []
    for name, value in facts[0]["chance"].items():
        assert value != facts[1]["chance"][name], name
    assert first.jail.uid != second.jail.uid


def test_ten_actions_run_at_once(start):
    everyone = threading.Barrier(10)

    def act(number):
        vm = start()

        def wait_for_the_rest():
            everyone.wait(WAIT)
            assert vmm_of(vm).is_running()
            everyone.wait(WAIT)
            vm.kill()

        return Run(vm, f"echo {number}; read <>/dev/ptmx", on_output=wait_for_the_rest).text

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(act, range(10))) == [f"{number}\n" for number in range(10)]
