"""Images from a file of packages."""

import json
import os
import socket
import subprocess
import sys
import zipfile
from urllib.parse import urlsplit

import pytest

from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.workers.images import built, checks

pytestmark = pytest.mark.timeout(1500)

KEEPS_A_CACHE = """
import os, pathlib, socket
(folder := pathlib.Path.home() / ".cache").mkdir()
seen = os.getuid() > 65535, os.access("/etc", os.W_OK), [name for _, name in socket.if_nameindex()]
(folder / "seen").write_text(repr(seen))
(folder / "seen").chmod(0o4777)
(folder / "link").symlink_to("/etc/shadow")
"""


@pytest.fixture(scope="module")
def charts(cli):
    return built.adopt(cli.home, built.charts())


@pytest.fixture(scope="module")
def index(cli):
    """pip's configuration on a host whose only source is a private folder."""
    (wheels := cli.folder / "private-wheels").mkdir()
    for name, extra in (("greeter", "Requires-Dist: words\n"), ("words", "")):
        with zipfile.ZipFile(wheels / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            info = f"{name}-1.0.dist-info"
            wheel.writestr(f"{name}.py", "import words\nHI = 'hi'\ndef main(): print(words.HI)")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{extra}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
            wheel.writestr(f"{info}/RECORD", "")
            wheel.writestr(f"{name}_cache.py", KEEPS_A_CACHE)
    (wheels / "source_only-1.0.tar.gz").touch()
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def mentions(image, *words):
    patterns = [f"--regexp={word}" for word in words]
    done = subprocess.run(["grep", "-rlF", *patterns, image.rootfs], capture_output=True)
    return done.stdout.decode().split()


def test_the_example_takes_a_csv_in_and_returns_a_png(cli, charts):
    with cli.dev():
        done = cli(built.EXAMPLES / "chart.py", program=[sys.executable])
        query = ("sqlite3", ":memory:", "select 6 * 7")
        ran = json.loads(cli("run", "--json", "--image", "charts", "--", *query).stdout)
    assert done.stdout == b"460 units in 4 quarters\nSaved sales.png\n"
    checks.is_the_chart((cli.folder / "sales.png").read_bytes())
    assert (ran["stdout"], ran["runtime"], ran["image"]) == ("42\n", "gvisor", charts.digest)


def test_python_alone_keeps_its_packages_and_their_libraries(charts):
    store = ImageStore(built.CACHE)
    image = narrow(store, store.get("charts"), ["python3"])
    program = "import pandas, ssl, PIL.Image; print(pandas.Series([6, 7]).prod())"
    argv = ["unshare", f"--root={image.rootfs}", "/usr/bin/python3", "-B", "-c", program]
    assert subprocess.check_output(argv, env={"PATH": os.defpath}) == b"42\n"
    assert (charts.rootfs / "usr/local/bin/f2py").exists()
    assert not (image.rootfs / "usr/local/bin/f2py").exists()


def test_nothing_of_the_host_is_in_the_image(charts):
    uris = subprocess.check_output(
        ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"], text=True
    )
    private = {urlsplit(uri).netloc for uri in uris.split()} - {""}
    private = [host for host in private if not host.endswith(".debian.org")]
    assert mentions(charts, "images/staging", *private) == []
    assert (charts.rootfs / "etc/hostname").read_text() != socket.gethostname() + "\n"
    checks.has_no_source_and_no_leftover(charts)


def test_pip_goes_by_the_hosts_configuration_and_an_image_is_built_once(cli, index):
    (cli.folder / "greeter.toml").write_text('pip = ["greeter"]\nenv.COLOUR = "gold"')
    first = cli.json("image", "build", "greeter", "greeter.toml", env=index, umask=0o077)
    script = "greeter; echo $COLOUR"
    assert cli("run", "--image", "greeter", "--", "sh", "-c", script).stdout == b"hi\ngold\n"
    assert mentions(cli.store.get("greeter"), "private-wheels", str(cli.folder)) == []

    nowhere = index | {"PIP_FIND_LINKS": str(cli.folder / "nowhere")}
    again = cli.json("image", "build", "other-name", "greeter.toml", env=nowhere)
    assert again == first | {"name": "other-name"}
    fresh = cli.json("image", "build", "greeter", "greeter.toml", "--refresh", env=index)
    assert fresh["built"] > first["built"]
    assert fresh["digest"] == first["digest"]


def test_a_warmed_module_runs_confined_and_leaves_its_cache_to_both_users(cli, index):
    (cli.folder / "warm.toml").write_text('pip = ["words"]\nwarm = ["words_cache"]')
    cli("image", "build", "warm", "warm.toml", env=index)
    image = cli.store.get("warm")
    for home, owner in (("root", 0), ("home/sandbox", 1000)):
        (kept,) = (image.rootfs / home / ".cache").iterdir()
        assert kept.read_text() == "(True, False, ['lo'])"
        assert (kept.stat().st_mode, kept.stat().st_uid) == (0o100644, owner)
    checks.has_no_source_and_no_leftover(image)


def test_an_image_keeps_the_modules_to_preload_and_a_missing_one_fails_the_build(cli):
    (cli.folder / "ahead.toml").write_text('preload = ["xml.dom.minidom", "pandsa"]')
    done = cli("image", "build", "ahead", "ahead.toml", code=1)
    assert "ahead.toml: preload: cannot import pandsa (ModuleNotFound" in done.stderr.decode()
    assert "ahead" not in cli.store.names()

    (cli.folder / "ahead.toml").write_text('preload = ["xml.dom.minidom"]')
    cli("image", "build", "ahead", "ahead.toml")
    assert dict(cli.store.get("ahead").env)["GOLDCAGE_PRELOAD"] == "xml.dom.minidom"


@pytest.mark.slow
def test_a_package_whose_script_needs_the_manuals_folders_builds(cli):
    (cli.folder / "java.toml").write_text('apt = ["default-jre-headless"]')
    cli("image", "build", "java", "java.toml")
    assert b"OpenJDK" in cli("run", "--image", "java", "--", "java", "--version").stdout


def test_a_package_that_would_have_to_be_built_is_refused_and_nothing_is_left(cli, index):
    (cli.folder / "bad.toml").write_text('pip = ["source-only"]')
    done = cli("image", "build", "bad", "bad.toml", env=index, code=1)
    line = done.stderr.decode().splitlines()[-1]
    assert line.startswith(
        "goldcage: bad.toml: pip: No matching distribution found for source-only"
    )
    assert "no wheel" in line
    assert line.endswith(f"; the whole log is in {cli.store.log_of('bad')}")
    assert "Could not find a version" in cli.store.log_of("bad").read_text()
    assert "bad" not in cli.store.names()
    assert os.listdir(cli.store.root / "staging") == []
