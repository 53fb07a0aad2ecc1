import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from tests.workers.images import checks


@pytest.fixture
def base(base_image):
    return base_image.rootfs


def test_the_base_image_has_no_setuid_program_and_no_device(base):
    modes = {
        path: os.lstat(path).st_mode
        for folder, _, names in os.walk(base)
        for path in (os.path.join(folder, name) for name in names)
    }
    assert len(modes) > 1000
    assert [path for path, mode in modes.items() if mode & (stat.S_ISUID | stat.S_ISGID)] == []
    assert {stat.S_IFMT(mode) for mode in modes.values()} == {stat.S_IFREG, stat.S_IFLNK}


def test_the_base_image_holds_nothing_of_the_host(base, base_image):
    assert (base / "etc/hostname").read_text() == "sandbox\n" != socket.gethostname() + "\n"
    assert (base / "etc/resolv.conf").read_text() == ""
    assert os.listdir(base / "home/sandbox") == []
    checks.has_no_source_and_no_leftover(base_image)
    found = subprocess.run(
        ["grep", "-rlF", "images/staging", base / "etc", base / "var"], capture_output=True
    )
    assert found.stdout == b""


def test_the_base_image_has_its_tools_user_and_bytecode(base):
    for tool in ("bash", "curl", "jq", "python3", "sort", "tar", "unzip"):
        assert os.path.lexists(base / "usr/bin" / tool)
    assert (base / "etc/ssl/certs/ca-certificates.crt").stat().st_size > 100_000
    assert "sandbox:x:1000:1000::/home/sandbox:" in (base / "etc/passwd").read_text()
    (package,) = Path(base, "usr/lib").glob("python3.*/json")
    assert len(list(package.glob("__pycache__/*.pyc"))) == len(list(package.glob("*.py")))


def in_a_copy(base, folder, script):
    """Runs a script as root in a writable copy of the image, and returns what it printed."""
    (folder / "base").symlink_to(base)
    enter = """
        mkdir scratch root && mount -t tmpfs scratch scratch && mkdir scratch/upper scratch/work
        mount -t overlay -o lowerdir=base,upperdir=scratch/upper,workdir=scratch/work copy root
        cp -a /dev/null root/dev/
        exec env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin chroot root bash -ec "$0"
    """
    argv = ["unshare", "--mount", "--net", "sh", "-ec", enter, script]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_apt_installs_a_package_with_a_manual_and_starts_no_service(base, tmp_path):
    script = """
        exec 3>&1 >&2
        cd /tmp; mkdir -p tool/DEBIAN tool/usr/share/man/man7
        touch tool/usr/share/man/man7/tool.7
        printf '%s\\n' 'Package: tool' 'Version: 1' 'Architecture: all' > tool/DEBIAN/control
        printf '%s\\n' '#!/bin/sh -e' 'ln -s ../man7/tool.7 /usr/share/man/man1/tool.1' \\
            '/usr/sbin/policy-rc.d tool start || echo $? > /refused' > tool/DEBIAN/postinst
        chmod +x tool/DEBIAN/postinst
        dpkg-deb --build tool
        apt-get update
        apt-get install -y ./tool.deb
        { dpkg --audit; cat /usr/share/man/man1/tool.1 /refused; } >&3
    """
    assert in_a_copy(base, tmp_path, script) == "101\n"


def test_pip_may_change_the_systems_python_and_venv_has_a_pip(base, tmp_path):
    script = """
        pip install -q --no-index --force-reinstall /usr/share/python-wheels/setuptools-*.whl
        python3 -c 'import setuptools; print(setuptools.__file__[:10])'
        python3 -m venv /tmp/venv && ls /tmp/venv/bin/pip
    """
    assert in_a_copy(base, tmp_path, script) == "/usr/local\n/tmp/venv/bin/pip\n"


def test_bytecode_is_used_until_its_source_is_edited(base, tmp_path):
    script = """
        python3 -v -c 'import json' 2>&1 | grep -c 'json/__pycache__/__init__.* matches'
        echo 'print("edited")' >> $(echo /usr/lib/python3.*/json/__init__.py)
        python3 -c 'import json'
    """
    assert in_a_copy(base, tmp_path, script) == "1\nedited\n"


def test_no_package_adds_to_the_start_of_every_python(base):
    assert list(base.glob("usr/**/*-packages/*.pth")) == []
