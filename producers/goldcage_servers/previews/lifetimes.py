"""Cuts the requests that are open at an address when it stops."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.access import keys
from goldcage_core.ledger.access.addresses import Addresses, Found
from goldcage_servers.gateway.state import Gateway

log = logging.getLogger(__name__)

RECHECK = 2.0
"""Seconds between looks at an address in use, for its session's end or a revocation unheard."""

Cut = Callable[[], object]


class Lifetimes:
    """Watches each address that has requests open, once however many they are."""

    def __init__(self, gateway: Gateway, addresses: Addresses) -> None:
        self._gateway, self._addresses = gateway, addresses
        self._open: dict[str, tuple[set[Cut], asyncio.Task[None]]] = {}

    @contextmanager
    def watching(self, label: str, found: Found, cut: Cut) -> Iterator[None]:
        """Calls `cut` once the address stops, or the gateway does."""
        loop = asyncio.get_running_loop()
        if label not in self._open:  # In a context of its own, as it outlives this visit.
            self._open[label] = (
                set(),
                loop.create_task(self._watch(label, found), context=Context()),
            )
        cuts, watch = self._open[label]
        cuts.add(cut)
        expiry = loop.call_later(found.seconds_left, cut)  # This needs no Redis.
        try:
            yield
        finally:
            expiry.cancel()
            cuts.remove(cut)
            if not cuts:
                watch.cancel()
                del self._open[label]

    async def _watch(self, label: str, found: Found) -> None:
        gateway, topic = self._gateway, keys.topic(found.address.key_id or "")
        with gateway.waiter() as waiter:
            gateway.listener.add(topic, waiter.inbox)
            try:
                while True:
                    await waiter.wait(RECHECK)
                    waiter.inbox.take()
                    if gateway.closing or not await self._in_force(label):
                        for cut in list(self._open[label][0]):
                            cut()
            finally:
                gateway.listener.remove(topic, waiter.inbox)

    async def _in_force(self, label: str) -> bool:
        try:
            with suppress(GoldcageError):  # While Redis is away, nothing reaches the sandbox.
                return bool(await self._gateway.ask(self._addresses.find, label))
        except Exception as error:
            log.error("cannot check an address", extra={"error": type(error).__name__})
            return False
        return True
