"""A build at the level of the builder: real sandboxes and tools, and no ledger or worker."""

import io
import os
import re
import shutil
import stat
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

from goldcage_core.contract.builds import Recipe
from goldcage_workers.builds.build import build
from goldcage_workers.images.store import ImageStore
from tests.support.waiting import WAIT
from tests.workers.stepping import Stepping


class Site:
    """A `BuildSite` that lasts for several builds. `session` has options for its steppers."""

    def __init__(self, top, runtime=None, registries=(), **named):
        self.images = ImageStore(top / "site")
        self.registries = registries
        self.named, self.kept, self.limits, self.session = named, {}, {}, {}
        self.folder, self._runtime = top / "build", runtime

    def build(self, text, context=None, **options):
        """`context` is a tar's bytes, or what `tar_of` takes. Each build has its own `output`."""
        self.close()
        self.folder.mkdir()
        self.output, self.sandboxes = "", 0
        path = None
        if context is not None:
            path = self.folder / "context.tar"
            path.write_bytes(context if isinstance(context, bytes) else tar_of(context))
        return build(Recipe(dockerfile=dedent(text).lstrip("\n"), **options), path, self)

    def close(self):
        """Removes the last build's files, which may be a whole system's."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def image(self, name):
        return self.named.get(name)

    def hold(self, key, rootfs):
        return self.images.install(key.replace(":", "-"), rootfs, {})

    def held(self, key):
        name = key.replace(":", "-")
        return self.images.get(name) if name in self.images.names() else None

    @contextmanager
    def sandbox(self, image):
        self.sandboxes += 1
        with Stepping(self._runtime, {"image": image, **self.limits}, **self.session) as session:
            yield session.stepper

    def seconds_left(self):
        return WAIT

    def check(self):
        pass

    def log(self, data):
        self.output += data.decode()

    def cached(self, key):
        return [self.kept[key]] if key in self.kept else None

    def cache(self, key, content):
        self.kept[key] = content.read_bytes()


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": str(target)}


def folder(**fields):
    return {"type": tarfile.DIRTYPE, "mode": 0o755, **fields}


def tar_of(entries, compression=""):
    """Each value is a file's content, or the fields of its header with any `content`."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, value in entries.items():
            fields = dict(value) if isinstance(value, dict) else {"content": value}
            content = fields.pop("content", b"")
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            for field, each in {"size": len(content), **fields}.items():
                setattr(entry, field, each)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def programs(*paths):
    """A tar of this host's programs with their libraries: an image with no Python or other tool."""
    needs = subprocess.run(["ldd", *paths], capture_output=True, text=True, check=True).stdout
    paths += tuple(re.findall(r"(/\S+) \(", needs))
    return tar_of({path: {"content": Path(path).read_bytes(), "mode": 0o755} for path in paths})


def listing(top):
    """The files under a folder, with the text of each, or `-> TARGET` for a link."""
    return {
        str(path.relative_to(top)): f"-> {os.readlink(path)}"
        if path.is_symlink()
        else path.read_text()
        for path in top.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def owned(path):
    info = path.lstat()
    return info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode)
