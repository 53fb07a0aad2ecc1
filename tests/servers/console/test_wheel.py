import subprocess
import sys
import zipfile

from tests.support.paths import CHECKOUT


def test_the_wheel_holds_every_file_of_the_console(tmp_path):
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        CHECKOUT,
    ]
    built = subprocess.run(build, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr

    source = CHECKOUT / "producers"
    static = (source / "goldcage_servers/console/static").rglob("*.*")
    wanted = {path.relative_to(source).as_posix() for path in static}
    assert "goldcage_servers/console/static/app/main.js" in wanted
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())
