"""What bubblewrap must add because it shares the host's kernel, and what it reuses."""

import ctypes
import json
import shutil
import struct
import time
from dataclasses import replace

import psutil
import pytest

from goldcage_core.errors import ConfigError, HostError
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.images.files import furnish
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.bubblewrap import seccomp
from tests.support.waiting import until
from tests.workers.runtimes.support import loop_devices, running
from tests.workers.support import Footprint, run, say

CLOCK_REALTIME_COARSE = 5
ALLOW_ALL = struct.pack("=HBBI", 6, 0, 0, 0x7FFF0000)
LEFT_OUT = ["clone3", "keyctl", "ptrace", "process_vm_readv", "personality", "vmsplice"]
LEFT_OUT += ["bpf", "io_uring_setup", "perf_event_open", "userfaultfd"]
CALL = """
    import ctypes, errno, sys
    libc = ctypes.CDLL(None, use_errno=True)
    for call in sys.argv[1:]:
        failed = libc.syscall(*map(ctypes.c_long, [*map(int, call.split()), *[0] * 5])) < 0
        print(errno.errorcode[ctypes.get_errno()] if failed else "done")
"""


@pytest.fixture
def bubblewrap(opened):
    runtime = opened("bubblewrap")
    assert runtime.check() == []
    return runtime


def answers(sandbox, *calls):
    number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    args = [" ".join(map(str, [number(name.encode()), *rest])) for name, *rest in calls]
    return say(sandbox, CALL, args=args).split()


def device_of(sandbox):
    return say(sandbox, "df --output=source . | tail -1", "shell")


def test_no_two_sandboxes_share_a_host_user_even_across_workers(opened, shape):
    users = []
    for runtime in [opened("bubblewrap")] * 2 + [opened("bubblewrap")]:
        sandbox = runtime.start(shape)
        with running(sandbox, "print(); import time; time.sleep(9999)"):
            processes = Footprint(sandbox.enclosure.folder).processes
            users.append({id for one in processes for id in (*one.uids(), *one.gids())})
    assert [len(ids) for ids in users] == [2, 2, 2]
    assert len(set.union(*users)) == 6
    assert min(set.union(*users)) >= 1_900_000_000


def test_calls_outside_the_list_do_not_exist(bubblewrap, shape, monkeypatch):
    calls = [[name, -1] for name in LEFT_OUT]
    assert answers(bubblewrap.start(shape), *calls) == ["ENOSYS"] * len(calls)
    monkeypatch.setattr(seccomp, "program", lambda: ALLOW_ALL)
    assert "ENOSYS" not in answers(bubblewrap.start(shape), calls[0], calls[2])


def test_only_common_sockets_can_be_made(bubblewrap, shape):
    common = [(1, 1, 0), (2, 1, 0), (2, 1 | 0o2000000, 6), (2, 2, 17), (16, 3, 0)]
    # Packet, the kernel's ciphers, vsock, SCTP by protocol and by type, and netfilter.
    rare = [(17, 3, 0), (38, 5, 0), (40, 1, 0), (2, 1, 132), (2, 5, 0), (16, 3, 12)]
    said = answers(bubblewrap.start(shape), *(["socket", *kind] for kind in common + rare))
    assert said == ["done"] * len(common) + ["ENOSYS"] * len(rare)


@pytest.mark.parametrize("filtered", [True, False])
def test_no_namespace_or_mount_can_be_made(bubblewrap, shape, monkeypatch, filtered):
    if not filtered:
        monkeypatch.setattr(seccomp, "program", lambda: ALLOW_ALL)
    script = """
        for flag in --user --mount --net; do unshare $flag true 2>/dev/null || echo refused; done
        /usr/sbin/chroot / true 2>/dev/null || echo refused
        cat /proc/sys/user/max_user_namespaces; findmnt -no FSTYPE /sys
    """
    assert say(bubblewrap.start(shape), script, "shell").split() == ["refused"] * 4 + ["0", "tmpfs"]


def test_what_one_sandbox_holds_is_still_there_for_another(bubblewrap, shape):
    take_all = """
        import ctypes, fcntl, json, os, time
        def count(take):
            taken = 0
            try:
                while taken < 200 and take() != -1:
                    taken += 1
            except OSError:
                pass
            return taken
        fcntl.flock(held := open("/etc/passwd"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        print(json.dumps([count(ctypes.CDLL(None).inotify_init), count(os.openpty)]))
        time.sleep(9999)
    """
    with (
        running(bubblewrap.start(shape), take_all) as first,
        running(bubblewrap.start(shape), take_all) as second,
    ):
        assert first == second
    watchers, terminals = json.loads(second)
    assert watchers > 0
    assert 0 < terminals <= 64


def test_scratch_space_is_not_memory(bubblewrap, shape):
    sandbox = bubblewrap.start(replace(shape, memory_mb=32))
    assert say(sandbox, "head -c 100M /dev/zero >a; wc -c <a", "shell") == f"{100 << 20}\n"


def test_the_least_shape_runs_at_its_share_of_a_cpu(bubblewrap, shape):
    sandbox = bubblewrap.start(replace(shape, memory_mb=16, disk_mb=1, cpus=0.1))
    assert say(sandbox, "print(sum(range(3_000_000)) > 0)") == "True\n"
    words = (sandbox.enclosure.cgroup.paths["cpu"] / "cpu.stat").read_text().split()
    assert int(words[words.index("nr_throttled") + 1]) > 0


def test_a_disk_is_emptied_and_used_again(bubblewrap, shape, odd_home, tmp_path):
    kept = tmp_path / "kept"
    kept.mkdir()
    (kept / "file").touch()
    first = bubblewrap.start(shape)
    say(first, f"mkdir -p a/b; ln -s {kept} a/link; echo word >~/note; chmod 0 a .", "shell")
    first.destroy()
    first.destroy()
    [device] = loop_devices(odd_home)
    second, third = bubblewrap.start(shape), bubblewrap.start(shape)
    assert say(second, "find . ~ -mindepth 1; df --output=source .", "shell").split() == [
        "Filesystem",
        f"/dev/{device}",
    ]
    assert device_of(third) != f"/dev/{device}\n"
    assert (kept / "file").exists()


def test_a_device_keeps_no_mark_for_the_next_sandbox(bubblewrap, shape):
    devices = "/dev/{null,zero,full,random,urandom,tty,pts/ptmx}"
    times = f"stat --printf '%x\\n%y\\n%z\\n' {devices}"
    first = bubblewrap.start(shape)
    disk, marks = device_of(first), say(first, f"touch {devices} && {times}", "shell")
    marked = time.time()
    until(lambda: time.clock_gettime(CLOCK_REALTIME_COARSE) > marked, "the files' clock to tick")
    first.destroy()
    second = bubblewrap.start(shape)
    assert device_of(second) == disk
    assert len(marks.splitlines()) == 21
    assert set(marks.splitlines()).isdisjoint(say(second, times, "shell").splitlines())


@pytest.mark.parametrize(
    "script",
    [
        "import os\nfor _ in range(3000): os.mkdir('a'), os.chdir('a')",
        "import os\nwith open('a', 'wb', 0) as f: f.write(bytes(20 << 20)), os.fsync(f)",
    ],
    ids=["deep", "large"],
)
def test_a_much_used_disk_is_given_back_to_the_host(bubblewrap, shape, odd_home, script):
    sandbox = bubblewrap.start(shape)
    say(sandbox, script)
    assert loop_devices(odd_home)
    sandbox.destroy()
    until(lambda: not loop_devices(odd_home), "the loop device to go")


def test_a_deleted_image_keeps_no_jail_base(bubblewrap, shape, odd_home, tmp_path):
    (rootfs := tmp_path / "rootfs").mkdir()
    furnish(rootfs)
    bubblewrap.start(shape).destroy()
    kept = loop_devices(odd_home)
    bubblewrap.start(replace(shape, image=Image("other", "0" * 64, rootfs))).destroy()
    bubblewrap.sweep()
    assert len(loop_devices(odd_home)) == 2
    shutil.rmtree(rootfs)
    bubblewrap.sweep()
    until(lambda: loop_devices(odd_home) == kept, "the deleted image's loop device to go")


def test_closing_leaves_nothing(opened, shape, odd_home):
    before = psutil.Process().num_fds()
    runtime = opened("bubblewrap")
    idle, busy = runtime.start(shape), runtime.start(shape)
    idle.destroy()
    footprint = Footprint(busy.enclosure.folder)
    runtime.close()
    until(lambda: not loop_devices(odd_home), "the loop devices to go")
    assert footprint.remains() == []
    with pytest.raises(SandboxStartError):
        run(busy, "")
    busy.destroy()
    assert psutil.Process().num_fds() <= before + 1  # The base image is held.


def test_a_failed_start_says_why_and_leaves_nothing(opened, shape, odd_home, monkeypatch):
    monkeypatch.setattr(seccomp, "program", lambda: b"odd")
    with pytest.raises(SandboxStartError, match=r"did not start: bwrap: .*seccomp"):
        opened("bubblewrap").start(shape)
    assert list(odd_home.glob("run/bubblewrap/*/" + "[0-9a-f]" * 12)) == []
    until(lambda: not loop_devices(odd_home), "the loop device to go")


def test_a_host_without_bwrap_is_told_the_mend(opened, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HostError, match=r"bubblewrap is not installed.*goldcage setup"):
        opened("bubblewrap").check()


def test_the_range_of_users_cannot_be_the_hosts_own(opened, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_BUBBLEWRAP_FIRST_UID", "0")
    with pytest.raises(ConfigError, match="GOLDCAGE_BUBBLEWRAP_FIRST_UID"):
        opened("bubblewrap")
