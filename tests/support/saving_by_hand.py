"""Plays the part of a worker that saves and resumes sessions. Its snapshots have no content."""

from goldcage import Action
from goldcage_core.contract.operations import Pause, Start
from goldcage_core.ledger.snapshots.drafts import Draft
from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_core.policy.tenants import Allowance
from tests.support.by_hand import POLICY, Hand, Holder


class Saver(Holder):
    """`restores` works on the queue of jobs that restore. A `hold` is the claim that holds one."""

    def __init__(self, ledger, name, policy=POLICY):
        super().__init__(ledger, name, policy=policy)
        self.restores = Hand(ledger, name, "medium-saved")
        self.says(saves=True, queues=["medium", "medium-saved"], session_room=1)

    def says(self, **facts):
        self.info = self.info.model_copy(update=facts)
        self.beat()

    def draft(self, session_id, hidden=True):
        """A snapshot of the session that only waits to be committed."""
        session = vars(self.ledger.sessions.get(session_id))
        facts = SnapshotFacts(**session | {"session": session_id, "runtime": "gvisor"}, memory=True)
        draft = Draft(self.ledger.connection, facts, Allowance(), hidden=hidden)
        draft.begin()
        draft.seal("0" * 64, 1)
        return draft

    def open_saved(self, **options):
        """The hold on a new session that only such a worker can open."""
        session_id = self.ask(**options)
        hold = self.restores.begin()
        self.finish(hold, saved=self.draft(session_id).id if options.get("durable") else None)
        return hold

    def release(self, hold, **how):
        session_id = hold.job.session
        saved = self.draft(session_id).id
        return self.ledger.sessions.release(session_id, hold.token, saved=saved, **how)

    def resume(self, **how):
        """The hold on the session that waits to resume."""
        hold = self.restores.begin()
        assert hold.job.resumes
        assert self.finish(hold, **how) == "succeeded"
        return hold

    def commit(self, hold, claim, ending="succeeded", **how):
        """Finishes a step together with the state that it left."""
        saved = self.draft(hold.job.session).id
        return self.finish(claim, ending, saved=saved, session_token=hold.token, **how)

    def pause(self, hold):
        self.step(hold.job.session, Pause())
        assert self.commit(hold, self.steps.begin(), pauses=True) == "succeeded"

    def run(self, hold, **options):
        """The claim on a step that has begun."""
        self.step(hold.job.session, Action.shell("work", **options))
        return self.steps.begin()

    def start(self, hold, pid=7, **options):
        """The claim on a process that has begun."""
        self.step(hold.job.session, Start(Action.shell("serve", **options), None))
        claim = self.steps.take()
        assert claim.begin(repeatable=False, pid=pid) == "ok"
        return claim

    def session(self, hold):
        return self.ledger.sessions.get(hold.job.session)
