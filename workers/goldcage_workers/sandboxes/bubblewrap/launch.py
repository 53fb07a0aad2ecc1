"""The command line that starts a supervisor under bubblewrap, from inside a seat."""

from goldcage_workers.guest.action import SCRIPT_PATHS
from goldcage_workers.guest.boot import IMAGE_VARIABLE
from goldcage_workers.guest.jails import jailer
from goldcage_workers.images import Image
from goldcage_workers.sandboxes.bubblewrap import seats
from goldcage_workers.sandboxes.bubblewrap.kit import PLACE, SUPERVISOR, Kit
from goldcage_workers.sandboxes.greeting import environment

# The supervisor's, and good only inside the seat's user namespace. The action has none.
_CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "NET_ADMIN"),
    *("SETGID", "SETPCAP", "SETUID", "SYS_ADMIN", "SYS_CHROOT"),
)
_CONFINED = [
    *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup"),
    *("--hostname", "sandbox", "--as-pid-1", "--clearenv", "--cap-drop", "ALL"),
    *(word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
    *("--ro-bind", seats.BASE, "/"),
    *("--dev-bind", seats.DEVICES, "/dev"),
    *("--proc", "/proc"),
    *("--bind", seats.SCRATCH, "/tmp"),
    *("--ro-bind", seats.AGENT, PLACE),
]


def command(kit: Kit, seccomp_fd: int, image: Image, base: Image) -> list[str]:
    argv = [kit.bwrap, *_CONFINED, "--seccomp", str(seccomp_fd)]
    env = environment(base) | {"PYTHONPATH": SUPERVISOR}
    env[jailer.BWRAP_VARIABLE] = " ".join(kit.inner_bwrap)
    if image.digest != base.digest:
        argv += ["--ro-bind", seats.IMAGE, "/mnt", "--ro-bind", seats.BASE, jailer.BASE]
        env[IMAGE_VARIABLE] = "/mnt"
    for name, value in env.items():
        argv += ["--setenv", name, value]
    return [*argv, "/usr/bin/python3", SCRIPT_PATHS["python"]]
