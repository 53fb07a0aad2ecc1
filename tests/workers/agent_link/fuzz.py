"""Feeds the host mangled frames from a stand-in agent, under a cap on memory and CPU time.

python -m tests.workers.agent_link.fuzz [ROUNDS [SEED]]
"""

import os
import random
import resource
import sys
from collections import Counter
from contextlib import ExitStack

from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.support import Recorder, run

MEMORY = 256 << 20
MAX_OUTPUT, MAX_FILE_BYTES = 100, 1000
ONE = b"\0\0\0\1"
HONEST = [
    *((p.READY, b""), (p.STDOUT, b"out"), (p.OPEN, ONE), (p.CARRY, ONE + b"GET /")),
    *((p.GRANT, ONE + bytes(4)), (p.STDERR, b"err"), (p.FINISH, ONE), (p.RESET, ONE)),
    *((p.EXIT, b"\0\0"), (p.FILE, (5).to_bytes(8) + b"a/b"), (p.DATA, b"hello")),
    *((p.NO_FILE, b"\1c"), (p.DONE, b"")),
]
BITS = [b"\xff" * 8, bytes(8), b"../", b"/", b"\x1b", b"\n", b"a/" * 600, b"z" * p.MAX_PAYLOAD]


def mangled(chance):
    """An honest exchange, with its frames or its bytes changed in a few places."""
    frames = [frame(*each) for each in HONEST]
    for _ in range(chance.choice([0, 1, 1, 2, 5])):
        at = chance.randrange(len(HONEST))
        kind, payload = HONEST[at]
        cut = chance.randrange(len(payload) + 1)
        match chance.randrange(7):
            case 0:
                frames[at] = frame(chance.randrange(26), payload)
            case 1:
                frames[at] = frame(kind, payload[:cut])
            case 2:
                frames[at] = frame(kind, payload[:cut] + chance.choice(BITS) + payload[cut:])
            case 3:
                frames[at] = frame(kind, chance.randbytes(len(payload)))
            case 4:
                frames[at] = frame(kind, payload) * chance.choice([0, 2, 500])
            case 5:
                frames[at] = bytes([kind]) + (1 << chance.randrange(64)).to_bytes(8) + payload
            case _:
                frames[at] += chance.choice([READY, EXIT, DONE, chance.randbytes(3)])
    return b"".join(frames)


def ending_of(wire):
    sink = Recorder()
    with ExitStack() as stack:
        sandbox = stack.enter_context(Scripted([wire]))
        limits = {"max_output": MAX_OUTPUT, "max_file_bytes": MAX_FILE_BYTES}
        try:
            outcome, _ = run(
                sandbox, "", sink=sink, outputs=["**"], egress=stack.enter_context, **limits
            )
        except (SandboxStartError, InvalidAction) as error:
            assert str(error).isprintable()  # noqa: PT017
            return "never began"
    assert all(len(kept) <= MAX_OUTPUT for kept in sink.streams.values())
    assert sum(map(len, sink.files.values())) <= MAX_FILE_BYTES
    assert all(p.safe_name(name.encode()) for name in sink.files)
    assert (outcome.error or "").isprintable()
    return "files lost" if outcome.files_lost and not outcome.error else str(outcome.status)


def main(rounds=2000, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (20 + rounds // 100,) * 2)
    chance, descriptors = random.Random(seed), os.listdir("/proc/self/fd")
    endings = Counter(ending_of(mangled(chance)) for _ in range(rounds))
    assert {"succeeded", "lost", "files lost", "never began"} <= set(endings), endings
    assert os.listdir("/proc/self/fd") == descriptors
    print(dict(endings))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
