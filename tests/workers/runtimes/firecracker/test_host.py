"""What `doctor` is told about a host."""

import pytest

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.firecracker import host
from goldcage_workers.runtimes.firecracker.installation import PARTS, Installation

HEADER = "Filename Type Size Used Priority\n"
GOOD_AND_BAD = {
    "swap": ("proc/swaps", HEADER, HEADER + "/swapfile file 1 0 -2\n"),
    "KSM": ("sys/kernel/mm/ksm/run", "0\n", "1\n"),
    "SMT": ("sys/devices/system/cpu/smt/active", "0\n", "1\n"),
    "cgroup": ("sys/fs/cgroup/cgroup.controllers", "cpu memory pids\n", "hugetlb\n"),
}


@pytest.mark.parametrize("faults", [[], *([name] for name in GOOD_AND_BAD), list(GOOD_AND_BAD)])
def test_advice_names_each_departure_from_production_practice(tmp_path, faults):
    for name, (path, good, bad) in GOOD_AND_BAD.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(bad if name in faults else good)
    assert [line.split()[0] for line in host.advice(tmp_path)] == faults


def test_a_host_without_kvm_is_pointed_to_the_lab(tmp_path):
    with pytest.raises(HostError, match=r"no /dev/kvm.*demo-firecracker"):
        host.require_kvm(tmp_path)


def test_jails_need_device_nodes_and_hard_links(tmp_path):
    with pytest.raises(HostError, match=r"nodev or noexec|one file system"):
        host.require_room_for_jails(host.Path("/proc/run"), [tmp_path])


def test_a_missing_or_damaged_installation_gives_the_mend(tmp_path):
    with pytest.raises(HostError, match=r"not installed.*setup --risk high"):
        Installation.load(tmp_path)
    parts = dict.fromkeys(PARTS, b"x")
    installed = Installation.store(tmp_path, parts, "1.12.1", "linux")
    (installed.folder / "vmlinux").unlink()
    with pytest.raises(HostError, match=r"damaged.*setup --risk high"):
        Installation.load(tmp_path)
    assert Installation.store(tmp_path, parts, "1.12.1", "linux") == installed
    (installed.folder / "manifest.json").chmod(0o644)
    (installed.folder / "manifest.json").write_text('{"version": 1}')
    with pytest.raises(HostError, match="another version"):
        Installation.load(tmp_path)
