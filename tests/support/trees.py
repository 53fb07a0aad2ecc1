"""Folders with everything in them that a copy could lose."""

import io
import os
import stat
import tarfile

TIME = 1_600_000_000


def make_tree(top):
    for folder in ("empty", ".git/refs", "src/" + "long-name-" * 12):
        (top / folder).mkdir(parents=True)
    files = {
        "run.sh": (b"#!/bin/sh\necho ran\n", 0o755),
        ".env": (b"A=1\r\n", 0o600),
        "nothing": (b"", 0o444),
        "src/é 1.bin": (bytes(range(256)) * 1000, 0o640),
        "src/" + "long-name-" * 12 + "/deep": (b"deep", 0o644),
        os.fsdecode(b"not-utf8-\xff"): (b"x", 0o644),
    }
    for name, (data, mode) in files.items():
        (top / name).write_bytes(data)
        (top / name).chmod(mode)
    (top / "src/up").symlink_to("../run.sh")
    (top / "sources").symlink_to("src")
    (top / "dangling").symlink_to("never-made")
    (top / "twin").hardlink_to(top / "run.sh")
    (top / ".git").chmod(0o750)
    for path in (top, *top.rglob("*")):
        os.utime(path, (TIME, TIME), follow_symlinks=False)
    return top


def described(top):
    """All that a copy of the folder should keep, by path."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                about = os.readlink(path)
            elif stat.S_ISDIR(info.st_mode):
                about = info.st_mode, int(info.st_mtime)
            else:
                with open(path, "rb") as file:
                    about = info.st_mode, int(info.st_mtime), info.st_nlink, file.read()
            found[os.path.relpath(path, top)] = about
    return found


def archive(*entries, top=True, form=tarfile.GNU_FORMAT):
    """A tar of (name, type, content or target) entries, each perhaps with a mode."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as tar:
        for name, kind, what, *mode in [(".", tarfile.DIRTYPE, "")] * top + list(entries):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = kind, mode[0] if mode else 0o755
            if kind == tarfile.REGTYPE:
                entry.size = len(what)
            else:
                entry.linkname = what
            tar.addfile(entry, io.BytesIO(what) if kind == tarfile.REGTYPE else None)
    return out.getvalue()
