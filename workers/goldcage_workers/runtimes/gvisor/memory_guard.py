"""Has a session that runs out of memory lose its largest process, and not its whole sandbox.

The host's kernel cannot kill one of gVisor's processes without the rest, and gVisor's kernel
has no limit of its own. So at the limit the host asks the session's init to kill. If the offender
is quicker, the host lends the sandbox the memory to finish that. A sandbox that is not soon back
under its limit is killed.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress

from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.guest.protocol import MEMORY_IS_SHORT, MEMORY_IS_STILL_SHORT
from goldcage_workers.runtimes.host.board import Budget
from goldcage_workers.runtimes.host.memory_brake import MOST_OVERRUN, MemoryBrake
from goldcage_workers.runtimes.host.own_cgroup import host_memory

MOST_LENT = 2 << 30
"""No signal interrupts one large `read`, which may fill this much before its process dies."""
MOST_OVERHEAD = 512 << 20
"""What gVisor itself may come to take, which is enough for the usual `max_processes`."""
PATIENCE = 20.0
"""Seconds for which a sandbox may be over its limit."""

_INSIST_SECONDS = 1.0
_GROWTH = 16 << 20
_LOOK_SECONDS = 0.01
_REVIEW_SECONDS = 10.0
_SLACK = 64 << 20


class _Loans:
    """What this host has lent. Each loan is at most half of the free memory that is left."""

    def __init__(self) -> None:
        self._lent = Budget("lent")

    def take(self, most: int) -> AbstractContextManager[int]:
        return self._lent.take(most, lambda lent: (host_memory().available - lent) // 2)


loans = _Loans()


class MemoryGuard:
    """One sandbox's thread, which sleeps until its brake holds, and ends when it is killed.

    `signal_agent` sends the agent a signal, which reaches it whatever its stream is doing.
    `overhead` is the bytes that the limit allows for gVisor itself.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        brake: MemoryBrake,
        signal_agent: Callable[[int], object],
        overhead: int,
    ) -> None:
        self._sandbox, self._brake, self._signal_agent = sandbox, brake, signal_agent
        self._stream = sandbox.stream.dup()
        self._overhead = overhead
        self._most_overhead = max(MOST_OVERHEAD, overhead)
        """More than usual while gVisor has yet to give back what a save or restore took."""
        self._turn = threading.Lock()
        self.loans = 0
        self.recovering = False
        """Whether the sandbox is over its limit, or was when the guard gave up."""
        threading.Thread(target=self._run, name="memory-guard", daemon=True).start()

    @property
    def must_run(self) -> bool:
        """Whether the sandbox has memory to give back, which it could not do if it were paused."""
        return self.recovering or self._most_overhead > MOST_OVERHEAD

    @contextmanager
    def standing_by(self, loan: int) -> Iterator[None]:
        """Lends the sandbox memory for gVisor's own work, for which no process is to be killed.

        If the sandbox is over its limit, that is dealt with first.
        """
        with self._turn:
            self._brake.release(loan)
            try:
                yield
            finally:
                with suppress(OSError):  # It has been killed.
                    self._most_overhead = max(self._most_overhead, self._brake.not_shared())
                    self._allow_for_gvisor()
                    if not self._brake.apply():
                        self._enforce(must=True)

    def _run(self) -> None:
        with self._stream, closing(self._brake), suppress(OSError):  # The cgroup has been removed.
            self._brake.add_warnings()
            while self._brake.wait(self._stream.fileno(), _REVIEW_SECONDS):
                with self._turn:
                    self._enforce(must=not self._take_back())
                time.sleep(_LOOK_SECONDS)  # Heavy use of files gives warnings without end.
        # With nobody to release the brake, it could only hang.
        self._sandbox.kill()

    def _enforce(self, must: bool = False) -> None:
        self._allow_for_gvisor()
        self.recovering = must or self._brake.excess() > 0
        if self.recovering and not self._recover():
            self._sandbox.kill()
        else:
            self.recovering = False

    def _allow_for_gvisor(self) -> None:
        """gVisor keeps what a crowd of processes cost it, so no kill would give that back.

        The processes' own memory is shared memory to the host, so the rest is gVisor's.
        """
        more = min(self._brake.not_shared(), self._most_overhead) - self._overhead
        if more > _GROWTH // 2:
            self._overhead += more
            self._brake.raise_by(more)

    def _take_back(self) -> bool:
        """Lowers the limit as gVisor shrinks. Returns False if processes have filled the gap."""
        if self._most_overhead == MOST_OVERHEAD:
            return True
        most = max(MOST_OVERHEAD, self._brake.not_shared() + _SLACK)
        self._most_overhead = min(self._most_overhead, most)
        less = max(0, self._overhead - self._most_overhead)
        self._overhead -= less
        return not less or self._brake.lower_by(less)

    def _recover(self) -> bool:
        """Returns whether the sandbox came back under its limit in time."""
        brake, now = self._brake, self._sandbox.now
        deadline, insist_at, least = now() + PATIENCE, now() + _INSIST_SECONDS, brake.excess()
        self._sandbox.resume()  # A paused one could free nothing.
        self._signal_agent(MEMORY_IS_SHORT)
        brake.release(0)
        with ExitStack() as loan:
            lent = False
            while (excess := brake.excess()) > 0 or not brake.apply():
                if now() >= deadline:
                    return False
                if not lent and excess > MOST_OVERRUN // 2:
                    lent = True
                    self.loans += 1
                    brake.release(loan.enter_context(loans.take(MOST_LENT)))
                elif excess < least - _GROWTH:  # gVisor is still freeing a dead process's memory.
                    least, insist_at = excess, now() + _INSIST_SECONDS
                elif now() >= insist_at and brake.excess() >= max(excess, 1):  # Not on old news.
                    insist_at = now() + _INSIST_SECONDS
                    self._signal_agent(MEMORY_IS_STILL_SHORT)
                elif excess > least + _GROWTH:
                    least = excess
                    self._signal_agent(MEMORY_IS_SHORT)
                time.sleep(_LOOK_SECONDS)
                self._allow_for_gvisor()
        return True
