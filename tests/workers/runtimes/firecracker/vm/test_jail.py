"""The jail's limits, as the kernel reports them."""

import fcntl
import json
import os
import stat
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from goldcage_workers.runtimes.firecracker.api import Deadline
from goldcage_workers.runtimes.firecracker.jail import CONSOLE_BYTES, MAX_OPEN_FILES
from tests.support.waiting import WAIT
from tests.workers.runtimes.firecracker.vm.support import Run, vmm_of


@pytest.fixture(scope="module")
def vm(runtime, shape):
    """Its `config` is the VMM's own account of itself, over the connection that the host keeps."""
    vm = runtime.start(replace(shape, cpus=0.75))
    vm.config = json.loads(vm.jail.api(Deadline(WAIT)).get("/vm/config"))
    yield vm
    vm.destroy()


@pytest.fixture(scope="module")
def vmm(vm):
    return vmm_of(vm)


def statuses(vmm):
    for task in Path(f"/proc/{vmm.pid}/task").iterdir():
        lines = (line.split(":", 1) for line in (task / "status").read_text().splitlines())
        status = {name: value.split() for name, value in lines}
        # From Linux 6.13 a worker of KVM's own is listed among the threads.
        if not status["Name"][0].startswith("kvm-"):
            yield status


def test_every_thread_is_unprivileged_and_under_seccomp(vm, vmm):
    threads = list(statuses(vmm))
    assert len(threads) >= 3
    for thread in threads:
        assert set(thread["Uid"] + thread["Gid"]) == {str(vm.jail.uid)} != {"0"}
        assert thread["Groups"] == []
        assert int(thread["CapEff"][0], 16) == int(thread["CapPrm"][0], 16) == 0
        assert (thread["Seccomp"], thread["NoNewPrivs"]) == (["2"], ["1"])
    assert set(vmm.environ()) <= {"PATH", "PWD"}


def test_it_has_namespaces_of_its_own_and_no_network(vmm):
    for name in ("pid", "net", "mnt", "ipc", "uts"):
        assert os.readlink(f"/proc/{vmm.pid}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    assert Path(f"/proc/{vmm.pid}/net/route").read_text().splitlines()[1:] == []
    assert len(Path(f"/proc/{vmm.pid}/mountinfo").read_text().splitlines()) == 1


def test_it_is_in_a_chroot_where_it_can_make_no_file_and_change_no_shared_one(vm, vmm):
    root = Path(f"/proc/{vmm.pid}/root")
    assert root.samefile(vm.jail.root)
    assert [path for path in root.rglob("*") if path.is_socket() or path.name == "tun"] == []
    shared = []
    for path in (root, *root.rglob("*")):
        info = path.stat()
        if stat.S_ISDIR(info.st_mode) or info.st_nlink > 1:
            assert (info.st_uid, info.st_mode & 0o022) == (0, 0), path
            shared.append(path.name)
    assert {"memory", "state", "base"} <= set(shared)
    mapping = next(m for m in vmm.memory_maps(grouped=False) if m.path.endswith("/memory"))
    assert mapping.perms == "rw-p"


def test_its_cgroup_and_resource_limits_are_in_force(vm, vmm, shape):
    cgroup = vm.enclosure.cgroup
    assert f"/goldcage/{vm.id}\n" in Path(f"/proc/{vmm.pid}/cgroup").read_text()

    def limit(controller, v1, v2):
        name = v1 if cgroup.version == 1 else v2
        return int((cgroup.paths[controller] / name).read_text().split()[0])

    memory_mb = limit("memory", "memory.limit_in_bytes", "memory.max") >> 20
    assert shape.memory_mb < memory_mb < shape.memory_mb + 200
    assert limit("cpu", "cpu.cfs_quota_us", "cpu.max") == 75_000
    assert limit("pids", "pids.max", "pids.max") < 16
    assert vmm.rlimit(psutil.RLIMIT_FSIZE) == (shape.disk_mb << 20,) * 2
    assert vmm.rlimit(psutil.RLIMIT_NOFILE) == (MAX_OPEN_FILES,) * 2


def test_its_console_and_log_go_to_a_small_pipe_that_never_blocks_it(vmm):
    for fd in (1, 2):
        with open(f"/proc/{vmm.pid}/fd/{fd}", "wb") as pipe:
            assert fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) <= CONSOLE_BYTES
        flags = Path(f"/proc/{vmm.pid}/fdinfo/{fd}").read_text().split()[3]
        assert int(flags, 8) & os.O_NONBLOCK


def test_a_restored_vm_keeps_its_disks_rate_limits_and_has_no_metadata_service(vm):
    assert vm.origin == "template"
    assert (vm.config["network-interfaces"], vm.config["mmds-config"]) == ([], None)
    limits = [drive["rate_limiter"] for drive in vm.config["drives"]]
    rates = [[(b["size"], b["refill_time"]) for b in (x["bandwidth"], x["ops"])] for x in limits]
    assert rates == [[(250 << 20, 1000), (10_000, 1000)]] * 2


def test_the_guest_has_two_disks_and_a_vsock_and_nothing_else(vm, shape):
    script = "cat /sys/bus/virtio/devices/*/device /sys/block/vd?/ro /sys/block/vdb/size"
    run = Run(vm, f"{script}; cd /sys/class/net; echo *")
    block, vsock, sectors = "0x0002", "0x0013", str(shape.disk_mb << 11)
    assert run.text.split() == [block, block, vsock, "1", "0", sectors, "lo"]
