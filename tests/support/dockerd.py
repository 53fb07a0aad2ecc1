"""A Docker daemon of the test's own, with gVisor as its `runsc` runtime. It can pull nothing."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import docker
import psutil

from goldcage_core.config.settings import Settings
from goldcage_workers.runtimes.gvisor import runsc
from tests.support.processes import children
from tests.support.waiting import WAIT, until

API = "1.41"
# In namespaces of its own the daemon cannot find the host's containerd or touch its network,
# and when its first process ends, every shim, sandbox and mount goes too.
_APART = [
    *("setpriv", "--pdeathsig=KILL"),
    *("unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"),
]
_HIDDEN = ("/run", "/etc/docker", "/opt/containerd")
"""Where it writes, whatever its settings say."""
_START = "".join(f"mount -t tmpfs tmpfs {path} || exit; " for path in _HIDDEN) + '"$@" & wait $!'


class Dockerd:
    """A context manager. Give `env` to a process that should use it, or call `api`.

    `runtimes` adds to, or replaces, the entries under that name in `daemon.json`.
    """

    def __init__(self, runtimes=None):
        self._runtimes = runtimes or {}

    def __enter__(self):
        dockerd = shutil.which("dockerd", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")
        assert dockerd, "dockerd is not installed; install the package docker.io"
        with ExitStack() as stack:
            # Not under pytest's folder, as a socket's path must be short.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dockerd-")))
            self.url = f"unix://{self.folder}/socket"
            self.env = {"DOCKER_HOST": self.url, "GOLDCAGE_DOCKER_HOST": self.url}
            cgroup = f"goldcage-dockerd-{secrets.token_hex(4)}"
            stack.callback(_remove_cgroup, cgroup)
            for path in _HIDDEN:
                # Empty mount points, which stay: removing one would unmount it for other daemons.
                os.makedirs(path, exist_ok=True)
            config = self.folder / "daemon.json"
            config.write_text(json.dumps(self._config(cgroup)))
            with (self.folder / "log").open("wb") as log:
                self._daemon = subprocess.Popen(
                    [*_APART, "sh", "-c", _START, "sh", dockerd, f"--config-file={config}"],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            stack.callback(self._end)
            api = docker.APIClient(self.url, version=API, timeout=WAIT)
            self.api = stack.enter_context(closing(api))
            until(self._answers, "dockerd to start")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def import_folder(self, rootfs, name, changes=None):
        """Makes an image of a folder. `changes` are Dockerfile lines, such as `ENV A=b`."""
        with subprocess.Popen(["tar", "-cC", rootfs, "."], stdout=subprocess.PIPE) as tar:
            pieces = iter(lambda: tar.stdout.read(1 << 20), b"")
            self.api.import_image_from_stream(pieces, repository=name, changes=changes)

    def _config(self, cgroup):
        gvisor = {"path": str(runsc.find(Settings.load().home).path)}
        return {
            "hosts": [self.url],
            "data-root": f"{self.folder}/data",
            "exec-root": "/run/docker",
            "pidfile": f"{self.folder}/pid",
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
            "cgroup-parent": f"/{cgroup}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "runtimes": {"runsc": gvisor | {"runtimeArgs": ["--network=none"]}} | self._runtimes,
        }

    def _answers(self):
        assert self._daemon.poll() is None, f"dockerd did not start: {self.log[-400:]}"
        with suppress(OSError):
            return self.api.ping()

    def _end(self):
        """Kills the namespace's first process, which outlives all the others."""
        with suppress(psutil.NoSuchProcess):
            for first in children(self._daemon):
                first.kill()
            with suppress(subprocess.TimeoutExpired):
                self._daemon.wait(30)
        self._daemon.kill()
        self._daemon.wait()


def _remove_cgroup(name):
    root = Path("/sys/fs/cgroup")
    for top in (root / name, *root.glob(f"*/{name}")):
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
