"""The command line that starts a supervisor under bubblewrap, from inside a jail base."""

from goldcage_workers.agent_link.greeting import environment
from goldcage_workers.guest.action import SCRIPT_PATHS
from goldcage_workers.guest.boot import IMAGE_VARIABLE
from goldcage_workers.guest.jails import jailer
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.bubblewrap import jail_bases
from goldcage_workers.runtimes.bubblewrap.kit import PLACE, SUPERVISOR, Kit

# The supervisor's, and good only inside the jail base's user namespace. The action has none.
_CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "NET_ADMIN", "NET_BIND_SERVICE"),
    *("SETGID", "SETPCAP", "SETUID", "SYS_ADMIN", "SYS_CHROOT"),
)
_CONFINED = [
    *jailer.NAMESPACES,
    *("--hostname", "sandbox", "--as-pid-1", "--clearenv", "--cap-drop", "ALL"),
    *(word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
    *("--ro-bind", jail_bases.BASE, "/"),
    *("--dev-bind", jail_bases.DEVICES, "/dev"),
    *("--proc", "/proc"),
    *("--bind", jail_bases.SCRATCH, "/tmp"),
    *("--ro-bind", jail_bases.AGENT, PLACE),
]


def command(kit: Kit, seccomp_fd: int, image: Image, base: Image) -> list[str]:
    argv = [kit.bwrap, *_CONFINED, "--seccomp", str(seccomp_fd)]
    env = environment(base) | {"PYTHONPATH": SUPERVISOR}
    env[jailer.BWRAP_VARIABLE] = " ".join(kit.inner_bwrap)
    if image.digest != base.digest:
        argv += ["--ro-bind", jail_bases.IMAGE, "/mnt", "--ro-bind", jail_bases.BASE, jailer.BASE]
        env[IMAGE_VARIABLE] = "/mnt"
    for name, value in env.items():
        argv += ["--setenv", name, value]
    return [*argv, "/usr/bin/python3", SCRIPT_PATHS["python"]]
