"""What must hold on every Linux runtime. The lab runs these too."""

import re
import struct

from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images import elf
from goldcage_workers.images.files import inside
from tests.support.waiting import WAIT
from tests.workers.images.built import EXAMPLES
from tests.workers.support import Recorder

CSV = b"pears,3\napples,7\nfigs,1\n"
SORTED = b"figs,1\npears,3\napples,7\n"
SORT = ["sort", "-t,", "-k2n"]


def run(runtime, image, argv=(), *, kind="command", source=b"", **options):
    """The exit code and the record of one task, in a new sandbox."""
    sandbox, sink = runtime.start(Shape(image=image)), Recorder()
    try:
        task = Task(kind=kind, args=list(argv), source=source, timeout=WAIT, **options)
        return exchange.run(sandbox, task, sink).exit_code, sink
    finally:
        sandbox.destroy()


def loader_of(image):
    return elf.read(str(inside(image.rootfs, "/usr/bin/sort"))).loader


def only_cut_and_sort_exist(runtime, image):
    loader = loader_of(image)
    # The loader does run what is there, so its failure below is for want of the file.
    code, sink = run(runtime, image, [loader, "/usr/bin/sort", *SORT[1:]], stdin=lambda: [CSV])
    assert (code, sink.streams["stdout"]) == (0, SORTED)
    code, sink = run(runtime, image, [loader, "/usr/bin/cat"], stdin=lambda: [CSV])
    assert (code, sink.streams["stdout"]) == (127, b"")
    assert b"No such file" in sink.streams["stderr"]

    # What cannot be opened cannot be run. The agent's own interpreter must be out of reach too.
    roots = ("", "/proc/self/root", "/proc/1/root", "/proc/1/cwd/../..", "/work/../..")
    names = ("bin/rm", "usr/bin/rm", "bin/cat", "usr/bin/cat", "usr/bin/python3")
    paths = [f"{root}/{name}" for root in roots for name in names]
    paths += [f"/proc/{pid}/root/usr/bin/python3" for pid in range(2, 10)] + ["/proc/1/exe"]
    code, sink = run(runtime, image, ["cut", "-b1-4", *paths])
    assert (code, sink.streams["stdout"]) == (1, b"")
    assert len(sink.streams["stderr"].splitlines()) == len(paths)


def has_no_source_and_no_leftover(image):
    root = image.rootfs
    folders = ("etc/apt/sources.list.d", "etc/apt/auth.conf.d", "var/lib/apt/lists")
    folders += ("var/cache/apt", "var/log", "tmp", "var/tmp", "work")
    assert [path for name in folders for path in (root / name).rglob("*") if path.is_file()] == []
    assert not (root / "etc/apt/sources.list").exists()
    settings = "".join(path.read_text() for path in (root / "etc/apt/apt.conf.d").iterdir())
    assert not re.search("(?i)acquire::http|netrc", settings)


def is_the_chart(png):
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    assert struct.unpack(">II", png[16:24]) == (640, 480)
    # A blank figure is about 2 kB.
    assert len(png) > 8000


def draws_the_chart(runtime, image):
    code, sink = run(
        runtime,
        image,
        kind="python",
        source=(EXAMPLES / "draw.py").read_bytes(),
        files={"sales.csv": lambda: [(EXAMPLES / "sales.csv").read_bytes()]},
        outputs=["sales.png"],
    )
    assert (code, sink.streams["stdout"]) == (0, b"460 units in 4 quarters\n"), sink.streams
    is_the_chart(sink.files["sales.png"])
