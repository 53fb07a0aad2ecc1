"""Runs many real workers in one process, with default settings and no sandboxes."""

import resource
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.noop import without_sandboxes
from goldcage_core.config.settings import Settings
from goldcage_workers.process import serving, worker
from goldcage_workers.runtimes.host.board import Board
from goldcage_workers.settings import WorkerSettings


def serve(url: str, count: int) -> None:
    """Serves until the process is killed."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with without_sandboxes(), ExitStack() as stack:
        for number in range(count):
            settings = Settings.load(redis_url=url, home=_new_home())
            name = f"{serving.new_id(None)}-{number}"  # An id is made to differ between processes.
            with patch.object(worker, "board", Board()):
                worker.Worker(settings, WorkerSettings.load(), stack, name).start()
        threading.Event().wait()


def _new_home() -> Path:
    """Makes a home with the same images, so that each worker stands for a host of its own."""
    shared = Settings.load().home.absolute()
    home = Path(tempfile.mkdtemp(prefix="host-", dir=shared))
    (home / "images").symlink_to(shared / "images")
    return home


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
