"""`goldcage policy suggest`."""

import pytest

from goldcage import Action, Client, EgressDecision, InvalidAction, Result
from goldcage_core.config.settings import Settings
from goldcage_core.contract.result import Timings, Usage
from goldcage_core.contract.status import Risk
from goldcage_core.policy import Policy, load_policy
from goldcage_infra.cli.policy import scripts, suggest
from goldcage_workers.images.store import ImageStore
from tests.support.waiting import WAIT


@pytest.mark.needs_setup
def test_the_draft_runs_the_jobs_that_it_came_from_and_no_more(cli, cage, fleet, write):
    def work(**options):
        options |= {"labels": {"agent": "csv"}, "files": {"in.csv": "b,1\na,2\n"}}
        return [
            Action.shell("cut -d, -f1 in.csv | sort  # not; rm", **options),
            Action.command(["wc", "-l", "in.csv"], memory_mb=600, **options),
        ]

    path = write("version = 1")
    worker = fleet.start_worker(warm=0, env={"GOLDCAGE_POLICY": path})
    others = [Action.command(["ls"]), Action.command(["false"], labels={"agent": "csv"})]
    before = [each.stdout for each in cage.map(work() + others, wait=WAIT)][:2]
    cli.env["GOLDCAGE_REDIS_URL"] = fleet.url
    draft = cli("policy", "suggest", "--label", "agent=csv", "--name", "csv").stdout.decode()
    assert "# observed: bash, wc; inferred from the scripts' text: cut, sort" in draft
    assert "# Left out: 1 failed" in draft
    assert "no succeeded job" in cli.refusal("policy", "suggest", "--label", "agent=other")

    policy = load_policy(write(draft))
    assert policy.profiles["csv"].tools == ("bash", "cut", "sort", "wc")
    with pytest.raises(InvalidAction):
        policy.decide(Action.python("", profile="csv"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_POLICY", str(path))
        with Client(fleet.url) as held:
            worker.stop()
            fleet.start_worker(warm=0, env={"GOLDCAGE_POLICY": path})
            actions = [*work(profile="csv"), Action.shell("ls", profile="csv")]
            *after, extra = held.map(actions, wait=WAIT)
    assert [each.stdout for each in after] == before == [b"a\nb\n", b"2 in.csv\n"]
    assert extra.exit_code == 127


def test_only_what_the_proxy_allowed_is_drafted(load):
    secret = {"source": "aws:tracker", "hosts": ["*.example.com"], "header": "X-Key"}
    secret["plain_http"] = True
    listed = ["*.example.com", "10.1.2.3:443"]
    wide = {"hosts": listed, "secrets": {"KEY": secret, "UNUSED": secret}}
    use = suggest.Use(Policy(profiles={"wide": wide}))
    egress = [
        EgressDecision(host=host, port=443, allowed=allowed, reason="", secrets=secrets)
        for host, allowed, secrets in [
            ("api.example.com", True, ("KEY",)),
            ("cdn.example.com", True, ()),
            ("example.net", False, ()),
            ('x\nmin_risk = "low"', False, ()),
        ]
    ]
    result = Result(
        job_id="",
        status="succeeded",
        risk=Risk.HIGH,
        egress=egress,
        timings=Timings(run=20.2),
        usage=Usage(peak_memory_bytes=100 << 20),
    )
    use.add("support", Action.python("", profile="wide"), result)
    text = "\n".join(suggest.draft(use, ImageStore(Settings.load().home)).toml("a.b"))
    profile = load(text).profiles["a.b"]
    assert (profile.min_risk, profile.tenants) == ("high", ("support",))
    assert profile.hosts == ("api.example.com:443", "cdn.example.com:443")
    assert {name: dict(each) for name, each in profile.secrets.items()} == {
        "KEY": secret | {"hosts": ("api.example.com:443",)}
    }
    assert (profile.max_timeout, profile.max_memory_mb) == (41, 200)
    assert "# Tried and refused, so not granted: example.net:443\n" in text
    assert "needs of today's: 10.1.2.3:443\n" in text


@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("A=1 sort x 2>&1 | uniq -c > out && echo 'a; rm'", "sort uniq"),
        ('for f in *; do\n if grep -q a "$f"; then echo "$(date) ok"; fi; done', "grep date"),
        ("timeout 5 /bin/gzip \\\n file; x=`id`; $tool", "timeout /bin/gzip id"),
    ],
)
def test_a_scripts_programs_are_told_from_its_other_words(script, programs):
    assert scripts.programs(script.encode()) == set(programs.split())
