"""The script that makes a sandbox look as E2B's do: its user, home folder and `sudo`."""

import shlex
from functools import cache
from importlib.resources import files


@cache
def preparation() -> bytes:
    """Gives the script, which `sh` runs as root."""
    sudo, script = ((files(__name__) / name).read_text() for name in ("sudo.py", "prepare.sh"))
    return f"sudo={shlex.quote(sudo)}\n{script}".encode()
