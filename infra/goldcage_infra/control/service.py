"""`goldcage control`: runs the reaper, sends webhooks and publishes figures. Copies are safe."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import ClassVar

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.archiver import Archiver
from goldcage_core.ledger.jobs.admin import Admin, QueueStanding
from goldcage_core.ledger.jobs.whole_workers import whole_workers
from goldcage_core.ledger.storage import Storage
from goldcage_core.ledger.webhooks.outbox import Outbox
from goldcage_core.policy import PolicyFile
from goldcage_infra.control.aws.publisher import Publisher
from goldcage_infra.control.webhooks.sender import Sender, WebhookSettings
from goldcage_workers.aws.settings import AwsSettings
from goldcage_workers.process.monitor import Monitor, Reading, lack_of_room
from goldcage_workers.process.signals import StopRequests
from goldcage_workers.settings import MonitorSettings

log = logging.getLogger(__name__)

HOLDERS = 20
"""Tenants that have metrics of their own: those that hold the most."""

Values = Iterator[tuple[float, dict[str, str]]]


class ControlSettings(MonitorSettings):
    """The `[control]` table of settings."""

    table: ClassVar[str] = "control"


def serve(settings: Settings, options: ControlSettings) -> None:
    """Runs control until SIGTERM or SIGINT."""
    requests, stop = StopRequests(), threading.Event()
    with Ledger(settings) as ledger:
        outbox = Outbox(ledger.connection)
        sender = Sender(outbox, PolicyFile(settings.policy), WebhookSettings.load())
        for warning in ledger.admin.warnings():
            log.warning("advice", extra={"advice": warning})
        reaper = threading.Thread(target=ledger.reaper.run, args=[stop], daemon=True)
        reaper.start()
        sender.start()
        sweeper = threading.Thread(target=ledger.sweeper.run, args=[stop], daemon=True)
        sweeper.start()
        archiver = Archiver(ledger.connection)
        archiving = threading.Thread(target=archiver.run, args=[stop], daemon=True)
        archiving.start()
        if (aws := AwsSettings.load()).fleet:
            publisher = Publisher(aws, ledger.admin, ledger.storage)
            threading.Thread(target=publisher.run, args=[stop], daemon=True).start()

        def stopped() -> str | None:
            if not reaper.is_alive():
                return "the reaper has stopped"
            if ledger.connection.objects and not sweeper.is_alive():
                return "the sweeper has stopped"
            if not archiving.is_alive():
                return "the archiver has stopped"
            return None if sender.alive else "the sender of webhooks has stopped"

        def held_up() -> str | None:
            problem = ledger.reaper.problem or sender.problem or ledger.sweeper.problem
            return problem or archiver.problem or lack_of_room(ledger.storage)

        monitor = Monitor(options, healthy=stopped, ready=held_up)
        with closing(monitor):
            _publish(monitor, ledger.admin, outbox, ledger.storage)
            log.info("control ready")
            requests.wait()
            stop.set()
            sender.stop(2)
            reaper.join(2)


def _publish(monitor: Monitor, admin: Admin, outbox: Outbox, storage: Storage) -> None:
    def by_queue(read: Callable[[QueueStanding], float]) -> Values:
        for queue in admin.overview(patience=0).queues:
            yield read(queue), {"risk": queue.risk.value}

    def capacity(count_slots: bool) -> Values:
        ready = whole_workers(each for each in admin.workers(patience=0) if each.state == "ready")
        for risk in Risk:
            sizes = [worker.slots for worker in ready if worker.queue == risk]
            yield sum(sizes) if count_slots else len(sizes), {"risk": risk.value}

    def results() -> Values:
        for queue in admin.overview(patience=0).queues:
            for status, count in queue.totals.items():
                yield count, {"risk": queue.risk.value, "status": status.value}

    def dead_letters() -> Values:
        yield admin.overview(patience=0).dead_letters, {}

    def webhooks_pending() -> Values:
        yield outbox.totals(patience=0)["pending"], {}

    def webhooks_ended() -> Values:
        totals = outbox.totals(patience=0)
        for state in ("delivered", "failed"):
            yield totals[state], {"state": state}

    def room(figure: str) -> Values:
        standing = storage.standing(holders=0, patience=0)
        for place, each in (("redis", standing.redis), ("store", standing.store)):
            if each and (value := getattr(each, figure)) is not None:
                yield value, {"place": place}

    def held() -> Values:
        for holder in storage.standing(HOLDERS, patience=0).holders:
            yield holder.redis_bytes, {"tenant": holder.tenant, "place": "redis"}
            yield holder.store_bytes, {"tenant": holder.tenant, "place": "store"}

    def waiting() -> Values:
        yield storage.standing(holders=0, patience=0).waiting, {}

    def watch(name: str, text: str, read: Reading, unit: str = "", total: bool = False) -> None:
        def unless_unreachable() -> Values:
            # No figure is better than a false zero, on which a fleet would scale in.
            with suppress(GoldcageError):
                yield from read()

        monitor.watch(f"goldcage.{name}", text, unless_unreachable, unit, total)

    watch("queue.queued", "Jobs due and not running", partial(by_queue, lambda q: q.queued))
    watch("queue.delayed", "Jobs not yet due", partial(by_queue, lambda q: q.delayed))
    watch("queue.running", "Jobs running", partial(by_queue, lambda q: q.running))
    watch("queue.paused", "1 while paused", partial(by_queue, lambda q: int(q.paused)))
    watch("queue.oldest_wait", "The longest wait", partial(by_queue, lambda q: q.oldest_wait), "s")
    watch("queue.workers", "Workers taking jobs", partial(capacity, False))
    watch("queue.slots", "Their slots", partial(capacity, True))
    watch("results", "Final results", results, total=True)
    watch("dead_letters", "Dead letters awaiting replay", dead_letters)
    watch("storage.capacity", "What tenants may fill", partial(room, "capacity"), "By")
    watch("storage.used", "What is in use", partial(room, "used"), "By")
    watch("storage.reserved", "Set aside for running jobs", partial(room, "reserved"), "By")
    watch("storage.free", "Left until jobs are refused", partial(room, "free"), "By")
    watch("storage.held", "What the largest holders have", held, "By")
    watch("storage.waiting", "Jobs that wait for room", waiting)
    watch("webhooks.pending", "Webhooks awaiting delivery", webhooks_pending)
    watch("webhooks.ended", "Webhooks delivered or given up", webhooks_ended, total=True)
