"""A new gVisor container for each program, from a Docker daemon that is the benchmark's own."""

import time

from benchmarks.baselines.base import PATIENCE, PYTHON, Ran, check
from benchmarks.rows import Broken
from goldcage_workers.guest.user import USER
from goldcage_workers.images.store import Image
from tests.support.dockerd import Dockerd


class Containers:
    """The baseline that starts a Docker container under gVisor for each program."""

    name = "Docker with gVisor"

    def __init__(self, daemon: Dockerd, image: Image) -> None:
        self._api, self._env = daemon.api, dict(image.env)
        self._image = f"bench-{image.name}"
        daemon.import_folder(image.rootfs, self._image)
        if b"gVisor" not in self.run("import os; os.system('dmesg')").stdout:
            raise Broken("Docker's container is not under gVisor")

    def run(self, program: str, interpreter: str = PYTHON) -> Ran:
        api, began = self._api, time.perf_counter()
        container = api.create_container(
            self._image,
            [interpreter, "-c", program],
            user=USER,
            environment=self._env,
            host_config=api.create_host_config(runtime="runsc", network_mode="none"),
        )
        try:
            api.start(container)
            exit_code = api.wait(container, timeout=PATIENCE)["StatusCode"]
            output = api.logs(container)
            seconds = time.perf_counter() - began
        finally:
            api.remove_container(container, force=True)
        check(self.name, exit_code, output)
        return Ran(seconds, output)
