"""A session resumes on a host that has its own home, and has built its own base image."""

import shutil
import subprocess

import pytest

from goldcage_core.config.settings import Settings
from goldcage_workers.images.store import ImageStore
from tests.workers.sessions.stored import drained, with_a_store
from tests.workers.sessions.support import RISKS, python, ran

# The tests of the runtime, the disks and the store each cover their part more quickly.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif("medium" not in RISKS, reason="these are tests of gVisor"),
]


def host(home, digit, *others):
    """Has the same files under other digests, so its EROFS file is made anew and differs."""
    real = Settings.load().home
    base, images = ImageStore(real).get("base"), home / "images"
    (images / "names").mkdir(parents=True)
    (home / "bin").symlink_to(real / "bin")
    for number, name in enumerate(("base", *others)):
        (entry := images / "sha256" / f"{digit * 63}{number}").mkdir(parents=True)
        # A build would write through a link, into the real image.
        subprocess.run(["cp", "-a", "--reflink=auto", base.rootfs, entry], check=True)
        shutil.copy(base.rootfs.with_name("manifest.json"), entry)
        (images / "names" / name).symlink_to(f"../sha256/{entry.name}")
    return {"GOLDCAGE_HOME": home}


def test_base_travels_with_the_memory_and_another_image_that_differs_does_not(tmp_path):
    with with_a_store("medium", tmp_path, '[profiles.theirs]\nimage = "theirs"\n') as rig:
        first = rig.worker(host(tmp_path / "a", "a", "theirs"), grace=600)
        plain, other = rig.session(), rig.session(profile="theirs")
        for session in plain, other:
            ran(session, python("x = 41; open('note', 'w').write('text')"))
        drained(first)
        shutil.rmtree(tmp_path / "a")

        rig.worker(host(tmp_path / "b", "b", "theirs"))
        result = ran(plain, python("import decimal; x + decimal.Decimal(1)"))
        assert (result.value, plain.info().memory_lost) == ("Decimal('42')", None)
        result = ran(other, python("open('note').read(), 'x' in dir()"))
        assert (result.value, result.variables_lost) == ("('text', False)", True)
        assert "image 'theirs' has changed" in other.info().memory_lost


def test_a_tenants_image_outlives_its_name_for_a_snapshot(tmp_path):
    with with_a_store("medium", tmp_path) as rig:
        first = rig.worker(host(tmp_path / "a", "a"))
        rig.cage.build_image("mine", dockerfile="FROM base\nRUN echo built > /etc/mark")
        with rig.session(image="mine") as session:
            ran(session, python("x = 41"))
            saved = session.snapshot()
        assert rig.cage.delete_image("mine")
        drained(first)
        rig.ledger.reaper.reap()
        rig.ledger.sweeper.sweep()

        rig.worker(host(tmp_path / "b", "b"))
        result = ran(rig.cage, python("x, open('/etc/mark').read()", snapshot=saved.id))
        assert result.value == "(41, 'built\\n')"
