"""What Goldcage's own servers and command line may use of the client, besides its public names.

The gateway drives the clients' own calls, for many tenants, on connections that it shares among
them. This module is the whole of that interface. It is not for other programs, and may change in
any release.
"""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Protocol, TypeVar

from goldcage._backends import leaving
from goldcage._backends.base import Backend
from goldcage._backends.calls import Call, Deadline, Sleep
from goldcage._backends.maps import Group, Item, Placed
from goldcage._backends.processes import output as process_output
from goldcage._backends.processes.route import Route
from goldcage._backends.processes.starting import find as find_process
from goldcage._backends.processes.starting import starting
from goldcage._backends.processes.writer import MAX_SIGNAL, Writer
from goldcage._backends.redis.addresses import make_url
from goldcage._backends.redis.backend import BRIEFLY, LogUpdate, RedisBackend
from goldcage._backends.redis.sessions import Accepted, RedisSessions
from goldcage._backends.sessions import check_opened
from goldcage._client.asynchronous import AsyncClient
from goldcage._client.driver_async import Actions
from goldcage._client.sync import Client
from goldcage_core.contract.batches import Batch
from goldcage_core.contract.inbox import Inbox

__all__ = [
    "BRIEFLY",
    "MAX_SIGNAL",
    "Accepted",
    "Call",
    "Deadline",
    "Group",
    "Item",
    "LogUpdate",
    "Placed",
    "RedisBackend",
    "RedisSessions",
    "Route",
    "Sleep",
    "Writer",
    "borrowed_client",
    "check_opened",
    "find_process",
    "leaving",
    "make_url",
    "named_batches",
    "process_output",
    "starting",
]

T = TypeVar("T")


class Runner(Protocol):
    """A server's own threads, on which a borrowed client works."""

    async def call(self, work: Callable[..., T], *args: Any) -> T: ...

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T: ...

    def drive(self, call: Callable[[Inbox], Call[T]]) -> AsyncGenerator[T, None]: ...


class _Borrowed:
    def __init__(self, backend: Backend[Any], runner: Runner) -> None:
        self.backend, self.call, self.one = backend, runner.call, runner.one
        self._runner = runner

    def drive(
        self, call: Callable[[Inbox], Call[T]], actions: Actions = ()
    ) -> AsyncGenerator[T, None]:
        if actions != ():
            raise NotImplementedError("a borrowed client runs no batch")
        return self._runner.drive(call)


def borrowed_client(backend: RedisBackend, runner: Runner) -> AsyncClient:
    """Makes a client that runs jobs and sessions on a server's threads. It is not to be closed."""
    return AsyncClient._borrowed(_Borrowed(backend, runner), RedisSessions(backend))


def named_batches(client: Client, *, everyones: bool = False) -> list[Batch]:
    """Lists the named batches of the client's tenant, or all that it may see."""
    return client._backend.batches(everyones)
