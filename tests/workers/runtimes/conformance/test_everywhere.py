"""What holds on every runtime, whether it runs processes or Wasm."""

import random

import psutil
import pytest

from goldcage import InvalidAction
from tests.support.waiting import SLOWNESS, WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL, printed

LIMIT = 3 + 2 * SLOWNESS
EVERY_BYTE = bytes(range(256))
TWO_MB = random.Random(2).randbytes(2_000_000)


@shows(Feature.STREAMS)
def test_every_byte_value_survives(run):
    result = run.program("cat", stdin=EVERY_BYTE)
    assert result.stdout == EVERY_BYTE
    assert result.stdout_text == bytes(range(128)).decode() + "\N{REPLACEMENT CHARACTER}" * 128


@shows(Feature.STREAMS)
def test_an_exit_code_is_a_result_though_input_was_never_read(run):
    result = run.program("exit7", stdin=TWO_MB)
    assert (result.status, result.exit_code) == ("failed", 7)
    assert (result.stdout, result.stderr) == (b"out\n", b"err\n")


@shows(Feature.STREAMS)
def test_input_that_was_not_given_is_empty(run):
    assert printed(run.program("cat")) == ""


@shows(Feature.ARGUMENTS)
def test_arguments_and_variables_arrive_and_the_hosts_do_not(run):
    args = ["two words", "", "-x", "κόσμος'\"$HOME"]
    result = run.program("echo", args=args, env={"WORD": "a=é"})
    assert printed(result).split("\n")[:-1] == args
    assert "WORD=a=é" in result.stderr_text.splitlines()
    assert "HOST_ONLY_VARIABLE" not in result.stderr_text


@shows(Feature.FILES)
def test_files_come_back_and_empty_differs_from_missing(run):
    files = {"deep/er/large é": TWO_MB, "empty": b""}
    outputs = ["co*", "empty", "never"]
    result = run.program("copy", args=["deep/er/large é", "copy"], files=files, outputs=outputs)
    assert printed(result) == ""
    assert dict(result.files) == {"copy": TWO_MB, "empty": b""}
    assert list(result.file_errors) == ["never"]


@shows(Feature.FILES)
def test_a_folder_comes_whole_and_what_a_pattern_skips_is_named(run):
    tree = ["a", ".gitignore", ".github/ci.yml"]
    files = {f"{top}/{name}": b"x" for top in "tu" for name in tree}
    result = run.program("copy", args=["t/a", "t/b"], files=files, outputs=["t", "u/**"])
    assert set(result.files) == {"t/a", "t/b", "t/.gitignore", "t/.github/ci.yml", "u/a"}
    assert (result.skipped_files, result.file_errors) == (["u/.github/ci.yml", "u/.gitignore"], {})
    with pytest.raises(KeyError, match="leading dot"):
        result.files["u/.gitignore"]


@shows(Feature.FRESH)
def test_neither_an_earlier_actions_file_nor_the_hosts_can_be_read(run, tmp_path):
    planted = tmp_path / "planted"
    planted.write_text("host only")
    results = run.in_turn(
        run.named("copy", args=["given", "made"], files={"given": "earlier"}),
        run.named("copy", args=["made", "again"]),
        run.named("copy", args=[f"../../../../..{planted}", "again"]),
    )
    assert [result.exit_code for result in results] == [0, 1, 1]


@shows(Feature.FRESH)
def test_each_action_draws_its_own_numbers(run):
    first, second = run.in_turn(run.named("random"), run.named("random"))
    assert len(first.stdout) == len(second.stdout) == 16
    assert first.stdout != second.stdout


@shows(Feature.LIVE)
def test_output_is_seen_while_the_action_runs_and_kept_when_it_is_cancelled(run):
    job = run.cage.submit(run.named("sleep"))
    seen = ""
    for chunk in job.logs(follow=True):
        if (seen := seen + chunk.text) == "before\n":
            job.cancel()
    result = job.result(wait=WAIT)
    assert (result.status, result.stdout) == ("cancelled", b"before\n")


@shows(Feature.OUTPUT_CAP)
def test_a_flood_keeps_its_head_and_tail_and_leaves_the_worker_flat(run):
    worker = psutil.Process(run.worker.pid)
    before = worker.memory_info().rss
    result = run.program("flood")
    assert (result.exit_code, result.truncated) == (0, True)
    assert result.stdout == b"first\n" + bytes((1 << 20) - 11) + b"last\n"
    assert result.cuts["stdout"].offset == 1 << 19
    assert worker.memory_info().rss - before < 40 << 20


@shows(Feature.DEADLINE)
@pytest.mark.parametrize("name", ["spin", "sleep"])
def test_the_deadline_holds_and_output_is_kept(run, name):
    result = run.program(name, timeout=LIMIT)
    assert (result.status, result.exit_code, result.stdout) == ("timed_out", None, b"before\n")
    assert LIMIT <= result.timings.run < WAIT


@shows(Feature.MEMORY)
def test_filling_memory_is_out_of_memory_with_the_output_kept(run):
    result = run.program("hog", **SMALL)
    assert (result.status, result.stdout) == ("out_of_memory", b"before\n")


@shows(Feature.DISK)
def test_a_full_disk_gives_enospc(run):
    result = run.program("fill", **SMALL)
    assert (result.status, result.exit_code) == ("failed", 28)


@shows(Feature.REFUSALS)
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"timeout": 0}, "timeout"),
        ({"timeout": -1}, "timeout"),
        ({"timout": 5}, "timout.*timeout"),
        ({"files": {"../x": b""}}, r"\.\./x"),
        ({"files": {"/etc/x": b""}}, "/etc/x"),
        ({"outputs": ["../x"]}, r"\.\./x"),
    ],
)
def test_a_bad_option_is_refused_by_name(run, options, named):
    with pytest.raises(InvalidAction, match=named):
        run.cage.submit(run.named("cat", **options))
