"""Valkey's server, from Debian's package, unpacked and not installed."""

import os
import subprocess
import tempfile
from pathlib import Path

from goldcage_infra.setup.apt import private_apt
from tests.support import cache

CACHE = cache.CACHE / "valkey"


def valkey_server():
    program = CACHE / "valkey-server"
    with cache.filling(CACHE):
        if program.exists():
            return str(program)
        with private_apt() as apt, tempfile.TemporaryDirectory(dir=CACHE) as work:
            package = apt.download("valkey-tools", Path(work))
            subprocess.run(["dpkg-deb", "--extract", package, work], check=True)
            # One program is the server or a checker, according to its name.
            os.replace(Path(work, "usr/bin/valkey-check-rdb"), program)
    return str(program)
