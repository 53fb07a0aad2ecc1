"""`run` with input that has not ended when the program starts."""

import json
import os
import shlex
import signal
from contextlib import contextmanager, nullcontext

import pytest

from tests.infra.cli.live.support import session_state
from tests.support.cli import PIPE, Cli


def pipeline(cli, text, **options):
    script = text.replace("RUN", f"{shlex.join(cli.program)} run")
    return cli(script, program=["bash", "-c"], **options)


@contextmanager
def fed(cli, first, *arguments, **options):
    """The command and its open input, which holds `first` before the command looks."""
    reading, writing = os.pipe()
    with open(writing, "wb", 0) as feed, open(reading, "rb") as stdin:
        feed.write(first)
        with cli.start("run", *arguments, stdin=stdin, **options) as run:
            yield run, feed


def test_lines_are_answered_as_they_come_with_files_and_the_exit_code(cli, way, tmp_path):
    (tmp_path / "word").write_text("got")
    script = "while read line; do echo $(cat word) $line | tee -a out; done; echo end >&2; exit 3"
    options = ("-f", "word", "-o", "out", "--cwd", "sub", "--profile", "brief")
    with fed(cli, b"a\n", *options, "sh", "-c", script, env=way, cwd=tmp_path) as (run, feed):
        assert run.stdout.readline() == b"got a\n"
        feed.write(b"b\n")
        assert run.stdout.readline() == b"got b\n"
        feed.close()
        assert run.wait(60) == 3
        assert run.stderr.read().endswith(b"end\n")
    assert (tmp_path / "out").read_text() == "got a\ngot b\n"


def test_endless_input_ends_with_the_program_and_so_does_its_session(cli):
    assert pipeline(cli, "yes | RUN --label endless head -1").stdout == b"y\n"
    assert session_state(cli, "endless") == "closed"


def test_more_than_a_job_holds_flows_both_ways_exactly(cli):
    numbers = "seq 9000000"
    direct = pipeline(cli, f"{numbers} | cksum").stdout
    assert int(direct.split()[1]) > 64 << 20
    through = f"set -o pipefail; {numbers} | RUN --max-output 1000 --timeout 300 cat | cksum"
    assert pipeline(cli, through).stdout == direct


def test_a_pipelines_silent_writer_delays_nothing(cli):
    script = f"cat | {shlex.join(cli.program)} run echo done"
    with cli.start(script, program=["bash", "-c"], stdin=PIPE) as shell:
        assert shell.stdout.readline() == b"done\n"


def test_input_that_is_whole_makes_a_plain_job(cli):
    assert pipeline(cli, "seq 5 | RUN --label whole wc -l").stdout == b"5\n"
    assert [job["session"] for job in cli.json("jobs", "--label", "whole")] == [None]


def test_n_leaves_a_loops_input_alone(cli):
    done = pipeline(cli, "seq 2 | while read each; do RUN -n echo $each; done")
    assert (done.stdout, done.stderr) == (b"1\n2\n", b"")


def test_an_idle_pipe_is_streamed_on_request_and_a_signal_ends_it_all(cli):
    script = ("sh", "-c", "echo ready; exec cat")
    with cli.start("run", "--stream", "--label", "asked", *script, stdin=PIPE, bufsize=0) as run:
        assert run.stdout.readline() == b"ready\n"
        run.stdin.write(b"late\n")
        assert run.stdout.readline() == b"late\n"
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert session_state(cli, "asked") == "closed"


def test_a_closed_pipe_ends_it_quietly(cli):
    assert pipeline(cli, "yes | RUN cat | head -1; echo ${PIPESTATUS[1]}").stdout == b"y\n141\n"


def test_json_holds_as_much_output_as_for_a_job(cli, way):
    done = pipeline(cli, "yes | RUN --json head -c 1200000", env=way)
    assert json.loads(done.stdout)["stdout"] == "y\n" * 600_000


def test_the_timeout_runs_while_input_is_awaited_and_the_mend_is_named(cli):
    with fed(cli, b"a\n", "--timeout", "1", "cat") as (run, _):
        assert run.wait(60) == 124
        assert b"with -i" in run.stderr.read()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["-i"], b"input; -n"),
        (["--retries", "1"], b"--retries"),
        (["--profile", "jobs-only"], b"allows no sessions"),
        pytest.param(["--tenant", "single"], b"session", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_streamed_is_waited_for_and_sent_whole(cli, options, why):
    with (
        cli.client(tenant="single") as cage,
        cage.session() if "single" in options else nullcontext(),
        fed(cli, b"a\n", *options, "cat") as (run, feed),
    ):
        assert why in run.stderr.readline()
        feed.write(b"b\n")
        feed.close()
        assert (run.wait(60), run.stdout.read()) == (0, b"a\nb\n")


def test_or_else_it_is_refused(cli):
    line = pipeline(cli, "yes | RUN --key k cat", code=125).stderr
    assert b"larger than 64 MiB, and --key" in line


def test_with_no_room_for_a_session_it_is_a_job_once_the_input_ends(base_image, tmp_path):
    cli = Cli(tmp_path, GOLDCAGE_WORKER_SESSIONS="0")
    with fed(cli, b"a\n", "cat") as (run, feed):
        assert b"room for a session" in run.stderr.readline()
        feed.write(b"b\n" * 1_000_000)
        feed.close()
        assert run.stdout.read() == b"a\n" + b"b\n" * 1_000_000
        assert run.wait(60) == 0
