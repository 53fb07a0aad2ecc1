"""Checkpoints and restores of a session at the level of the stepper."""

import json
import shutil
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.images.store import ImageStore
from tests.workers.stepping import Stepping


@dataclass
class Checkpoint:
    folder: Path
    disks: dict
    state: dict


def checkpoint(session, under, leaving=False):
    folder, kept = (Path(tempfile.mkdtemp(dir=under)) for _ in range(2))
    disks = {name: _keep(path, kept / name) for name, path in session.sandbox.disks.items()}
    with session.stepper.frozen(leaving=leaving) as frozen:
        session.sandbox.checkpoint(folder)
        saved = Checkpoint(folder, disks, json.loads(json.dumps(frozen.state)))
        if leaving:
            frozen.leave()
    return saved


def _keep(disk, place):
    """A sandbox's paths to its disks go with it."""
    try:
        place.hardlink_to(disk.resolve())
    except OSError:
        shutil.copyfile(disk, place)
    return place


class Copy(Stepping):
    def __init__(self, runtime, saved, shape=None, copy=True, **options):
        base = Shape(image=ImageStore(runtime.settings.home).get("base"))
        self.sandbox = runtime.restore(replace(base, **shape or {}), saved.folder, saved.disks)
        self.over = threading.Event()
        options |= {"restored": saved.state, "copy": copy}
        self.stepper = Stepper(self.sandbox, on_end=self.over.set, **options)
