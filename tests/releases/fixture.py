"""Loads the data that the release 926f843 wrote, and what that release said of it.

Never regenerate or edit `926f843/`: it stands for the fleet of someone who is upgrading. That
commit's own workers, gateway, control and command line wrote it, with a folder as their store.

    redis.json       All of Redis, as commands: jobs of versions 1 and 2, finished and queued; a
                     named batch; ended sessions, and one that is opening with steps and file calls
                     behind it; keys, uploads, an outbox entry, webhook secrets, an MCP connection
                     and chart samples
    files.json       The store, and a host's audit spool and images, less their compiled code
    policy.toml, image.toml, checkpoint.json   An operator's files
    client.json, http.json, cli.json           What its client, gateway and commands answered
    facts.json       Ids by name, throwaway credentials, and the webhook that its control sent

Redis's clock was set to 2100 for whatever expires, and to 2020 for whatever must be due, so the
data reads the same at any time between. Bytes are kept as Latin-1 text, and long text as
`{"xz": BASE64}`.
"""

import base64
import json
import lzma
import os
import subprocess
from pathlib import Path

from tests.support.paths import CHECKOUT

RELEASE = "926f843"
FOLDER = Path(__file__).with_name(RELEASE)
PACKAGES = ("producers", "workers", "infra")


def _unpacked(value):
    return lzma.decompress(base64.b64decode(value["xz"])).decode() if "xz" in value else value


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes(), object_hook=_unpacked)


FACTS = read("facts")
JOBS, SESSIONS, KEYS = FACTS["jobs"], FACTS["sessions"], FACTS["keys"]


def check_out(folder, *more):
    """Fills `folder` with the release's packages, and any `more` of its folders."""
    archive = ["git", "archive", RELEASE, *PACKAGES, *more]
    done = subprocess.run(archive, cwd=CHECKOUT, capture_output=True)
    assert done.returncode == 0, f"a shallow clone needs `git fetch --unshallow`: {done.stderr}"
    subprocess.run(["tar", "-x"], cwd=folder, input=done.stdout, check=True)
    return folder


def importing(source):
    """The variables with which Python imports Goldcage from this folder."""
    return {"PYTHONPATH": os.pathsep.join(str(source / package) for package in PACKAGES)}


def restore(redis_server, folder):
    """Fills an empty Redis and `folder`, and gives the variables that lead to the files."""
    for command in read("redis"):
        redis_server.client.execute_command(*(part.encode("latin-1") for part in command))
    for name, entry in read("files").items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
            continue
        if "content" in entry:
            path.write_bytes(entry["content"].encode("latin-1"))
        else:
            path.mkdir()
        path.chmod(int(entry["mode"], 8))
    return {
        "GOLDCAGE_HOME": str(folder / "home"),
        "GOLDCAGE_STORE": str(folder / "store"),
        "GOLDCAGE_POLICY": str(FOLDER / "policy.toml"),
    }
