"""E2B's JavaScript SDKs, and the Python one that OpenAI's Agents SDK pins, each on a short tour."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support import clients

HERE = Path(__file__).parent


def run(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, **how)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_python_2_31(tenant):
    run(clients.python_with("e2b-2.31"), "-I", HERE / "tour_2_31.py")


def test_javascript(tenant, tmp_path):
    (tmp_path / "node_modules").symlink_to(clients.node_modules("e2b-js"))
    shutil.copy(HERE / "tour.mjs", tmp_path)
    run("node", "tour.mjs", cwd=tmp_path, env=os.environ | clients.with_node())
