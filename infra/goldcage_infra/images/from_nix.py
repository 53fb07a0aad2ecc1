"""Makes an image that is exactly the closure of what Nix builds."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote as escape

from goldcage_core.errors import ConfigError, HostError
from goldcage_core.explain import quote
from goldcage_infra.host import tethered
from goldcage_infra.setup.progress import ProgramFailed, complaint, keeping_log, step
from goldcage_workers.images.files import furnish, inside
from goldcage_workers.images.store import Image, ImageStore

# sudo drops the second from PATH.
_PLACES = f"{os.environ.get('PATH', os.defpath)}:/nix/var/nix/profiles/default/bin"


def build(store: ImageStore, name: str, target: str) -> Image:
    """Builds `target` with Nix, and installs its closure as an image.

    `target` is FILE.nix, FILE.nix#ATTRIBUTE, a flake's output, or a store path.
    """
    with keeping_log(store.log_of(name)), store.staging() as folder:
        with step("Building with Nix"):
            # The link keeps Nix's garbage collector off the closure until it is copied.
            report = _nix("build", "--json", "--out-link", f"{folder}/result", *_arguments(target))
        outputs = [
            path
            for built in json.loads(report)
            for path in (built["outputs"].values() if "outputs" in built else [built["path"]])
        ]
        if not outputs:
            raise ConfigError(f"{quote(target)} builds nothing; name a package, as FILE.nix#NAME")
        key = " ".join(outputs)
        if image := store.reuse(name, key):
            return image

        with step("Copying the closure"):
            rootfs = folder / "rootfs"
            _copy_closure(outputs, rootfs, folder)
            furnish(rootfs)
            programs = [f"{each}/bin" for each in outputs if inside(rootfs, f"{each}/bin").is_dir()]
            if not programs:
                raise ConfigError(f"{quote(target)} has no bin folder; name a package of programs")
            env = {"PATH": ":".join(programs), "LANG": "C.UTF-8"}
            source = re.sub(r"://[^/\s]*@|\?[^#]*", lambda m: "://" * (m[0][0] == ":"), target)
            origin = {"from": "nix", "source": source, "key": key}
            return store.install(name, rootfs, env, origin=origin)


def _arguments(target: str) -> list[str]:
    place, _, attribute = target.partition("#")
    path = Path(place).absolute()
    is_flake = ":" in place or (path / "flake.nix").exists()
    if not is_flake and (place.endswith(".nix") or (path / "default.nix").exists()):
        if not path.exists():
            raise ConfigError(f"{place} does not exist; name a Nix file, a flake or a store path")
        return ["--file", str(path), "--", *filter(None, [attribute])]
    # Nix would look a bare word up among the published flakes, though it is a folder here.
    return ["--", target.replace(place, str(path), 1) if place and path.exists() else target]


def _copy_closure(outputs: list[str], rootfs: Path, folder: Path) -> None:
    """Has Nix fill a second store, whose files lie in the image and whose database does not."""
    real = Path(f"{rootfs}{os.path.dirname(outputs[0])}")
    real.mkdir(parents=True)
    places = {"real": real, "state": folder / "state", "log": folder / "log"}
    query = "&".join(f"{name}={escape(str(path))}" for name, path in places.items())
    _nix("copy", "--no-check-sigs", "--to", f"local?{query}", "--", *outputs)
    shutil.rmtree(real / ".links", ignore_errors=True)
    # Nix gives the folder to its builders' group.
    os.chown(real, 0, 0)
    real.chmod(0o755)


def _nix(command: str, *arguments: str) -> str:
    if not (nix := shutil.which("nix", path=_PLACES)):
        raise HostError("this needs Nix; install it, on Debian as the package nix-setup-systemd")
    argv = [nix, "--extra-experimental-features", "nix-command flakes", command, *arguments]
    done = subprocess.run(
        tethered(argv, "TERM"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        errors = re.findall(r"^\s*error: +(\S.*)", done.stderr, re.MULTILINE)
        # A failed builder is named first, and the cause of a failed evaluation last.
        cause = next((each for each in errors if "builder for" in each), (errors or [""])[-1])
        raise ProgramFailed(f"nix {command} failed: {complaint(cause or done.stderr)}", done.stderr)
    return done.stdout
