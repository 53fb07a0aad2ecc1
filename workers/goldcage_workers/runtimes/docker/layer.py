"""Lays a writable layer over an image on the host, for a container to take along.

Docker cannot pass the hints that give gVisor a sized tmpfs, and gVisor's own overlay cannot keep
its layer on a gofer's disk.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.runtimes.host.loop_disk import MOUNT_OPTIONS, PATH, LoopDisk

# A process of its own, which takes the mounts away when its input ends, as at the worker's death.
_SCRIPT = """
set -e
trap '' HUP INT PIPE TERM
place=$(mktemp -d /run/goldcage-layer.XXXXXXXX)
cd "$place"
mkdir disk system
trap 'set +e; umount -lc "$place/system" "$place/disk"; rm -d image disk system "$place"' EXIT
ln -s "$1" image
mount -t ext4 -o "$3" "$2" disk
mkdir -m 755 disk/upper disk/work disk/scratch
halves=lowerdir=image,upperdir=disk/upper,workdir=disk/work
mount -t overlay -o "nosuid,nodev,redirect_dir=off,$halves" overlay system
echo "$place"
read -r _ || true
"""


@contextmanager
def layered(image: Path, disk: LoopDisk, daemon_pid: int) -> Iterator[tuple[Path, Path, Path]]:
    """Yields the paths of the layered image, of its changes and of an empty folder, all on `disk`.

    The paths are as the daemon sees them, and go when the block ends. A container that has
    mounted them by then keeps them.
    """
    beside_daemon = ["nsenter", f"--target={daemon_pid}", "--mount", "--pid"]
    with subprocess.Popen(
        [*beside_daemon, "sh", "-c", _SCRIPT, "sh", image, disk.device, MOUNT_OPTIONS],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={"PATH": PATH},
        start_new_session=True,
    ) as mounter:
        assert mounter.stdout
        if not (place := mounter.stdout.readline().decode().strip()):
            said = mounter.communicate()[1].strip().partition(b"\n")[0]
            raise HostError(f"no writable layer: {printable(said[:300])}")
        yield Path(place, "system"), Path(place, "disk", "upper"), Path(place, "disk", "scratch")
