"""Counts each account's requests, those with a key and those of its addresses' visitors alike."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from goldcage_servers.gateway.limits import Buckets
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.settings import GatewaySettings


class RequestCounts:
    """Holds accounts to the settings `rate` and `max_open`."""

    def __init__(self, options: GatewaySettings) -> None:
        self._options, self._rates = options, Buckets(options.rate)
        self._open: Counter[str] = Counter()

    def check(self, account: str) -> None:
        """Raises if the account may not begin another request now."""
        options = self._options
        if delay := self._rates.delay(account):
            detail = f"a tenant may send {options.rate:,g} requests a second; slow down"
            raise Problem(429, detail, retry_after=delay)
        if self._open[account] >= options.max_open:
            raise Problem(429, f"a tenant may have {options.max_open:,} requests open at once")

    def take(self, account: str) -> None:
        """Checks, and then counts a request towards the rate."""
        self.check(account)
        self._rates.take(account)

    @contextmanager
    def counted(self, account: str) -> Iterator[None]:
        """Counts a request as open."""
        self._open[account] += 1
        try:
            yield
        finally:
            self._open[account] -= 1
