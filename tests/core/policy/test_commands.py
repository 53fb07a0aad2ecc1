"""`goldcage policy check` and `explain`."""

import pytest

from goldcage_core.policy.reading import read
from goldcage_infra.cli.policy import advice
from goldcage_infra.cli.views import audit_report

SECRET = 'hosts = "a.org"\nsecrets.T = { from = "env:T", hosts = '
POLICY = """
[profiles.csv]
min_risk = "low"
tools = ["cut", "sort"]
max_timeout = 5

[[rules]]
name = "personal data"
labels = ["pii"]
min_risk = "high"
"""


def test_check_lists_every_mistake_with_its_line(cli, write):
    write(
        'defualt_risk = "high"\n[profiles.a]\nhosts = [\n"a.example",\n"https://b.example",\n]\n'
        '"\\u001b[2J" = 1\n[[rules]]\nprofiles = ["b"]\nmin_risk = "low"'
    )
    found = cli.json("policy", "check", "policy.toml", code=1)
    assert [each["line"] for each in found["mistakes"]] == [1, 5, 7, 9, 10]
    text = cli("policy", "check", "policy.toml", code=1).stdout.decode()
    assert "mistake: policy.toml:5: profiles.a.hosts: 'https://b.example' is not a host" in text
    assert "\x1b" not in text


def test_check_passes_with_warnings_and_needs_a_file(cli, write):
    path = write(POLICY.replace('"sort"', '"awk"'))
    warning, verdict = cli("policy", "check", env={"GOLDCAGE_POLICY": path}).stdout.splitlines()
    assert b":4: profiles.csv.tools: awk can run arbitrary code, on the host's own" in warning
    assert b"is valid (profiles: 1, rules: 1" in verdict
    assert "is empty" in advice.warnings(read(b"\r\n"))[0].message
    assert "no policy is set" in cli.refusal("policy", "check")


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ('tools = ["cut", "uniq", "sha256sum", "base64"]\nhosts = ["*.example.org"]', None),
        ('tools = ["/usr/bin/python3.11"]', "interpreter"),
        ('tools = ["env"]', "starts other programs"),
        ('tools = ["sort"]', "starts other programs"),
        ('min_risk = "low"', "any program in the image"),
        ('hosts = ["*.com"]', "top-level domain"),
        ('hosts = ["[::1]:80"]', "not a public address"),
        ('hosts = ["168.63.129.16"]', "not a public address"),
        ('hosts = ["[64:ff9b::a00:1]"]', "not a public address"),
        ('hosts = ["[fec0::1]"]', "not a public address"),
        ('hosts = ["[::ffff:8.8.8.8]"]', None),
        ('hosts = "*.a.org"\nsecrets.T = { from = "env:T", hosts = "*.a.org" }', "any name under"),
        (SECRET + '"a.org", plain_http = true }', "in clear"),
        (SECRET + '"a.org:80" }', "only over TLS"),
        (SECRET + '"a.org" }', None),
        ("max_connections = 5", "no hosts"),
    ],
)
def test_a_wide_grant_draws_a_warning(table, warning):
    reading = read(f"[profiles.a]\n{table}".encode())
    assert reading.policy
    found = [each.message for each in advice.warnings(reading)]
    assert [warning in each for each in found] == [True] if warning else found == []


def test_the_report_gives_a_profile_the_default_risk_and_says_what_travels_in_clear(write):
    text = f'default_risk = "high"\n[profiles.a]\n{SECRET}"a.org", plain_http = true }}'
    lines = audit_report.gather(write(text), [], None)["policy"]["profiles"]["a"]
    assert lines[0] == "Least risk: high"
    assert "Secret T: in the Authorization header, to a.org, also over plain HTTP" in lines


def test_explain_says_where_and_why(cli, write):
    explain = ("policy", "explain", "--policy", write(POLICY), "--profile", "csv")
    said = cli.json(*explain, "--action", '{"command": ["sort"], "labels": ["pii"]}')
    assert (said["risk"], said["runtime"]) == ("high", "firecracker")
    assert said["reasons"][-1] == "raised: rule 'personal data' needs high"
    assert (said["tools"], said["limits"]["timeout"]) == (["cut", "sort"], 5)
    both = ("--label", "other", "--action", '{"command": ["sort"], "labels": ["pii"]}')
    assert cli.json(*explain, *both)["risk"] == "high"
    assert b"low risk, on bubblewrap" in cli(*explain, "--", "sort", "-u").stdout
    refused = cli(*explain, "--action", '{"python": "1"}', code=1).stdout
    assert refused.startswith(b"refused: python: python3 is not among the tools")
    assert "is not JSON" in cli.refusal(*explain, "--action", "{")
    copy = '{"command": ["sort"], "snapshot": "ready"}'
    assert "snapshot: only the fleet knows" in cli.refusal(*explain, "--action", copy)
