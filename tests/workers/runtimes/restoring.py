"""Checkpoints and restores of a session at the level of the stepper."""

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


def checkpoint(session, under):
    folder = Path(tempfile.mkdtemp(dir=under))
    with session.stepper.frozen() as frozen:
        session.sandbox.checkpoint(folder)
        return Checkpoint(folder, dict(session.sandbox.disks), frozen.state)


class Copy(Stepping):
    def __init__(self, runtime, saved, shape=None):
        base = Shape(image=ImageStore(runtime.settings.home).get("base"))
        self.sandbox = runtime.restore(replace(base, **shape or {}), saved.folder, saved.disks)
        self.over = threading.Event()
        self.stepper = Stepper(self.sandbox, on_end=self.over.set, restored=saved.state, copy=True)
