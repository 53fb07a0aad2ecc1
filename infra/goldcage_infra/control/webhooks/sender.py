"""Leases what is due in the outbox, and delivers each entry on a thread of its own."""

import logging
import random
import ssl
import threading
import time
from contextlib import closing
from pathlib import Path

from pydantic import Field

from goldcage_core.config.settings import Section
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.options import DAY
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.webhooks.outbox import Notice, Outbox, Shares
from goldcage_core.policy import PolicyFile
from goldcage_infra.control.webhooks import message
from goldcage_infra.control.webhooks.post import Destination, Undelivered, locate, post, until
from goldcage_workers.egress import addresses, tls

log = logging.getLogger(__name__)

FIRST_DELAY, LONGEST_DELAY = 5.0, 3600.0
LOOK_AGAIN = 10.0
"""Seconds between unprompted looks, which find what a sender that died had in hand."""
SHARES = Shares()


class WebhookSettings(Section):
    """The `[webhooks]` table."""

    table = "webhooks"

    timeout: float = Field(default=15, gt=0, le=300)
    """Seconds that one try may take."""
    retry_for: float = Field(default=DAY, ge=0, le=30 * DAY)
    """Seconds from the first try to the last."""
    ca_file: Path | None = None
    """Certificate authorities that are trusted besides the host's own."""

    def trust(self) -> ssl.SSLContext:
        return tls.verifying(self.ca_file, self.table)


def next_delay(notice: Notice, fault: Undelivered, retry_for: float) -> float | None:
    """Gives the seconds until the next try, or None if there is to be none."""
    left = retry_for - notice.age / 1000
    if fault.final or left <= 0:
        return None
    backoff = min(FIRST_DELAY * 2.0 ** min(notice.tries - 1, 20), LONGEST_DELAY)
    return min(max(backoff * random.uniform(0.75, 1), fault.retry_after), LONGEST_DELAY, left)


class Sender:
    """Delivers the outbox's webhooks. Any number of senders share the work."""

    def __init__(
        self,
        outbox: Outbox,
        policy: PolicyFile,
        options: WebhookSettings,
        resolver: addresses.Resolver = addresses.resolve,
    ) -> None:
        self._outbox, self._policy, self._options = outbox, policy, options
        self._resolver = resolver
        self._tls = options.trust()
        self.problem: str | None = None
        """Why the outbox could not be read, if it could not at the last look."""
        self._in_hand: dict[threading.Thread, Notice] = {}
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="webhooks", daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace: float) -> None:
        """Stops sending. What is in hand after `grace` seconds goes again when its lease ends."""
        deadline = time.monotonic() + grace
        self._stopping.set()
        self._wake.set()
        self._thread.join(grace)
        for thread in self._in_hand.copy():
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        with closing(self._outbox.listen(Inbox(self._wake.set))):
            while not self._stopping.is_set():
                try:
                    seconds = self._dispatch()
                except GoldcageError as error:
                    if not self.problem:
                        log.warning("cannot send webhooks", extra={"cause": str(error)})
                    self.problem = str(error)
                    self._stopping.wait(1)
                else:
                    self.problem = None
                    self._wake.wait(seconds)
                self._wake.clear()

    def _dispatch(self) -> float:
        """Starts what is due, and gives the seconds until it is worth looking again."""
        in_hand = self._in_hand.copy().values()
        notices, wait = self._outbox.lease(2 * self._options.timeout, SHARES, in_hand)
        for notice in notices:
            thread = threading.Thread(target=self._carry, args=[notice], daemon=True)
            self._in_hand[thread] = notice
            thread.start()
        return 0 if notices else min(wait or LOOK_AGAIN, LOOK_AGAIN)

    def _carry(self, notice: Notice) -> None:
        fields = {"job_id": notice.id, "tenant": notice.tenant, "tries": notice.tries}
        try:
            if (fault := self._try(notice)) is None:
                self._outbox.settle(notice)
                log.info("webhook delivered", extra=fields)
            else:
                delay = next_delay(notice, fault, self._options.retry_for)
                self._outbox.settle(notice, str(fault), delay)
                event = "webhook given up" if delay is None else "webhook will be tried again"
                log.warning(event, extra=fields | {"cause": str(fault)})
        except GoldcageError as error:  # Its lease will lapse.
            log.warning("webhook interrupted", extra=fields | {"cause": str(error)})
        finally:
            del self._in_hand[threading.current_thread()]
            self._wake.set()

    def _try(self, notice: Notice) -> Undelivered | None:
        deadline = time.monotonic() + self._options.timeout
        try:
            to = Destination.of(notice.url)
            listed = self._policy.current().webhook_hosts(notice.tenant)
            found = locate(to, listed, until(deadline, self._resolver, notice.tenant))
            body, secrets = message.body(notice), self._outbox.secrets(notice.tenant)
            headers = message.headers(notice, body, secrets, time.time())
            post(to, found, headers, body, tls=self._tls, deadline=deadline)
        except Undelivered as fault:
            return fault
        except GoldcageError:
            raise
        except Exception as error:  # Its message could quote the URL.
            return Undelivered(f"the sender failed with {type(error).__name__}")
        return None
