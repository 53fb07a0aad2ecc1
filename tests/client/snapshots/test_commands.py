"""The command line, the manual's programs and the example, on a fleet that has a store."""

import re
import sys

import pytest

from tests.support.paths import CHECKOUT
from tests.workers.sessions.support import python, ran


def test_the_command_line_saves_forks_pauses_and_runs(site, cli, terms):
    with site.cage.session(**terms) as session:
        ran(session, python("open('n', 'w').write('kept')"))
        taken = cli("sessions", "snapshot", session.id, "--name", "ready").stdout.decode().strip()
        (copy,) = cli("sessions", "fork", session.id).stdout.decode().split()
        assert site.cage.attach(copy).read("n") == b"kept"
        site.cage.attach(copy).close()
        cli("sessions", "pause", session.id)
        listed = cli("sessions", "--state", "paused").stdout.decode().splitlines()
        assert [line.split()[:2] for line in listed[1:]] == [[session.id, "paused"]]

    assert re.search(rf"{taken} +ready +memory and files", cli("snapshots").stdout.decode())
    assert cli.json("snapshots", "show", "ready")["id"] == taken
    assert cli("run", "--snapshot", "ready", "cat", "n").stdout == b"kept"
    # With a stream, it is a process in a session that is the copy.
    streamed = cli("run", "--snapshot", taken, "--stream", "cat", "n", "-", input=b" too")
    assert streamed.stdout == b"kept too"
    row = b'{"shell": "cat n", "snapshot": "ready"}\n'
    assert b'"stdout": "kept"' in cli("batch", "-", input=row).stdout

    done = cli("snapshots", "delete", "other", "ready", code=1)
    assert (done.stdout, b"no snapshot 'other'" in done.stderr) == (b"ready deleted\n", True)
    del cli.env["GOLDCAGE_REDIS_URL"]
    assert "needs a running fleet" in cli.refusal("shell", "--snapshot", "ready", code=125)


def test_the_example_finds_its_goal_in_a_tree_of_rollouts(site, cli):
    before = site.cage.snapshots()
    shown = cli(CHECKOUT / "examples/rollout_tree.py", program=[sys.executable]).stdout.decode()
    assert shown.splitlines() == [
        "depth 1: 3 rollouts, the best 17 away",
        "depth 2: 6 rollouts, the best 5 away",
        "depth 3: 6 rollouts, the best 0 away",
        "+ 5,* 3,+ 5 gives 23",
    ]
    assert site.cage.snapshots() == before


@pytest.mark.slow
def test_the_guides_programs_run(site, cli):
    guide = (CHECKOUT / "docs/snapshots.md").read_text()
    programs = re.findall(r"(?s)```python\n(from goldcage .*?)```", guide)
    assert programs
    for program in programs:
        cli("-c", program, program=[sys.executable])
    (script,) = re.findall(r"(?s)```sh\n(api\(\).*?)```", guide)
    env = {"GOLDCAGE_URL": site.gateway.url, "GOLDCAGE_KEY": site.gateway.key("default")}
    assert b"\n42\n" in cli("-ec", script, program=["bash"], env=env).stdout
