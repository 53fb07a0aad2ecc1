from contextlib import ExitStack

import pytest

from tests.infra.aws.cloud import Cloud, Metadata
from tests.infra.aws.template import FLEET
from tests.support.environment import keep_aws_on_loopback


@pytest.fixture(autouse=True)
def nowhere_but_loopback(monkeypatch):
    keep_aws_on_loopback(monkeypatch)


@pytest.fixture
def cloud(nowhere_but_loopback):
    from moto.core.base_backend import BackendDict

    with Cloud() as served:
        yield served
    BackendDict.reset()
    assert not served.denied, "the template's role does not allow these"


@pytest.fixture
def aws(cloud, fleet, tmp_path):
    with ExitStack() as stack:
        yield Deployment(cloud, fleet, tmp_path, stack)


class Deployment:
    """Starts real processes as the template's hosts would."""

    def __init__(self, cloud, fleet, folder, stack):
        self._cloud, self._fleet, self._folder, self._stack = cloud, fleet, folder, stack

    def give_keys(self, role, serial=1):
        new = self._folder / "new.keys"
        new.write_text(f"[default]\naws_access_key_id={role}-{serial}\naws_secret_access_key=x\n")
        return new.replace(self._folder / f"{role}.keys")

    def env(self, role):
        return {
            "AWS_ENDPOINT_URL": self._cloud.url,
            "AWS_REGION": "us-east-1",
            "AWS_SHARED_CREDENTIALS_FILE": str(self.give_keys(role)),
            "GOLDCAGE_AWS_FLEET": FLEET,
            "GOLDCAGE_AWS_POLL": "0.1",
        }

    def host(self, instance_id):
        self._cloud.hooks.add((instance_id, "joining"))
        return self._stack.enter_context(Metadata(instance_id))

    def worker_env(self, host):
        return self.env("Medium") | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": host.url}

    def worker(self, host, env=None, **settings):
        worker = self._fleet.start_worker(
            env=self.worker_env(host) | (env or {}), warm=0, **settings
        )
        self._stack.callback(worker.stop)
        return worker

    def control(self):
        control = self._fleet.start_control(env=self.env("Control"))
        self._stack.callback(control.stop)
        return control

    def terminate(self, host):
        self._cloud.hooks.add((host.id, "leaving"))
        host.terminate()
