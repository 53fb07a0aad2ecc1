import pytest

from goldcage import Action, JobNotFound
from tests.support.processes import child

HOSTILE = "[red]\x1b]0;title\x07\u202e\nfake row"


@pytest.fixture
def cage(cli):
    with cli.client() as cage:
        yield cage


def ids(cli, *filters):
    return [job["job_id"] for job in cli.json("jobs", *filters)]


def test_jobs_are_listed_by_status_risk_label_and_tenant(cli, cage):
    good = cage.run(Action.shell("true", labels={"listed": "a"})).job_id
    bad = cage.run(Action.shell("false", labels={"listed": "b"})).job_id
    with cli.client(tenant="other") as other:
        high = other.submit(Action.shell("true", risk="high", labels={"listed": "a"}))
        assert ids(cli, "list", "--label", "listed") == [high.id, bad, good]
        assert ids(cli, "--label", "listed", "--status", "FAILED") == [bad]
        assert ids(cli, "--label", "listed=a", "--risk", "medium") == [good]
        assert ids(cli, "--tenant", "other") == [high.id]
        assert ids(cli, "--label", "absent") == []
        page = cli("jobs", "--label", "listed", "--limit", "1")
        assert page.stdout.decode().splitlines()[1].split()[:3] == [high.id, "queued", "high"]
        assert b"--limit 0" in page.stderr
        assert "no worker serves high" in cli.json("jobs", "show", high.id)["waiting_for"]
        high.cancel()


def test_show_gives_every_attempt_on_a_timeline_and_no_content(cli, cage):
    job_id = cage.run(Action.shell("echo $T; exit 3", retries=1, env={"T": "hunter2"})).job_id
    job = cli.json("jobs", "show", job_id)
    events = [each["event"] for each in job["timeline"]]
    assert [event.split()[2] for event in events[1:-1]] == ["claimed", "began", "ended:"] * 2
    assert (events[0], events[-1]) == ("submitted", "finished: failed")
    assert (job["exit_code"], job["runtime"]) == (3, "gvisor")
    text = cli("jobs", "show", job_id).stdout.decode()
    assert "attempt 2 ended: failed, exit code 3" in text
    assert "hunter2" not in text + str(job)


def test_labels_keys_and_file_names_stay_inert(cli, cage):
    action = Action.python(
        "open('[blink]\\u202e\\x9b', 'w')", labels={HOSTILE: HOSTILE}, key=HOSTILE, outputs=["*"]
    )
    job_id = cage.run(action).job_id
    listed, shown = cli("jobs", "--limit", "1").stdout, cli("jobs", "show", job_id).stdout
    assert len(listed.splitlines()) == 2
    assert rb"[red]\x1b]0;title\x07\u202e\nfake row" in listed
    assert b"[blink]" in shown
    for text in (listed, shown, cli("jobs", "show", job_id, "--json").stdout):
        assert text.decode().replace("\n", "").isprintable()
    assert cli.json("jobs", "show", job_id)["labels"] == {HOSTILE: HOSTILE}


def test_logs_follow_a_job_until_it_is_cancelled(cli, cage):
    job = cage.submit(Action.shell("echo err >&2; echo out; sleep 300"))
    with cli.start("jobs", "logs", "-f", job.id) as logs:
        assert (logs.stdout.readline(), logs.stderr.readline()) == (b"out\n", b"err\n")
        assert cli("jobs", "logs", job.id).stdout == b"out\n"
        assert "cancel it first" in cli.refusal("jobs", "delete", job.id)
        cli("jobs", "cancel", job.id)
        assert logs.wait() == 0
    assert job.state() == "cancelled"


def test_retry_makes_a_linked_job(cli, cage):
    old = cage.run(Action.shell("cat in", files={"in": "again"})).job_id
    (made,) = cli.json("jobs", "retry", old)
    assert cage.job(made["new_job_id"]).result(wait=60).stdout == b"again"
    assert cli.json("jobs", "show", made["new_job_id"])["parent"] == old
    assert f"retry of {old}" in " ".join(
        cli("jobs", "show", made["new_job_id"]).stdout.decode().split()
    )


def test_delete_goes_on_past_an_unknown_id(cli, cage):
    job_id = cage.run(Action.shell("true")).job_id
    done = cli("jobs", "delete", "typo", job_id, code=1)
    assert (done.stdout, b"no job 'typo'" in done.stderr) == (f"{job_id} deleted\n".encode(), True)
    with pytest.raises(JobNotFound):
        cage.job(job_id)


def test_dead_letters_are_listed_and_replayed_once(cli, cage):
    job = cage.submit(Action.shell("echo began; sleep 300"))
    next(job.logs(follow=True))
    child(cli.dev_process, "--risk medium").kill()
    dead, fine = (
        job.result(wait=60).job_id,
        cage.submit(Action.shell("true")).result(wait=60).job_id,
    )
    assert ids(cli, "--dead") == [dead]
    assert b"dead letters: 1" in cli("queues").stderr
    assert "not a dead letter" in cli.refusal("jobs", "replay", fine)
    assert "go after" in cli.refusal("jobs", "--tenant", "a", "replay", "--all", code=2)
    (made,) = cli.json("jobs", "replay", "--all")
    assert cli.json("jobs", "replay", dead) == [made]
    assert ids(cli, "--dead") == []
    again = cage.job(made["new_job_id"])
    assert next(again.logs(follow=True)).data == b"began\n"
    again.cancel()


def test_a_paused_queue_holds_its_jobs_until_resumed(cli, cage):
    cli("queues", "pause", "medium")
    job = cage.submit(Action.shell("true"))
    report = cli.json("queues")
    (queue,) = (each for each in report["queues"] if each["risk"] == "medium")
    assert (queue["paused"], queue["queued"], queue["workers"]) == (True, 1, 1)
    assert queue["oldest_wait"] > 0
    assert "gvisor" in [worker["runtime"] for worker in report["workers"]]
    assert cli("queues").stdout.splitlines()[2].split()[:3] == [b"medium", b"paused", b"1"]
    cli("queues", "resume", "medium")
    assert job.result(wait=60).status == "succeeded"
