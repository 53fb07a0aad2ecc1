"""Stands for a worker: starts one enclosure, says where, and holds it as its input tells it to."""

import sys
import threading
import time
from pathlib import Path

from goldcage_workers.runtimes.host.enclosures import Enclosures


def busy_gvisor(home):
    from goldcage_core.config.settings import Settings
    from goldcage_workers.agent_link.sandbox import Shape
    from goldcage_workers.images.store import ImageStore
    from goldcage_workers.runtimes.gvisor import Gvisor
    from tests.workers.support import Recorder, run

    shape = Shape(image=ImageStore(Settings.load().home).get("base"))
    sandbox, running = Gvisor(Settings(home=home)).start(shape), threading.Event()
    sink = Recorder(lambda data: running.set())
    script = "import time; print(); time.sleep(9999)"
    options = {"sink": sink, "timeout": 9999}
    threading.Thread(target=run, args=(sandbox, script), kwargs=options, daemon=True).start()
    running.wait()
    return sandbox.enclosure


def sleeper(home):
    enclosure = Enclosures(home, "gvisor").create()
    enclosure.spawn(["sh", "-c", "echo; exec sleep 9999"], stdout=-1).stdout.readline()
    return enclosure


if __name__ == "__main__":
    enclosure = {"gvisor": busy_gvisor, "sleep": sleeper}[sys.argv[1]](Path(sys.argv[2]))
    print(enclosure.folder, flush=True)
    for line in sys.stdin:
        enclosure.hold_until(time.monotonic() + float(line))
        print("held", flush=True)
