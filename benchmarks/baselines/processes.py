"""The baselines that need no daemon."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.baselines.base import PATIENCE, PYTHON, Ran, check
from goldcage_workers.guest.user import USER
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.gvisor.runsc import Runsc


def _timed(name: str, argv: list[str], env: dict[str, str] | None = None) -> Ran:
    began = time.perf_counter()
    done = subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE
    )
    seconds = time.perf_counter() - began
    check(name, done.returncode, done.stderr)
    return Ran(seconds, done.stdout)


def with_mounts(root: Path, mounts: dict[str, Path]) -> list[str]:
    """Gives the start of a command that alone sees these mounts, so the image stays as it is."""
    binds = [["/bin/mount", "--rbind", str(source), f"{root}{at}"] for at, source in mounts.items()]
    script = " && ".join([*map(shlex.join, binds), 'exec "$@"'])
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


class Unsandboxed:
    """The image's own interpreter, on the host's kernel."""

    name = "python3, no sandbox"

    def __init__(self, image: Image, scratch: Path | None = None) -> None:
        """With `scratch`, programs have that folder as their home and working directory."""
        self._env = dict(image.env)
        self._enter = ["unshare", f"--root={image.rootfs}", f"--setuid={USER}", f"--setgid={USER}"]
        if scratch:
            os.chown(scratch, USER, USER)
            self._env["HOME"] = "/tmp"
            private = with_mounts(image.rootfs, {"/tmp": scratch, "/dev": Path("/dev")})
            self._enter = [*private, *self._enter, "--wd=/tmp"]

    def run(self, program: str, interpreter: str = PYTHON) -> Ran:
        return _timed(self.name, [*self._enter, interpreter, "-c", program], self._env)


class BareRunsc:
    """A new gVisor sandbox for each program, with runsc's defaults but for the network."""

    name = "bare runsc run"

    def __init__(self, image: Image, runsc: Runsc, folder: Path) -> None:
        self._image, self._folder = image, folder
        self._runsc = [str(runsc.path), f"--root={folder}/state", "--network=none", *runsc.flags]

    def run(self, program: str, interpreter: str = PYTHON) -> Ran:
        bundle = self._folder / f"bench-{secrets.token_hex(6)}"
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(self._spec([interpreter, "-c", program])))
        try:
            return _timed(self.name, [*self._runsc, "run", f"--bundle={bundle}", bundle.name])
        except BaseException:
            subprocess.run([*self._runsc, "delete", "--force", bundle.name], capture_output=True)
            raise
        finally:
            shutil.rmtree(bundle)

    def _spec(self, argv: list[str]) -> dict[str, object]:
        return {
            "ociVersion": "1.0.0",
            "root": {"path": str(self._image.rootfs), "readonly": True},
            "process": {
                "user": {"uid": USER, "gid": USER},
                "cwd": "/",
                "args": argv,
                "env": [f"{name}={value}" for name, value in self._image.env],
            },
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
            },
        }
