"""Puts a worker's parts together, and tells the ledger how they are."""

import hashlib
import logging
import threading
from contextlib import ExitStack, closing
from functools import partial

from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.policy import PolicyFile
from goldcage_workers.attempts.context import AttemptContext
from goldcage_workers.attempts.lease import Leases
from goldcage_workers.attempts.live_log import LogSender
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.consumer import Broker
from goldcage_workers.intake.headroom import MIB
from goldcage_workers.intake.promises import Promised, Promises
from goldcage_workers.intake.slots import Slots
from goldcage_workers.intake.threads import Threads
from goldcage_workers.pools.runtime_pools import RuntimePools
from goldcage_workers.process.dispatcher import Dispatcher
from goldcage_workers.process.drain import Drain
from goldcage_workers.process.duties import Duties
from goldcage_workers.process.host_room import HostRoom
from goldcage_workers.process.metrics import WorkerMetrics
from goldcage_workers.process.monitor import Monitor, lack_of_room
from goldcage_workers.runtimes.host.board import board
from goldcage_workers.runtimes.host.host_disk import host_disk
from goldcage_workers.runtimes.host.own_cgroup import host_memory, own_cgroup
from goldcage_workers.sessions.intake import ProcessThreads, steps_broker
from goldcage_workers.sessions.live_streams import LiveStreams
from goldcage_workers.sessions.registry import SessionRegistry
from goldcage_workers.settings import WorkerSettings
from goldcage_workers.snapshots.store import SnapshotStore

log = logging.getLogger(__name__)

MOST_SHOWN = 100
"""Snapshots that a heartbeat names as at hand. They are those that were used last."""


class Worker:
    """One worker process's parts.

    It raises on construction if it cannot serve. `stack` closes all that it opens.
    """

    def __init__(
        self,
        settings: Settings,
        options: WorkerSettings,
        stack: ExitStack,
        worker_id: str,
        *,
        on_aws: bool = False,
        child: bool = False,
    ) -> None:
        self.id = worker_id
        self.slots = Slots(options.slots, lambda: not self._draining)
        self._settings, self._options, self._stack = settings, options, stack
        self._on_aws = on_aws
        self._draining = False
        self._audit: AuditLog | None = None
        self._runtime_pools = RuntimePools(settings, options)
        self._routing = threading.Lock()

        policy = PolicyFile(settings.policy)
        # A connection for every thread, so that no upload keeps a heartbeat waiting.
        connections = options.slots + options.sessions + 6
        self._ledger = stack.enter_context(Ledger(settings, connections=connections))
        for warning in self._ledger.admin.warnings():
            log.warning("advice", extra={"advice": warning})
        self._snapshots = self._open_snapshots()
        self._leases = Leases(
            self._ledger, self.id, options.lease, self.describe, options.max_outage
        )
        self._stalls = Stalls(self._leases.hurry)
        stack.enter_context(board.joined(settings.home / "boards-v1" / self._board_name()))
        promises = Promises(self._leases, board)
        self._host = HostRoom(settings.home, options, self._leases, promises)
        admission = self._admission = Admission(
            self._ledger,
            self._leases,
            self.slots,
            worker_id=self.id,
            room=self._room,
            runtime_of=self._runtime_pools.runtime_of,
            session_room=self._session_room,
            capacity=self._host.capacity,
            promises=promises,
        )
        self._broker = Broker(
            self._ledger, self.slots, self.id, self._serves, admission.admit, admission.instead
        )
        self._sessions = SessionRegistry(
            self._ledger, policy, options, self._session_ended, self._saved, self._stalls
        )
        self.drain = Drain(options, self.slots, self._leases, self._sessions, self._stalls)
        self._streams = LiveStreams(self._ledger, self._sessions, policy)
        host_disk(settings.home.absolute()).reserve = options.reserve_mb * MIB
        self._runtime_pools.open(
            stack,
            warm_mb=self._host.memory().afforded(options.warm_budget_mb()),
            fit=self._check_fit,
            on_change=self._changed,
            snapshots=self._snapshots,
        )
        audit = self._audit = stack.enter_context(AuditLog(settings, self.id))
        # On AWS, control always runs, and it alone may delete.
        duties = Duties(self._ledger, audit, self.id, sweeps=not self._on_aws)
        stack.callback(duties.close)
        self._leases.on_answer = duties.follow
        self._leases.fit = lambda: duties.sound() and not (self._draining or self._problem())
        context = AttemptContext(
            policy=policy,
            audit=audit,
            logs=LogSender(),
            stalls=self._stalls,
            lend_slot=self.slots.lent,
            on_save=self._saved,
        )
        for_processes = stack.enter_context(Ledger(settings)).connection

        monitor = Monitor(options, healthy=self.unhealthy, ready=self.unready, listens=not child)
        stack.callback(monitor.close)
        self._metrics = WorkerMetrics(monitor, self.describe)
        self._take = Dispatcher(
            context=context,
            processes=ProcessThreads(for_processes, context),
            runtime_pools=self._runtime_pools,
            sessions=self._sessions,
            drain=self.drain,
            metrics=self._metrics,
            slots=self.slots,
        ).take

    def start(self) -> None:
        for runtime_pool in self._runtime_pools:
            runtime_pool.warm_up()
        self._broker.listen(self._options.risk, partial(self._take, self._admission))
        self._changed()
        self._stack.callback(self._leases.close)
        self._leases.start()

        if self._options.sessions and (holder := self._runtime_pools.for_sessions()):
            streams = self._streams
            self._ledger.live.listen(self.id, streams.accept, streams.attend, self._leases.sessions)
            parts = self._ledger, self._leases, self._sessions.turns
            steps = steps_broker(*parts, worker_id=self.id, runtime=holder.runtime, take=self._take)
            self._consume(steps)
        self._consume(self._broker)

    def busy(self) -> bool:
        return bool(self._leases.all())

    def broken(self) -> bool:
        """Says whether no runtime works. Trouble with Redis is not this host's fault."""
        return all(runtime_pool.health.problem for runtime_pool in self._runtime_pools)

    def start_draining(self) -> None:
        """Takes no more jobs, and starts to move its sessions."""
        self._draining = True
        self._changed()
        counts = {"running": len(self._leases.jobs()), "sessions": len(self._leases.sessions())}
        log.info("draining", extra=counts)
        self.drain.move_sessions()

    def _board_name(self) -> str:
        """Peers serve one fleet, and draw on the same memory, which a cgroup's limit sets apart."""
        cgroup = own_cgroup().folders["memory"] if host_memory().limited else ""
        shared = f"{self._ledger.connection.address} {cgroup}"
        return hashlib.sha256(shared.encode()).hexdigest()[:16]

    def _open_snapshots(self) -> SnapshotStore | None:
        if not self._ledger.connection.objects:
            return None
        room = self._options.snapshot_cache_mb * MIB, self._options.reserve_mb * MIB
        store = SnapshotStore(self._ledger.connection, self._settings.home.absolute(), *room)
        return self._stack.enter_context(closing(store))

    def _consume(self, broker: Broker) -> None:
        threads = Threads(broker, broker.slots.size)
        broker.slots.add_thread = threads.add
        with self._routing:
            threads.start()
        self._stack.callback(threads.stop, timeout=0)

    def _room(self, queue: str, promised: Promised, jobs: int) -> int | None:
        if not self._serves(queue):
            return 0
        return self._host.for_jobs(promised, jobs)

    def _session_room(self) -> int:
        if self._draining or not self._runtime_pools.for_sessions():
            return 0
        return self._host.for_sessions()

    def _session_ended(self, state: str) -> None:
        self._metrics.session_ended(state)
        self._leases.hurry()

    def _saved(self, cause: str, succeeded: bool, seconds: float) -> None:
        self._metrics.saved(cause, succeeded, seconds)

    def _check_fit(self) -> None:
        if shortage := self._host.shortage():
            raise HostError(shortage)
        if self._audit:
            self._audit.check()
        # With too few replicas, every attempt would be refused its beginning.
        self._ledger.connection.check_replicas()

    def _serves(self, queue: str) -> bool:
        return not self._draining and self._runtime_pools.serve(queue)

    def unhealthy(self) -> str | None:
        return self._runtime_pools.unhealthy()

    def unready(self) -> str | None:
        if self._draining:
            return "draining"
        return self._leases.problem or self._problem() or lack_of_room(self._ledger.storage)

    def _problem(self) -> str | None:
        """Says what keeps this worker from its work, other than its link to Redis."""
        return self._runtime_pools.problem() or self._broker.problem or self._stalls.problem

    def _changed(self) -> None:
        """Follows the host's images and health, and tells the ledger."""
        with self._routing:
            self._runtime_pools.reroute()
            for queue in self._runtime_pools.routes:
                self._broker.declare_queue(queue)
        self._leases.hurry()

    def describe(self) -> WorkerInfo:
        runtime_pools = self._runtime_pools
        sound = [
            queue
            for queue, runtime_pool in runtime_pools.routes.items()
            if not runtime_pool.problem
        ]
        broken = all(runtime_pool.problem for runtime_pool in runtime_pools)
        return WorkerInfo(
            id=self.id,
            queue=self._options.risk,
            queues=[] if self._draining else sound,
            runtime=", ".join(runtime_pool.runtime.name for runtime_pool in runtime_pools),
            state="draining" if self._draining else "broken" if broken else "ready",
            problem=self._problem() or "",
            slots=self.slots.size,
            busy=len(self._leases.jobs()),
            sessions=len(self._leases.sessions()),
            session_room=self._session_room(),
            streams=True,
            saves=self._snapshots is not None,
            snapshots=self._snapshots.held()[:MOST_SHOWN] if self._snapshots else [],
            most_memory_mb=self._host.capacity().most_memory_mb,
            warm=sum(runtime_pool.pool.idle() for runtime_pool in runtime_pools),
            pools=[
                shape | {"runtime": runtime_pool.runtime.name}
                for runtime_pool in runtime_pools
                for shape in runtime_pool.pool.shapes()
            ],
            images=[
                name for runtime_pool in runtime_pools for name in runtime_pool.health.image_names
            ],
        )
