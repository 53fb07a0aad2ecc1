"""What a gateway's requests share: the ledger, one subscription and a few threads."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from starlette.requests import Request

from goldcage import AsyncClient
from goldcage.server_api import BRIEFLY, Call, Deadline, RedisBackend, Sleep, borrowed_client
from goldcage_core.config.settings import Settings
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.options import MIB
from goldcage_core.errors import Unavailable
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.access.annotations import Annotations
from goldcage_core.ledger.access.keys import Keys, gateway_listener
from goldcage_core.ledger.content.uploads import Uploads
from goldcage_core.patience import patience
from goldcage_core.policy import Policy, PolicyFile
from goldcage_servers.gateway.request_counts import RequestCounts
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.shares import Shares
from goldcage_servers.gateway.stream_counts import StreamCounts
from goldcage_servers.gateway.threads import Threads
from goldcage_servers.gateway.visits import Buffers, Visit, current

T = TypeVar("T")
P = ParamSpec("P")

THREADS = 8
TRANSFERS = 32
"""Threads that move pieces of answers, whose room is set aside."""
READS = 4
"""Those for work that holds results whole."""
COPIES = 4
"""Those for submissions that copy files. With no store they hold them whole, so half do."""
DIALS = 32
"""Those that wait for a worker to accept a live stream."""
LEAST_BUFFER = 8 * MIB
"""Bytes of each kind that a tenant may have, whatever the others hold."""
UPLOADS = 16
"""Of one tenant at once. Each holds a thread, and more wait their turn."""
PATIENCE = 2.0
"""Seconds that a request outlasts an outage. Its client can try again; a thread is scarce."""

_END = object()


class Stopping(Unavailable):
    """The gateway is stopping, so it ended a call that would have slept."""


class Waiter:
    """Wakes one waiting request: for its jobs, when its client goes, or when the gateway stops."""

    def __init__(self, request: Request | None, visit: Visit) -> None:
        self._loop, self._request, self._visit = asyncio.get_running_loop(), request, visit
        self._woken = asyncio.Event()
        self.inbox = Inbox(self.wake)

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._woken.set)

    async def wait(self, seconds: float) -> None:
        """Sleeps until it is woken, or raises `ClientDisconnect` if its request's client goes."""
        if self._request:
            self._visit.check()
            self._request.scope["goldcage.body"].release()
        timer = self._loop.call_later(seconds, self._woken.set)
        try:
            with self._visit.on_hang_up(self._woken.set) if self._request else nullcontext():
                await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()
        if self._request:
            self._visit.check()


class Gateway:
    """Holds what requests share, and drives their calls. Nothing connects until it is used."""

    def __init__(self, settings: Settings, options: GatewaySettings) -> None:
        seconds = min(settings.redis_patience, PATIENCE)
        self.settings = settings.model_copy(update={"redis_patience": seconds})
        self.options = options
        self.ledger = Ledger(self.settings, THREADS)
        self.ledger.connection.fail_fast()
        self.keys = Keys(self.ledger.connection)
        self.annotations = Annotations(self.ledger.connection)
        self.listener = gateway_listener(self.ledger.connection)
        self.policy_file = PolicyFile(settings.policy)
        self.uploads = Uploads(self.ledger.connection, options.upload_quota_mb << 20)
        self.uploading = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, UPLOADS))
        self.requests = RequestCounts(options)
        self.streams = StreamCounts(options.max_streams)
        self.closing = False
        self._waiters: set[Waiter] = set()
        room = options.buffer_mb * MIB
        self.buffers = Buffers(*(Shares(size, LEAST_BUFFER) for size in (room, room, room // 3)))
        self._threads = Threads(THREADS, "gateway")
        self._transfers = Threads(TRANSFERS, "transfer", long=True)
        self._reads = Threads(READS, "read", long=True)
        self._dials = Threads(DIALS, "dial", long=True)
        copies = COPIES if self.ledger.connection.objects else COPIES // 2
        self._copies = Threads(copies, "copy", long=True)

    @property
    def visit(self) -> Visit:
        """The request that is being served."""
        return current.get(None) or Visit(self.buffers)

    @property
    def policy(self) -> Policy:
        return self.policy_file.current()

    def backend(self, tenant: str) -> RedisBackend:
        """Makes a tenant's backend, on the shared connections. It is not to be closed."""
        return RedisBackend.borrowed(self.ledger, self.listener, self.policy_file, tenant)

    def client(self, tenant: str) -> AsyncClient:
        """Makes a tenant's client, on the shared threads too. It is not to be closed."""
        return borrowed_client(self.backend(tenant), self)

    async def call(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does short, blocking work."""
        return await self._threads.run(self.visit, partial(work, *args, **kwargs))

    async def ask(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does short work with next to no patience, so that an outage heaps up no requests."""
        with patience(BRIEFLY):
            asked = partial(work, *args, **kwargs)
            return await self._threads.run(self.visit, asked, answers=False)

    async def transfer(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does work that reads content, apart, so that short work never queues behind it."""
        threads = self._transfers if (visit := self.visit).streaming else self._reads
        return await threads.run(visit, partial(work, *args, **kwargs))

    async def copy(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does work that submits much content, apart from all that reads it."""
        return await self._copies.run(self.visit, partial(work, *args, **kwargs))

    async def dial(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does work that waits for a worker, apart, as one that has died is slow to give up on."""
        return await self._dials.run(self.visit, partial(work, *args, **kwargs), answers=False)

    @contextmanager
    def waiter(self, request: Request | None = None) -> Iterator[Waiter]:
        """Makes a waiter that is woken when the gateway stops."""
        self._waiters.add(waiter := Waiter(request, self.visit))
        try:
            yield waiter
        finally:
            self._waiters.discard(waiter)

    async def one(
        self,
        call: Callable[[Inbox], Call[T]],
        request: Request | None = None,
        deadline: Deadline | None = None,
        *,
        large: bool = False,
    ) -> T:
        """Drives a call that yields one value, and gives that value."""
        values: list[T] = []

        # Set aside on the call's thread, the value costs no turn of its own.
        def sleeps(inbox: Inbox) -> Call[Any]:
            with closing(call(inbox)) as running:
                for each in running:
                    if isinstance(each, Sleep):
                        yield each
                    else:
                        values.append(cast(T, each))

        await anext(self.drive(sleeps, request, deadline, large=large), None)
        (value,) = values
        return value

    async def drive(
        self,
        call: Callable[[Inbox], Call[T]],
        request: Request | None = None,
        deadline: Deadline | None = None,
        *,
        large: bool = False,
    ) -> AsyncGenerator[T, None]:
        """Runs one of the clients' calls, and yields its values. Asleep, it holds no thread.

        The call ends if `request`'s client hangs up. When the gateway stops, the call's
        `deadline` expires; with none, `Stopping` is raised. A `large` call begins by moving files.
        """
        with self.waiter(request) as waiter:
            running, turn, found = call(waiter.inbox), threading.Lock(), None
            threads = self._copies if large else self._threads

            def advance() -> Any:
                with turn:
                    return next(running, _END)

            def close() -> None:
                with turn:  # A cancelled request may have left the call at work.
                    running.close()

            try:
                while (found := await threads.run(self.visit, advance)) is not _END:
                    threads = self._threads
                    if not isinstance(found, Sleep):
                        yield found
                        found = None
                        continue
                    if not self.closing:
                        await waiter.wait(found.seconds)
                        if found.gather:
                            await asyncio.sleep(found.gather)
                    elif not deadline:
                        raise Stopping("this gateway is stopping; send the request again")
                    if self.closing and deadline:
                        deadline.expire()
            finally:
                if found is not _END:
                    threads.pool.submit(close)

    def begin_closing(self) -> None:
        """Ends every wait and stream. Their clients go on at another gateway."""
        self.closing = True
        self.streams.stop()
        for waiter in self._waiters:
            waiter.wake()

    def close(self) -> None:
        for threads in (self._transfers, self._reads, self._copies, self._dials):
            threads.pool.shutdown(wait=False, cancel_futures=True)
        self._threads.pool.shutdown()
        self.listener.close()
        self.ledger.close()
