"""Divides the gateway's memory and threads among tenants, so that none can take the last."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LEAD = 7
"""A tenant may hold this many times what is left free. Alone, it has seven eighths."""


class Shares:
    """An amount of something, of which each account may always have `least`.

    It belongs to the event loop's thread.
    """

    def __init__(self, total: int, least: int = 1) -> None:
        self._free, self._least = total, least
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}

    def fits(self, account: str, amount: int = 0) -> bool:
        """Says whether the account may have so much more. Its first may be of any size."""
        held = self._held[account]
        return not held or held + amount <= max(self._least, LEAD * (self._free - amount))

    def take(self, account: str, amount: int) -> bool:
        """Takes it if it fits, unless that would pass one of the account's who waits for less."""
        line = self._waiting.get(account)
        if (line and line[0][0] <= amount) or not self.fits(account, amount):
            return False
        self._count(account, amount)
        return True

    def ask(self, account: str, amount: int) -> asyncio.Future[None]:
        """Joins the account's line. The future is done once it has the amount."""
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(account, deque()).append((amount, granted))
        self._serve()
        return granted

    def give_back(self, account: str, amount: int) -> None:
        self._count(account, -amount)
        self._serve()

    @contextmanager
    def charged(self, account: str, amount: int) -> Iterator[None]:
        """Counts what is in use already, whether it fits or not."""
        self._count(account, amount)
        try:
            yield
        finally:
            self.give_back(account, amount)

    def _count(self, account: str, amount: int) -> None:
        self._free -= amount
        self._held[account] += amount
        if not self._held[account]:
            del self._held[account]

    def _serve(self) -> None:
        holding: Callable[[str], int] = self._held.__getitem__
        for account in sorted(self._waiting, key=holding):
            line = self._waiting[account]
            while line and (line[0][1].done() or self.fits(account, line[0][0])):
                amount, granted = line.popleft()
                if not granted.done():
                    self._count(account, amount)
                    granted.set_result(None)
            if not line:
                del self._waiting[account]
