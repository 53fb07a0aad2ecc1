"""One of everything that a tenant can own, marked so that a leak shows."""

from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.records import Report
from tests.servers.gateway.support import submit

CANARY = "canary"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\0\0\0\0" + CANARY.encode()


class Things:
    def __init__(self, client, hand):
        def made(path, **request):
            return client.post(path, **request).raise_for_status().json()

        labels = {CANARY: CANARY}
        action = {"python": CANARY, "labels": labels}
        self.finished = submit(client, action, key=CANARY)
        claim = hand.begin()
        report = Report(files={"a.png": claim.file(0, [PNG])}, figures=[claim.file(1, [PNG])])
        log = entry("stdout", CANARY.encode())
        claim.finish(Status.SUCCEEDED, report, began=True, exit_code=0, log=log)
        # At a risk of their own, where nothing that a test queues can move them.
        batch = made("/v1/batches", json={"name": CANARY, "actions": [action | {"risk": "high"}]})
        self.queued = batch["jobs"][0]["id"]
        self.session = made("/v1/sessions", json={"labels": labels, "risk": "high"})["id"]
        self.process = made(f"/v1/sessions/{self.session}/processes", json=action)["id"]
        self.upload = made("/v1/files", content=CANARY)["id"]

    def parameters(self, path):
        """What fills the path. A route with a new kind of parameter needs a value here."""
        kind = path.removeprefix("/v1/").partition("/")[0]
        return {
            "id": {"sessions": self.session, "files": self.upload}.get(kind, self.finished),
            "name": CANARY if kind == "batches" else "a.png",
            "path": "a.png",
            "stream": "stdout",
            "job": self.process,
            "index": 0,
            "risk": "high",
        }

    def snapshot(self, site):
        """All that Redis holds of them, but for who is waiting."""
        ours = (self.finished, self.queued, self.session, self.process, self.upload)
        ours += ("acme", "paused")
        names = (name.decode() for name in site.redis.client.scan_iter())
        return {
            name: site.redis.client.dump(name)
            for name in names
            if any(each in name for each in ours) and not name.endswith("watchers")
        }
