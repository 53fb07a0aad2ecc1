import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.waiting import WAIT
from tests.workers.support import Recorder, run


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
