"""Programs see the sandbox's memory and processors, and not the host's."""

from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL, printed

# As libuv, Java and Go find them.
CGROUP = """
    from pathlib import Path
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        limit = f"/sys/fs/cgroup/memory{groups['memory']}/memory.limit_in_bytes"
    else:
        limit = f"/sys/fs/cgroup{groups['']}/memory.max"
    print(int(Path(limit).read_text()) >> 20)
"""
FIGURES = """
    free -m | { read; read _ total _; echo $total; }
    grep -c ^processor /proc/cpuinfo
    python3 -c 'import os; print(os.cpu_count())'
    echo $(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) >> 20))
    nproc
"""


@shows(Feature.MEMORY, Feature.SCRIPTS)
def test_the_cgroups_files_give_the_memory_limit(run):
    assert printed(run.python(CGROUP, **SMALL)) == "128\n"


@shows(Feature.MEMORY, Feature.SCRIPTS)
def test_proc_and_system_calls_give_the_memory_and_processors(run):
    total, listed, counted, by_call, allowed = printed(run.shell(FIGURES, **SMALL)).split()
    # A virtual machine also has room for its kernel and the agent.
    assert 128 <= int(total) <= (256 if run.driver == "firecracker" else 128)
    assert (listed, counted) == ("1", "1")
    if run.driver != "bubblewrap":  # There the host's own kernel answers system calls.
        assert (by_call, allowed) == (total, "1")


@shows(Feature.SESSIONS)
def test_a_session_sees_its_own_too(session):
    total, listed, counted, *_ = session.shell(FIGURES).split()
    assert (512 <= int(total) < 700, listed, counted) == (True, "1", "1")
    assert session.run("python", CGROUP).stdout == "512\n"
