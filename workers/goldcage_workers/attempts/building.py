"""An attempt at the job that builds a tenant's image."""

import hashlib
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from goldcage_core.contract import build_jobs
from goldcage_core.contract.builds import Recipe
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, Overloaded
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.images import builds
from goldcage_core.ledger.images.cache import BuildCache
from goldcage_core.ledger.images.records import ImageRecord, Images
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.patience import patience
from goldcage_core.policy import Policy
from goldcage_workers.agent_link.capped_stream import CappedStream
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.context import ONCE_BEGUN, AttemptContext
from goldcage_workers.attempts.lease import Lease, Stopped
from goldcage_workers.attempts.meter import Reading
from goldcage_workers.attempts.own_image import pulled
from goldcage_workers.attempts.plan import Plan, judge, place, shape_of, understood
from goldcage_workers.attempts.runner import DEADLINE_SLACK, AttemptRunner
from goldcage_workers.builds.build import build
from goldcage_workers.builds.site import BuildFailed
from goldcage_workers.images.image import Manifest
from goldcage_workers.images.publishing import Unpublishable, publish, pulling, size_within
from goldcage_workers.images.store import Image, ImageStore
from goldcage_workers.pools.runtime_pool import RuntimePool

if TYPE_CHECKING:
    from goldcage_workers.egress import EgressProxy

_HELD = "#"
"""Starts the name of a tree that a build holds, as no image's name can."""


class _OutOfTime(Exception):
    """The build has met its job's timeout."""


class Building(AttemptRunner):
    """An attempt that builds an image and publishes it. It is that build's `BuildSite`."""

    folder: Path
    registries: Sequence[str]
    _policy: Policy
    _cache: BuildCache
    _output: CappedStream
    _deadline: float

    def __init__(self, context: AttemptContext, runtime_pool: RuntimePool, lease: Lease) -> None:
        super().__init__(context, runtime_pool, lease)
        self.images: ImageStore = runtime_pool.images
        self._bases: set[str] = set()
        self._proxy: EgressProxy | None = None

    def image(self, name: str) -> Image | None:
        if record := Images(self._claim.connection).find(self._claim.job.tenant, name):
            self._start_from(record.bases)
            return pulled(self._claim, self.images, record)
        if name not in self.images.names("linux"):
            return None
        self._start_from([name])
        return self.images.get(name)

    def hold(self, key: str, rootfs: Path) -> Image:
        size = size_within(store := pulling(self.images), rootfs)
        tenant, manifest = self._claim.job.tenant, Manifest({})
        digest = manifest.digest(rootfs, tenant)
        with store.adopting(tenant, _HELD + key, rootfs, digest, size, manifest) as image:
            return image

    def held(self, key: str) -> Image | None:
        return pulling(self.images).adopted(self._claim.job.tenant, _HELD + key)

    @contextmanager
    def sandbox(self, image: Image) -> Iterator[Stepper]:
        with ExitStack() as stack:
            yield self._start(image, stack)

    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def check(self) -> None:
        self._lease.check()
        if not self.seconds_left():
            raise _OutOfTime

    def log(self, data: bytes) -> None:
        self._output.add(data)

    def cached(self, key: str) -> Iterable[bytes] | None:
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile(dir=self.folder))
            if not self._cache.get(self._under_profile(key), file):
                return None
            stack.pop_all()
        return _pieces(file)

    def cache(self, key: str, content: Path) -> None:
        with content.open("rb") as file:
            self._attempt_output.stored_bytes += self._cache.put(self._under_profile(key), file)

    def _under_profile(self, key: str) -> str:
        """What a step makes depends on what it can reach, as `apt-get update` shows."""
        profile = self._build_plan.decision.profile
        grants = {"hosts", "secrets", "packages"}
        reach = profile.model_dump_json(include=grants) if profile and profile.networked else ""
        return hashlib.sha256(f"{key} {reach}".encode()).hexdigest()

    @property
    def _build_plan(self) -> Plan:
        assert self._plan
        return self._plan

    def _run_in_a_sandbox(self) -> Outcome:
        spec, self._policy = self._read()
        with understood():
            name, _ = build_jobs.read(spec.args, b"")
        decision, spec, source = judge(self._claim, spec, self._policy, self._runtime_pool.runtime)
        unbuilt = Image(f"{self._claim.job.tenant}/{name}", "", Path())
        shape = shape_of(spec, unbuilt)
        self._planned(
            Plan(
                decision=decision, spec=spec, source=source, image=unbuilt, shape=shape, share=None
            )
        )
        self.attempt_audit.builds(unbuilt)
        self.registries = self._policy.registries
        self._cache = BuildCache(self._claim.keeper(decision.allowance))
        self._output = CappedStream("stdout", spec.max_output, self)
        self.stages.sandbox_ready(False)
        self._begin(repeatable=decision.repeatable, limit=spec.timeout + DEADLINE_SLACK)
        self._deadline = time.monotonic() + spec.timeout
        try:
            # One proxy for all of its sandboxes, so that they share the profile's limits.
            with self._network(decision.profile) as self._proxy, patience(ONCE_BEGUN, self.check):
                outcome = self._ending_of(*build_jobs.read(spec.args, source))
        finally:
            self._output.finish()
        cut = self._output.cut
        return replace(outcome, truncated=bool(cut), cuts={"stdout": cut} if cut else {})

    def _ending_of(self, name: str, recipe: Recipe) -> Outcome:
        try:
            try:
                record = self._make(name, recipe)
            except Superseded:  # The ledger heard of a cancel before the heartbeat did.
                if self._claim.begin(repeatable=True) == "cancelled":
                    self._lease.stop(Status.CANCELLED)
                raise Stopped from None
            except GoldcageError:
                self.check()  # A step that was stopped looks like one that failed.
                raise
        except _OutOfTime:
            error = f"it took over {self._build_plan.spec.timeout:g} s; raise timeout"
            return Outcome(status=Status.TIMED_OUT, limit="wall", error=error)
        except (BuildFailed, Unpublishable, Overloaded) as error:
            return Outcome(status=Status.FAILED, exit_code=1, error=str(error))
        self.ended()
        self._attempt_output.stored_bytes += record.stored
        made = replace(self._build_plan.image, digest=record.digest)
        self._plan = replace(self._build_plan, image=made)
        self.attempt_audit.builds(made)
        return Outcome(status=Status.SUCCEEDED, exit_code=0, value=record.info().model_dump_json())

    def _make(self, name: str, recipe: Recipe) -> ImageRecord:
        plan, context = self._build_plan, None
        with self.images.staging() as folder:
            self.folder = folder / "build"
            self.folder.mkdir(0o700)
            if plan.spec.stdin:
                with (context := folder / "context.tar").open("wb") as file:
                    for data in self._claim.inputs.read(plan.spec.stdin):
                        self.check()
                        file.write(data)
            built = build(recipe, context, self)
            return publish(
                self._claim.keeper(plan.decision.allowance),
                self.images,
                name,
                built.rootfs,
                env=built.env,
                user=built.user,
                workdir=built.workdir,
                bases=self._bases,
            )

    def _start_from(self, bases: Sequence[str]) -> None:
        """Holds the build to the policy's rules on these images of the operator's."""
        plan, tenant = self._build_plan, self._claim.job.tenant
        decision = builds.with_bases(
            plan.decision, bases, plan.spec, plan.source, self._policy, tenant=tenant
        )
        place(self._claim, plan.spec, decision, self._runtime_pool.runtime)
        self._bases.update(bases)

    def _start(self, image: Image, stack: ExitStack) -> Stepper:
        self.check()
        shape, proxy = replace(self._build_plan.shape, image=image), self._proxy
        sandbox = self._runtime_pool.pool.take(shape)
        stack.callback(sandbox.destroy)
        stack.callback(self._lease.guard, None)
        self._lease.guard(sandbox, networked=proxy is not None)
        self.check()
        stepper = Stepper(
            sandbox,
            env=proxy.env if proxy else {},
            egress=proxy.serve if proxy else None,
            trust=proxy.trust if proxy else b"",
            network_files=proxy.files if proxy else {},
        )
        stack.callback(stepper.close)
        self._meter.start(lambda: Reading(stepper.cpu_seconds()), memory_mb=shape.memory_mb)
        stack.callback(self._account_for, sandbox)
        return stepper

    def _account_for(self, sandbox: Sandbox) -> None:
        self._meter.stop()
        self._peak_bytes = max(self._peak_bytes, sandbox.consumed().peak_memory_bytes)
        self._suspended += sandbox.suspended()
        sandbox.verify()


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, PIECE), b"")
