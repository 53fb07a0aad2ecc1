"""The table of tenants: quotas, and where webhooks may go. No connection is ever tried."""

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.policy import Policy
from goldcage_core.policy.reading import read
from goldcage_infra.cli.policy import advice
from goldcage_infra.cli.views import policy as policy_views

POLICY = """
[tenants."*"]
max_jobs = 100
webhooks = "hooks.example.com"

[tenants.Support]
Max_Sessions = 2
webhooks = ["*.example.org:443", "[2001:db8::1]:8443"]

[tenants.quiet]
max_jobs = 5
webhooks = []
"""


def test_a_tenants_own_table_lies_over_the_usual_one(load):
    policy = load(POLICY)
    quotas = [policy.allowance(name) for name in ("anyone", "Support", "quiet")]
    assert [(each.max_jobs, each.max_sessions) for each in quotas] == [
        (100, None),
        (100, 2),
        (5, None),
    ]


@pytest.mark.parametrize(
    ("tenant", "url", "allowed"),
    [
        ("anyone", "https://hooks.example.com/in?token=sesame", True),
        ("anyone", " HTTP://Hooks.Example.COM./in\n", True),
        ("anyone", "https://hooks.example.com:8443/sesame", False),
        ("anyone", "https://hooks.example.com.example.net/sesame", False),
        ("anyone", "https://example.net/sesame#@hooks.example.com", False),
        ("anyone", "https://a.example.org/sesame", False),
        ("Support", "https://a.example.org", True),
        ("Support", "http://a.example.org/sesame", False),
        ("Support", "https://[2001:db8:0::1]:8443/", True),
        ("Support", "https://hooks.example.com/sesame", False),
        ("quiet", "https://hooks.example.com/sesame", False),
    ],
)
def test_a_webhook_goes_only_where_its_tenant_may_send(load, tenant, url, allowed):
    policy, action = load(POLICY), Action.shell("true", webhook=url)
    if allowed:
        assert policy.decide(action, tenant=tenant).risk == "medium"
    else:
        with pytest.raises(InvalidAction, match="webhook: the policy does not allow") as refused:
            policy.decide(action, tenant=tenant)
        assert "sesame" not in str(refused.value)


def test_without_a_policy_no_webhook_is_allowed():
    with pytest.raises(InvalidAction, match=r"does not allow 'a\.example'"):
        Policy().decide(Action.shell("true", webhook="https://a.example/"))


@pytest.mark.parametrize(
    "url",
    [
        "a.example/sesame",
        "ftp://a.example/sesame",
        "https:///sesame",
        "https://a.example:0/sesame",
        "https://a.example:99999/sesame",
        "https://[::1/sesame",
        "https://me:sesame@a.example/",
        "https://a.example\\@b.example/sesame",
        "https://a.example/sesame\r\nHost: b.example",
        "https://\u00e4.example/sesame",
        "https://a.example/sesame" + "x" * 2048,
    ],
)
def test_a_url_that_parsers_could_disagree_on_is_refused_unquoted(url):
    with pytest.raises(InvalidAction, match=r"^webhook: ") as refused:
        Action.shell("true", webhook=url)
    assert "sesame" not in str(refused.value)


def test_check_warns_of_wide_and_inward_destinations():
    text = b'[tenants.a]\nwebhooks = [\n"a.example",\n"*.com",\n"10.0.0.1:8000",\n]'
    wide, inward = advice.warnings(read(text))
    assert (wide.line, wide.field, inward.line) == (4, "tenants.a.webhooks", 5)
    assert "top-level domain" in wide.message
    assert "not a public address" in inward.message


def test_the_audit_report_words_what_a_tenant_gets_in_all(load):
    line = policy_views.tenant_line("quiet", load(POLICY).allowance("quiet"))
    assert line == "Tenant quiet: up to 5 unfinished jobs, any number of sessions, no webhooks"
