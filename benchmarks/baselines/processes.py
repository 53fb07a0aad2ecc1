"""The baselines that need no daemon."""

import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.baselines.base import PATIENCE, PYTHON, Ran, check
from goldcage_workers.guest.user import USER
from goldcage_workers.images.store import Image


def _timed(name: str, argv: list[str], env: dict[str, str] | None = None) -> Ran:
    began = time.perf_counter()
    done = subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE
    )
    seconds = time.perf_counter() - began
    check(name, done.returncode, done.stderr)
    return Ran(seconds, done.stdout)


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
            # In a mount namespace of its own, so that the image stays as it is.
            mount = 'PATH=/usr/bin:/bin; mount --bind "$1" "$2/tmp" && shift 2 && exec "$@"'
            private = ["unshare", "--mount", "sh", "-c", mount, "sh"]
            self._enter = [*private, str(scratch), str(image.rootfs), *self._enter, "--wd=/tmp"]

    def run(self, program: str) -> Ran:
        return _timed(self.name, [*self._enter, PYTHON, "-c", program], self._env)


class BareRunsc:
    """A new gVisor sandbox for each program, with runsc's defaults but for the network."""

    name = "bare runsc run"

    def __init__(self, image: Image, runsc: Path, folder: Path) -> None:
        self._image, self._folder = image, folder
        self._runsc = [str(runsc), f"--root={folder}/state", "--network=none"]

    def run(self, program: str) -> Ran:
        bundle = self._folder / f"bench-{secrets.token_hex(6)}"
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(self._spec(program)))
        try:
            return _timed(self.name, [*self._runsc, "run", f"--bundle={bundle}", bundle.name])
        except BaseException:
            subprocess.run([*self._runsc, "delete", "--force", bundle.name], capture_output=True)
            raise
        finally:
            shutil.rmtree(bundle)

    def _spec(self, program: str) -> dict[str, object]:
        return {
            "ociVersion": "1.0.0",
            "root": {"path": str(self._image.rootfs), "readonly": True},
            "process": {
                "user": {"uid": USER, "gid": USER},
                "cwd": "/",
                "args": [PYTHON, "-c", program],
                "env": [f"{name}={value}" for name, value in self._image.env],
            },
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
            },
        }
