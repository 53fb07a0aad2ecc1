"""Stands for a worker: starts one cell, says where, and holds it as its input tells it to."""

import sys
import threading
import time
from pathlib import Path

from goldcage_workers.sandboxes.cells import Cells


def busy_gvisor(home):
    from goldcage._settings import Settings
    from goldcage_workers.images import ImageStore
    from goldcage_workers.sandboxes.base import Shape
    from goldcage_workers.sandboxes.gvisor import Gvisor
    from tests.sandboxes.support import Recorder, run

    shape = Shape(image=ImageStore(Settings.load().home).get("base"))
    sandbox, running = Gvisor(Settings(home=home)).start(shape), threading.Event()
    sink = Recorder(lambda data: running.set())
    script = "import time; print(); time.sleep(9999)"
    options = {"sink": sink, "timeout": 9999}
    threading.Thread(target=run, args=(sandbox, script), kwargs=options, daemon=True).start()
    running.wait()
    return sandbox.cell


def sleeper(home):
    cell = Cells(home, "gvisor").create()
    cell.spawn(["sh", "-c", "echo; exec sleep 9999"], stdout=-1).stdout.readline()
    return cell


if __name__ == "__main__":
    cell = {"gvisor": busy_gvisor, "sleep": sleeper}[sys.argv[1]](Path(sys.argv[2]))
    print(cell.folder, flush=True)
    for line in sys.stdin:
        cell.hold_until(time.monotonic() + float(line))
        print("held", flush=True)
