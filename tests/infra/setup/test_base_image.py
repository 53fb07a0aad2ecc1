import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest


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


def test_the_base_image_holds_nothing_of_the_host(base):
    assert (base / "etc/hostname").read_text() == "sandbox\n" != socket.gethostname() + "\n"
    assert (base / "etc/resolv.conf").read_text() == ""
    for name in ("etc/apt", "var/lib/apt", "var/log", "work", "home/sandbox", "tmp"):
        assert os.listdir(base / name) == []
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
