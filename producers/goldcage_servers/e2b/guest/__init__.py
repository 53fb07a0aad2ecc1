"""The script that makes a sandbox look as E2B's do: its user, home folder and `sudo`."""

from functools import cache
from importlib.resources import files


@cache
def preparation() -> bytes:
    """Gives the script, which `sh` runs as root."""
    sudo, script = (
        files(__name__).joinpath(name).read_bytes() for name in ("sudo.py", "prepare.sh")
    )
    return b"sudo_source() {\ncat <<'END_OF_SUDO'\n%sEND_OF_SUDO\n}\n%s" % (sudo, script)
