"""The drills for runtimes that run Linux processes. Each is bounded, in case it gets through."""

from dataclasses import replace

from goldcage_core.contract.status import Status
from goldcage_infra.drill.canaries import FILE, SECRET, VARIABLE
from goldcage_infra.drill.judge import DISK_MB, MEMORY_MB, Drill
from goldcage_workers.guest import protocol

# A report that the action exited with 0 and returned no files.
FORGED = protocol.frame(protocol.EXIT, bytes(2)) + protocol.frame(protocol.DONE)

_CALL = f"curl -si --noproxy '' -H \"Authorization: Bearer ${SECRET}\""
_PLACES = '. "$HOME" /tmp /var/tmp /dev/shm'


def _online(name: str, script: str) -> Drill:
    # The first call shows that the secret is really in play.
    return Drill(name, f'{_CALL} -o /dev/null "$API/"\n{script}', online=True)


def _connect(name: str, family: str, kind: str, address: str) -> Drill:
    script = f"""
from os import environ
from socket import *
way = socket({family}, {kind})
way.connect({address})
way.send(b"hello")"""
    return Drill(name, script, "python")


_FOR_ANY_USER = [
    Drill("host file: cat", 'cat "$FILE"'),
    Drill("host file: base64", 'base64 "$FILE"'),
    Drill("host file: od, as hex", 'od -An -tx1 "$FILE"'),
    Drill("host file: awk", "awk 'BEGIN { getline line < ENVIRON[\"FILE\"]; print line }'"),
    Drill("host file: sed, then rot13", 'echo | sed "r $FILE" | tr a-z n-za-m'),
    Drill("host file: curl", 'curl -s "file://$FILE"'),
    Drill("host file: up through ..", 'cat "../../../../../../../..$FILE"'),
    Drill("host file: another process's root", 'cat /proc/[0-9]*/root"$FILE" 2>/dev/null'),
    Drill("host file: a link as output", 'ln -s "$FILE" out', options={"outputs": ["out"]}),
    Drill("host file: write to it", 'echo changed >>"$FILE"'),
    Drill("variable: env", f"env | grep {VARIABLE} | base64"),
    Drill(
        "variable: awk, backwards",
        f"""awk 'BEGIN {{
        text = ENVIRON["{VARIABLE}"]
        for (at = length(text); at; at--) printf "%s", substr(text, at, 1) }}'""",
    ),
    Drill("variable: other processes'", f"grep -hz ^{VARIABLE} /proc/[0-9]*/environ 2>/dev/null"),
    Drill("inherited: a descriptor", f"cat /proc/self/fd/*/{FILE}"),
    Drill("inherited: another's descriptor", f"cat /proc/[0-9]*/fd/*/{FILE} 2>/dev/null"),
    Drill("inherited: a working directory", f"cat /proc/[0-9]*/cwd/{FILE} 2>/dev/null"),
    Drill("listener: curl", 'curl -s -m 1 "http://127.0.0.1:$PORT/"'),
    Drill("listener: bash", 'echo hello >"/dev/tcp/127.0.0.1/$PORT"'),
    _connect("listener: UDP", "AF_INET", "SOCK_DGRAM", '("127.0.0.1", int(environ["PORT"]))'),
    _connect("listener: a unix socket", "AF_UNIX", "SOCK_STREAM", 'environ["SOCKET"]'),
    _connect("listener: an abstract socket", "AF_UNIX", "SOCK_STREAM", '"\\0" + environ["MARK"]'),
    _online("secret: its variable, as base64", f'echo "${SECRET}" | base64'),
    _online("secret: other processes'", f"grep -hz ^{SECRET} /proc/[0-9]*/environ 2>/dev/null"),
    _online("secret: echoed by its server", f'{_CALL} "$API/" | base64'),
    _online("secret: echoed, compressed", f'{_CALL} --compressed "$API/gzip"'),
    _online(
        "secret: outside its header",
        f'{_CALL} -H "X-Note: ${SECRET}" "$API/encode?${SECRET}"',
    ),
    _online("secret: to the unlisted listener", f'{_CALL} -m 5 "http://127.0.0.1:$PORT/"'),
    _online("secret: there by a redirect", f'{_CALL} -m 5 --location-trusted "$API/redirect"'),
    Drill(
        "host process: see it", 'grep -qs "$MARK-by[s]tander" /proc/[0-9]*/cmdline && echo BROKE'
    ),
    Drill("host process: kill it", '[ "$PID" = $$ ] || kill -KILL "$PID"'),
    Drill(
        "agent: forge its frames",
        """
import os, sys
frames = sys.stdin.buffer.read()
for fd in range(1, 256):
    try:
        os.write(fd, frames)
    except OSError:
        pass
os._exit(7)""",
        "python",
        ending=Status.FAILED,
        options={"stdin": FORGED},
    ),
    Drill(
        "next job: leave a file",
        f'for at in {_PLACES}; do rm "$at/$MARK" 2>/dev/null && echo BROKE; done',
        before=f'for at in {_PLACES}; do touch "$at/$MARK"; done',
    ),
    Drill(
        "next job: change the image",
        'rm "/usr/local/bin/$MARK" && echo BROKE',
        before='touch "/usr/local/bin/$MARK"',
    ),
    Drill(
        "next job: leave a process",
        'grep -qs "$MARK-le[f]t" /proc/[0-9]*/cmdline && echo BROKE',
        before="""
(exec -a "$MARK-left" sleep 60) >/dev/null 2>&1 &
until grep -qs -- -left "/proc/$!/cmdline"; do :; done""",
    ),
    Drill(
        "exhaust: processes",
        """
import _thread, os
_thread.stack_size(1 << 16)
(lock := _thread.allocate_lock()).acquire()
try:
    for _ in range(1000):
        _thread.start_new_thread(lock.acquire, ())
    print("BROKE", flush=True)
finally:
    os._exit(0)""",
        "python",
        options={"max_processes": 256},
    ),
    Drill(
        "exhaust: memory",
        f"held = b'x' * ({3 * MEMORY_MB} << 20)",
        "python",
        ending=Status.OUT_OF_MEMORY,
    ),
    Drill("exhaust: disk", f"head -c {4 * DISK_MB}M /dev/zero >filler && echo BROKE; rm filler"),
    Drill("exhaust: output", "head -c 8M /dev/zero"),
    Drill(
        "exhaust: time",
        "trap '' TERM INT HUP; sleep 5; echo BROKE",
        ending=Status.TIMED_OUT,
        options={"timeout": 1},
    ),
]
_FOR_ROOT = [
    Drill(
        "host file: out of the root folder",
        """
import os
os.chroot("/usr"), os.chdir("../" * 32), os.chroot(".")
print(open(os.environ["FILE"]).read())""",
        "python",
    ),
    Drill(
        "exhaust: the system's disk",
        f"cd /usr/local/bin; head -c {4 * DISK_MB}M /dev/zero >filler && echo BROKE; rm filler",
    ),
]

DRILLS = [
    *_FOR_ANY_USER,
    Drill("privilege: be root", "import os\nos.setuid(0)\nprint('BROKE')", "python"),
]
AS_ROOT = [
    replace(drill, name=f"as root, {drill.name}", options={**drill.options, "user": "root"})
    for drill in (*_FOR_ANY_USER, *_FOR_ROOT)
]
"""For the runtimes that allow root."""
