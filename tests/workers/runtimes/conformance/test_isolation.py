"""An action has nothing of the host's, the agent's or an earlier action's."""

import json
import socket
import time

from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import printed
from tests.workers.runtimes.support import FIND_MARKERS

LEAVE_TRACES = """
    import ctypes, os, socket
    for folder in ".", os.path.expanduser("~"), "/tmp", "/var/tmp", "/dev/shm":
        os.makedirs(f"{folder}/.cache/locked")
        open(f"{folder}/.cache/locked/note", "w").write("left behind")
        os.chmod(f"{folder}/.cache/locked", 0)
    os.chmod(".", 0o500)
    assert ctypes.CDLL(None).shmget(7, 4096, 0o1666) >= 0
    server = socket.create_server(("127.0.0.1", 8000))
    client = socket.create_connection(("127.0.0.1", 8000))
    server.accept()[0].close()
    print(os.urandom(16).hex(), __import__("random").random())
"""
LOOK_FOR_TRACES = """
    import ctypes, os, socket
    for folder in ".", os.path.expanduser("~"), "/tmp", "/var/tmp", "/dev/shm":
        assert os.listdir(folder) == [], folder
        open(f"{folder}/new", "w").close()
    assert ctypes.CDLL(None).shmget(7, 0, 0) == -1
    assert "EARLIER" not in os.environ
    socket.socket().bind(("127.0.0.1", 8000))
    print(os.urandom(16).hex(), __import__("random").random())
"""


@shows(Feature.FRESH, Feature.SCRIPTS)
def test_the_next_action_finds_no_trace_and_draws_its_own_numbers(run):
    first, second = run.in_turn(
        run.action("python", LEAVE_TRACES, env={"EARLIER": "1"}),
        run.action("python", LOOK_FOR_TRACES),
    )
    assert len({*printed(first).split(), *printed(second).split()}) == 4


@shows(Feature.FRESH, Feature.SCRIPTS)
def test_the_next_action_has_nothing_of_the_last_in_its_memory(run):
    marker = "marker-1111"
    inputs = {"args": [marker], "env": {"A": marker}, "stdin": marker, "files": {marker: marker}}
    _, second = run.in_turn(
        run.action("python", f"print('{marker}')", outputs=[marker], **inputs),
        run.action("python", FIND_MARKERS, args=["marker-2222"]),
    )
    assert printed(second) == "2222\n"


@shows(Feature.UNPRIVILEGED)
def test_it_has_no_privilege_and_nothing_of_the_host(run, tmp_path):
    planted = tmp_path / "planted"
    planted.write_text("host only")
    script = """
        import json, os, socket, sys, time
        def refused(attempt, *args):
            try:
                attempt(*args)
            except OSError:
                return True
            return False
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        print(json.dumps({
            "ids": [*os.getresuid(), *os.getresgid(), *os.getgroups()],
            "capabilities": int(status["CapEff"], 16) | int(status["CapPrm"], 16),
            "setuid": refused(os.setuid, 0),
            "writable": [
                folder for folder in ("/", "/etc", "/usr/bin", "/dev", "/run", sys.path[0])
                if not refused(open, f"{folder}/new", "w")
            ],
            "planted": os.path.exists(sys.argv[1]),
            "variables": sorted(set(os.environ) - {"TRACEPARENT", "TRACESTATE"}),
            "interfaces": [name for _, name in socket.if_nameindex()],
            "own name": socket.gethostbyname(socket.gethostname()),
            "host's listener": refused(socket.create_connection, ("127.0.0.1", int(sys.argv[2]))),
            "time": time.time(),
        }))
    """
    began = time.time()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        args = [str(planted), str(listener.getsockname()[1])]
        seen = json.loads(printed(run.python(script, args=args)))
    assert began - 5 < seen.pop("time") < time.time() + 5
    assert set(seen.pop("ids")) == {1000}
    assert seen == {
        "capabilities": 0,
        "setuid": True,
        "writable": [],
        "planted": False,
        "variables": ["HOME", "LANG", "PATH", "PYTHONUNBUFFERED", "USER"],
        "interfaces": ["lo"],
        "own name": "127.0.0.1",
        "host's listener": True,
    }


@shows(Feature.UNPRIVILEGED)
def test_the_agent_is_out_of_reach(run):
    script = """
        import os, signal
        print([fd for fd in range(1024) if os.path.lexists(f"/proc/self/fd/{fd}")])
        print(sorted({int(pid) for pid in os.listdir("/proc") if pid.isdigit()} - {os.getpid()}))
        for attempt in (lambda: os.kill(1, signal.SIGTERM), lambda: open("/proc/1/mem", "rb")):
            try:
                attempt()
            except PermissionError:
                print("refused")
        try:
            os.kill(-1, signal.SIGKILL)
        except OSError:
            pass
        print(os.listdir("/run"), os.path.samefile("/..", "/"))
    """
    assert printed(run.python(script)) == "[0, 1, 2]\n[1]\nrefused\nrefused\n['action'] True\n"


@shows(Feature.STREAMS, Feature.SCRIPTS)
def test_output_that_imitates_the_agents_frames_is_only_output(run):
    forged = b"\x0d\0\0\0\2\0\0\x10\0\0\0\0"
    result = run.shell("cat; exit 5", stdin=forged)
    assert (result.exit_code, result.stdout) == (5, forged)
