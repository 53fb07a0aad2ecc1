"""The files that `goldcage setup --risk high` installs for the runtime.

Under `$GOLDCAGE_HOME/firecracker`:

    installs/DIGEST/    firecracker, jailer, vmlinux, initramfs, manifest.json; never changed
    current             a link to one of the above
    snapshots/          templates: a booted VM for each image and shape
"""

import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.errors import HostError

MANIFEST_VERSION = 2
"""Version 1 has no overlayfs for guests."""
PARTS = ("firecracker", "jailer", "vmlinux", "initramfs")
MEND = "run `sudo goldcage setup --risk high`"


def state_folder(home: Path) -> Path:
    return home.absolute() / "firecracker"


@dataclass(frozen=True)
class Installation:
    """One installed set of Firecracker, the jailer and a guest kernel."""

    folder: Path
    firecracker_version: str
    kernel: str
    """The guest kernel's name, for people."""

    @classmethod
    def load(cls, home: Path) -> "Installation":
        link = state_folder(home) / "current"
        try:
            folder = link.resolve(strict=True)
        except FileNotFoundError:
            raise HostError(f"Firecracker is not installed in {link.parent}; {MEND}") from None
        except OSError as error:
            raise HostError(f"cannot read {link}: {error.strerror}; run as root") from None
        try:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            if manifest["version"] != MANIFEST_VERSION:
                raise HostError(f"another version of Goldcage installed Firecracker; {MEND}")
            for part in PARTS:
                (folder / part).stat()
            return cls(folder, manifest["firecracker"], manifest["kernel"])
        except (OSError, ValueError, LookupError, TypeError):
            raise HostError(f"Firecracker's files in {folder} are damaged; {MEND}") from None

    @classmethod
    def store(
        cls, home: Path, parts: dict[str, bytes], firecracker_version: str, kernel: str
    ) -> "Installation":
        """Makes `parts` current, all at once. Running VMs keep what they started with."""
        root = state_folder(home)
        (root / "installs").mkdir(parents=True, exist_ok=True)
        root.chmod(0o700)
        digest = hashlib.sha256(b"".join(hashlib.sha256(parts[name]).digest() for name in PARTS))
        final = root / "installs" / digest.hexdigest()[:32]
        final.mkdir(exist_ok=True)
        manifest = {"version": MANIFEST_VERSION, "firecracker": firecracker_version}
        files = parts | {"manifest.json": json.dumps(manifest | {"kernel": kernel}).encode()}
        staging = Path(tempfile.mkdtemp(dir=root / "installs", prefix="."))
        try:
            for name, content in files.items():
                with (staging / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fchmod(file.fileno(), 0o555 if name in ("firecracker", "jailer") else 0o444)
                    os.fsync(file.fileno())
                (staging / name).replace(final / name)
            (staging / "link").symlink_to(final.relative_to(root))
            (staging / "link").replace(root / "current")
        finally:
            shutil.rmtree(staging)
        return cls.load(home)
