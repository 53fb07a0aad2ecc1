import subprocess
import sys
import tomllib

from tests.support.paths import CHECKOUT


def test_the_version_is_the_projects():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    said = subprocess.check_output([sys.executable, "-m", "goldcage_infra", "--version"], text=True)
    assert said == f"goldcage {project['version']}\n"
