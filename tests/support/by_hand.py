"""Plays a worker's part against the real ledger, step by step and with no sandbox."""

import functools
import hashlib

from dramatiq import Message

from goldcage_core.contract.ids import new_id
from goldcage_core.contract.operations import Open
from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.heartbeat import Heartbeat
from goldcage_core.ledger.jobs.queues import steps_queue
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.records import Report
from goldcage_core.ledger.redis import library
from goldcage_core.policy import Policy, Profile
from goldcage_workers.intake.consumer import Broker
from goldcage_workers.intake.slots import Slots
from tests.support.waiting import until

POLICY = Policy(profiles={"online": Profile(hosts=("api.example.com",))})
LEASE = 600


class Hand:
    def __init__(self, ledger, name="hand", queue="medium"):
        self.ledger = ledger
        self.info = WorkerInfo(
            id=name, queue=queue, queues=[queue], runtime="gvisor", state="ready", slots=1
        )
        self.heartbeat = Heartbeat(ledger.connection, ledger.messages)
        self._broker = Broker(ledger, Slots(1, lambda: True), name)

    def submit(self, action, tenant="default", lane="lane", **submission):
        submission = Submission(**{"id": new_id(), "tenant": tenant, "lane": lane} | submission)
        return self.ledger.submit(action, POLICY.decide(action, tenant=tenant), submission).id

    def submit_all(self, actions, tenant="default", lane="lane", policy=POLICY):
        """Submits them in one run, and gives each one's receipt or refusal."""
        return self.ledger.submit_all(
            [
                (
                    each,
                    policy.decide(each, tenant=tenant),
                    Submission(id=new_id(), tenant=tenant, lane=lane),
                )
                for each in actions
            ]
        )

    def state(self, job_id):
        return self.ledger.results.standing(job_id).job.state

    def result(self, job_id):
        return self.ledger.results.read(job_id).result

    def beat(self, *claims, **options):
        tokens = {claim.token: claim.job.id for claim in claims}
        return self.heartbeat.beat(self.info, tokens, lease=LEASE, **options).verdicts

    def fetch(self):
        """The id in the next message, or None."""
        bodies = self._broker.do_fetch(self.info.queue, 1)
        return Message.decode(bodies[0]).args[0] if bodies else None

    def wait(self, seconds):
        """The same, if one comes within `seconds`."""
        name = self.ledger.connection.key("mq", self.info.queue)
        popped = self.ledger.connection.redis.blpop([name], seconds)
        return popped and popped[1].decode()

    def claim(self, job_id, **options):
        return self.claim_all([job_id], **options)[0]

    def claim_all(self, job_ids, **options):
        return self.ledger.claims.claim_all(
            job_ids,
            queue=self.info.queue,
            worker=self.info.id,
            runtime="gvisor",
            lease=LEASE,
            **options,
        )

    def take(self):
        """Waits for a job, and claims it."""
        claim = self.claim(until(self.fetch, "a message"))
        assert isinstance(claim, Claim), claim
        return claim

    def begin(self):
        claim = self.take()
        assert claim.begin(repeatable=True) == "ok"
        return claim

    def finish(self, claim, ending="succeeded", stdout=b"", files=None, began=True, **how):
        named = enumerate((files or {}).items())
        report = Report(files={name: claim.file(slot, [data]) for slot, (name, data) in named})
        code = {"succeeded": 0, "failed": 1}.get(ending)
        log = entry("stdout", stdout) if stdout else b""
        return claim.finish(Status(ending), report, began=began, exit_code=code, log=log, **how)

    def finish_all(self, endings):
        """Finishes each claim with its ending, in one run, and says which were accepted."""
        common = {"offset": 0, "max_tries": 3, "max_memory": 1, "used": {"cpu_us": 1}}
        calls = [
            (
                common | {"id": claim.job.id, "token": claim.token, "ending": ending},
                ("{}", ""),
            )
            for claim, ending in endings
        ]
        for args, _ in calls:
            args["began"] = args["ending"] != "error"
        return [
            each["outcome"] == "ok" for (each,) in self.ledger.connection.scripts("finish", calls)
        ]

    def echo(self, claim=None):
        """Finishes a job with its own script as its output, and gives that."""
        claim = claim or self.begin()
        source = b"".join(claim.inputs.read(claim.spec().source))
        self.finish(claim, stdout=source)
        return source.decode()


class Holder(Hand):
    """A worker that holds sessions, and their callers. `steps` works on its own queue."""

    def __init__(self, ledger, name="hand", queue="medium", policy=POLICY):
        super().__init__(ledger, name, queue)
        self.policy = policy
        self.steps = Hand(ledger, name, steps_queue(queue, name))

    def ask(self, tenant="default", id=None, **options):
        submission = Submission(id=id or new_id(), tenant=tenant, lane="lane")
        return self.ledger.open_session(Open.of(**options), self.policy, submission).id

    def open(self, tenant="default", **options):
        """The claim that holds a new session. Its job's id is the session's."""
        self.ask(tenant, **options)
        self.finish(claim := self.begin())
        return claim

    def step(self, session_id, action, **submission):
        session = self.ledger.sessions.get(session_id)
        submission = Submission(
            **{"id": new_id(), "tenant": session.tenant, "lane": "lane"} | submission
        )
        return self.ledger.submit_step(session, action, self.policy, submission).id


class Clock:
    """Moves the scripts' clock forward, so that no test sleeps through a lease or a backoff."""

    def __init__(self, client, monkeypatch):
        self._client = client
        real = library.script

        @functools.cache
        def skewed(name):
            text = real(name)[1]
            skew = 'local now = (tonumber(call("GET", "test:skew")) or 0) + '
            assert text.count("local now = ") == 1
            text = text.replace("local now = ", skew)
            return hashlib.sha1(text.encode()).hexdigest(), text

        monkeypatch.setattr(library, "script", skewed)

    def advance(self, seconds):
        """Time passes while Redis serves."""
        self.outage(seconds)
        self._client.delete("goldcage:pulse")  # Or the silence would count as an outage.

    def outage(self, seconds):
        """Time passes while nobody reaches Redis."""
        self._client.incrby("test:skew", round(seconds * 1000))
