"""The parent process, and the agent that it forks for each sandbox."""

import errno
import json
import marshal
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from goldcage_workers.guest import files, protocol
from goldcage_workers.guest.protocol import Link
from goldcage_workers.guest.relay import Relay
from goldcage_workers.runtimes.host.cgroups import Cgroup, make_expendable, recorded_parents
from goldcage_workers.runtimes.wasm import jail
from goldcage_workers.runtimes.wasm.engine import Engine
from goldcage_workers.runtimes.wasm.module import Module, fork, lay_compiled


class Agent:
    """Serves one action. `order` is what `runtime.Wasm.start` sent."""

    def __init__(self, engine: Engine, link: Link, order: dict[str, Any]) -> None:
        self._engine, self._link, self._order = engine, link, order

    def serve(self) -> int:
        link, order = self._link, self._order
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        folder = Path(order["folder"])
        make_expendable()
        for path in set(Cgroup(folder.name, recorded_parents(folder.parent)).paths.values()):
            tasks = path / "tasks"  # Under version 1 this is the quick way, for a lone thread.
            (tasks if tasks.exists() else path / "cgroup.procs").write_text("0")
        try:
            self._greet()
            self._jail = jail.Jail(folder, order["disk"], order["files"] and Path(order["files"]))
            while (frame := link.receive())[0] == protocol.PREPARE:
                link.send(protocol.READY)
            self._run(frame[1])
        except ConnectionError:
            return 0
        except OSError as error:
            if error.errno == errno.ENOSPC:
                link.send(protocol.REFUSED, b"stdin and the files do not fit; raise disk_mb")
            else:
                link.send(protocol.FAULT, str(error).encode(errors="replace")[:500])
        with suppress(OSError):  # The host may still be sending, or reading our usage.
            while True:
                link.receive()
        return 0

    def _greet(self) -> None:
        length = len(protocol.MAGIC) + 1 + protocol.NONCE_BYTES
        self._link.send(protocol.HELLO, self._link.receive()[1][:length])

    def _run(self, task: bytes) -> None:
        link, its_jail = self._link, self._jail
        _, args, env, outputs, max_output, max_file_bytes, *_ = marshal.loads(task)
        source, spool = self._load()
        its_jail.hand_over_work()
        link.send(protocol.READY)
        if link.receive()[0] != protocol.START:
            return
        argv = [self._order["name"], *(arg.decode() for arg in args)]
        variables = self._order["env"] | {
            name.decode(): text.decode() for name, text in env.items()
        }

        def work() -> int:
            if self._order["compiled"]:
                its_jail.lay(Path(self._order["compiled"]))
            elif code := lay_compiled(self._engine, source, its_jail, self._order["cache"]):
                return code
            its_jail.enter()
            return self._engine.run(jail.COMPILED, argv, variables, jail.WORK, its_jail.read_only)

        module = cast(Any, Module(work, spool))
        code = Relay(link, module, module, None, max_output).until_exit()
        link.send(protocol.EXIT, bytes([code, 0]))
        collector = files.Collector(link, its_jail.work, max_file_bytes)
        collector.collect(*map(os.fsdecode, outputs))
        link.send(protocol.DONE)

    def _load(self) -> tuple[bytes, str | None]:
        """Stores the inputs. Gives the module, and the path of standard input's spool."""
        source, spool, fd = bytearray(), None, None
        while True:
            kind, payload = self._link.receive()
            if kind == protocol.DATA:
                source.extend(payload) if fd is None else protocol.write_all(fd, payload)
                continue
            if fd is not None:
                os.close(fd)
            if kind == protocol.LOADED:
                return bytes(source), spool
            if payload == protocol.SCRIPT:
                fd = None
            elif payload == protocol.STDIN:
                spool = f"{self._jail.root}/scratch/stdin"
                fd = os.open(spool, os.O_WRONLY | os.O_CREAT, 0o600)
            else:
                fd = files.create_input(self._jail.work, payload)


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
            return Agent(engine, Link(fd), json.loads(order)).serve()

        fork(agent)
        os.close(fds[0])


if __name__ == "__main__":
    main()
