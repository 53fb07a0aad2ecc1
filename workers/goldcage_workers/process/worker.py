"""Puts a worker's parts together, and hands each claimed job to its kind of attempt."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import dramatiq

from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.contract import build_jobs
from goldcage_core.errors import GoldcageError, HostError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.archiver import Archiver
from goldcage_core.ledger.jobs.aside import recall_fitting
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.policy import PolicyFile
from goldcage_core.telemetry import logs
from goldcage_workers.attempts.building import Building
from goldcage_workers.attempts.courier import Courier
from goldcage_workers.attempts.from_snapshot import FromSnapshot
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.attempts.live_log import LogSender
from goldcage_workers.attempts.runner import AttemptContext, AttemptRunner
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.consumer import Broker, Slots
from goldcage_workers.intake.headroom import MIB, Capacity, Host
from goldcage_workers.pools.runtime_pools import RuntimePools
from goldcage_workers.process.metrics import WorkerMetrics
from goldcage_workers.process.monitor import Monitor, lack_of_room
from goldcage_workers.runtimes.host.host_disk import host_disk
from goldcage_workers.sessions.intake import ProcessThreads, step_kind, steps_broker
from goldcage_workers.sessions.live_streams import LiveStreams
from goldcage_workers.sessions.opening import Opening
from goldcage_workers.sessions.process_attempt import ProcessAttempt
from goldcage_workers.sessions.registry import SessionRegistry
from goldcage_workers.settings import WorkerSettings
from goldcage_workers.snapshots.store import SnapshotStore

log = logging.getLogger(__name__)

LAST_WORDS, GIVING_UP = 8.0, 2.0
"""Seconds that attempts get to record their endings after the grace, and then that they cannot."""
MEASURE_EVERY = 0.25
"""Seconds for which a reading of the host serves. What is promised to jobs is always current."""
RECALL_EVERY = 5.0
"""Seconds between looks for jobs that were too large for every other worker."""
MOST_SHOWN = 100
"""Snapshots that a heartbeat names as at hand. They are those that were used last."""
DRAINED = "its worker was shut down before it finished"


class Worker:
    """One worker process's parts.

    It raises on construction if it cannot serve. `stack` closes all that it opens.
    """

    def __init__(
        self, settings: Settings, options: WorkerSettings, stack: ExitStack, host: str | None = None
    ) -> None:
        self.id = f"{host or socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.slots = Slots(options.slots, lambda: not self._draining)
        self._settings, self._options, self._stack = settings, options, stack
        self._on_aws = host is not None
        self._draining = self._out_of_grace = False
        self._audit: AuditLog | None = None
        self._measured: tuple[float, Host] | None = None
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
            self._ledger, self.id, options.lease, self._describe, options.max_outage
        )
        self._stalls = Stalls(self._leases.hurry)
        admission = self._admission = Admission(
            self._ledger,
            self._leases,
            self.slots,
            worker_id=self.id,
            room=self._room,
            runtime_of=self._runtime_pools.runtime_of,
            session_room=self._session_room,
            capacity=self._capacity,
        )
        self._broker = Broker(
            self._ledger, self.slots, self.id, self._serves, admission.admit, admission.instead
        )
        self._sessions = SessionRegistry(
            self._ledger, policy, options.sessions, self._session_ended, self._saved
        )
        self._streams = LiveStreams(self._ledger, self._sessions, policy)
        host_disk(settings.home.absolute()).reserve = options.reserve_mb * MIB
        self._runtime_pools.open(
            stack,
            warm_mb=self._memory().afforded(options.warm_mb),
            fit=self._check_fit,
            on_change=self._changed,
            snapshots=self._snapshots,
        )
        audit = self._audit = stack.enter_context(AuditLog(settings, self.id))
        stack.enter_context(Courier(self._ledger, audit, self.id))
        self._context = AttemptContext(
            policy=policy,
            audit=audit,
            logs=LogSender(),
            stalls=self._stalls,
            lend_slot=self.slots.lent,
            on_save=self._saved,
        )
        for_processes = stack.enter_context(Ledger(settings)).connection
        self._processes = ProcessThreads(for_processes, self._context)

        monitor = Monitor(options, healthy=self._runtime_pools.unhealthy, ready=self._unready)
        stack.callback(monitor.close)
        self._metrics = WorkerMetrics(monitor, self._describe)

    def start(self) -> None:
        for runtime_pool in self._runtime_pools:
            runtime_pool.warm_up()
        self._broker.listen(self._options.risk, partial(self._take, self._admission))
        self._changed()
        self._stack.callback(self._leases.close)
        self._leases.start()

        stop_reaping = threading.Event()
        self._stack.callback(stop_reaping.set)
        threading.Thread(target=self._ledger.reaper.run, args=[stop_reaping], daemon=True).start()
        threading.Thread(target=self._recall, args=[stop_reaping], daemon=True).start()
        archive = Archiver(self._ledger.connection).run
        threading.Thread(target=archive, args=[stop_reaping], daemon=True).start()
        if not self._on_aws:  # There, control always runs, and it alone may delete.
            sweep = self._ledger.sweeper.stand_in
            threading.Thread(target=sweep, args=[stop_reaping], daemon=True).start()

        if self._options.sessions and (holder := self._runtime_pools.for_sessions()):
            self._ledger.live.listen(self.id, self._streams.accept, self._streams.attend)
            parts = self._ledger, self._leases, self._sessions.turns
            steps = steps_broker(*parts, worker_id=self.id, runtime=holder.runtime, take=self._take)
            self._consume(steps)
        self._consume(self._broker)
        shown = self._describe().model_dump(include={"id", "queue", "runtime", "slots"})
        log.info("worker ready", extra=shown)

    def busy(self) -> bool:
        return bool(self._leases.all())

    def broken(self) -> bool:
        """Says whether no runtime works. Trouble with Redis is not this host's fault."""
        return all(runtime_pool.health.problem for runtime_pool in self._runtime_pools)

    def drain(self) -> None:
        """Takes no more jobs, and starts to move its sessions."""
        self._draining = True
        self._changed()
        counts = {"running": len(self._leases.jobs()), "sessions": len(self._leases.sessions())}
        log.info("draining", extra=counts)
        if self._options.move_sessions:
            self._sessions.move_all()

    def hurry_sessions(self) -> None:
        """Has the sessions that are left move now, even without their step or their memory."""
        if self._options.move_sessions:
            self._sessions.move_all(short_of_time=True)

    def wait_until_idle(self, seconds: float) -> bool:
        """Waits until nothing runs, and says whether that came in time.

        A session counts until its sandbox is destroyed and the ledger has it back, or ended.
        """
        ends = time.monotonic() + seconds
        while not (self.slots.wait_until_empty(ends - time.monotonic()) and not self.busy()):
            if time.monotonic() >= ends:
                return False
            time.sleep(0.02)
        return True

    def stop_attempts(self, why_sessions_end: str, hurried: Callable[[], bool]) -> None:
        """Ends what still runs, which costs no job a try, and delivers the endings.

        A result in hand is held through an outage of Redis or the store, unless `hurried`.
        A session that is being saved has the same time as a result.
        """
        self._out_of_grace = True
        self.hurry_sessions()
        ends = time.monotonic() + LAST_WORDS
        latest = ends + self._options.max_outage
        while time.monotonic() < min(ends, latest) and not hurried():
            in_hand = [lease for lease in self._leases.all() if lease.has_result]
            moving = self._sessions.on_their_way()
            with_them = [lease for lease in self._leases.all() if lease.claim.job.session in moving]
            self._stop_all_but([*in_hand, *with_them], why_sessions_end)
            if self.wait_until_idle(0.05):
                return
            if in_hand and (self._leases.problem or self._stalls.problem):
                ends = time.monotonic() + LAST_WORDS
        self._stop_all_but([], why_sessions_end)
        self.wait_until_idle(GIVING_UP)

    def _stop_all_but(self, spared: list[Lease], why_sessions_end: str) -> None:
        """A step that is spared keeps its session, whose sandbox holds its files."""
        sessions = {lease.claim.job.session for lease in spared}
        for lease in self._leases.sessions():
            if not lease.stopped and lease.claim.job.session not in sessions:
                lease.excuse(why_sessions_end)
        for lease in self._leases.all():
            if not (lease.stopped or lease in spared or lease.claim.job.opens_session):
                lease.excuse(DRAINED)

    def _open_snapshots(self) -> SnapshotStore | None:
        if not self._ledger.connection.objects:
            return None
        room = self._options.snapshot_cache_mb * MIB, self._options.reserve_mb * MIB
        store = SnapshotStore(self._ledger.connection, self._settings.home.absolute(), *room)
        return self._stack.enter_context(closing(store))

    def _consume(self, broker: Broker) -> None:
        threads = dramatiq.Worker(broker, worker_threads=broker.slots.size, worker_timeout=5000)
        broker.slots.add_thread = threads._add_worker
        with self._routing:
            threads.start()
        self._stack.callback(threads.stop, timeout=0)

    def _room(self, queue: str, promised_mb: int, jobs: int) -> int | None:
        if not self._serves(queue):
            return 0
        return self._host().room_mb(self._options, promised_mb, jobs, self._sessions_mb())

    def _memory(self) -> Host:
        """Returns a reading for its memory, which heartbeats need even if the home is gone."""
        with suppress(OSError):
            return self._host()
        return Host.measure(Path("/"))

    def _capacity(self) -> Capacity:
        return self._memory().capacity(self._options)

    def _recall(self, stop: threading.Event) -> None:
        while not self._draining:
            queues = [queue for queue in self._runtime_pools.routes if self._serves(queue)]
            with suppress(GoldcageError):
                recall_fitting(self._ledger.connection, queues, self._capacity().most_memory_mb)
            if stop.wait(RECALL_EVERY):
                return

    def _sessions_mb(self) -> int:
        return sum(lease.claim.job.memory_mb for lease in self._leases.sessions())

    def _session_room(self) -> int:
        if self._draining or not self._runtime_pools.for_sessions():
            return 0
        count = len(self._leases.sessions())
        try:
            return self._host().session_room(self._options, count, self._sessions_mb())
        except OSError:  # Heartbeats ask too, and must go on.
            return 0

    def _session_ended(self, state: str) -> None:
        self._metrics.session_ended(state)
        self._leases.hurry()

    def _saved(self, cause: str, succeeded: bool, seconds: float) -> None:
        self._metrics.saved(cause, succeeded, seconds)

    def _take(self, admission: Admission, token: str, queue: str) -> None:
        """Dramatiq's actor. It can run only what has been claimed."""
        lease, lease_hold = admission.take(token)
        if lease.claim.job.is_process:
            self._processes.start(lease, partial(self._run, lease, lease_hold))
        else:
            self._run(lease, lease_hold)

    def _run(self, lease: Lease, lease_hold: ExitStack) -> None:
        try:
            with lease_hold:
                self._attempt(lease, lease_hold)
        except GoldcageError as error:  # The reaper recovers the job.
            log.warning("job let go", extra={"job_id": lease.claim.job.id, "cause": str(error)})

    def _attempt(self, lease: Lease, lease_hold: ExitStack) -> None:
        job = lease.claim.job
        if self._out_of_grace and job.session not in self._sessions.on_their_way():
            lease.excuse(DRAINED)
        runtime_pool = self._runtime_pools.named(job.attempts[-1].runtime)
        with logs.bound(job_id=job.id, trace_id=job.trace_id), ExitStack() as afterwards:
            attempt: AttemptRunner
            if job.opens_session:
                attempt = Opening(self._context, runtime_pool, lease, self._sessions.expect)
                afterwards.callback(self._sessions.keep, attempt, lease_hold)
            elif job.session and job.is_process:
                session = self._sessions.get(job.session)
                attempt = ProcessAttempt(self._processes.context, runtime_pool, lease, session)
            elif job.session:
                session = self._sessions.get(job.session)
                attempt = step_kind(job, session)(self._context, runtime_pool, lease, session)
            elif job.snapshot:
                attempt = FromSnapshot(self._context, runtime_pool, lease)
            elif job.op == build_jobs.OP:
                attempt = Building(self._context, runtime_pool, lease)
            else:
                attempt = AttemptRunner(self._context, runtime_pool, lease)
            ending = attempt.run().value
            self._metrics.record("carried" if attempt.carried else ending, attempt.stages.seconds)
        self.slots.rest(0)  # There is room again for a job that was turned away.

    def _host(self, within: float = MEASURE_EVERY) -> Host:
        measured, now = self._measured, time.monotonic()
        if measured is None or now - measured[0] >= within:
            measured = self._measured = now, Host.measure(self._settings.home)
        return measured[1]

    def _check_fit(self) -> None:
        if shortage := self._host(within=0).shortage(self._options):
            raise HostError(shortage)
        if self._audit:
            self._audit.check()
        # With too few replicas, every attempt would be refused its beginning.
        self._ledger.connection.check_replicas()

    def _serves(self, queue: str) -> bool:
        return not self._draining and self._runtime_pools.serve(queue)

    def _unready(self) -> str | None:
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

    def _describe(self) -> WorkerInfo:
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
            most_memory_mb=self._capacity().most_memory_mb,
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
