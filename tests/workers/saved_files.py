"""A session's files as the sandbox itself sees them, and a chain of layers in one folder."""

import json
from contextlib import contextmanager
from dataclasses import replace

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.saved_files import SavedFiles
from goldcage_workers.images.store import ImageStore
from tests.workers.stepping import Stepping

_LISTING = """
    import hashlib, json, os, stat, sys
    found, inodes = {}, {}
    def look(path):
        if not os.path.lexists(path):
            return
        info = os.lstat(path)
        facts = found[path] = [oct(info.st_mode), info.st_uid, info.st_gid, info.st_mtime_ns]
        if stat.S_ISDIR(info.st_mode):
            for name in sorted(os.listdir(path)) if os.access(path, os.R_OK) else ():
                look(f"{path}/{name}")
            return
        facts.append(inodes.setdefault((info.st_dev, info.st_ino), path))
        if stat.S_ISLNK(info.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISREG(info.st_mode) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                facts += info.st_size, hashlib.file_digest(file, "md5").hexdigest()
    for path in sys.argv[1:]:
        look(path)
    print(json.dumps(found))
"""


def listing(session, *paths, **options):
    step = session.run("command", args=["python3", "-c", f"if 1:{_LISTING}", *paths], **options)
    assert step.status == "succeeded", step.stderr
    return json.loads(step.stdout)


class Saved(Stepping):
    """A session whose layers all go into `folder`."""

    def __init__(self, runtime, folder, shape=None, **options):
        super().__init__(runtime, shape, warm=False, **options)
        self._made = runtime, folder, shape
        self.folder, self.chain = folder, []
        base = Shape(image=ImageStore(runtime.settings.home).get("base"))
        self.shape = replace(base, **shape or {})
        self.files = SavedFiles(self.stepper, self.shape)

    def save(self, keep=True):
        """Returns the new layer."""
        self.chain = self.files.export(self.folder)
        if keep:
            self.files.kept()
        return (self.folder / self.chain[-1]).read_bytes()

    @contextmanager
    def copy(self, **options):
        with Saved(*self._made, variables_lost="it has only its files", **options) as copy:
            copy.files.apply(self.folder, self.chain)
            yield copy
