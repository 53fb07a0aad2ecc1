"""The template, its user data and the units, against the code."""

import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from goldcage import Action, Client
from goldcage_servers.gateway.settings import MAX_WAIT, GatewaySettings
from tests.infra.aws import template
from tests.infra.aws.template import INFRA
from tests.support.certificates import certificate
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import WAIT

RESOURCES = template.load()
BIN = Path(sys.executable).parent
DOMAINS = {"GatewayDomain": "cage.example.com", "PreviewDomain": "example.net"}


def called_in(folder):
    text = "".join(path.read_text() for path in folder.glob("*.py"))
    names = re.findall(r'\.(?:call|pages)\(\s*"(\w+)"', text)
    return {name.title().replace("_", "") for name in names}


@pytest.mark.parametrize("pool", ["Low", "Medium", "High", "Control"])
def test_a_role_allows_the_calls_that_the_code_makes_and_no_more(pool):
    package = "infra/goldcage_infra/control" if pool == "Control" else "workers/goldcage_workers"
    granted = template.grants(RESOURCES, f"{pool}Role")
    others = {action.split(":")[1] for action, _ in granted if not action.startswith("s3:")}
    assert others == called_in(INFRA.parent / package / "aws") | {"GetSecretValue"}


def test_the_roles_together_allow_the_calls_of_the_store_and_no_more():
    source = (INFRA.parent / "producers/goldcage_core/objectstore/s3.py").read_text()
    needs = {
        **dict.fromkeys(["create_multipart_upload", "complete_multipart_upload"], "PutObject"),
        "upload_part": "PutObject",
        "list_objects_v2": "ListBucket",
        "list_multipart_uploads": "ListBucketMultipartUploads",
    }
    calls = re.findall(r'(?:_call\(\s*"|_pages\(\s*"|_client\(\)\.)(\w+)', source)
    holders = ("MediumRole", "ControlRole", "ProducerPolicy")
    granted = {(who, action) for who in holders for action, _ in template.grants(RESOURCES, who)}
    assert {action[3:] for _, action in granted if action.startswith("s3:")} == {
        needs.get(call, call.title().replace("_", "")) for call in calls
    }
    assert {who for who, action in granted if action == "s3:DeleteObject"} == {"ControlRole"}


@pytest.mark.parametrize("line", (INFRA.parent / "Procfile").read_text().splitlines()[1:])
def test_each_process_of_the_procfile_has_its_unit(line):
    name, command = line.split(": ", 1)
    command = command.replace('"', "").replace(":-medium", "")
    unit = (INFRA / "systemd" / f"goldcage-{name}.service").read_text()
    assert f"\nExecStart=/opt/goldcage/bin/{command}\n" in unit


@pytest.mark.parametrize("pool", ["High", "Control", "Gateway"])
def test_the_user_data_passes_shellcheck(pool):
    script = template.user_data(RESOURCES, pool)
    subprocess.run([BIN / "shellcheck", "-"], input=script, text=True, check=True)


def test_only_the_balancer_reaches_a_gateway_and_only_by_tls():
    def ways_in(group):
        rules = RESOURCES[group]["Properties"].get("SecurityGroupIngress", [])
        return [(rule.get("SourceSecurityGroupId"), rule["ToPort"]) for rule in rules]

    def groups(pool):
        data = RESOURCES[f"{pool}LaunchTemplate"]["Properties"]["LaunchTemplateData"]
        return data["SecurityGroupIds"]

    assert groups("Gateway") == ["GatewaySecurityGroup", "ClientSecurityGroup"]
    for pool in ("Low", "Medium", "High", "Control"):
        assert [ways_in(group) for group in groups(pool)] == [[], []]
    assert ways_in("GatewaySecurityGroup") == [("BalancerSecurityGroup", 8700)]
    assert ways_in("BalancerSecurityGroup") == [("CallerSecurityGroup", 443)]
    (added,) = template.of_type(RESOURCES, "EC2::SecurityGroupIngress")
    assert RESOURCES[added]["Condition"] == "HasGatewayCidr"
    (listener,) = template.of_type(RESOURCES, "ElasticLoadBalancingV2::Listener").values()
    assert listener["Protocol"] == "HTTPS"
    assert RESOURCES["Balancer"]["Properties"]["Scheme"] == "internal"


def test_a_gateway_is_not_root_is_not_scaled_and_has_a_producers_rights():
    unit = (INFRA / "systemd/goldcage-gateway.service").read_text().splitlines()
    assert {"DynamicUser=yes", "CapabilityBoundingSet="} <= set(unit)
    role = RESOURCES["GatewayRole"]["Properties"]
    assert (role["ManagedPolicyArns"], role.get("Policies")) == (["ProducerPolicy"], None)
    policies = template.of_type(RESOURCES, "AutoScaling::ScalingPolicy").values()
    assert "GatewayGroup" not in [policy["AutoScalingGroupName"] for policy in policies]


@pytest.mark.parametrize("pool", ["Medium", "Control", "Gateway"])
def test_a_failover_loses_no_accepted_job_and_leaves_a_replica_to_go_on_with(pool):
    (wanted,) = re.findall(r"GOLDCAGE_REPLICAS=(\d+)", template.user_data(RESOURCES, pool))
    nodes = int(RESOURCES["Redis"]["Properties"]["NumCacheClusters"])
    assert 1 <= int(wanted) <= nodes - 2


@pytest.mark.parametrize("pool", ["Medium", "Gateway"])
@pytest.mark.needs_setup
def test_the_user_data_makes_a_host_that_serves(aws, cloud, tmp_path, pool):
    """apt-get, venv, pip and systemctl are stand-ins. The rest runs, under a folder."""
    root, port, (public, key) = tmp_path / "root", free_port(), certificate(tmp_path, "redis")
    for folder in ("opt/goldcage/bin", "opt/goldcage/share", "etc/systemd/system", "stand-ins"):
        (root / folder).mkdir(parents=True)
    (root / "opt/goldcage/share/goldcage").symlink_to(INFRA / "systemd")
    programs = {f"stand-ins/{name}": "true" for name in ("apt-get", "python3")} | {
        "stand-ins/systemctl": 'echo systemctl "$@"',
        "opt/goldcage/bin/pip": "true",
        "opt/goldcage/bin/python": f'exec {sys.executable} "$@"',
        "opt/goldcage/bin/goldcage": f'exec {sys.executable} -m goldcage_infra "$@"',
    }
    for name, command in programs.items():
        (root / name).write_text(f"#!/bin/sh\n{command}\n")
        (root / name).chmod(0o755)
    cloud.client("secretsmanager").create_secret(Name="RedisPassword", SecretString="sesame")
    (tmp_path / "store").mkdir()
    address = {"Redis.PrimaryEndPoint.Address": "127.0.0.1", "Redis.PrimaryEndPoint.Port": port}
    script = template.user_data(template.load(**address, **DOMAINS), pool)
    script = re.sub(r"/(opt|etc)/(?=goldcage|systemd)", rf"{root}\g<0>", script)
    script = script.replace("REPLICAS=1", "REPLICAS=0")  # This Redis has none.
    script = script.replace("s3://bucket/goldcage", str(tmp_path / "store"))
    env = aws.worker_env(aws.host(*cloud.make_groups(medium=1))) | {
        "SSL_CERT_FILE": str(public),
        "GOLDCAGE_WORKER_WARM": "0",
        "PATH": f"{root}/stand-ins:{os.environ['PATH']}",
    }
    tls = ("--tls-port", port, "--tls-cert-file", public, "--tls-key-file", key)
    with RedisServer(tmp_path / "tls", *tls, "--tls-auth-clients", "no", "--requirepass", "sesame"):
        ran = subprocess.run(["bash", "-c", script], env=os.environ | env, capture_output=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        unit = "goldcage-gateway" if pool == "Gateway" else "goldcage-worker"
        assert ran.stdout.endswith(f"systemctl enable --now --no-block {unit}\n".encode())
        assert b"sesame" not in ran.stdout + ran.stderr
        assert (root / f"etc/systemd/system/{unit}.service").is_file()
        assert (root / "etc/goldcage/environment").stat().st_mode & 0o077 == 0
        lines = (root / "etc/goldcage/environment").read_text().splitlines()
        written = dict(line.split("=", 1) for line in lines)
        url = f"{written['GOLDCAGE_REDIS_URL']}?ssl_ca_certs={public}"
        with Fleet(url, tmp_path / "host") as host, Client(url) as cage:
            env |= written | {"PATH": os.environ["PATH"]}
            if pool == "Gateway":
                check_gateway(host, env)
                return
            assert host.start("worker", env=env).wait_for("hook completed")["hook"] == "joining"
            assert cage.run(Action.shell("echo 42"), wait=WAIT).stdout == b"42\n"


def check_gateway(host, env):
    policy = Path(env["GOLDCAGE_POLICY"])
    assert policy.stat().st_mode & stat.S_IROTH
    assert policy.parent.stat().st_mode & stat.S_IXOTH
    targets, balancer = (RESOURCES[name]["Properties"] for name in ("Gateways", "Balancer"))
    attributes = {each["Key"]: each["Value"] for each in balancer["LoadBalancerAttributes"]}
    idle = int(attributes["idle_timeout.timeout_seconds"])
    assert MAX_WAIT < idle < int(env[GatewaySettings.variable("keep_alive")])
    assert attributes["routing.http.xff_header_processing.mode"] == "append"
    assert int(env[GatewaySettings.variable("port")]) == targets["Port"]
    assert env[GatewaySettings.variable("preview_domain")] == DOMAINS["PreviewDomain"]
    gateway = host.start("serve", "--host", "127.0.0.1", "--port", 0, env=env)
    url = gateway.wait_for("gateway ready")["url"]
    for path in (targets["HealthCheckPath"], "/readyz"):
        assert httpx2.get(url + path, timeout=WAIT).status_code == 200
