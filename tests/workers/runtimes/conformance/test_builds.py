"""A build's layers come out the same on every runtime that lets a step be root."""

import os

import pytest

from tests.workers.builds.support import Site, link, listing, owned
from tests.workers.runtimes.conformance.features import Feature, shows

DOCKERFILE = """
    FROM base
    COPY --chown=7:8 . /app
    COPY gone /tmp/
    RUN <<EOF
    set -e
    test "$(stat -c %u:%g /app/edited)" = 7:8
    cd /app
    rm -r gone tree /tmp/gone /etc/debian_version
    touch -r edited /dev/shm/time; echo two >edited; touch -r /dev/shm/time edited
    mv swapped moved; ln -s moved swapped
    rm link; mkdir link; echo in >link/in
    echo hard >one; ln one two; chown 5:6 one; chmod 640 one
    chmod 700 /opt; echo work >/work/kept; echo tmp >/tmp/kept; mkfifo pipe; mkdir /run/d
    EOF
    RUN mv /app/moved /app/other; mv /app/link /app/moved; mv /app/other /app/link
"""
CONTEXT = {"gone": "", "tree/deep/a": "", "edited": "one\n", "swapped/in": "was\n"}


@shows(Feature.ROOT)
@pytest.mark.timeout(900)
def test_every_kind_of_change_reaches_the_image_and_a_later_sandbox(
    sandboxes, base_image, tmp_path
):
    site, context = Site(tmp_path, sandboxes, base=base_image), CONTEXT | {"link": link("tree")}
    root = site.build(DOCKERFILE, context).rootfs
    assert listing(root / "app") == {
        "edited": "two\n",
        "link/in": "was\n",
        "moved/in": "in\n",
        "swapped": "-> moved",
        "one": "hard\n",
        "two": "hard\n",
    }
    assert os.path.samefile(root / "app/one", root / "app/two")
    assert (owned(root / "app/one"), owned(root / "opt")) == ((5, 6, 0o640), (0, 0, 0o700))
    assert (listing(root / "work"), listing(root / "tmp")) == (
        {"kept": "work\n"},
        {"kept": "tmp\n"},
    )
    assert os.listdir(root / "run") == ["d"]
    assert not (root / "etc/debian_version").exists()
    assert (base_image.rootfs / "etc/debian_version").exists()
    assert sum(map(len, site.kept.values())) < 50_000, "a layer has files that no step changed"

    look = "cd /app; echo /tmp/* /etc/debian_v* * $(cat edited link/in) $(stat -c %h,%u,%a two)"
    site.build(f"{DOCKERFILE}    RUN {look}", context)
    assert site.output.count("cached\n") == 2
    seen = "/tmp/kept /etc/debian_v* edited link moved one swapped two two was 2,5,640"
    assert site.output.splitlines()[-1] == seen
    site.close()
