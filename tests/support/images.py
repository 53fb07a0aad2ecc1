"""Plays a worker's part in builds, with any bytes for an image."""

import hashlib
import io

import pytest

from goldcage_core.contract import build_jobs
from goldcage_core.contract.build_jobs import Build
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.images import kept, records
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.records import Report
from tests.support.by_hand import POLICY, Holder


@pytest.fixture(autouse=True)
def store_folder(monkeypatch, tmp_path):
    """Importing this gives the module's fleets a store."""
    (folder := tmp_path / "store").mkdir()
    monkeypatch.setenv("GOLDCAGE_STORE", str(folder))
    return folder


class Builder(Holder):
    def __init__(self, ledger, policy=POLICY):
        super().__init__(ledger, "builder", "medium-own", policy)
        self.steps.info = self.steps.info.model_copy(update={"queue": "medium@builder"})

    def ask_for(self, name="app", tenant="default", dockerfile="FROM base", **options):
        given = {"name": name, "dockerfile": dockerfile, **options}
        action = Build.of(given).as_action(given.get("context"), given)
        submission = Submission(id=new_id(), tenant=tenant, lane="builds")
        return self.ledger.submit_build(action, self.policy, submission).id

    def started(self, *arguments, **options):
        self.ask_for(*arguments, **options)
        return self.begin()

    def keeper(self, claim):
        return claim.keeper(self.policy.allowance(claim.job.tenant))

    def publish(self, claim, content=b"files", file=None, **facts):
        file = file or io.BytesIO(content)
        name = build_jobs.read(claim.spec().args, b"")[0]
        facts = {"digest": hashlib.sha256(content).hexdigest(), "size": 1, "env": {}} | facts
        record = ImageRecord(name=name, **kept.described(io.BytesIO(content)), **facts)
        return records.publish(self.keeper(claim), record, file)

    def succeed(self, claim, content=b"files", stdout=b"", **facts):
        record = self.publish(claim, content, **facts)
        report, log = Report(value=record.info().model_dump_json()), entry("stdout", stdout)
        claim.finish(Status.SUCCEEDED, report, began=True, exit_code=0, log=log if stdout else b"")
        return record

    def build(self, name="app", tenant="default", content=b"files", **facts):
        return self.succeed(self.started(name, tenant), content, **facts)
