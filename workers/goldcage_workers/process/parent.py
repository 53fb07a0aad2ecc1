"""A worker of several processes. Their parent runs no job, and speaks for all of them."""

import itertools
import logging
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError, HostError
from goldcage_workers.aws.member import Member
from goldcage_workers.intake.headroom import Host
from goldcage_workers.process import channel, serving
from goldcage_workers.process.children import Child
from goldcage_workers.process.combined import Combined
from goldcage_workers.process.monitor import Server
from goldcage_workers.process.signals import StopRequests
from goldcage_workers.settings import WorkerSettings

log = logging.getLogger(__name__)


def serve(settings: Settings, options: WorkerSettings) -> None:
    """Serves as `serving.serve` does, and through it if one process is enough."""
    if options.process_count() == 1:
        serving.serve(settings, options)
        return
    requests = StopRequests()
    with ExitStack() as stack:
        member = serving.join_host(settings, options, requests, stack)
        parent = _Parent(settings, options, requests, member)
        if options.port is not None:
            combined = Combined(parent.children, options.risk)
            server = Server(options, combined.unhealthy, combined.unready, combined.metrics)
            stack.enter_context(closing(server))
        stack.callback(parent.drain)
        if parent.start():
            if member:
                member.start(busy=parent.busy, broken=parent.broken)
            while not parent.pass_on(0.25):
                pass


def parts(options: WorkerSettings) -> list[WorkerSettings]:
    """Divides a worker's totals among its processes. What they share stays whole."""
    count = options.process_count()
    totals = {"slots": options.slots, "sessions": options.sessions, "warm": options.warm}
    totals["warm_mb"] = Host.measure(Path("/")).afforded(options.warm_budget_mb())

    def part(place: int) -> WorkerSettings:
        own = {name: n and n // count + (place < n % count) for name, n in totals.items()}
        return options.model_copy(update=own | {"processes": count})

    return [part(place) for place in range(count)]


class _Parent:
    """Starts the children, and passes on to them the signals and AWS's notices."""

    def __init__(
        self,
        settings: Settings,
        options: WorkerSettings,
        requests: StopRequests,
        member: Member | None,
    ) -> None:
        self._id = serving.new_id(member)
        self._settings, self._options = settings, options
        self._requests, self._member = requests, member
        self._serials = itertools.count(1)
        self._notice: channel.Leave | None = None
        self._told = False
        self.children = [Child(partial(self._first_words, part)) for part in parts(options)]

    def start(self) -> bool:
        """Says whether all serve, or were told to go first. Raises if one cannot serve."""
        # One goes ahead, to find what is wrong with the host and to fill its caches.
        for group in (self.children[:1], self.children[1:]):
            for child in group:
                child.start()
            for child in group:
                while not child.settled.wait(0.02):
                    if self.pass_on(0.001):
                        return False
                if not child.runtime:
                    failure = child.failure or channel.Failed("a process ended", by_the_host=False)
                    raise (HostError if failure.by_the_host else GoldcageError)(failure.cause)
        options = self._options
        shown = {"id": self._id, "queue": options.risk, "runtime": self.children[0].runtime}
        sizes = {"slots": options.slots, "processes": len(self.children)}
        log.info("worker ready", extra=shown | sizes)
        return True

    def busy(self) -> bool:
        return any((standing := child.standing) and standing.busy for child in self.children)

    def broken(self) -> bool:
        return all(child.broken() for child in self.children)

    def pass_on(self, seconds: float) -> bool:
        """Waits so long for a signal, and says whether the children have been told to go."""
        if self._requests.wait(seconds):
            self._order(channel.Stop())
        member = self._member
        if member and member.leaving and (notice := channel.Leave(member.deadline)) != self._notice:
            self._notice = notice
            self._order(notice)
        return self._told

    def drain(self) -> None:
        if not self._told:
            self._order(channel.Stop())
        while any(child.alive() for child in self.children):
            self.pass_on(0.02)

    def _order(self, message: channel.Stop | channel.Leave) -> None:
        self._told = True
        for child in self.children:
            child.order(message)

    def _first_words(self, part: WorkerSettings) -> channel.Start:
        serial, on_aws = next(self._serials), self._member is not None
        return channel.Start(f"{self._id}.{serial}", self._settings, part, on_aws, serial == 1)
