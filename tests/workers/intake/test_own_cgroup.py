"""Reading a worker's own cgroup, from files laid out as the kernel lays them out."""

import math

import pytest

from goldcage_workers.intake.headroom import Host
from goldcage_workers.runtimes.host.own_cgroup import LEAF, V1_CONTROLLERS, OwnCgroup
from goldcage_workers.settings import WorkerSettings


def laid_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return OwnCgroup.find(folder)


@pytest.mark.parametrize("joined", ["/slice/unit", f"/slice/unit/{LEAF}"])
def test_version_2_goes_by_the_tightest_limit_above_and_counts_no_cache(tmp_path, joined):
    files = {
        "mountinfo": f"1 0 0:1 / {tmp_path}/v2 rw shared:1 - cgroup2 cgroup2 rw",
        "cgroup": f"0::{joined}",
        "v2/cgroup.controllers": "cpu memory pids",
        "v2/slice/memory.max": 1000,
        "v2/slice/memory.current": 900,
        "v2/slice/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
        "v2/slice/cpu.max": "150000 100000",
        "v2/slice/unit/cgroup.controllers": "memory pids",
        "v2/slice/unit/memory.max": 800,
        "v2/slice/unit/memory.current": 100,
        "v2/slice/unit/cpu.max": "max 100000",
    }
    own = laid_out(tmp_path, files)
    assert own.folders["memory"] == tmp_path / "v2/slice/unit"
    assert (own.memory(), own.cpus(), own.can_hold_sandboxes()) == ((800, 400), 1.5, False)


def test_version_1_in_a_container_that_sees_only_its_own_part(tmp_path):
    files = {
        "mountinfo": "\n".join(
            f"1 0 0:1 /docker/abc {tmp_path}/{name} rw - cgroup cgroup rw,{name}"
            for name in V1_CONTROLLERS
        ),
        "cgroup": "\n".join(f"1:{name}:/docker/abc" for name in V1_CONTROLLERS),
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
    }
    own = laid_out(tmp_path, files)
    assert own.folders == own.roots
    assert (own.memory(), own.cpus(), own.limited()) == (None, math.inf, False)


def test_a_small_cgroup_has_a_small_reserve_and_takes_a_usual_job():
    host, options = Host(400, 200, 9999, limited=True), WorkerSettings()
    assert not host.shortage(options)
    assert host.capacity(options).most_memory_mb == 512
    assert host.room_mb(options, 512) < 512
