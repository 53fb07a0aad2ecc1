"""The parent process, and the agent that it forks for each sandbox."""

import json
import os
import signal
import socket
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any, cast

from goldcage_workers.guest import files, inputs, protocol
from goldcage_workers.guest.agent import report
from goldcage_workers.guest.command import Task
from goldcage_workers.guest.loop import Exchange, Loop, Withdrawn
from goldcage_workers.guest.one_shot import Alone
from goldcage_workers.guest.protocol import Link
from goldcage_workers.guest.streams import Streams
from goldcage_workers.runtimes.host.cgroups import Cgroup, make_expendable, recorded_parents
from goldcage_workers.runtimes.wasm import jail
from goldcage_workers.runtimes.wasm.engine import Engine
from goldcage_workers.runtimes.wasm.module import Module, fork, lay_compiled


class _Run(Alone):
    """Runs one module. `order` is what `runtime.Wasm.start` sent."""

    def __init__(
        self, link: Exchange, task: Task, engine: Engine, its_jail: jail.Jail, order: dict[str, Any]
    ) -> None:
        super().__init__(link, task)
        self._engine, self._jail, self._order = engine, its_jail, order
        self._source = os.memfd_create("module")
        self._spool: str | None = None

    def _load(self) -> bytes:
        inputs.load(self._exchange, chdir(self._jail.work), self._open_own)
        self._jail.hand_over_work()
        return b""

    def _open_own(self, name: bytes) -> int:
        if name == protocol.SCRIPT:
            return os.dup(self._source)
        self._spool = f"{self._jail.root}/scratch/stdin"
        return os.open(self._spool, os.O_WRONLY | os.O_CREAT, 0o600)

    def _start(self) -> Streams:
        order, its_jail, task = self._order, self._jail, self._task
        source = os.pread(self._source, os.fstat(self._source).st_size, 0)
        os.close(self._source)
        argv = [order["name"], *(arg.decode() for arg in task.args)]
        variables = order["env"] | {name.decode(): text.decode() for name, text in task.env.items()}

        def work() -> int:
            if order["compiled"]:
                its_jail.lay(Path(order["compiled"]))
            elif code := lay_compiled(self._engine, source, its_jail, order["cache"]):
                return code
            its_jail.enter()
            return self._engine.run(jail.COMPILED, argv, variables, jail.WORK, its_jail.read_only)

        module = Module(work, self._spool)
        self._init = cast(Any, module)
        os.close(module.stdin)
        return Streams(self._exchange, module.stdout, module.stderr, task.max_output)

    def _end(self) -> bytes:
        self._streams.finish()
        return b"\0"

    def _collect(self) -> None:
        collector = files.Collector(self._exchange, self._jail.work, self._task.max_file_bytes)
        collector.collect(*map(os.fsdecode, self._task.outputs))


def _serve(engine: Engine, loop: Loop, order: dict[str, Any]) -> int:
    """Serves one action, and stays until the host, which reads our usage, has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder = Path(order["folder"])
    make_expendable()
    for path in set(Cgroup(folder.name, recorded_parents(folder.parent)).paths.values()):
        tasks = path / "tasks"  # Under version 1 this is the quick way, for a lone thread.
        (tasks if tasks.exists() else path / "cgroup.procs").write_text("0")
    try:
        link, _, hello = loop.request()
        link.send(protocol.HELLO, hello[: len(protocol.MAGIC) + 1 + protocol.NONCE_BYTES])
        its_jail = jail.Jail(folder, order["disk"], order["files"] and Path(order["files"]))
        while True:
            link, kind, payload = loop.request()
            if kind == protocol.PREPARE:
                link.send(protocol.READY)
            elif kind == protocol.TASK:
                _Run(link, Task(payload), engine, its_jail, order).begin()
    except (ConnectionError, Withdrawn):
        pass
    except OSError as error:
        report(loop.link, error)
    return 0


def main() -> None:
    """Forks an agent for each order on standard input, a socket, until that closes."""
    orders, engine = socket.socket(fileno=os.dup(0)), Engine()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, fds, *_ = socket.recv_fds(orders, 1 << 17, 1)
        if not fds:
            sys.exit()

        def agent(order: bytes = order, fd: int = fds[0]) -> int:
            orders.close()
            return _serve(engine, Loop(Link(fd)), json.loads(order))

        fork(agent)
        os.close(fds[0])


if __name__ == "__main__":
    main()
