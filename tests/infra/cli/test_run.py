import json
import os
import pty
import signal

import pytest

from goldcage_core.ledger.content.log import entry
from tests.support.cli import PIPE, Cli
from tests.support.processes import children, descendants, named, wait_until_gone

HANG = ("--", "sh", "-c", "echo began; exec sleep 300")


def status_of(cli, label):
    (job,) = cli.json("jobs", "--label", label)
    with cli.client() as cage:
        return cage.job(job["job_id"]).result(wait=60).status


def test_streams_stay_apart_and_exact_and_the_exit_code_comes_back(cli):
    script = "import os; os.write(1, bytes(range(256))); os.write(2, b'err'); exit(7)"
    done = cli("run", "--", "python3", "-c", script, code=7)
    assert (done.stdout, done.stderr) == (bytes(range(256)), b"err")


def test_options_after_the_program_are_the_programs(cli):
    assert cli("run", "echo", "--json", "-h", "--", "$HOME").stdout == b"--json -h -- $HOME\n"


def test_a_timeout_gives_124_and_keeps_the_output(cli):
    done = cli("run", "--timeout", "3", *HANG, code=124)
    assert done.stdout == b"began\n"
    assert b"--timeout" in done.stderr


def test_running_out_of_memory_gives_137_and_says_so_unlike_exit_137(cli):
    hoard = ("python3", "-c", "b'x' * 2**30")
    assert b"--memory-mb" in cli("run", "--memory-mb", "128", *hoard, code=137).stderr
    assert cli("run", "sh", "-c", "exit 137", code=137).stderr == b""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_output_is_live_and_a_signal_cancels_the_job(cli, ending):
    with cli.start("run", "--label", ending.name, *HANG) as run:
        assert run.stdout.readline() == b"began\n"
        run.send_signal(ending)
        assert (run.wait(), run.stderr.read()) == (128 + ending, b"")
    assert status_of(cli, ending.name) == "cancelled"


def test_a_closed_pipe_cancels_the_job_quietly(cli):
    chatter = "while echo more; do sleep 0.1; done"
    with cli.start("run", "--label", "piped", "sh", "-c", chatter) as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.wait(), run.stderr.read()) == (141, b"")
    assert status_of(cli, "piped") == "cancelled"


def test_stdin_is_sent_from_a_file_or_when_asked(cli, tmp_path):
    (tmp_path / "in").write_bytes(b"\xff from a file")
    with (tmp_path / "in").open("rb") as file:
        assert cli("run", "cat", stdin=file).stdout == b"\xff from a file"
    assert cli("run", "-i", "cat", input=b"from a pipe").stdout == b"from a pipe"


def test_an_idle_pipe_is_not_waited_for(cli):
    with cli.start("run", "cat", stdin=PIPE) as run:
        assert (run.wait(), run.stdout.read()) == (0, b"")
        assert b"-i waits for it" in run.stderr.read()


def test_files_go_in_and_come_back(cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.csv").write_text("b\n")
    (tmp_path / "other").write_text("a\n")
    options = ["-f", "data/in.csv", "-f", f"more={tmp_path / 'other'}", "--output-dir", "got"]
    script = "mkdir out; sort data/in.csv more > out/all.csv"
    options += ["-o", "out/*", "-o", "absent"]
    done = cli("run", *options, "sh", "-c", script, cwd=tmp_path, code=125)
    assert (tmp_path / "got/out/all.csv").read_text() == "a\nb\n"
    assert b"absent" in done.stderr


def test_only_the_variables_named_are_passed(cli):
    options = ("--json", "-e", "A=1=2", "-e", "B", "--label", "x=y")
    done = cli("run", *options, "sh", "-c", "echo $A $B $C", env={"B": "mine", "C": "secret"})
    result = json.loads(done.stdout)
    assert (result["stdout"], result["labels"]) == ("1=2 mine\n", {"x": "y"})


def test_cut_output_is_noticed(cli):
    done = cli("run", "--max-output", "100", "seq", "1000", code=125)
    assert done.stdout.startswith(b"1\n")
    assert done.stdout.endswith(b"1000\n")
    assert b"--max-output" in done.stderr


def test_an_action_cannot_steer_the_terminal(cli):
    ours, theirs = pty.openpty()
    try:
        cli("run", "printf", r"\033]0;title\007\233", stdout=theirs)
        assert os.read(ours, 100) == rb"\x1b]0;title\x07\x9b"
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--timeout", "0"], "timeout"),
        (["--timeuot", "1"], "--timeout"),
        (["--image", "bsae"], "did you mean 'base'"),
        (["-f", "absent.csv"], "absent.csv"),
        (["-o", "../x"], "working directory"),
        (["-o", "x", "--output-dir", "/dev/null/x"], "cannot make"),
        (["-e", "NOT_SET_HERE"], "NOT_SET_HERE=VALUE"),
        (["-e", "A=\udcff"], "env"),
        (["--tenant", "a b"], "tenant"),
        (["--delay", "0", "--queue-timeout", "0.001", "--risk", "high"], "expired"),
    ],
)
def test_our_own_failures_give_125(cli, options, fault):
    done = cli("run", *options, "--", "true", code=125)
    assert fault in done.stderr.decode().splitlines()[-1]
    assert b"Traceback" not in done.stderr


@pytest.mark.needs_setup
def test_with_no_fleet_a_private_one_runs_it(alone):
    (alone.folder / "redis.py").write_text("raise SystemExit('imported from the folder')")
    done = alone("run", "python3", "-c", "print(6 * 7)")
    assert (done.stdout, done.stderr) == (b"42\n", b"")
    assert not (alone.home / "dev").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.needs_setup
def test_a_private_fleet_ends_with_its_command(alone, ending):
    with alone.start("run", *HANG) as run:
        assert run.stdout.readline() == b"began\n"
        fleet = descendants(run)
        (redis,) = named(children(run), "redis-server")
        (socket,) = {each.laddr for each in redis.net_connections("unix") if each.laddr}
        run.send_signal(ending)
        run.wait()
    wait_until_gone(fleet)
    assert not os.path.exists(socket)


@pytest.mark.needs_setup
def test_a_private_fleet_never_runs_an_action_on_something_weaker(alone):
    line = alone.refusal("run", "--risk", "high", "true", code=125)
    assert "cannot serve high risk" in line


def test_output_written_twice_by_a_repeated_job_is_not_passed_off_as_success(
    hand, redis_server, tmp_path
):
    hand.beat()
    with Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url).start("run", "--", "true") as run:
        first = hand.begin()
        first.log(entry("stdout", b"header\n"))
        assert run.stdout.readline() == b"header\n"
        hand.finish(first, "lost")
        hand.finish(hand.begin(), stdout=b"header\nbody\n")
        assert run.wait(60) == 125
        assert b"holds a part twice" in run.stderr.read()
