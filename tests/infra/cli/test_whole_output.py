"""`run`, `batch` and `jobs logs` pass off nothing incomplete as whole."""

import json

import pytest

from goldcage import Action, Client
from goldcage_core.ledger.content.log import entry
from goldcage_core.policy import Policy, load_policy
from goldcage_workers.attempts.plan import judge
from goldcage_workers.runtimes.gvisor.runtime import Gvisor
from tests.support.cli import Cli

POLICY = """
[profiles.narrow]
max_output = 3000000
[profiles.silent]
max_output = 0
[[rules]]
labels = ["watched"]
above = { max_output = 2000000 }
deny = true
[[rules]]
labels = ["wary"]
above = { max_output = 2000000 }
min_risk = "high"
"""
LINES = b"".join(b"%d\n" % number for number in range(1, 400_001))


@pytest.fixture(scope="module")
def cli(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "policy.toml").write_text(POLICY)
    cli = Cli(folder, GOLDCAGE_POLICY=str(folder / "policy.toml"), GOLDCAGE_WORKER_GRACE="0")
    with cli.dev():
        yield cli


@pytest.fixture(params=["redis", "gateway"])
def way(request, cli):
    through = {"GOLDCAGE_URL": cli.gateway, "GOLDCAGE_KEY": cli.operator_key}
    return through if request.param == "gateway" else {}


def test_every_line_arrives_up_to_a_profiles_ceiling_and_past_it_the_command_fails(cli, way):
    assert cli("run", "seq", "400000", env=way).stdout == LINES
    assert cli("run", "--profile", "narrow", "seq", "400000", env=way).stdout == LINES
    done = cli("run", "--profile", "narrow", "seq", "500000", env=way, code=125)
    assert len(done.stdout) == 3_000_000
    assert b"stdout: 388,895 bytes were dropped after the first 1,500,000" in done.stderr


@pytest.mark.parametrize("label", ["watched", "wary"])
def test_the_room_for_output_stops_short_of_a_rule(cli, way, label):
    arguments = ("--label", label, "--queue-timeout", "20", "seq", "400000")
    assert len(cli("run", *arguments, env=way, code=125).stdout) == 2_000_000


@pytest.mark.parametrize("side", ["producer", "worker"])
def test_a_rule_holds_the_room_back_whichever_side_has_it(hand, redis_server, tmp_path, side):
    hand.beat()
    (path := tmp_path / "policy.toml").write_text(POLICY)
    known = {"GOLDCAGE_POLICY": str(path)} if side == "producer" else {}
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url, **known)
    with cli.start("run", "--label", "watched", "true") as run:
        claim = hand.begin()
        hand.finish(claim)
        assert run.wait(60) == 0
    # An operator's retry has the same room.
    again = hand.claim(hand.ledger.retry(claim.job.id, Policy()))
    policy = load_policy(path) if side == "worker" else Policy()
    assert judge(again, again.spec(), policy, Gvisor)[1].max_output == 2_000_000


def test_a_ceiling_of_nothing_is_a_ceiling(cli):
    assert b"3 bytes" in cli("run", "--profile", "silent", "echo", "hi", code=125).stderr


def test_a_key_finds_the_job_that_a_client_made_of_the_same_action(cli):
    with cli.client() as cage:
        first = cage.run(Action.command(["date", "+%N"], key="once"))
    assert cli("run", "--key", "once", "date", "+%N").stdout == first.stdout


def test_and_a_client_finds_the_job_that_the_command_made(cli, way):
    key = f"first-{len(way)}"
    first = cli("run", "--key", key, "date", "+%N", env=way)
    with Client(cli.gateway, key=cli.operator_key) if way else cli.client() as cage:
        assert cage.run(Action.command(["date", "+%N"], key=key)).stdout == first.stdout


def test_a_cut_fails_json_and_logs_too_and_is_shown_with_the_job(cli):
    done = cli("run", "--json", "--max-output", "100", "seq", "1000", code=125)
    result = json.loads(done.stdout)
    assert result["cuts"] == {"stdout": {"offset": 50, "size": 3793}}
    assert b"3,793 bytes" in cli("jobs", "logs", result["job_id"], code=1).stderr
    assert b"stdout: 3,793 bytes" in cli("jobs", "show", result["job_id"]).stdout


def test_japanese_stays_text_over_http_and_the_cut_is_counted(cli):
    with Client(cli.gateway, key=cli.operator_key) as cage:
        result = cage.run(Action.python("print('日本語' * 400_000, end='')"))
    cut = result.cuts["stdout"]
    assert isinstance(result.to_json()["stdout"], str)
    assert (cut.offset, cut.size + len(result.stdout)) == (524_286, 3_600_000)


def test_a_batch_counts_its_incomplete_results(cli):
    rows = [{"shell": "seq 99", "max_output": 9}, {"shell": ":", "outputs": ["x"]}, {"shell": ":"}]
    done = cli("batch", "-", input="\n".join(map(json.dumps, rows)).encode())
    assert b"incomplete results: 2;" in done.stderr


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_an_output_that_does_not_come_back_fails_the_command(cli, tmp_path, form):
    (tmp_path / "out.csv").write_text("old")
    done = cli("run", *form, "-o", "out.csv", "true", cwd=tmp_path, code=125)
    assert b"out.csv: no such file" in done.stderr
    assert (tmp_path / "out.csv").read_text() == "old"


def test_a_programs_own_failure_keeps_its_code(cli):
    cli("run", "-o", "a.out", "sh", "-c", "exit 3", code=3)


def test_a_folder_comes_whole_and_only_what_a_pattern_skips_is_named(cli, tmp_path):
    make = ("sh", "-c", "mkdir -p t/.github; touch t/a t/.gitignore t/.github/ci.yml .env a.csv")
    assert cli("run", "-o", "t", "-o", "*.csv", *make, cwd=tmp_path).stderr == b""
    assert (tmp_path / "t/.github/ci.yml").exists()
    assert b"t/.github/ci.yml, t/.gitignore" in cli("run", "-o", "t/**", *make, cwd=tmp_path).stderr


def test_with_retries_a_file_gets_only_the_last_attempts_output(hand, redis_server, tmp_path):
    hand.beat()
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)
    with cli.start("run", "--retries", "1", "--", "true") as run:
        first = hand.begin()
        first.log(entry("stdout", b"half\n") + entry("stderr", b"oops\n"))
        assert run.stderr.readline() == b"oops\n"
        with cli.start("jobs", "logs", "-f", first.job.id) as logs:
            assert logs.stderr.readline() == b"oops\n"
            hand.finish(first, "lost")
            hand.finish(hand.begin(), stdout=b"whole\n")
            assert logs.wait(60) == 1
        assert (run.wait(60), run.stdout.read()) == (0, b"whole\n")


@pytest.mark.parametrize("option", ["--webhook=http://127.0.0.1:9/", "--key=k", "--keep=60"])
def test_a_private_fleet_refuses_what_it_would_ignore(alone, option):
    line = alone.refusal("run", option, "true", code=125)
    assert option.partition("=")[0] in line
    assert "goldcage dev" in line


def test_a_private_fleet_refuses_a_row_with_a_webhook_but_not_one_with_a_key(alone):
    (policy := alone.folder / "policy.toml").write_text(
        '[tenants.default]\nwebhooks = ["127.0.0.1:9"]\n'
    )
    rows = b'{"shell": ":", "key": "k", "keep": 60}\n'
    rows += b'{"shell": ":", "webhook": "http://127.0.0.1:9/"}'
    line = alone.refusal("batch", "-", input=rows, env={"GOLDCAGE_POLICY": str(policy)})
    assert "line 2: webhook" in line


def test_a_folder_for_files_that_json_would_hold_is_refused(alone):
    assert "--json" in alone.refusal("run", "--json", "--output-dir=d", "true", code=125)
