"""A private fleet takes its content out of the store, and nobody else's."""

import json
import signal

import pytest

from tests.support.cli import Cli
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup

DATA = bytes(2 << 20)


@pytest.fixture
def jobs(tmp_path):
    (folder := tmp_path / "store/v1/jobs").joinpath("0" * 24).mkdir(parents=True)
    return lambda: {each.name for each in folder.iterdir()} ^ {"0" * 24}


@pytest.fixture
def cli(tmp_path, jobs):
    (tmp_path / "in").write_bytes(DATA)
    return Cli(tmp_path, GOLDCAGE_STORE=str(tmp_path / "store"))


def test_a_run_leaves_nothing_and_clears_up_after_one_that_was_killed(cli, jobs, tmp_path):
    long = ("run", "-f", "in", "--", "sh", "-c", "echo began; sleep 600")
    with cli.start(*long) as doomed, cli.start(*long) as lasting:
        assert doomed.stdout.readline() == lasting.stdout.readline() == b"began\n"
        assert len(jobs()) == 2
        doomed.kill()
        doomed.wait(WAIT)
        cli("run", "-f", "in", "-o", "out", "--", "cp", "in", "out")
        assert (tmp_path / "out").read_bytes() == DATA
        assert len(jobs()) == 1
        lasting.send_signal(signal.SIGTERM)
        assert lasting.wait(WAIT) == 128 + signal.SIGTERM
    assert not jobs()
    assert not list((cli.home / "private").iterdir())


def test_a_named_batch_keeps_its_content_until_its_jobs_go(cli, jobs, tmp_path):
    def batch(name, keep):
        row = {"shell": "head -c 2M /dev/zero > out", "outputs": ["out"], "keep": keep}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row) + "\n")
        cli("batch", f"{name}.jsonl", "--name", name)

    batch("kept", 3600)
    cli("run", "--", "true")
    kept = jobs()
    assert len(kept) == 1
    batch("brief", 1)
    cli("batches", "delete", "brief")
    until(lambda: cli("batches") and jobs() == kept)
