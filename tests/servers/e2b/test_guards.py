"""Keys, tokens, tenants and the policy hold for E2B's SDKs as for any caller."""

from types import SimpleNamespace

import e2b
import pytest
from e2b import Sandbox

from goldcage import Client
from goldcage_core.policy import load_policy
from goldcage_servers.e2b.control.creating import NewSandbox, profile_for
from goldcage_servers.e2b.control.templates import Template
from goldcage_servers.e2b.settings import E2bSettings
from goldcage_servers.gateway.problems import Problem
from tests.servers.e2b.support import options, out
from tests.support.waiting import WAIT


def test_the_internet_is_the_profiles_hosts_and_can_be_given_up(site, tenant):
    fetch = f"curl -sS --noproxy '' {site.listed}"
    assert out(Sandbox.create(allow_internet_access=True), f"sudo {fetch}") == "hello from outside"
    for offline in ({"allow_internet_access": False}, {"network": {"deny_out": ["0.0.0.0/0"]}}):
        made = Sandbox.create(**offline)
        assert site.gateway.ledger.sessions.get(made.sandbox_id).profile is None
    with pytest.raises(e2b.CommandExitException):
        made.commands.run(fetch)


def test_giving_the_network_up_is_no_way_round_the_profiles_limits(site, tenant):
    where = options(site.strict, site.strict.key(tenant))
    made = Sandbox.create(allow_internet_access=False, **where)
    assert site.gateway.ledger.sessions.get(made.sandbox_id).profile == "strict-offline"


@pytest.mark.parametrize("offline", [None, "online", "unknown"])
def test_with_no_offline_profile_to_keep_them_it_is_refused(site, offline):
    policy = load_policy(site.policy)
    settings = E2bSettings(profile="strict", offline_profile=offline)
    tenancy = SimpleNamespace(settings=settings, profile=policy.profiles.get)
    with pytest.raises(Problem, match="offline_profile"):
        profile_for(tenancy, NewSandbox.of(b'{"allow_internet_access": false}'), Template("base"))


def test_a_rule_sees_each_command(sandbox):
    with pytest.raises(e2b.InvalidArgumentException, match="no-such-words"):
        sandbox.commands.run("echo forbidden-word")


def test_without_root_it_is_the_usual_users_within_the_ceilings(site, tenant):
    sandbox = Sandbox.create(timeout=3600, **options(site.strict, site.strict.key(tenant)))
    sandbox.files.write("note", "text", user="user")
    assert out(sandbox, "id -un; cat ~/note; command -v sudo; true").split() == ["sandbox", "text"]
    info = sandbox.get_info()
    assert (info.end_at - info.started_at).total_seconds() == 900
    with pytest.raises(e2b.InvalidArgumentException, match="root"):
        sandbox.commands.run("true", user="root")
    with pytest.raises(e2b.SandboxException, match="Permission denied"):
        sandbox.files.write("/etc/new", "")


def test_a_quota_holds(site):
    where = options(site.gateway, site.gateway.key("few"))
    with Client(site.url, tenant="few") as cage, cage.session(wait=WAIT) as own:
        with pytest.raises(e2b.RateLimitException, match=r"maximum number of concurrent.*sessions"):
            Sandbox.create(retries=0, **where)
        assert not Sandbox.kill(own.id, **where)  # It is no sandbox of E2B's.


@pytest.mark.parametrize("operator", [False, True])
def test_another_tenants_sandbox_does_not_exist(site, sandbox, operator):
    where = options(site.gateway, site.gateway.key("stranger", operator))
    assert Sandbox.list(**where).next_items() == []
    assert not Sandbox.kill(sandbox.sandbox_id, **where)
    for call in (
        Sandbox.connect,
        Sandbox.get_info,
        Sandbox.pause,
        Sandbox.fork,
        Sandbox.create_snapshot,
    ):
        with pytest.raises(e2b.SandboxNotFoundException):
            call(sandbox.sandbox_id, **where)


def test_a_token_is_good_for_its_own_sandbox_and_nothing_else(site, sandbox):
    token, key = sandbox.traffic_access_token, sandbox.connection_config.api_key
    web, own = site.gateway.http(), {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": token}
    assert web.get("/health", headers=own).status_code == 204
    for path, headers, status in (
        ("/health", own | {"E2b-Sandbox-Id": "0" * 24}, 401),
        ("/health", own | {"X-Access-Token": key}, 401),
        ("/health", own | {"X-Access-Token": token[:-8] + "0" * 8}, 502),
        ("/health", own | {"E2b-Sandbox-Port": "8000"}, 400),
        ("/v1/jobs", own, 501),
        ("/v1/jobs", {"Authorization": f"Bearer {token}"}, 401),
        ("/v2/sandboxes", {"X-API-KEY": token}, 401),
        ("/v2/sandboxes", {}, 401),
    ):
        assert web.get(path, headers=headers).status_code == status, (path, headers)
    assert web.put(f"/templates/uploads/{'0' * 64}?token={token}").status_code == 403
    assert token not in site.gateway.process.log
    assert key not in site.gateway.process.log


def test_a_revoked_key_ends_its_tokens_and_their_streams(site, sandbox):
    key = site.gateway.key()
    mine = Sandbox.connect(sandbox.sandbox_id, **options(site.gateway, key))
    waiting, address = (
        mine.commands.run("sleep 600", background=True),
        mine.download_url("/etc/passwd"),
    )
    assert site.gateway.http().get(address).is_success
    site.gateway.revoke(key)
    with pytest.raises(e2b.SandboxException):
        waiting.wait()
    assert not site.gateway.http().get(address).is_success
    assert (mine.is_running(), sandbox.is_running()) == (False, True)
