"""The world outside the fleet: one loopback server that actions reach and webhooks go to."""

import json
import random

from tests.workers.egress.support import Server, reply

POLICY = """
[profiles.outside]
hosts = ["127.0.0.1:{port}"]

[tenants."*"]
webhooks = ["127.0.0.1:{port}"]
"""


class Outside(Server):
    """Notes each action's request, and accepts nine webhooks in ten."""

    def __init__(self, seed):
        super().__init__()
        self.policy = POLICY.format(port=self.port)
        self.webhook = f"http://127.0.0.1:{self.port}/webhook"
        self.accepted = []
        """The job id and status of each webhook."""
        self._chance, self._refused = random.Random(seed), set()
        self.routes = {"/webhook": self._receive}

    def requests(self):
        """The name and run of each action's request."""
        paths = (each.path.split("/")[1:] for each in list(self.seen) if each.method == "GET")
        return [(name, run) for name, run in paths]

    def _receive(self, request):
        seen = next(each for each in reversed(self.seen) if each.headers is request.headers)
        data = json.loads(seen.body)["data"]
        # Only once, or a run's end would wait for the longest of the backoffs.
        if data["job_id"] not in self._refused and self._chance.random() < 0.1:
            self._refused.add(data["job_id"])
            return [reply(status="500 Busy")]
        self.accepted.append((data["job_id"], data["status"]))
        return [reply()]
