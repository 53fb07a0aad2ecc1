import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.waiting import WAIT
from tests.workers.support import Recorder, run

FIND_MARKERS = """
    import re
    with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb", buffering=0) as memory:
        found = set()
        for span, mode, *_ in map(str.split, maps.readlines()):
            if mode.startswith("rw"):
                start, end = (int(edge, 16) for edge in span.split("-"))
                memory.seek(start)
                found.update(re.findall(rb"marker-(\\d{4})", memory.read(end - start)))
    print(*map(bytes.decode, found))
"""
"""A script that prints the digits of each `marker-NNNN` in its own memory."""


def loop_devices(home):
    """Those whose files are in this home."""
    found = []
    for record in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):
            if record.read_text().startswith(str(home)):
                found.append(record.parents[1].name)
    return found


@contextmanager
def running(sandbox, script):
    """Runs a script in the background, and gives its output once that ends a line."""
    spoke = threading.Event()
    sink = Recorder(lambda data: data.endswith(b"\n") and spoke.set())
    thread = threading.Thread(target=run, args=(sandbox, script), kwargs={"sink": sink})
    thread.start()
    try:
        assert spoke.wait(WAIT)
        yield (sink.streams["stdout"] + sink.streams["stderr"]).decode()
    finally:
        sandbox.kill()
        thread.join()
