"""Starts Wasm sandboxes, each in an enclosure of its own."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from goldcage_core.config.settings import Section, Settings
from goldcage_core.contract.status import Risk
from goldcage_workers.agent_link.greeting import greet, prepare
from goldcage_workers.agent_link.sandbox import Sandbox, Shape
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images.packed import tree
from goldcage_workers.images.store import BASE, Image, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox, Enclosure, Enclosures
from goldcage_workers.runtimes.host.loop_disk import LoopDisk
from goldcage_workers.runtimes.wasm import cache
from goldcage_workers.runtimes.wasm.scratch import WasmScratch

OVERHEAD_MB = 32
MAX_TASKS = 64
_START_PATIENCE = 120

NO_IMAGE = Image(BASE, "", Path(os.devnull), kind="wasm")
"""For a module that comes with its action."""

# Copies standard input, if that is short, to standard output.
_ECHO = b"""(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "_start")
    (i32.store (i32.const 0) (i32.const 16))
    (i32.store (i32.const 4) (i32.const 1000))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"""


class WasmSettings(Section):
    """The `[wasm]` table of settings."""

    table: ClassVar[str] = "wasm"

    cache_mb: int = Field(default=1024, ge=0)
    """For the compiled code of modules that come with actions."""


class Wasm(Runtime):
    """The runtime for WASI modules, which runs each in a jailed process of its own."""

    name = "wasm"
    risk = Risk.LOW
    holds_sessions = False
    runs_wasm = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._options = WasmSettings.load()
        self._enclosures = Enclosures(settings.home, self.name)
        self._cache = settings.home.absolute() / "cache" / "wasm"
        self._lock = threading.Lock()
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def usual_image(self, images: ImageStore) -> Image:
        return NO_IMAGE

    def echo(self, word: str) -> Task:
        return Task(kind="wasm", source=_ECHO, stdin=lambda: [f"{word}\n".encode()])

    def check(self) -> list[str]:
        cache.build()
        Enclosures.check()
        LoopDisk.check()
        return []

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("the Wasm sandbox did not start"):
            return self._start(shape)

    def sweep(self) -> int:
        cache.trim(self._cache, self._options.cache_mb << 20)
        return self._enclosures.sweep()

    def close(self) -> None:
        self._enclosures.close()
        if self._parent:
            self._parent[1].close()

    def _start(self, shape: Shape) -> Sandbox:
        image, registered = shape.image, shape.image is not NO_IMAGE
        order = {
            "name": image.name if registered else "module",
            "env": dict(image.env),
            "compiled": registered and str(cache.registered(tree(image))),
            "files": registered and str(image.rootfs / cache.FILES),
            "cache": str(self._cache / cache.build()),
        }
        with ExitStack() as on_failure:
            enclosure = self._enclosures.create()
            on_failure.callback(enclosure.destroy)
            enclosure.cgroup.limit(
                memory_bytes=(shape.memory_mb + OVERHEAD_MB) << 20, pids=MAX_TASKS
            )
            disk = WasmScratch(enclosure.folder, shape.disk_mb)
            enclosure.held.callback(disk.close)
            order |= {"folder": str(enclosure.folder), "disk": disk.device}
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            with theirs:
                socket.send_fds(self._orders(), [json.dumps(order).encode()], [theirs.fileno()])
            greet(ours, shape, _START_PATIENCE)
            prepare(ours, _START_PATIENCE)
            enclosure.cgroup.limit(cpus=shape.cpus)
            on_failure.pop_all()
        return WasmSandbox(enclosure, ours, disk, image)

    def _orders(self) -> socket.socket:
        """The way to the parent process, which is started again if it has died."""
        with self._lock:
            if self._parent and self._parent[0].poll() is None:
                return self._parent[1]
            if self._parent:
                self._parent[1].close()
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                process = self._enclosures.create().spawn(
                    [sys.executable, "-P", "-m", f"{__package__}.agent"],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=cache.environment(),
                    cwd="/",
                )
            self._parent = process, ours
            return ours


class WasmSandbox(EnclosedSandbox):
    """A sandbox that is one Wasm agent and its module."""

    def __init__(
        self, enclosure: Enclosure, stream: socket.socket, disk: LoopDisk, image: Image
    ) -> None:
        super().__init__(enclosure, stream, disk)
        self._image = image  # Holding it keeps its files from being pruned.
