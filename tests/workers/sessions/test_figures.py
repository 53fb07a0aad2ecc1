"""Figures, from the real matplotlib of the example's image."""

import os
import struct

import pytest

from goldcage_core.config.settings import Settings
from tests.workers.images import built
from tests.workers.sessions.support import FOREVER, python

pytestmark = pytest.mark.timeout(1500)

PLOT = """
import matplotlib.pyplot as plt
plt.figure(figsize=(4, 3), dpi=50); plt.plot([1, 4, 9]); plt.show()
plt.figure(figsize=(2, 3), dpi=50); plt.bar(["a"], [1])
open("out", "w").write("beside")
"""


def home_with_charts(folder):
    if os.environ.get("GOLDCAGE_LAB"):
        return {}
    built.charts()
    home, real = folder / "home", Settings.load().home
    home.mkdir()
    (home / "images").symlink_to(built.CACHE / "images")
    for name in ("bin", "firecracker"):
        (home / name).symlink_to(real / name)
    return {"GOLDCAGE_HOME": home}


def test_a_steps_figures_come_back_once_as_pngs(rig, tmp_path):
    rig.worker(env=home_with_charts(tmp_path))
    with rig.session(image="charts") as session:
        result = session.run(python(PLOT, outputs=["out"], timeout=FOREVER), FOREVER)
        assert result.status == "succeeded", result.stderr
        assert [figure[:8] for figure in result.figures] == [b"\x89PNG\r\n\x1a\n"] * 2
        wide, narrow = (struct.unpack(">II", figure[16:24]) for figure in result.figures)
        assert wide[0] > narrow[0] > 50
        assert [each["image/png"] for each in result.displays] == list(result.figures)
        assert 0 < result.usage.stored_bytes - len(b"beside" + b"".join(result.figures)) < 200
        assert session.run(python("1 / 0"), FOREVER).exception.name == "ZeroDivisionError"
        assert (result.value, dict(result.files)) == ("6", {"out": b"beside"})
        assert session.run(python("plt.get_fignums()"), FOREVER).figures == ()
