"""bubblewrap's supervisor serves one sandbox after another, and carries nothing between them."""

import errno
import os
import socket
import threading
import time
from dataclasses import replace

import psutil
import pytest

from goldcage_workers.agent_link import greeting
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.bubblewrap import supervisors
from goldcage_workers.runtimes.host.cgroups import Cgroup
from goldcage_workers.runtimes.host.watchdog import FOR_GOOD
from tests.support.processes import alive
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.support import FIND_MARKERS
from tests.workers.stepping import Stepping
from tests.workers.support import Footprint, run, say


@pytest.fixture
def after(opened, shape, monkeypatch):
    """Destroys a sandbox and starts the next. `after.first` is one to begin with."""
    # The first to read the image's files pays for their cache, and the host may drop that any time.
    monkeypatch.setattr(supervisors, "MAX_HELD_BYTES", 48 << 20)
    monkeypatch.setattr(supervisors, "MAX_STUCK_PEAK_BYTES", 64 << 20)
    runtime = opened("bubblewrap")

    def after(sandbox, *, kept=True):
        sandbox.destroy()
        following = runtime.start(after.shape)
        assert (following.id == sandbox.id) == kept
        return following

    after.runtime, after.shape = runtime, replace(shape, memory_mb=128)
    after.first = runtime.start(after.shape)
    return after


def test_the_next_has_its_own_layout_hash_seed_and_counters(after):
    script = """
        import os, socket
        print(id(os), hash("word"), os.getpid())
        print(open("/proc/net/dev").read().split("lo:")[1].split()[0])
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 9))
    """
    first = say(after.first, script).split()
    second = say(after(after.first), script).split()
    assert first[0] != second[0]
    assert first[1] != second[1]
    assert first[2:] == second[2:] == ["2", "0"]


def test_processes_and_files_go_with_their_sandbox(after):
    own = set(after.first.enclosure.cgroup.pids())
    say(after.first, "setsid sleep 9999 & touch a ~/a /tmp/a /var/tmp/a /dev/shm/a", "shell")
    assert set(after.first.enclosure.cgroup.pids()) == own
    waiting = after(after.first)
    greeting.prepare(waiting.stream, WAIT)
    assert set(waiting.enclosure.cgroup.pids()) > own
    last = after(waiting)
    assert set(last.enclosure.cgroup.pids()) == own
    assert say(last, "find . ~ /tmp /var/tmp /dev/shm -mindepth 1", "shell") == ""


def test_no_time_on_a_file_tells_of_the_last_sandbox(after):
    links, devices = "/dev/{fd,stdin,stdout,stderr,ptmx}", "/dev/{null,tty,pts/ptmx}"
    times = f"stat -c '%n %x %y' /etc/hosts /dev /dev/pts {links} {devices}"
    say(after.first, "")
    second = after(after.first)
    use = f"{{ cat /etc/hosts; ls /dev /dev/pts; readlink {links}; touch {devices}; }} >/tmp/out"
    before = say(second, f"{times} && {use}", "shell")
    assert say(after(second), times, "shell") == before


def test_descriptors_connections_and_secrets_go_with_their_sandbox(after):
    [supervisor] = psutil.Process(after.first.enclosure._processes[0].pid).children()
    script = "import socket; socket.create_connection(('127.0.0.1', 3128)).recv(1)"
    before, proxied = supervisor.num_fds(), []
    say(
        after.first,
        script,
        egress=lambda connection: proxied.append(connection) or connection.send(b"ab"),
        trust=b"marker",
        env={"TOKEN": "marker"},
        stdin=lambda: [b"marker" * 100_000],
    )
    second = after(after.first)
    proxied.pop().close()
    assert supervisor.num_fds() == before
    look = "cat; echo $TOKEN; ls /run; tail -n +2 /proc/net/tcp"
    assert say(second, look, "shell").split() == ["action"]


def test_a_session_has_nothing_of_an_earlier_sandbox_in_its_memory(after):
    say(after.first, "print('marker-1111')", args=["marker-1111"])
    after.first.destroy()
    with Stepping(after.runtime, {"memory_mb": 128}) as held:
        assert held.sandbox.id == after.first.id
        assert held.run("python", FIND_MARKERS + '    "marker-2222"\n').stdout.split() == ["2222"]
    assert after.runtime.start(after.shape).id != after.first.id


def test_usage_is_each_sandboxs_own(after):
    say(after.first, "print(len(b'x' * (80 << 20)), sum(range(20_000_000)))")
    before, resettable = after.first.consumed(), after.first.enclosure.cgroup.reset_peak()
    second = after(after.first, kept=resettable)
    second.reset_usage()
    say(second, "")
    assert second.consumed().peak_memory_bytes < before.peak_memory_bytes / 2
    assert second.consumed().cpu_seconds < before.cpu_seconds


def test_a_high_peak_that_cannot_be_reset_is_not_passed_on(after, monkeypatch):
    monkeypatch.setattr(Cgroup, "reset_peak", lambda _: False)
    say(after.first, "")
    second = after(after.first)
    say(second, "b'x' * (80 << 20)")
    after(second, kept=False)


def test_a_destroyed_sandbox_cannot_reach_the_next(after):
    second = after(after.first)
    after.first.hold_until(0)
    after.first.kill()
    after.first.destroy()
    assert after.first.stream.fileno() == -1
    assert say(second, "print(1)") == "1\n"


def test_a_deadline_goes_with_its_sandbox(after):
    clock = after.runtime.start(after.shape)
    footprint, deadline = Footprint(clock.enclosure.folder), time.monotonic() + 4
    after.first.hold_until(deadline)
    clock.hold_until(deadline)
    after.first.destroy()
    second = after.runtime.start(after.shape)
    until(lambda: not alive(footprint.processes), "the deadline to pass")
    assert say(second, "print(1)") == "1\n"


def test_a_deadline_set_during_destroy_is_not_passed_on(after, monkeypatch):
    hold_until = after.first.hold_until
    late = threading.Thread(target=hold_until, args=[time.monotonic() + 9999])

    def and_then_another_thread(deadline):
        hold_until(deadline)
        late.start()
        late.join(0.2)

    monkeypatch.setattr(after.first, "hold_until", and_then_another_thread)
    second = after(after.first)
    late.join()
    assert after.runtime._enclosures._holds.get(second.id, FOR_GOOD) == FOR_GOOD


def a_timeout(sandbox, _):
    assert run(sandbox, "sleep 9999", "shell", timeout=0.1)[0].status == "timed_out"


def a_child_out_of_memory(sandbox, _):
    run(sandbox, "python3 -c 'b\"x\" * (400 << 20)'; true", "shell")
    assert sandbox.out_of_memory()


def a_near_deadline(sandbox, _):
    sandbox.hold_until(time.monotonic() + 0.9)


def a_strange_process(sandbox, _):
    stranger = sandbox.enclosure.spawn(["sleep", "9999"])
    until(lambda: stranger.pid in sandbox.enclosure.cgroup.pids(), "it to join")


def a_file_left_over(sandbox, _):
    jail_base = sandbox._loan[0].jail_base
    os.mkdir("sandbox/left", dir_fd=jail_base._root)


def a_tree_too_deep_to_remove(sandbox, _):
    say(sandbox, "import os; os.makedirs('a/' * 50)")


def much_memory_held(_, monkeypatch):
    monkeypatch.setattr(supervisors, "MAX_HELD_BYTES", 1 << 20)


def old_age(_, monkeypatch):
    monkeypatch.setattr(supervisors, "MAX_SANDBOXES", 1)


@pytest.mark.parametrize(
    "doubt",
    [
        *(a_timeout, a_child_out_of_memory, a_near_deadline, a_strange_process),
        *(a_file_left_over, a_tree_too_deep_to_remove, much_memory_held, old_age),
    ],
)
def test_any_doubt_retires_it(after, monkeypatch, doubt):
    footprint = Footprint(after.first.enclosure.folder)
    doubt(after.first, monkeypatch)
    assert say(after(after.first, kept=False), "print(1)") == "1\n"
    assert footprint.remains() == []


def test_a_terminal_that_is_still_open_retires_it(after):
    say(after.first, "")
    paths = (
        f"/proc/{pid}/root/tmp/root/dev/pts/ptmx" for pid in after.first.enclosure.cgroup.pids()
    )
    ptmx = next(filter(os.path.exists, paths))
    terminal = os.open(ptmx, os.O_RDWR | os.O_NOCTTY)
    try:
        assert say(after(after.first, kept=False), "ls /dev/pts", "shell") == "ptmx\n"
    finally:
        os.close(terminal)


def test_one_that_died_while_idle_is_replaced(after):
    footprint = Footprint(after.first.enclosure.folder)
    after.first.destroy()
    footprint.cgroup.kill()
    until(lambda: not alive(footprint.processes), "it to die")
    assert say(after(after.first, kept=False), "print(1)") == "1\n"


def test_one_that_finds_no_descriptor_to_lend_is_not_lost(after, monkeypatch):
    def refuse(_):
        raise OSError(errno.EMFILE, "Too many open files")

    after.first.destroy()
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "dup", refuse)
        with pytest.raises(SandboxStartError, match="Too many open files"):
            after.runtime.start(after.shape)
    assert say(after(after.first), "print(1)") == "1\n"


def test_other_limits_get_another(after):
    after.first.destroy()
    for change in ({"memory_mb": 64}, {"cpus": 0.5}, {"disk_mb": 7}):
        assert after.runtime.start(replace(after.shape, **change)).id != after.first.id


def test_only_a_few_are_kept_idle(after, monkeypatch):
    monkeypatch.setattr(supervisors, "MAX_IDLE", 1)
    second = after.runtime.start(after.shape)
    after.first.destroy()
    second.destroy()
    assert (after.first.enclosure.folder.exists(), second.enclosure.folder.exists()) == (
        False,
        True,
    )


def test_a_jail_that_cannot_be_made_says_why(after):
    after.first.enclosure.cgroup.limit(pids=len(after.first.enclosure.cgroup.pids()) + 1)
    with pytest.raises(SandboxStartError, match=r"bwrap: .*namespace"):
        run(after.first, "")


def test_a_peak_that_an_earlier_one_hides_is_given_as_its_bound(after, monkeypatch):
    monkeypatch.setattr(Cgroup, "reset_peak", lambda _: False)
    say(after.first, "b'x' * (16 << 20)")
    second = after(after.first)
    second.reset_usage()
    say(second, "b'x' * (8 << 20)")
    assert second.consumed().peak_memory_bytes == supervisors.MAX_STUCK_PEAK_BYTES
