"""Which sessions' ports may be reached, and what the audit log is told of them."""

import os

import pytest

from goldcage import GoldcageError, InvalidAction
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.errors import StreamBroken
from goldcage_core.policy import Policy
from goldcage_core.policy.reading import read
from goldcage_core.stream_socket import stream_pair
from goldcage_infra.cli.policy.advice import warnings
from goldcage_infra.cli.views.audit_report import gather
from goldcage_workers.attempts.audit import AttemptAudit
from goldcage_workers.sessions.open_ports import MAX_OPENED, MAX_REFUSALS, OpenPorts
from tests.core.audit.support import entries, lines
from tests.support.by_hand import Holder

SECRET = {"hosts": ["a.example"], "secrets": {"T": {"from": "env:T", "hosts": ["a.example"]}}}
PROFILES = {
    "online": {"hosts": ["a.example"], "packages": ["pip"]},
    "shut": {"ports": False},
    "secret": SECRET,
    "tools": {"tools": ["sort"]},
    "trusted": SECRET | {"tools": ["sort"], "ports": True},
}
OPEN, SHUT = Policy(profiles=PROFILES), Policy(profiles=PROFILES, ports=False)


def test_secrets_and_tool_lists_shut_ports_unless_their_profile_says_otherwise():
    assert {name: OPEN.ports_refusal(name) for name in (None, *PROFILES, "gone")} == {
        None: None,
        "online": None,
        "shut": "profile 'shut' has ports = false",
        "secret": "profile 'secret' has secrets, and does not say ports = true",
        "tools": "profile 'tools' has a list of tools, and does not say ports = true",
        "trusted": None,
        "gone": "the policy has no profile 'gone'",
    }


def test_the_top_of_the_policy_overrules_every_profile():
    assert {SHUT.ports_refusal(name) for name in (None, *PROFILES)} == {
        "the policy has ports = false"
    }
    assert SHUT.digest != OPEN.digest
    (warning,) = warnings(read(b"PORTS = false\n[profiles.web]\nPorts = true\n"))
    assert (warning.line, warning.field) == (3, "profiles.web.ports")


@pytest.mark.parametrize("value", ['"false"', "0", "[8000]"])
@pytest.mark.parametrize("table", ["", "[profiles.web]\n"])
def test_only_true_or_false_is_taken(table, value):
    (mistake,) = read(f"{table}ports = {value}\n".encode()).mistakes
    assert mistake.message == "must be true or false, without quotes"


@pytest.fixture
def audit(tmp_path):
    with AuditLog(Settings.load(home=tmp_path), "worker") as log:
        yield log


@pytest.fixture
def ports(audit, ledger):
    return OpenPorts(AttemptAudit(audit, Holder(ledger).open().job), None)


def recorded(home):
    found = (each for each in entries(home) if each["event"] == "port")
    return [(each["port"], each["via"], each.get("denial")) for each in found]


def test_each_port_and_asker_is_recorded_once_and_so_is_each_refusal(ports, tmp_path):
    for _ in range(2):
        for port, via in ((80, "client"), (80, "url"), (81, "client")):
            ports.admit(port, via, OPEN)
        with pytest.raises(InvalidAction, match="the policy has ports = false"):
            ports.admit(80, "client", SHUT)
    assert recorded(tmp_path) == [
        (80, "client", None),
        (80, "url", None),
        (81, "client", None),
        (80, "client", "the policy has ports = false"),
    ]
    assert gather(None, lines(tmp_path), None)["evidence"]["ports"] == {"opened": 3, "refused": 1}


def test_what_cannot_be_recorded_is_not_opened(ports, audit):
    audit.close()
    for _ in range(2):
        with pytest.raises(GoldcageError, match="cannot write its audit log"):
            ports.admit(80, "client", OPEN)


def test_a_scan_cannot_fill_the_log(ports, tmp_path):
    for port in range(1, MAX_OPENED + 1):
        ports.admit(port, "client", OPEN)
    for port in range(2000, 2000 + 2 * MAX_REFUSALS):
        with pytest.raises(InvalidAction, match="may open 1,000 ports"):
            ports.admit(port, "client", OPEN)
    ports.admit(1, "client", OPEN)
    assert len(recorded(tmp_path)) == MAX_OPENED + MAX_REFUSALS


def test_a_connection_that_the_policy_cuts_does_not_look_finished(ports):
    ours, servers = stream_pair()
    with servers, ports.keep(ours) as kept:
        ports.hold_to(OPEN)
        servers.sendall(b"a")
        assert kept.recv(1) == b"a"
        ports.hold_to(SHUT)
        assert os.read(servers.fileno(), 1) == b""
        with pytest.raises(StreamBroken, match="ports = false"):
            kept.recv(1)
