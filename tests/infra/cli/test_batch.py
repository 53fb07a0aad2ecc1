import json
import signal
import tracemalloc

import pytest

from goldcage_core.policy import Policy
from goldcage_infra.cli.batch_file import read_batch
from tests.support.processes import descendants, wait_until_gone
from tests.support.waiting import until


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def results(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.needs_setup
def test_results_come_in_order_with_a_summary_and_a_failure_stops_nothing(alone):
    (alone.folder / "in.jsonl").write_bytes(
        lines(
            {"shell": "sleep 1; printf '\\377' > out", "outputs": ["out"]},
            {"python": "1 / 0"},
            {"command": ["cat"], "stdin": "é"},
        )
    )
    done = alone("batch", "in.jsonl")
    first, second, third = results(done)
    assert first["files"] == {"out": {"base64": "/w=="}}
    assert "ZeroDivisionError" in second["stderr"]
    assert (third["index"], third["stdout"]) == (2, "é")
    assert b"3 of 3 done" in done.stderr
    assert done.stderr.endswith(b": 2 succeeded, 1 failed\n")


@pytest.mark.parametrize("row", [{"python": "1", "timeout": 0}, {"python": "1", "image": "bsae"}])
def test_a_bad_row_is_named_before_anything_runs(cli, row):
    rows = lines({"shell": "true", "labels": ["before"]}, row)
    assert "standard input, line 2: " in cli.refusal("batch", "-", input=rows)
    assert cli.json("jobs", "--label", "before") == []


def test_a_missing_file_and_an_empty_one(alone):
    assert "cannot read absent.jsonl" in alone.refusal("batch", "absent.jsonl")
    assert b"no actions" in alone("batch", "-", input=b"\n").stderr


def test_unordered_results_do_not_wait_and_ctrl_c_cancels_the_rest(cli):
    rows = lines({"shell": "true", "delay": 300, "labels": ["late"]}, {"shell": "true"})
    (cli.folder / "late.jsonl").write_bytes(rows)
    with cli.start("batch", "--unordered", "late.jsonl") as batch:
        assert json.loads(batch.stdout.readline())["index"] == 1
        batch.send_signal(signal.SIGINT)
        assert batch.wait() == 130
        assert b"1 of 2 done" in batch.stderr.read()
    assert [job["status"] for job in cli.json("jobs", "--label", "late")] == ["cancelled"]


def test_share_kernel_is_recorded(cli):
    done = cli("batch", "--share-kernel", "-", input=lines(*[{"shell": "true"}] * 3))
    assert [result["shared_kernel"] for result in results(done)] == [True] * 3


def test_a_named_batch_resumes_after_kill_9_without_running_anything_again(cli):
    rows = [{"shell": f"echo {n}", "labels": ["named"], "delay": 5 * (n > 1)} for n in range(4)]
    (cli.folder / "named.jsonl").write_bytes(lines(*rows))
    command = ("batch", "--name", "nightly", "named.jsonl")
    with cli.start(*command) as batch:
        until(lambda: any(each["delivered"] for each in cli.json("batches")))
        batch.kill()
        written = [json.loads(line) for line in batch.stdout]
    resumed = cli(*command)
    assert b"4 of 4 done" in resumed.stderr
    assert 0 not in [result["index"] for result in results(resumed)]
    both = {result["index"]: result["stdout"] for result in written + results(resumed)}
    assert both == {n: f"{n}\n" for n in range(4)}
    assert len({result["job_id"] for result in written + results(resumed)}) == 4

    assert b"4 succeeded" in cli("batches").stdout
    assert "did you mean 'nightly'" in cli.refusal("batches", "delete", "nigthly")
    cli("batches", "delete", "nightly")
    assert cli.json("batches", "list") == []


def test_a_named_batch_keeps_a_result_that_could_not_be_written(cli):
    command, row = ("batch", "--name", "full", "-"), lines({"shell": "echo kept"})
    with open("/dev/full", "wb") as full:
        assert b"No space left" in cli(*command, input=row, stdout=full, code=1).stderr
    assert [result["stdout"] for result in results(cli(*command, input=row))] == ["kept\n"]
    cli("batches", "delete", "full")


@pytest.mark.needs_setup
def test_a_named_batch_resumes_with_no_fleet_running(alone):
    (alone.folder / "in.jsonl").write_bytes(lines({"shell": "true"}, {"shell": "true", "delay": 5}))
    command = ("batch", "--name", "solo", "in.jsonl")
    with alone.start(*command) as batch:
        assert json.loads(batch.stdout.readline())["index"] == 0
        fleet = descendants(batch)
        batch.terminate()
        batch.wait()
    wait_until_gone(fleet)
    assert results(alone(*command))[-1]["index"] == 1
    (kept,) = alone.json("batches")
    assert kept["delivered"] == {"succeeded": 2}


def test_a_file_is_never_held_whole(tmp_path):
    path = tmp_path / "large.jsonl"
    path.write_bytes(lines({"python": "#" * 50_000}) * 400)
    tracemalloc.start()
    try:
        with path.open("rb") as file, read_batch(file, "large", Policy()) as batch:
            assert sum(1 for _ in batch) == 400
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
