"""Installing a package that has a service, with real apt and dpkg, into a root of the test's."""

import subprocess

import pytest

from goldcage_infra.setup.apt import install_missing
from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.needs_setup

NAME = "goldcage-test-daemon"
# What debhelper writes for a service, less its checks that systemd or an init is running.
POSTINST = f"""#!/bin/sh
update-rc.d {NAME} defaults
if deb-systemd-helper --quiet was-enabled {NAME}.service; then
    deb-systemd-helper enable {NAME}.service
else
    deb-systemd-helper update-state {NAME}.service
fi
invoke-rc.d --skip-systemd-native {NAME} start
deb-systemd-invoke start {NAME}.service
exit 0
"""
INIT_SCRIPT = f"""#!/bin/sh
### BEGIN INIT INFO
# Provides: {NAME}
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
"""
CONTROL = f"Package: {NAME}\nVersion: 1\nArchitecture: all\nMaintainer: Goldcage\nDescription: x\n"


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


class Host:
    """A root whose policy for services notes each request to start one, and refuses it."""

    def __init__(self, folder):
        self.root, self.asked, archive = folder / "root", folder / "asked", folder / "archive"
        self.deb, self.config = archive / "daemon.deb", folder / "apt.conf"
        self.options = [f"--root={self.root}", "--force-script-chrootless", "--log=/dev/null"]
        unit = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
        package = {
            "DEBIAN/control": CONTROL,
            "DEBIAN/postinst": POSTINST,
            f"etc/init.d/{NAME}": INIT_SCRIPT,
            f"lib/systemd/system/{NAME}.service": unit,
        }
        lay_out(archive / "tree", package)
        subprocess.run(["dpkg-deb", "--build", archive / "tree", self.deb], check=True)
        digest = subprocess.check_output(["sha256sum", self.deb], text=True).split()[0]
        index = (
            f"{CONTROL}Filename: daemon.deb\nSize: {self.deb.stat().st_size}\nSHA256: {digest}\n"
        )
        policy = f'#!/bin/sh\necho "$@" >>{self.asked}\nexit 101\n'
        lay_out(self.root, {"usr/sbin/policy-rc.d": policy, "var/lib/dpkg/status": ""})
        config = [
            f'Dir::Etc::sourcelist "{folder}/sources.list"',
            'Dir::Etc::sourceparts "/dev/null"',
            f'Dir::State "{folder}/state"',
            f'Dir::State::status "{self.root}/var/lib/dpkg/status"',
            f'Dir::Cache "{folder}/state"',
            f'Dir::Log "{folder}/state"',
            'Dir::Etc::parts "/dev/null"',
            *(f'DPkg::Options:: "{option}"' for option in self.options),
        ]
        files = {
            "archive/Packages": index,
            "sources.list": f"deb [trusted=yes] file:{archive} ./\n",
            "apt.conf": "".join(f"{line};\n" for line in config),
            "state/lists/partial/.keep": "",
            "state/archives/partial/.keep": "",
        }
        lay_out(folder, files)

    def install_as_the_operator_would(self):
        subprocess.run(["dpkg", *self.options, "--install", self.deb], check=True)

    def enabled(self):
        links = [*self.root.glob("etc/systemd/system/*/*"), *self.root.glob("etc/rc?.d/S*")]
        return sorted(str(link.relative_to(self.root)) for link in links)


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    monkeypatch.setenv("APT_CONFIG", str(host.config))
    return host


def by_setup():
    install_missing([NAME])


def by_make():
    argv = ["make", "-s", "-C", CHECKOUT, f"--eval=it: ; @$(call install,{NAME})", "it"]
    subprocess.run(argv, check=True)


@pytest.mark.parametrize("install", [by_setup, by_make])
def test_no_service_is_started_or_enabled_nor_by_a_later_upgrade(host, install):
    install()
    assert (host.root / "etc/init.d" / NAME).exists()
    assert (host.enabled(), host.asked.exists()) == ([], False)
    host.install_as_the_operator_would()
    assert host.enabled() == []


def test_a_service_that_the_operator_has_is_left_as_it_is(host):
    host.install_as_the_operator_would()
    enabled = host.enabled()
    assert f"etc/systemd/system/multi-user.target.wants/{NAME}.service" in enabled
    host.asked.unlink()
    status = host.root / "var/lib/dpkg/status"  # So that our install upgrades it.
    status.write_text(status.read_text().replace("Version: 1", "Version: 0"))
    by_setup()
    assert "Version: 1" in status.read_text()
    assert (host.enabled(), host.asked.exists()) == (enabled, False)
