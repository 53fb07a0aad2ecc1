"""Installing packages as typed, through a real worker whose host has private indexes."""

import pytest

from goldcage import Action, SessionEnded
from goldcage_core.config.settings import Settings
from goldcage_workers.egress.tls import Authority
from tests.support.waiting import WAIT
from tests.workers.egress import package_indexes
from tests.workers.egress.support import Server, leaks
from tests.workers.images import built
from tests.workers.sessions.support import ran, rigged, shell
from tests.workers.sessions.test_policy import edit

pytestmark = [pytest.mark.needs_setup, pytest.mark.timeout(1500)]

PROFILES = """
[profiles.coding]
packages = ["pip", "apt", "npm"]
[profiles.edited]
packages = ["{}"]
"""
SEARCH = "env; cat /run/goldcage/*; grep -rhs '' ~/.npm/_logs /var/log/apt || true"


@pytest.fixture(scope="module")
def rig(base_image, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("installing"), Authority()
    (folder / "ca.pem").write_bytes(authority.pem)
    with (
        Server(authority.posing_as("127.0.0.1")) as server,
        rigged("medium", folder, PROFILES.format("pip")) as rig,
    ):
        url = f"https://127.0.0.1:{server.port}"
        package_indexes.serve_pip(server, url)
        package_indexes.serve_apt(server)
        package_indexes.serve_npm(server, url)
        env = package_indexes.host_set_up_for(url, folder)
        with (folder / "apt.conf").open("a") as config:
            config.write(f'Acquire::https::CAInfo "{folder}/ca.pem";\n')
        (home := folder / "home").mkdir()
        (home / "bin").symlink_to(Settings.load().home / "bin")
        for image in built.base(), built.coding():
            built.adopt(home, image)
        env["GOLDCAGE_HOME"] = home
        rig.worker(env | dict.fromkeys(("PIP_CERT", "npm_config_cafile"), folder / "ca.pem"))
        yield rig


def printed(rig, script, **options):
    script = f"set -e; {script}; {SEARCH}"
    action = Action.shell(script, profile="coding", timeout=3 * WAIT, **options)
    result = rig.cage.run(action, 4 * WAIT)
    assert result.status == "succeeded", (result.error, result.stderr_text, result.egress)
    assert all(each.allowed for each in result.egress)
    assert leaks(result.stdout + repr(result.egress).encode() + rig.workers[0].log.encode()) == []
    return result.stdout_text


def test_root_installs_into_the_system(rig):
    script = "pip install tiny; apt-get update; apt-get install -y tiny; tiny-apt; type tiny-pip"
    assert "hello from apt\ntiny-pip is /usr/local/bin/" in printed(rig, script, user="root")


def test_an_image_with_its_own_sources_reads_the_hosts_mirror(rig):
    script = (
        "echo 'deb [trusted=yes] http://mirror.invalid/archive tiny main' >/tmp/own.list; "
        "alias apt-get='apt-get -o Dir::Etc::sourcelist=/tmp/own.list'; shopt -s expand_aliases\n"
        "apt-get update; apt-get install -y tiny; tiny-apt"
    )
    said = printed(rig, script, user="root")
    assert "http://mirror.invalid/archive tiny/main all tiny" in said
    assert "hello from apt\n" in said


def test_npm_installs_into_a_project_and_into_the_users_home(rig):
    script = "npm install tiny; node_modules/.bin/tiny-npm; npm install -g tiny; type tiny-npm"
    said = printed(rig, script, image="coding")
    assert "hello from npm\n" in said
    assert "tiny-npm is /home/sandbox/.local/bin/tiny-npm\n" in said


def test_nodes_fetch_reaches_an_index_though_it_ignores_the_proxy(rig):
    fetch = "fetch(process.argv[1] + 'tiny').then(reply => reply.json()).then(console.log)"
    script = f'node -e "{fetch}" $(sed -n s/^registry=//p $NPM_CONFIG_GLOBALCONFIG)'
    assert "latest: '1.0.0'" in printed(rig, script, image="coding")


@pytest.mark.slow
def test_pip_installs_into_a_virtual_environment(rig):
    script = "python3 -m venv v; v/bin/pip install tiny; v/bin/tiny-pip"
    assert "hello from pip\n" in printed(rig, script)


def test_a_session_keeps_what_it_installs_and_ends_with_its_grant(rig):
    session = rig.session(profile="edited")
    reached = ran(session, shell("pip install tiny")).egress
    assert [each.reason for each in reached] == ["a package index for pip"]
    assert ran(session, shell("tiny-pip")).stdout_text == "hello from pip\n"
    edit(rig, rig.workers[0], PROFILES.format("apt"))
    rig.gone(session)
    with pytest.raises(SessionEnded, match="its profile's packages changed"):
        session.run(shell("true"))
