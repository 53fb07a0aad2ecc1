"""The agent that is kept between sandboxes. Each greeting begins a new one."""

import os

from .. import linux
from ..agent import Agent
from ..init import Init
from ..protocol import Link
from ..view import View
from . import hardware
from .jailer import Jailer


class Supervisor(Agent):
    """An agent that serves one sandbox after another, and clears up between them."""

    def __init__(self, image: str, scratch: str, system: str, held: tuple[View, Init]) -> None:
        # Only a session needs init, but it must be forked before any tenant's data comes.
        view, init = held
        own = os.open("/proc/self/ns/pid", os.O_RDONLY)
        linux.enter(own)
        os.close(own)
        init.await_start()
        jailer = Jailer(view.root, init, own_image=image == "/")
        super().__init__(image, scratch, system, held=(view, jailer))

    def _show_hardware(self) -> None:
        view, _ = self.set_stage()
        hardware.show(view, self._setting.memory_mb, self._setting.cpus)
        view.stop_access_times()

    def _greet(self, link: Link, payload: bytes) -> None:
        view, _ = self.set_stage()
        if self._furnished or self._turns:
            self._dismiss()
            view.clear()
            # One that is in flight on a socket outlives its process, until the kernel collects it.
            if os.listdir(f"{view.root}/dev/pts") != ["ptmx"]:
                raise OSError("a terminal is still open")
            # Whoever may write to a device may set its times, for the next sandbox to read.
            os.utime(f"{view.root}/dev/pts/ptmx", (0, 0))
        self._furnished, self._turns, self._python_waits = False, 0, True
        super()._greet(link, payload)
