"""A real `goldcage serve` on a free loopback port, and keys for it."""

import httpx2
import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.access.keys import Keys
from tests.support.waiting import WAIT


class Gateway:
    """One of `fleet`'s processes. `settings` are those of the `[gateway]` table."""

    def __init__(self, fleet, env=None, **settings):
        self._fleet = fleet
        named = {f"GOLDCAGE_GATEWAY_{name.upper()}": value for name, value in settings.items()}
        self._env = {"GOLDCAGE_GATEWAY_PORT": 0} | named | (env or {})
        self.ledger = Ledger(Settings.load(redis_url=fleet.url))
        self.keys = Keys(self.ledger.connection)
        self._clients = []

    def start(self):
        """After a stop, it comes back on the same port."""
        self.process = self._fleet.start("serve", env=self._env)
        self.url = self.process.wait_for("gateway ready")["url"]
        self.port = self._env["GOLDCAGE_GATEWAY_PORT"] = int(self.url.rpartition(":")[2])
        return self

    def key(self, tenant="acme", operator=False):
        return self.keys.create(tenant, operator=operator)[1]

    def revoke(self, key):
        self.keys.revoke(key)

    def http(self, key=None):
        """A client that sends `key`. It is closed with the gateway."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Loading the certificates, which plain HTTP never uses, would take longer than a test.
        client = httpx2.Client(
            base_url=self.url, headers=headers, timeout=WAIT, trust_env=False, verify=False
        )
        self._clients.append(client)
        return client

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.stop()
        self.ledger.close()


@pytest.fixture
def gateway(fleet):
    with Gateway(fleet) as started:
        yield started
